"""The directories that are searched for definitions, and their order of precedence."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from bus.errors import UsageError
from bus.system.project import Project, get_config_home
from questlines.documents.names import NameIndex, normalize_name

BUILTIN_DIRECTORY = Path(__file__).parent.parent / "builtin"

DefinitionOrigin = Literal["project", "user", "built-in"]


class DefinitionLocation[SourceT = DefinitionOrigin](NamedTuple):
    name: str
    source: SourceT
    path: Path


def get_search_directories(project: Project) -> dict[DefinitionOrigin, Path]:
    """Return the directories in order of precedence."""
    return {"project": project.definitions_directory, "user": get_config_home(), "built-in": BUILTIN_DIRECTORY}


def index_locations[SourceT](
    noun: str, list_command: str, locations: Iterable[DefinitionLocation[SourceT]]
) -> NameIndex[DefinitionLocation[SourceT]]:
    """Index `locations` in name order. The first source to define a name shadows the later sources."""
    index = NameIndex[DefinitionLocation[SourceT]](noun, f"`{list_command}` lists them all.")
    sources: dict[str, SourceT] = {}
    for location in sorted(locations, key=lambda location: normalize_name(location.name)):
        if sources.setdefault(normalize_name(location.name), location.source) == location.source:
            index.add_item(location, location.name, label=location.path.name)
    return index


def build_definition_index(project: Project, subdirectory: str, noun: str) -> NameIndex[DefinitionLocation]:
    """Index the JSON files in `subdirectory` of each search directory."""
    locations = (
        DefinitionLocation(path.stem, origin, path)
        for origin, directory in get_search_directories(project).items()
        for path in list_definition_files(directory / subdirectory, ".json")
    )
    return index_locations(noun, f"quest {noun} list", locations)


def list_visible_paths(directory: Path) -> list[Path]:
    """List `directory` without its dot files. A missing directory is empty."""
    try:
        return [directory / name for name in sorted(os.listdir(directory)) if not name.startswith(".")]
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        raise UsageError(f"{directory} cannot be read: {error.strerror}.") from error


def list_definition_files(directory: Path, suffix: str) -> list[Path]:
    """Skip the JSON Schemas that may share `directory` with the definitions."""
    paths = (path for path in list_visible_paths(directory) if path.suffix.lower() == suffix)
    return [path for path in paths if not path.name.lower().endswith(".schema.json")]


def resolve_save_path(directory: Path, stem: str, suffix: str, *, force: bool) -> Path:
    """Return the path to save to. An existing definition with the same normalized name requires `force`."""
    path = directory / f"{stem}{suffix}"
    conflicts = [other for other in list_definition_files(directory, suffix) if normalize_name(other.stem) == stem]
    if conflicts and path not in conflicts:
        path = conflicts[0]
    if conflicts and not force:
        raise UsageError(f"{path} already exists. Choose another name, or add --force to replace it.")
    return path
