"""Workflows: sequences whose only input is the user's request."""

import shutil
import stat
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from bus.errors import UsageError
from bus.system.project import Project
from questlines.definitions.search_path import (
    DefinitionLocation,
    DefinitionOrigin,
    get_search_directories,
    index_locations,
    list_visible_paths,
)
from questlines.documents.names import NameIndex
from questlines.documents.problems import Problem, raise_if_problems, sort_problems
from questlines.sequences.compiler import CompiledSequence, compile_sequence_file
from questlines.sequences.file_format import SEQUENCE_FILE_NAME, read_sequence_file

_SUBDIRECTORY = "workflows"
_STAGE_INSTRUCTIONS = """\
You play one stage of this workflow, and the goal is the user's request. State as fact only what the \
request, your inputs, the project's files or a source that you opened says. Where something is missing, \
write [TO CONFIRM: what] and go on; check in blocked only if nothing of use can be made without it. Write \
the files that your brief names in your attempt's directory, and change the project only if the brief says to."""


class WorkflowEntry(Struct, frozen=True):
    name: str
    title: str
    description: str
    source: DefinitionOrigin
    stages: list[str]
    heroes: list[str]
    deliverable: str | None
    problems: list[Problem]
    path: str


def list_workflows(project: Project) -> list[WorkflowEntry]:
    """List valid and invalid workflows, without checking that their programs are installed."""
    return [_build_entry(project, location) for location in _build_index(project).items]


def compile_workflow(project: Project, name: str, *, search_path: str) -> CompiledSequence:
    """The caller adds the request. `search_path` is a PATH."""
    location = _build_index(project).resolve_name(name)
    compiled, problems = _compile_directory(project, location, search_path, check_programs=True)
    raise_if_problems(problems)
    description = f"{compiled.questline.description}\n{_STAGE_INSTRUCTIONS}".strip()
    return replace(compiled, questline=replace(compiled.questline, description=description))


def copy_workflow(project: Project, name: str) -> Path:
    """Copy a user or built-in workflow into the project, and return the path of its definition."""
    location = _build_index(project).resolve_name(name)
    if location.source == "project":
        raise UsageError(f"{location.path} is already the project's. Edit it, or remove it and copy again.")
    target = project.definitions_directory / _SUBDIRECTORY / location.name
    _copy_directory(location.path, target)
    return target / SEQUENCE_FILE_NAME


def _copy_directory(source: Path, target: Path) -> None:
    """`shutil.copytree` would also copy modes, and an installation may be read-only."""
    target.mkdir(parents=True)
    for path in list_visible_paths(source):
        if stat.S_ISDIR(path.lstat().st_mode):  # `is_dir` would hide an error, and leave the copy incomplete
            _copy_directory(path, target / path.name)
        elif path.is_file():
            shutil.copyfile(path, target / path.name)


def _build_index(project: Project) -> NameIndex[DefinitionLocation]:
    locations = (
        DefinitionLocation(path.name, origin, path)
        for origin, directory in get_search_directories(project).items()
        for path in filter(Path.is_dir, list_visible_paths(directory / _SUBDIRECTORY))
    )
    return index_locations("workflow", "quest workflows", locations)


def _compile_directory(
    project: Project, location: DefinitionLocation, search_path: str = "", check_programs: bool = False
) -> tuple[CompiledSequence, list[Problem]]:
    file = read_sequence_file(project, location.path)
    compiled, root = compile_sequence_file(project, file, search_path, check_programs), file.root
    if compiled.sequence.trigger.type != "manual":
        (root / "trigger").report_problem("A request starts a workflow. Remove this, and see `quest schedule add`.")
    if compiled.sequence.inputs:
        (root / "inputs").report_problem("A workflow's only input is the request. Remove this.")
    return replace(compiled, sequence=replace(compiled.sequence, id=location.name)), root.problems


def _build_entry(project: Project, location: DefinitionLocation) -> WorkflowEntry:
    compiled, problems = _compile_directory(project, location)
    return WorkflowEntry(
        name=location.name,
        title=compiled.questline.name,
        description=compiled.questline.description,
        source=location.source,
        stages=[level.id for level in compiled.questline.levels],
        heroes=[seat.name for seat in compiled.seats],
        deliverable=compiled.deliverable,
        problems=sort_problems(problems),
        path=compiled.sequence.path,
    )
