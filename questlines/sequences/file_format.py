"""The keys of `sequence.json`, and its published JSON Schema."""

import os
from pathlib import Path
from typing import Any, Literal, NamedTuple, override

from pydantic import Field, SkipValidation, field_validator
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from bus import limits
from bus.specs import Effects
from bus.system.project import Project
from questlines.definitions.json_schemas import JSON_SCHEMA_DIALECT
from questlines.definitions.levels import BaseLevelDefinition, PermissionsDefinition
from questlines.documents import field_types as fields
from questlines.documents.files import format_display_path
from questlines.documents.json_reader import read_json
from questlines.documents.names import to_safe_name
from questlines.documents.nodes import DocumentNode
from questlines.documents.problems import Problem
from questlines.documents.validation import DocumentModel
from questlines.sequences.trigger_compiler import TriggerDefinition

SEQUENCE_FILE_NAME = "sequence.json"
SCHEMA_VERSION = 1

_UNSUPPORTED_KEYS = {"host": "Stages run on this machine; remote hosts are not supported. Remove this key."}
# The `$defs` key and title of each model. Other schemas can refer to these, so they do not follow the class names.
_PUBLISHED_NAMES = {
    "ArtifactReference": "Source",
    "BudgetDefinition": "BudgetKeys",
    "FileTriggerDefinition": "WatchKeys",
    "GateCommandDefinition": "Command",
    "GateDefinition": "Gate",
    "ManualTriggerDefinition": "ManualKeys",
    "PermissionsDefinition": "Permissions",
    "PollTriggerDefinition": "PollKeys",
    "ReservedTriggerDefinition": "ReservedKeys",
    "ScheduleTriggerDefinition": "ScheduleKeys",
    "SequenceDefinition": SEQUENCE_FILE_NAME,
    "StageDefinition": "StageKeys",
}


class StageDefinition(BaseLevelDefinition):
    """One step, run by `agent` or `hero`. If neither is set, the default agent runs it."""

    required_keys = ("id", "brief")
    unsupported_key_messages = _UNSUPPORTED_KEYS

    id: fields.Identifier = ""
    brief: fields.NonEmptyText = ""
    agent: fields.SingleLineText | None = None
    hero: fields.SingleLineText | None = None
    size: fields.ModelSize | None = None
    retries: fields.RetryCount = 0
    on_fail: fields.CaseInsensitive[Literal["stop", "continue", "park"]] = "stop"
    effects: fields.CaseInsensitive[Effects] = "external"


class BudgetDefinition(DocumentModel):
    """Limits on one run."""

    tokens: fields.PositiveInteger | None = None
    wall_clock: fields.DurationSeconds | None = None


class SequenceDefinition(DocumentModel):
    """A fixed pipeline of stages."""

    required_keys = ("stages",)
    unsupported_key_messages = _UNSUPPORTED_KEYS

    editor_schema: str | None = Field(default=None, alias="$schema")
    schema_version: fields.PositiveInteger = SCHEMA_VERSION
    id: fields.Identifier | None = None
    name: fields.SingleLineText | None = None
    description: fields.StrippedText = ""
    trigger: SkipValidation[TriggerDefinition | None] = None  # validated by `read_trigger`
    inputs: dict[fields.RelativeFilePath, fields.RelativeFilePath] = Field(default_factory=dict)
    budget: BudgetDefinition = Field(default_factory=BudgetDefinition)
    workspace: fields.CaseInsensitive[Literal["checkout", "worktree"]] = "checkout"
    permissions: PermissionsDefinition | None = None  # informational: it applies to no stage
    # Validated one by one, so that an invalid stage does not discard the others.
    stages: list[SkipValidation[StageDefinition]] = Field(
        default_factory=list, min_length=1, max_length=limits.MAX_LEVELS
    )

    @field_validator("schema_version")
    @classmethod
    def _validate_version(cls, version: int) -> int:
        if version != SCHEMA_VERSION:
            raise ValueError(f"Only version {SCHEMA_VERSION} is supported. Use it, or upgrade quest.")
        return version


class SequenceFile(NamedTuple):
    """A definition whose top-level keys are validated, which is enough to look it up by name."""

    directory: Path
    root: DocumentNode
    definition: SequenceDefinition

    @property
    def id(self) -> str:
        return self.definition.id or to_safe_name(self.directory.name, "sequence")

    @property
    def name(self) -> str:
        return self.definition.name or self.id

    @property
    def is_named_after_id(self) -> bool:
        return self.directory.name == self.id


def read_sequence_file(project: Project, directory: Path) -> SequenceFile:
    """Problems are collected in the result's `root.problems`."""
    path, problems = directory / SEQUENCE_FILE_NAME, list[Problem]()
    file = format_display_path(project, path)
    if not os.path.lexists(path):
        problems.append(Problem(file, 0, "This file is missing. Write it, or remove its directory."))
    elif root := read_json(path, file, problems):
        return SequenceFile(directory, root, SequenceDefinition.from_node(root))
    return SequenceFile(directory, DocumentNode(file, problems), SequenceDefinition())


class _PublishedSchemaGenerator(GenerateJsonSchema):
    @override
    def normalize_name(self, name: str) -> str:
        return super().normalize_name(_PUBLISHED_NAMES.get(name, name))

    @override
    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        return super().model_schema(schema) | {"title": _PUBLISHED_NAMES[schema["cls"].__name__]}


def build_sequence_schema() -> dict[str, Any]:
    schema = SequenceDefinition.model_json_schema(schema_generator=_PublishedSchemaGenerator)
    return {"$schema": JSON_SCHEMA_DIALECT, **schema}
