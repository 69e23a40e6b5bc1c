"""Listing, publishing, unpublishing and starting sequences."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct, field, to_builtins

from bus.admin_messages import PublishSequence, RevokeConsent
from bus.errors import QuestError, UsageError
from bus.messages import StartRun
from bus.specs import Capability
from bus.system.environment import get_base_environment, get_search_path
from cli.actions.triggers import TriggerSummary, get_local_timezone, summarize_trigger, update_consent
from cli.output import print_warning
from cli.project_client import ProjectClient, require_user
from coordinator.launching import sequences
from coordinator.launching.run_specs import WarningHandler
from coordinator.triggers.state import Publication, load_publications
from questlines.definitions.levels import CAPABILITIES, normalize_capabilities
from questlines.documents.names import NameIndex
from questlines.documents.problems import Problem
from questlines.sequences.catalog import SequenceEntry, create_sequence, list_sequences, load_sequence
from questlines.sequences.compiled_triggers import ManualTrigger, ScheduleTrigger
from questlines.settings.config import load_settings


class SequenceListing(Struct, frozen=True):
    id: str
    name: str
    trigger: str
    stages: int
    path: str
    valid: bool
    problems: list[Problem]
    state: Literal["draft", "published"]
    granted: tuple[Capability, ...]
    unsandboxed: bool  # whether a stage that declares no permissions may run with no sandbox
    armed: bool  # this field and the next two are those of a TriggerSummary
    next_due_at: float | None = field(name="next")
    trigger_description: str = field(name="outlook")


def get_sequence_listings(client: ProjectClient) -> list[SequenceListing]:
    """List every definition, and every publication whose definition has been deleted."""
    publications, entries = load_publications(client.reader), list_sequences(client.project)
    for name in sorted(publications.keys() - {entry.id for entry in entries}):
        problem = Problem(name, 0, f"Its definition is gone. Restore it, or run `quest sequence draft {name}`.")
        entries.append(SequenceEntry(name, name, publications[name].trigger.type, 0, [problem]))
    return [_build_listing(client, entry, publications.get(entry.id)) for entry in entries]


def _build_listing(client: ProjectClient, entry: SequenceEntry, publication: Publication | None) -> SequenceListing:
    summary = TriggerSummary()
    if publication and entry.sequence:
        changed = not publication.has_trigger(entry.sequence.trigger)
        disarm_reason = f"{sequences.TRIGGER_CHANGED} Publish it again." if changed else None
        summary = summarize_trigger(client, publication, disarm_reason)
    elif publication and publication.trigger != ManualTrigger():
        summary = summarize_trigger(client, publication, "Its definition does not load.")
    return SequenceListing(
        entry.id,
        entry.name,
        entry.trigger_type,
        entry.stage_count,
        entry.path,
        not entry.problems,
        entry.problems,
        "published" if publication else "draft",
        publication.granted if publication else (),
        bool(publication and publication.unsandboxed),
        summary.armed,
        summary.next_due_at,
        summary.description,
    )


def resolve_sequence_id(client: ProjectClient, name: str) -> str:
    """Resolve an id or a name, even if the definition is invalid, or has been deleted and only its runs remain."""
    names_by_id = {run.source: run.name for run in client.reader.list_runs(kind="sequence")}
    names_by_id |= {listing.id: listing.name for listing in get_sequence_listings(client)}
    index = NameIndex[str]("sequence", "`quest sequence list` lists them all.")
    for sequence_id, display_name in names_by_id.items():
        index.add_item(sequence_id, sequence_id, display_name)
    return index.resolve_name(name)


def create_sequence_draft(client: ProjectClient, name: str, trigger: str) -> Path:
    """The new sequence does not inherit the publication of a deleted one with the same id."""
    path = create_sequence(client.project, name, trigger)
    if path.parent.name in load_publications(client.reader):
        client.send_request(RevokeConsent("sequence", path.parent.name))
    return path


def publish_sequence(client: ProjectClient, name: str, capabilities: Sequence[str]) -> str:
    """Grant `capabilities`, or if there are none, all that the sequence now requests. Return its id."""
    require_user("publish a sequence")
    capabilities = [capability.lower() for capability in capabilities]
    for capability in capabilities:
        if capability not in CAPABILITIES:
            raise UsageError(f"There is no capability '{capability}'. Use {', '.join(CAPABILITIES)}.")
    sequence = load_sequence(client.project, name)
    trigger = sequence.trigger
    timezone = get_local_timezone() if isinstance(trigger, ScheduleTrigger) and not trigger.timezone else None
    granted = normalize_capabilities(capabilities or sequence.requested_capabilities)
    setup, unsandboxed = load_settings(client.project).setup, sequence.unsandboxed and not capabilities
    env = get_base_environment()
    update_consent(
        client, PublishSequence(sequence.id, granted, to_builtins(trigger), timezone, setup, unsandboxed, env)
    )
    return sequence.id


def unpublish_sequence(client: ProjectClient, name: str) -> str:
    """Make the sequence a draft, and return its id."""
    require_user("withdraw a sequence")
    sequence_id = resolve_sequence_id(client, name)
    if sequence_id in load_publications(client.reader):
        update_consent(client, RevokeConsent("sequence", sequence_id))
    return sequence_id


@contextmanager
def prepare_sequence_request(
    client: ProjectClient, name: str, inputs: Mapping[str, bytes] = {}, on_warning: WarningHandler = print_warning
) -> Iterator[StartRun]:
    """Yield the request for a manual run. If the coordinator refuses it, the stored `inputs` are deleted."""
    project, publications = client.project, load_publications(client.reader)
    compiled = sequences.compile_published(project, name, publications, get_search_path())
    sequence, publication = compiled.sequence, publications[compiled.sequence.id]
    for warning in sequences.list_publication_warnings(project, compiled, publication):
        on_warning(warning)
    spec = sequences.build_sequence_spec(project, compiled, publication, on_warning)
    request = sequences.prepare_start_request(project, spec, sequence, sequences.gather_inputs(sequence, inputs))
    try:
        yield request
    except QuestError:
        if not client.reader.list_runs(run_ids=[request.run]):
            sequences.discard_inputs(project, request)
        raise
