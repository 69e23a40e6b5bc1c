"""Validates and compiles the `trigger` of a sequence file."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, ConfigDict, Field

from bus.specs import ArtifactSchema
from questlines.documents import field_types as fields
from questlines.documents.nodes import DocumentNode, quote_text
from questlines.documents.validation import DocumentModel
from questlines.sequences.compiled_triggers import (
    FileEvent,
    FileTrigger,
    ManualTrigger,
    PollTrigger,
    Trigger,
    TriggerType,
)
from questlines.sequences.recurrences import ScheduleTriggerDefinition, read_schedule_trigger

_ReservedType = Literal["webhook", "email", "on_run_complete"]


def _validate_debounce(seconds: int) -> int:
    if not 2 <= seconds <= 3600:
        raise ValueError("This is out of range. Set it from 2s to 1h.")
    return seconds


def _validate_url(text: str) -> str:
    if not fields.is_http_url(text) or " " in text or not text.isprintable():
        raise ValueError(f"{quote_text(text)} is not an HTTP URL. Write it like https://host/feed.json.")
    return text


class ManualTriggerDefinition(DocumentModel):
    """Starts only when the user runs the sequence."""

    type: fields.CaseInsensitive[Literal["manual"]] = "manual"


class FileTriggerDefinition(DocumentModel):
    """Starts when a file under one of the literal `paths` has changed, and none has changed for `debounce`."""

    required_keys = ("type", "paths")

    type: fields.CaseInsensitive[Literal["file"]] = "file"
    paths: fields.OneOrMany[fields.RelativePath] = Field(default_factory=list, min_length=1)
    events: fields.OneOrMany[fields.CaseInsensitive[FileEvent]] = Field(default=["create", "modify"], min_length=1)
    debounce: Annotated[fields.DurationSeconds, AfterValidator(_validate_debounce)] = fields.make_duration_field("5s")


class PollTriggerDefinition(DocumentModel):
    """Starts when the content at `url` changes. The response is the sequence's only input."""

    required_keys = ("type", "url")

    type: fields.CaseInsensitive[Literal["poll"]] = "poll"
    url: Annotated[fields.SingleLineText, AfterValidator(_validate_url)] = ""
    interval: fields.DurationSeconds = fields.make_duration_field("5m")
    condition: fields.CaseInsensitive[Literal["changed"]] = "changed"


class ReservedTriggerDefinition(DocumentModel):
    """Reserved types. Nothing dispatches them, so a definition that uses one is rejected."""

    model_config = ConfigDict(extra="ignore")

    type: _ReservedType


class _TriggerDiscriminator(DocumentModel):
    """Validated first, to select the model for the other keys."""

    model_config = ConfigDict(extra="ignore")
    required_keys = ("type",)

    type: fields.CaseInsensitive[TriggerType] = "manual"


TriggerDefinition = (
    ManualTriggerDefinition
    | ScheduleTriggerDefinition
    | FileTriggerDefinition
    | PollTriggerDefinition
    | ReservedTriggerDefinition
)


def read_trigger(root: DocumentNode, inputs: dict[str, ArtifactSchema]) -> Trigger:
    """Return the trigger of the definition at `root`, or a manual trigger if its type is invalid."""
    node = root / "trigger"
    if node.value is None:
        return ManualTrigger()
    if (raw_type := (node / "type").value) in get_args(_ReservedType):
        message = f"Nothing dispatches '{raw_type}' triggers, so this could never start."
        (node / "type").report_problem(f"{message} Use manual, schedule, file or poll.")
        return ManualTrigger()
    discriminator = _TriggerDiscriminator.from_node(node)
    if discriminator.type in ("schedule", "file") and inputs:
        (root / "inputs").report_problem(f"A {discriminator.type} trigger supplies no inputs. Remove them, or poll.")
    match discriminator.type:
        case "schedule":
            return read_schedule_trigger(node)
        case "file":
            watch = FileTriggerDefinition.from_node(node)
            return FileTrigger(tuple(dict.fromkeys(watch.paths)), tuple(dict.fromkeys(watch.events)), watch.debounce)
        case "poll":
            return _read_poll_trigger(root, inputs)
    if discriminator.model_fields_set:  # the type is "manual" and not the fallback, so any other key is an error
        ManualTriggerDefinition.from_node(node)
    return ManualTrigger()


def _read_poll_trigger(root: DocumentNode, inputs: dict[str, ArtifactSchema]) -> PollTrigger:
    poll, raw_inputs = PollTriggerDefinition.from_node(root / "trigger"), (root / "inputs").value
    if raw_inputs is None or (isinstance(raw_inputs, dict) and len(raw_inputs) != 1):
        (root / "inputs").report_problem(
            "A poll needs exactly one input, which names its response and that response's schema. "
            'Write it like {"release.json": "release.schema.json"}.'
        )
    schema = next(iter(inputs.values()), ArtifactSchema("", "", None))
    return PollTrigger(poll.url, poll.interval, schema.artifact, schema)
