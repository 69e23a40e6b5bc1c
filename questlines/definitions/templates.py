"""Finds, compiles and saves questline templates."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from bus import limits
from bus.errors import UsageError
from bus.specs import Level, Questline
from bus.system.project import Project
from questlines.definitions import search_path
from questlines.definitions.json_schemas import SchemaLoader
from questlines.definitions.levels import BaseLevelDefinition, LevelCompiler
from questlines.definitions.search_path import BUILTIN_DIRECTORY, DefinitionLocation, resolve_save_path
from questlines.documents import field_types as fields
from questlines.documents.files import format_display_path, format_size_limit_error, read_text, write_json, write_text
from questlines.documents.json_reader import read_json
from questlines.documents.names import NameIndex, require_slug, to_display_name
from questlines.documents.nodes import DocumentNode, quote_text, sanitize_for_message
from questlines.documents.problems import Problem, raise_if_problems, sort_problems
from questlines.documents.validation import DocumentModel
lazy from questlines.markdown.reader import parse_markdown
lazy from questlines.markdown.writer import format_markdown

TemplateSource = Literal["markdown", "json", "built-in"]
type _TemplateLocation = DefinitionLocation[TemplateSource]

_SOURCES_BY_SUFFIX: dict[str, TemplateSource] = {".md": "markdown", ".json": "json"}


class LevelDefinition(BaseLevelDefinition):
    required_keys = ("title",)

    id: fields.Identifier | None = None
    title: fields.SingleLineText = ""
    roster: fields.NameList = Field(default_factory=list)
    verify: fields.ShellCommand | None = None
    tests: fields.CaseInsensitive[Literal["pass", "fail"]] | None = None
    read_only: fields.BooleanFlag = False
    on_blocked: fields.CaseInsensitive[Literal["advance", "park"]] = "advance"


class QuestlineDefinition(DocumentModel):
    required_keys = ("levels",)

    name: fields.SingleLineText | None = None
    description: fields.StrippedText = ""
    party: fields.SingleLineText | None = None
    heroes: fields.NameList = Field(default_factory=list)
    fixed: fields.BooleanFlag = False
    levels: list[Any] = Field(default_factory=list, max_length=limits.MAX_LEVELS)  # validated one by one


class QuestlineTemplate(Struct, frozen=True):
    slug: str
    questline: Questline
    root_node: DocumentNode  # for the problems that appear only when the party is resolved
    is_builtin: bool = False


class TemplateEntry(Struct, frozen=True):
    slug: str
    name: str
    source: TemplateSource
    path: str
    levels: int
    summary: str
    problems: list[Problem]


def list_templates(project: Project) -> list[TemplateEntry]:
    return [_build_entry(project, location) for location in _build_index(project).items]


def load_template(project: Project, name: str) -> QuestlineTemplate:
    """`name` is a slug, or a path that ends in `.md` or `.json`."""
    template = read_template(project, name, [])
    raise_if_problems(template.root_node.problems)
    return template


def read_template(project: Project, name: str, problems: list[Problem]) -> QuestlineTemplate:
    """Return the valid part of a template, and add the rest to `problems`."""
    node = DocumentNode("template", problems)
    location = _find_template(project, name, node)
    return _read_file(project, location, problems) if location else QuestlineTemplate(name, Questline(name, ()), node)


def save_template(project: Project, questline: Questline, name: str, *, force: bool) -> Path:
    """Write `questline` as markdown, and its schemas into the same directory."""
    path = resolve_save_path(project.definitions_directory / "questlines", require_slug(name), ".md", force=force)
    if not questline.levels:
        raise UsageError("There are no levels to save. Add one with `quest level add`.")
    text = format_markdown(replace(questline, name=to_display_name(name)))
    if len(text.encode()) > limits.MAX_DEFINITION_BYTES:
        raise UsageError(f"{path} was not saved. {format_size_limit_error(limits.MAX_DEFINITION_BYTES)}")
    _save_schemas(project, questline, path.parent)
    # An edit can remove a level that another reads from, so check that the text loads before saving it.
    problems: list[Problem] = []
    if root := parse_markdown(text, f"{format_display_path(project, path)} (not saved)", problems):
        _compile_questline(root, name, SchemaLoader(project, path.parent))
    raise_if_problems(problems)
    write_text(path, text)
    return path


def copy_template(project: Project, name: str, new_name: str | None, *, force: bool) -> Path:
    """Copy a template into the project. A built-in one keeps its text, and under its own name is then overridden."""
    template = load_template(project, name)
    if not template.is_builtin:
        return save_template(project, template.questline, new_name or template.slug, force=force)
    slug = require_slug(new_name or template.slug)
    path = resolve_save_path(project.definitions_directory / "questlines", slug, ".md", force=force)
    write_text(path, (BUILTIN_DIRECTORY / f"questlines/{template.slug}.md").read_text(encoding="utf-8"))
    return path


def _build_index(project: Project) -> NameIndex[_TemplateLocation]:
    layers = [(source, project.definitions_directory, suffix) for suffix, source in _SOURCES_BY_SUFFIX.items()]
    layers.append(("built-in", BUILTIN_DIRECTORY, ".md"))
    locations = (
        DefinitionLocation(path.stem, source, path)
        for source, directory, suffix in layers
        for path in search_path.list_definition_files(directory / "questlines", suffix)
    )
    return search_path.index_locations("questline", "quest templates list", locations)


def _find_template(project: Project, name: str, node: DocumentNode) -> _TemplateLocation | None:
    if (source := _SOURCES_BY_SUFFIX.get(Path(name).suffix.lower())) is None:
        return _build_index(project).find_item(name, node)
    for directory in (Path.cwd(), project.root, project.definitions_directory / "questlines"):
        if (path := directory / os.path.expanduser(name)).exists():
            return DefinitionLocation(path.stem, source, path)
    node.report_problem(f"There is no file {quote_text(name)}. Check the path, or give a template's slug.")
    return None


def _build_entry(project: Project, location: _TemplateLocation) -> TemplateEntry:
    problems: list[Problem] = []
    questline = _read_file(project, location, problems).questline
    slug, source, path = location
    summary = " ".join(questline.description.partition("\n\n")[0].split())
    level_count = len(questline.levels)
    return TemplateEntry(slug, questline.name, source, str(path), level_count, summary, sort_problems(problems))


def _read_file(project: Project, location: _TemplateLocation, problems: list[Problem]) -> QuestlineTemplate:
    slug, source, path = location
    file = format_display_path(project, path)
    if source == "json":
        root = read_json(path, file, problems)
    else:
        text = read_text(path, file, problems)
        root = None if text is None else parse_markdown(text, file, problems)
    if root is None:
        return QuestlineTemplate(slug, Questline(slug, ()), DocumentNode(file, problems))
    questline = _compile_questline(root, sanitize_for_message(slug), SchemaLoader(project, path.parent))
    return QuestlineTemplate(slug, questline, root, is_builtin=source == "built-in")


def _compile_questline(root: DocumentNode, default_name: str, schemas: SchemaLoader) -> Questline:
    definition = QuestlineDefinition.from_node(root)
    if definition.party and definition.heroes:
        (root / "party").report_problem("`party` and `heroes` are mutually exclusive. Keep one.")
    if (root / "levels").value == []:
        (root / "levels").report_problem("There are none. In markdown, start each with a `## Title` line.")
    compiler = LevelCompiler("level", schemas)
    return Questline(
        name=definition.name or default_name,
        levels=tuple(_compile_level(compiler, root, index) for index in range(len(definition.levels))),
        description=definition.description,
        party=definition.party,
        heroes=tuple(definition.heroes),
        fixed=definition.fixed,
    )


def _compile_level(compiler: LevelCompiler, root: DocumentNode, index: int) -> Level:
    node = root / "levels" / index
    definition = LevelDefinition.from_node(node)
    level = compiler.compile_level(definition, definition.id or f"level-{index + 1}", definition.title, node)
    if definition.read_only and definition.tests == "fail":
        (node / "tests").report_problem("A read-only level cannot add a failing test. Remove `read_only` or `tests`.")
    keys = {key: getattr(definition, key) for key in ("verify", "tests", "read_only", "on_blocked")}
    return replace(level, roster=tuple(definition.roster), **keys)


def _save_schemas(project: Project, questline: Questline, directory: Path) -> None:
    gates = (level.accept for level in questline.levels if level.accept)
    documents = {directory / schema.source: schema.document for gate in gates for schema in gate.schemas}
    for path, document in documents.items():
        if not os.path.lexists(path):
            write_json(path, document)
        elif not (existing := read_json(path, format_display_path(project, path), [])) or existing.value != document:
            raise UsageError(f"{path} is not the schema that this questline uses. Move it, then save again.")
