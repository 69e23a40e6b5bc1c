"""Compiling sequences without running them, to report their problems, their stages and what would stop a run."""

from collections.abc import Iterator

from msgspec import Struct

from bus.durations import format_duration
from bus.errors import QuestError
from bus.system.environment import get_search_path
from bus.system.project import Project
from bus.text import format_count
from cli.project_client import ProjectClient
from coordinator.launching.run_specs import require_sandboxes
from coordinator.launching.sequences import list_publication_warnings, restrict_to_publication
from coordinator.triggers.state import load_publications
from coordinator.workspaces.checkout import plan_isolation
from questlines.documents.problems import DefinitionError, Problem
from questlines.sequences.catalog import compile_sequence, list_sequences
from questlines.sequences.compiled_triggers import FileTrigger, ManualTrigger
from questlines.sequences.compiler import CompiledSequence
from questlines.settings.config import load_settings

_CAPABILITY_BY_TOOL = {"repo_writer": "write-workspace", "git_ops": "push"}  # the built-in agent's tools


class SequenceValidationResult(Struct):
    valid: bool
    problems: list[Problem] = []  # in the definition
    warnings: list[str] = []  # about this machine, and what is published on it
    plan: list[str] = []


def validate_sequence(client: ProjectClient, name: str) -> SequenceValidationResult:
    project, warnings = client.project, []
    try:
        compiled = compile_sequence(project, name, granted_capabilities=None, search_path="", check_programs=False)
    except DefinitionError as error:
        return SequenceValidationResult(False, error.problems)
    if publication := load_publications(client.reader).get(compiled.sequence.id):
        compiled = restrict_to_publication(compiled, publication)
        warnings = list_publication_warnings(project, compiled, publication)
    warnings += [*_iter_machine_warnings(project, compiled), *_iter_policy_warnings(compiled)]
    plan = list(_describe_stages(compiled, "published" if publication else "a draft"))
    return SequenceValidationResult(True, [], warnings, plan)


def validate_all_sequences(client: ProjectClient) -> SequenceValidationResult:
    """Check only that each definition loads."""
    entries = list_sequences(client.project)
    problems = [problem for entry in entries for problem in entry.problems]
    plan = [f"{entry.id} is valid." for entry in entries if entry.sequence]
    return SequenceValidationResult(not problems, problems, [], plan)


def _iter_machine_warnings(project: Project, compiled: CompiledSequence) -> Iterator[str]:
    try:
        compile_sequence(project, compiled.sequence.id, granted_capabilities=None, search_path=get_search_path())
        require_sandboxes(compiled.questline, compiled.seats)
    except QuestError as error:
        yield f"{compiled.sequence.id} cannot run on this machine yet. {error}"
    if not compiled.uses_worktree:
        return
    try:
        plan_isolation(project, per_seat=False, setup=load_settings(project).setup)
    except QuestError as error:
        yield f"{compiled.sequence.id} cannot have its worktree yet. {error}"
    if isinstance(compiled.sequence.trigger, FileTrigger):
        yield (
            "A worktree starts from the last commit, so it lacks the uncommitted changes that fire the "
            'file trigger. For stages to see them, use "workspace": "checkout".'
        )


def _iter_policy_warnings(compiled: CompiledSequence) -> Iterator[str]:
    """Warn of capabilities that a stage is granted, but whose tool requires approval in policy.json."""
    if compiled.sequence.trigger == ManualTrigger():
        return
    agents = {seat.name: seat.hero.agent for seat in compiled.seats}
    for level in compiled.questline.levels:
        for grant in agents[level.roster[0]].tool_config.grants:
            capability = _CAPABILITY_BY_TOOL.get(grant.tool)
            if grant.requires_approval and capability in (level.capabilities or ()):
                yield (
                    f"Stage '{level.id}' may {capability}, but {grant.tool} needs approval, which a triggered run "
                    f"is denied. In policy.json, set `tools.{grant.tool}.requires_approval` to false."
                )


def _describe_stages(compiled: CompiledSequence, state: str) -> Iterator[str]:
    sequence, levels = compiled.sequence, compiled.questline.levels
    agents = {seat.name: seat.hero.agent for seat in compiled.seats}
    stages = f"{format_count(len(levels), 'stage')} in {'a worktree' if compiled.uses_worktree else 'the checkout'}"
    yield f"{sequence.id} is valid, and {state}: a {sequence.trigger.type} trigger, {stages}."
    for number, level in enumerate(levels, 1):
        agent = agents[level.roster[0]]
        details = (
            " ".join(dict.fromkeys(filter(None, (level.roster[0], agent.name, agent.model)))),
            level.when and f"depends on {level.when.artifact.path}",
            level.reads and f"reads {', '.join(read.path for read in level.reads)}",
            level.writes and f"writes {', '.join(level.writes)}",
            f"may {', '.join(level.capabilities)}" if level.capabilities else "no sandbox",
            f"up to {format_duration(level.timeout)}",
        )
        yield f"  {number}. {level.id}: {'; '.join(detail for detail in details if detail)}"
