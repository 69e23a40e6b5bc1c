"""Reads and writes definition files."""

import json
import stat
from pathlib import Path

from bus import limits
from bus.errors import QuestError
from bus.system.files import write_atomically
from bus.system.project import Project
from bus.text import TEXT_ENCODING
from questlines.documents.nodes import sanitize_for_message
from questlines.documents.problems import Problem


def format_size_limit_error(limit: int) -> str:
    return f"The file is over the limit of {limit // limits.MB} MB. Split or shorten it."


def format_display_path(project: Project, path: Path) -> str:
    short_path = path.relative_to(project.root) if path.is_relative_to(project.root) else path
    return str(Path(*map(sanitize_for_message, short_path.parts)))


def read_text(path: Path, file: str, problems: list[Problem], limit: int = limits.MAX_DEFINITION_BYTES) -> str | None:
    """Return the text with normalized newlines, or None after adding a problem under the display path `file`."""
    line, message = 1, "This is not a file that can be read. Restore it or remove it."
    try:
        status = path.stat()  # `is_file` would hide the cause of an error
        if status.st_size > limit:
            message = format_size_limit_error(limit)
        elif stat.S_ISREG(status.st_mode):  # opening a FIFO would block
            return path.read_text(encoding=TEXT_ENCODING)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = "This is not UTF-8 text. Save the file as UTF-8."
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            message = f"The file cannot be read: {error.strerror}."
    problems.append(Problem(file, line, message))
    return None


def write_text(path: Path, text: str) -> None:
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise QuestError(f"Could not write {path}: {error.strerror}.") from error


def write_json(path: Path, document: object, indent: int | None = 2) -> None:
    write_text(path, json.dumps(document, indent=indent, ensure_ascii=False) + "\n")
