"""Building the run of a published sequence, with its inputs."""

import shutil
import threading
from collections.abc import Mapping

from msgspec.structs import replace

from bus.errors import QuestError, UsageError, format_suggestion
from bus.messages import StartRun
from bus.specs import RunSpec
from bus.system.environment import get_base_environment
from bus.system.project import Project
from coordinator.jobs.command_runner import CommandRunner
from coordinator.jobs.gates import check_schema, sync_and_hash
from coordinator.launching.run_specs import WarningHandler, build_compiled_spec, generate_run_id, ignore_warning
from coordinator.triggers.state import Publication
from questlines.sequences.catalog import compile_sequence
from questlines.sequences.compiled_triggers import PollTrigger
from questlines.sequences.compiler import CompiledSequence, SequenceMetadata
from questlines.sequences.grants import restrict_capabilities
from questlines.settings.config import load_settings
lazy from coordinator.triggers.http_poll import fetch_url

TRIGGER_CHANGED = "Its trigger has changed since it was published."


def compile_published(
    project: Project, name: str, publications: Mapping[str, Publication], search_path: str
) -> CompiledSequence:
    """Compile the current definition, restricted to the capabilities that were granted."""
    compiled = compile_sequence(project, name, granted_capabilities=None, search_path=search_path)
    sequence_id = compiled.sequence.id
    if sequence_id not in publications:
        raise UsageError(f"'{sequence_id}' is a draft. Make it live with `quest sequence publish {sequence_id}`.")
    return restrict_to_publication(compiled, publications[sequence_id])


def restrict_to_publication(compiled: CompiledSequence, publication: Publication) -> CompiledSequence:
    return restrict_capabilities(compiled, publication.granted, unsandboxed=publication.unsandboxed)


def list_publication_warnings(project: Project, compiled: CompiledSequence, publication: Publication) -> list[str]:
    """Describe where the definition now differs from what was published."""
    warnings = list(compiled.restriction_warnings)
    if not publication.has_trigger(compiled.sequence.trigger):
        warnings.append(f"{TRIGGER_CHANGED} It does not start by itself.")
    if compiled.uses_worktree and load_settings(project).setup != publication.setup:
        warnings.append("`setup` has changed since it was published. Its worktree is set up as before.")
    return warnings and [*warnings, f"To agree to that, run `quest sequence publish {publication.name}`."]


def build_sequence_spec(
    project: Project, compiled: CompiledSequence, publication: Publication, on_warning: WarningHandler = ignore_warning
) -> RunSpec:
    spec = build_compiled_spec(project, "sequence", compiled, on_warning)
    # `setup` runs outside every sandbox, so only the command that was published may run.
    return replace(spec, isolation=spec.isolation and replace(spec.isolation, setup=publication.setup))


def gather_inputs(sequence: SequenceMetadata, inputs: Mapping[str, bytes]) -> Mapping[str, bytes]:
    """Check `inputs` against those declared. With none, a poll fetches its own, and keeps its baseline."""
    for name in inputs.keys() - sequence.inputs.keys():
        raise UsageError(f"'{sequence.id}' has no input '{name}'.{format_suggestion(name, sequence.inputs)}")
    if isinstance(poll := sequence.trigger, PollTrigger) and not inputs:
        response = fetch_url(poll.url, {})
        assert response is not None
        return {poll.input: response.body}
    for name in sequence.inputs.keys() - inputs.keys():
        raise UsageError(f"'{sequence.id}' needs the input {name}. Run it with --input {name}=FILE.")
    return inputs


def prepare_start_request(
    project: Project, spec: RunSpec, sequence: SequenceMetadata | None, inputs: Mapping[str, bytes]
) -> StartRun:
    """Write and validate the run's `inputs`. If the run is then not started, call `discard_inputs`."""
    request = StartRun(generate_run_id(), spec, get_base_environment())
    paths = project.get_run_paths(request.run)
    runner = CommandRunner(paths.seats / ".inputs", threading.Event())
    for name, content in inputs.items():
        project.create_state_directory()
        path = paths.inputs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        sync_and_hash(path)
        schema = sequence.inputs.get(name) if sequence else None
        if schema and (mismatch := check_schema(path, schema, runner, paths.evidence / "inputs.log")):
            discard_inputs(project, request)
            raise QuestError(f"{name} does not match {schema.source}: {mismatch}")
    return request


def discard_inputs(project: Project, request: StartRun) -> None:
    shutil.rmtree(project.get_run_paths(request.run).internal, ignore_errors=True)
