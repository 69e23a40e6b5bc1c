"""Building the run of a scheduled job."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from bus.admin_messages import CronJob
from bus.errors import UsageError
from bus.messages import StartRun
from bus.specs import Agent, Hero, Level, Questline, RunSpec, Seat
from bus.system.environment import PYTHON_COMMAND
from bus.system.project import Project
from coordinator.launching import sequences
from coordinator.launching.run_specs import build_run_spec
from coordinator.triggers.state import Publication
from heroes import scheduled_script
from questlines.definitions.party_resolution import compile_quest
from questlines.sequences.compiler import CompiledSequence
from questlines.settings.config import load_settings
lazy from coordinator.launching.tasks import build_task_spec

SCHEDULER_DISABLED = "`scheduler.enabled` is false in config.json."
_HOST_STARTUP_SECONDS = 60  # a host's startup counts against its level's timeout

type _Publications = Mapping[str, Publication]


def build_job_request(project: Project, job: CronJob, publications: _Publications, search_path: str) -> StartRun:
    if not load_settings(project).scheduler.enabled:
        raise UsageError(SCHEDULER_DISABLED)
    spec, sequence, inputs = build_job_spec(project, job, publications, search_path), None, {}
    if job.action == "sequence":
        sequence = _compile_sequence(project, job, publications, search_path).sequence
        inputs = dict(sequences.gather_inputs(sequence, {}))
    return sequences.prepare_start_request(project, spec, sequence, inputs)


def build_job_spec(project: Project, job: CronJob, publications: _Publications, search_path: str) -> RunSpec:
    """The run's kind is "job" whatever it runs, so that it never replaces the user's quest."""
    description = f"{job.action} {job.target}"
    if job.action == "script":
        spec, description = _build_script_spec(project, job)
    elif job.action == "sequence":
        compiled = _compile_sequence(project, job, publications, search_path)
        spec = sequences.build_sequence_spec(project, compiled, publications[compiled.sequence.id])
    elif job.action == "template":
        _, questline, seats = compile_quest(project, template=job.target, search_path=search_path)
        spec = build_run_spec(project, "job", questline, seats, goal=job.goal)
        description = f"{description}\n{job.goal}".strip()
    else:
        assert job.workflow is not None
        spec = build_task_spec(project, job.workflow, job.target, approvals="deny", search_path=search_path)
        description = f"workflow {job.workflow}\n{job.target}"
    approvals = "ask" if job.requires_approval else "deny"
    spec = replace(spec, kind="job", source=job.name, trigger="schedule", approvals=approvals)
    return _prepend_approval_level(spec, f"Start the job {job.name}: {description}") if job.requires_approval else spec


def _compile_sequence(
    project: Project, job: CronJob, publications: _Publications, search_path: str
) -> CompiledSequence:
    compiled = sequences.compile_published(project, job.target, publications, search_path)
    sequence = compiled.sequence
    if not publications[sequence.id].has_trigger(sequence.trigger):
        raise UsageError(f"'{sequence.id}' cannot be scheduled. {sequences.TRIGGER_CHANGED}")
    if sequence.inputs and sequence.trigger.type != "poll":
        raise UsageError(f"'{sequence.id}' needs inputs, and a job has none to give.")
    for level in compiled.questline.levels:
        if level.capabilities is None and not job.requires_approval:
            raise UsageError(
                f"Stage '{level.id}' declares no `permissions.capabilities`, so it cannot run unattended. "
                "Declare them, or have the job require approval."
            )
    return compiled


def _build_script_spec(project: Project, job: CronJob) -> tuple[RunSpec, str]:
    """Return the spec, and the description that an approval request shows."""
    script = _resolve_script(project, job.target)
    argv = [*scheduled_script.resolve_interpreter(script), str(script), *job.args]
    digest = scheduled_script.compute_script_digest(script) if job.requires_approval else ""
    command = (*PYTHON_COMMAND, "-m", scheduled_script.__name__, str(script), digest, *argv)
    hero = Hero("script", Agent("script", "script", command))
    level = Level("script", job.target, shlex.join(argv), timeout=job.timeout, retries=0)
    level = replace(level, effects="external", on_blocked="park", on_fail="stop", is_stage=True)
    spec = build_run_spec(project, "job", Questline(job.name, (level,), fixed=True), [Seat(hero.name, hero)])
    return spec, f"{level.brief}\nsha256 {digest}"


def _resolve_script(project: Project, name: str) -> Path:
    """Symlinks are resolved first, in the roots too, so that a pulled config.json cannot allow outside files."""
    roots = load_settings(project).scheduler.allowed_script_roots
    script, *directories = (Path(os.path.realpath(project.root / path)) for path in (name, *roots))
    if not script.is_relative_to(project.root) or not any(map(script.is_relative_to, directories)):
        raise UsageError(
            f"{name} is not in the project under `scheduler.allowed_script_roots` ({', '.join(roots)}). "
            "Move it there, or add its directory in config.json."
        )
    if not script.is_file():
        raise UsageError(f"There is no script {name} in {project.root}.")
    return script


def _prepend_approval_level(spec: RunSpec, question: str) -> RunSpec:
    """The approval is its own level, so that a party asks once and a denial ends the run."""
    levels, level_id = spec.questline.levels, "approval"
    while any(level.id.lower() == level_id for level in levels):
        level_id += "_"
    # The last seat is never named after a hero with several seats, which in a roster would mean all of them.
    roster, timeout = (spec.seats[-1].name,), spec.approval_timeout + _HOST_STARTUP_SECONDS
    level = Level(level_id, "Approval", question, roster, timeout, retries=0)
    level = replace(level, effects="pure", on_fail="stop", is_stage=True, approval_only=True)
    return replace(spec, questline=replace(spec.questline, levels=(level, *levels)))
