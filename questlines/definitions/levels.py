"""The keys that levels and stages share, and the binding of their `reads` to earlier `writes`."""

from collections.abc import Iterable
from typing import Annotated, Any, get_args

from msgspec.structs import replace
from pydantic import BeforeValidator, Field

from bus.specs import ArtifactRef, Capability, Condition, Effects, GateCommand, GateSpec, Level
from questlines.definitions.conditions import parse_condition
from questlines.definitions.json_schemas import SchemaLoader
from questlines.documents import field_types as fields
from questlines.documents.names import report_unknown_name
from questlines.documents.nodes import DocumentNode, quote_text
from questlines.documents.validation import DocumentModel

CAPABILITIES: tuple[Capability, ...] = get_args(Capability)


def normalize_capabilities(capabilities: Iterable[str]) -> tuple[Capability, ...]:
    """Add `read`, which every set includes, remove duplicates and sort in the order of `CAPABILITIES`."""
    selected = {"read", *capabilities}
    return tuple(name for name in CAPABILITIES if name in selected)


def _allow_shorthand(key: str, model: type[DocumentModel]) -> BeforeValidator:
    """Accept a string in place of `{key: string}`."""

    def expand_shorthand(value: Any) -> Any:
        return {key: value} if isinstance(value, str) else value

    return BeforeValidator(expand_shorthand, json_schema_input_type=str | model)


class PermissionsDefinition(DocumentModel):
    """The permitted capabilities. `read` is always included."""

    capabilities: fields.OneOrMany[fields.CaseInsensitive[Capability]]


class GateCommandDefinition(DocumentModel):
    """A shell command that must succeed in the workspace."""

    run: fields.ShellCommand
    timeout: fields.DurationSeconds = fields.make_duration_field("10m")
    permissions: PermissionsDefinition | None = None


class GateDefinition(DocumentModel):
    """What an attempt's directory must contain for the attempt to pass."""

    files: fields.OneOrMany[fields.RelativeFilePath] = Field(default_factory=list)
    non_empty: fields.OneOrMany[fields.RelativeFilePath] = Field(default_factory=list)
    schemas: dict[fields.RelativeFilePath, fields.RelativeFilePath] = Field(default_factory=dict, alias="schema")
    command: Annotated[GateCommandDefinition, _allow_shorthand("run", GateCommandDefinition)] | None = None


class ArtifactReference(DocumentModel):
    """An artifact that an earlier stage writes, or an input."""

    path: fields.RelativeFilePath
    stage: fields.NonEmptyText | None = None


_ArtifactReferences = fields.OneOrMany[Annotated[ArtifactReference, _allow_shorthand("path", ArtifactReference)]]


class BaseLevelDefinition(DocumentModel):
    brief: fields.StrippedText = ""
    timeout: fields.DurationSeconds = fields.make_duration_field("1h")
    retries: fields.RetryCount = 1
    accept: GateDefinition | None = None
    reads: _ArtifactReferences = Field(default_factory=list)
    writes: fields.OneOrMany[fields.RelativeFilePath] = Field(default_factory=list)
    when: fields.NonEmptyText | None = None
    effects: fields.CaseInsensitive[Effects] = "workspace"
    permissions: PermissionsDefinition | None = None


class LevelCompiler:
    """Compiles levels in order, and binds what each one reads to an earlier level or to one of `inputs`."""

    def __init__(self, noun: str, schemas: SchemaLoader, inputs: Iterable[str] = (), has_invalid_names: bool = False):
        self._noun, self._schemas = noun, schemas
        self._earlier_levels: dict[str, tuple[str, set[str]]] = {}  # the id and `writes`, by lower-case id
        self._latest_artifacts = {name: ArtifactRef(name) for name in inputs}
        # After an invalid input, id or `writes`, an unknown name may refer to that, and is not reported.
        self._has_invalid_names = has_invalid_names

    def compile_level(self, definition: BaseLevelDefinition, level_id: str, title: str, node: DocumentNode) -> Level:
        references = enumerate(definition.reads)
        reads = [self._bind_artifact(read.path, read.stage, node / "reads" / index) for index, read in references]
        level = Level(
            id=level_id,
            title=title,
            brief=definition.brief,
            timeout=definition.timeout,
            retries=definition.retries,
            accept=self._compile_gate(definition.accept, node / "accept") if definition.accept else None,
            reads=tuple(dict.fromkeys(reads)),
            writes=tuple(dict.fromkeys(definition.writes)),
            when=self._compile_condition(definition.when, reads, node / "when") if definition.when else None,
            effects=definition.effects,
            capabilities=_get_capabilities(definition.permissions),
        )
        if level_id.lower() in self._earlier_levels:
            (node / "id").report_problem(f"An earlier {self._noun} has the id '{level_id}'. Use a unique id.")
        else:
            self._earlier_levels[level_id.lower()] = level_id, set(level.writes)
        self._latest_artifacts.update((name, ArtifactRef(name, level_id)) for name in level.writes)
        self._has_invalid_names |= any((node / key).value and not getattr(definition, key) for key in ("id", "writes"))
        return level

    def _compile_gate(self, gate: GateDefinition, node: DocumentNode) -> GateSpec | None:
        schemas = [self._schemas.load_schema(name, file, node / "schema" / name) for name, file in gate.schemas.items()]
        command = None
        if gate.command:
            command = GateCommand(gate.command.run, gate.command.timeout, _get_capabilities(gate.command.permissions))
        spec = GateSpec(tuple(gate.files), tuple(gate.non_empty), tuple(schemas), command)
        return None if spec == GateSpec() else spec

    def _compile_condition(self, text: str, reads: list[ArtifactRef], node: DocumentNode) -> Condition | None:
        try:
            condition = parse_condition(text)
        except ValueError as error:
            node.report_problem(str(error))
            return None
        name, reads_by_path = condition.artifact.path, {read.path: read for read in reads}
        return replace(condition, artifact=reads_by_path.get(name) or self._bind_artifact(name, None, node))

    def _bind_artifact(self, name: str, stage: str | None, node: DocumentNode) -> ArtifactRef:
        """Return the artifact `name` of `stage`, or the latest with that name if `stage` is None."""

        def report_unknown(prefix: str, unknown_name: str, candidates: Iterable[str], remedy: str) -> None:
            if not self._has_invalid_names:
                report_unknown_name(node, f"{prefix} {quote_text(unknown_name)}.", unknown_name, candidates, remedy)

        noun, artifacts, levels = self._noun, self._latest_artifacts, self._earlier_levels
        if stage is None:
            if name in artifacts:
                return artifacts[name]
            report_unknown(f"No earlier {noun} writes", name, reversed(artifacts), "Add it to the `writes` of one.")
        elif stage.lower() not in levels:
            report_unknown(f"No earlier {noun} has the id", stage, reversed(levels), "Name one that precedes this one.")
        else:
            stage, writes = levels[stage.lower()]
            if name not in writes:
                report_unknown(f"The {noun} '{stage}' does not write", name, writes, "Add it to its `writes`.")
        return ArtifactRef(name, stage)


def _get_capabilities(permissions: PermissionsDefinition | None) -> tuple[Capability, ...] | None:
    return normalize_capabilities(permissions.capabilities) if permissions else None
