"""A project's sequences: one directory each under `.crystl/sequences`."""

import os
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from bus.errors import UsageError
from bus.system.project import Project
from questlines.definitions.search_path import list_visible_paths
from questlines.documents.files import write_json
from questlines.documents.names import NameIndex, normalize_name, require_slug, suggest_similar_name, to_display_name
from questlines.documents.nodes import DocumentNode, quote_text, sanitize_for_message
from questlines.documents.problems import DefinitionError, Problem, raise_if_problems, sort_problems
from questlines.sequences.compiler import CompiledSequence, SequenceMetadata, compile_sequence_file
from questlines.sequences.examples import EXAMPLES_BY_TRIGGER, build_example_files
from questlines.sequences.file_format import SEQUENCE_FILE_NAME, SequenceFile, read_sequence_file
from questlines.sequences.grants import restrict_capabilities


class SequenceEntry(Struct, frozen=True):
    id: str
    name: str
    trigger_type: str  # as written, or "" if it is unreadable
    stage_count: int
    problems: list[Problem]
    path: str = ""
    sequence: SequenceMetadata | None = None  # None if there are problems


def list_sequences(project: Project) -> list[SequenceEntry]:
    """List valid and invalid sequences, without checking that their programs are installed."""
    return [_build_entry(project, file) for file in _read_files(project)]


def load_sequence(project: Project, name: str) -> SequenceMetadata:
    """`name` is an id, a directory name or a display name."""
    return compile_sequence(project, name, granted_capabilities=None, search_path="", check_programs=False).sequence


def compile_sequence(
    project: Project,
    name: str,
    *,
    granted_capabilities: Collection[str] | None,
    search_path: str,
    check_programs: bool = True,
) -> CompiledSequence:
    """If `granted_capabilities` is None, the sequence keeps every capability that it requests."""
    file = _find_file(project, name)
    compiled = compile_sequence_file(project, file, search_path, check_programs)
    raise_if_problems(file.root.problems)
    return compiled if granted_capabilities is None else restrict_capabilities(compiled, granted_capabilities)


def create_sequence(project: Project, name: str, trigger: str) -> Path:
    """Write a working example for the `trigger` type, and return the path of its definition."""
    sequence_id, trigger_type = require_slug(name), trigger.strip().lower()
    if trigger_type not in EXAMPLES_BY_TRIGGER:
        hint = suggest_similar_name(trigger, EXAMPLES_BY_TRIGGER)
        raise UsageError(f"There is no trigger {quote_text(trigger)}. Use {', '.join(EXAMPLES_BY_TRIGGER)}.{hint}")
    for existing in _read_files(project):
        if sequence_id in (normalize_name(existing.id), normalize_name(existing.directory.name)):
            raise UsageError(f"{existing.directory} already has the name '{sequence_id}'. Choose another.")
    directory = project.definitions_directory / "sequences" / sequence_id
    for file_name, document in build_example_files(sequence_id, to_display_name(name), trigger_type).items():
        write_json(directory / file_name, document)
    return directory / SEQUENCE_FILE_NAME


def _read_files(project: Project) -> list[SequenceFile]:
    directories = filter(os.path.isdir, list_visible_paths(project.definitions_directory / "sequences"))
    files = [read_sequence_file(project, directory) for directory in directories]
    files_by_id: dict[str, list[SequenceFile]] = {}
    for file in files:
        files_by_id.setdefault(file.id.lower(), []).append(file)
    for files_with_id in files_by_id.values():
        _report_duplicate_id(files_with_id)
    return files


def _report_duplicate_id(files: list[SequenceFile]) -> None:
    """Of `files` that share an id, only the one whose directory is named after the id stays valid.

    The user publishes an id, so a copied directory must not run under it, and must not invalidate the original.
    """
    owners = [file for file in files if file.is_named_after_id]
    for file in files:
        other = next((candidate for candidate in (*owners, *files[:2]) if candidate is not file), None)
        if other and not (len(owners) == 1 and file.is_named_after_id):
            (file.root / "id").report_problem(f"{other.root.file} has the id '{file.id}' too. Use a unique id.")


def _find_file(project: Project, name: str) -> SequenceFile:
    index = NameIndex[SequenceFile]("sequence", "`quest sequence new` creates one.")
    for file in sorted(_read_files(project), key=lambda file: not file.is_named_after_id):
        index.add_item(file, file.id, file.directory.name, file.name)
    node = DocumentNode("sequence", [])
    if (match := index.find_item(name, node)) is None:
        raise DefinitionError(node.problems)
    return match


def _build_entry(project: Project, file: SequenceFile) -> SequenceEntry:
    sequence = compile_sequence_file(project, file).sequence
    trigger_type, problems = sequence.trigger.type, sort_problems(file.root.problems)
    if problems and trigger_type == "manual":  # an invalid trigger also compiles to a manual one
        trigger_type = sanitize_for_message(str((file.root / "trigger" / "type").value or ""))
    stage_count, valid_sequence = len(file.definition.stages), None if problems else sequence
    return SequenceEntry(file.id, file.name, trigger_type, stage_count, problems, sequence.path, valid_sequence)
