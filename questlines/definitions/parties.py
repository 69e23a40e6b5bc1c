"""Parties: named lists of heroes."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from pydantic import Field

from bus.errors import QuestError, UsageError
from bus.system.project import Project
from questlines.definitions.search_path import (
    DefinitionLocation,
    DefinitionOrigin,
    build_definition_index,
    resolve_save_path,
)
from questlines.definitions.seats import parse_seat_requests
from questlines.documents.field_types import NameList, StrippedText
from questlines.documents.files import format_display_path, write_json
from questlines.documents.json_reader import read_json
from questlines.documents.names import NameIndex, require_slug
from questlines.documents.nodes import DocumentNode
from questlines.documents.problems import DefinitionError, Problem, raise_if_problems, sort_problems
from questlines.documents.validation import DocumentModel

_EMPTY_PARTY_MESSAGE = "A party needs at least one hero. Name one."


class PartyDefinition(DocumentModel):
    required_keys = ("heroes",)

    name: StrippedText = ""  # informational: a party is named by its file
    description: StrippedText = ""
    heroes: NameList = Field(default_factory=list)


class PartyEntry(Struct, frozen=True):
    name: str
    heroes: list[str]
    source: DefinitionOrigin
    problems: list[Problem]


def list_parties(project: Project) -> list[PartyEntry]:
    hero_index, entries = build_definition_index(project, "heroes", "hero"), []
    for location in build_definition_index(project, "parties", "party").items:
        heroes, node = _read_file(project, location, [])
        _resolve_heroes(heroes, node, hero_index)
        entries.append(PartyEntry(location.name, heroes, location.source, sort_problems(node.problems)))
    return entries


def read_party(project: Project, name: str, node: DocumentNode) -> tuple[list[str], DocumentNode]:
    """Return the party's `heroes` and the node of that list. An unknown `name` is reported at `node`."""
    if (location := build_definition_index(project, "parties", "party").find_item(name, node)) is None:
        return [], node
    heroes, heroes_node = _read_file(project, location, node.problems)
    if location.source == "built-in":  # the user cannot act on a line number in a built-in file
        return heroes, DocumentNode(f"party '{location.name}'", node.problems)
    return heroes, heroes_node


def create_party(project: Project, name: str, heroes: Sequence[str], *, force: bool) -> Path:
    path = resolve_save_path(project.definitions_directory / "parties", require_slug(name), ".json", force=force)
    if not heroes:
        raise UsageError(_EMPTY_PARTY_MESSAGE)
    node = DocumentNode("--heroes", [])
    entries = _resolve_heroes(heroes, node, build_definition_index(project, "heroes", "hero"))
    raise_if_problems(node.problems)
    write_json(path, {"heroes": entries}, indent=None)
    return path


def delete_party(project: Project, name: str) -> Path:
    node = DocumentNode("party", [])
    if (location := build_definition_index(project, "parties", "party").find_item(name, node)) is None:
        raise DefinitionError(node.problems)
    if location.source == "built-in":
        raise UsageError(f"'{location.name}' is built in. To replace it, create a party with the same name.")
    if location.source == "user":
        raise UsageError(f"'{location.name}' is shared by all your projects. To delete it, remove {location.path}.")
    try:
        location.path.unlink()
    except OSError as error:
        raise QuestError(f"Could not delete {location.path}: {error.strerror}.") from error
    return location.path


def _read_file(project: Project, party: DefinitionLocation, problems: list[Problem]) -> tuple[list[str], DocumentNode]:
    file = format_display_path(project, party.path)
    if (root := read_json(party.path, file, problems)) is None:
        return [], DocumentNode(file, problems)
    definition = PartyDefinition.from_node(root)
    if "heroes" in definition.model_fields_set and not definition.heroes:
        (root / "heroes").report_problem(_EMPTY_PARTY_MESSAGE)
    return definition.heroes, root / "heroes"


def _resolve_heroes(entries: Sequence[str], node: DocumentNode, index: NameIndex[DefinitionLocation]) -> list[str]:
    """Return the `entries` that name a hero, in the hero's canonical spelling."""
    return [
        hero.name if seat_count == 1 else f"{hero.name}:{seat_count}"
        for name, seat_count, entry_node in parse_seat_requests(entries, node)
        if (hero := index.find_item(name, entry_node))
    ]
