"""Reads the files that heroes and gates wrote. A hero may have left symlinks, FIFOs or millions of files."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from bus.errors import UsageError
from bus.text import TEXT_ENCODING
from heroes.transcript import get_rotated_log_path

_MAX_LISTED_FILES, _MAX_WALKED_DIRECTORIES = 30, 30
_MAX_EXCERPT_LENGTH = 200_000
_TAIL_BYTES = 32_000


class StoredGateResult(msgspec.Struct):
    """The content of `gate.json`."""

    passed: bool
    objections: list[str]
    sha256: dict[str, str]


class FileExcerpt(msgspec.Struct):
    text: str | None  # None for a binary file
    size: int
    is_truncated: bool


def resolve_contained_file(root: Path, name: str) -> Path:
    """Resolve `name` to a regular file under `root`. `root` itself must not have been replaced by a symlink."""
    root = root.parent.resolve() / root.name
    with suppress(OSError, ValueError):  # ValueError: `name` contains a NUL
        path = (root / name).resolve(strict=True)
        if path.is_relative_to(root) and path.is_file():
            return path
    raise UsageError(f"There is no file '{name}' in this run's directory.")


def list_files(root: Path, subdirectory: str) -> tuple[list[str], bool]:
    """Return the first files under `root / subdirectory`, and whether there are more."""
    directory = root.parent.resolve() / root.name / subdirectory
    if directory.resolve() != directory:
        return [], False
    walk = islice(os.walk(directory), _MAX_WALKED_DIRECTORIES)
    paths = (Path(parent, name) for parent, _, file_names in walk for name in file_names)
    names = sorted(str(path.relative_to(directory)) for path in islice(paths, _MAX_LISTED_FILES + 1))
    return names[:_MAX_LISTED_FILES], len(names) > _MAX_LISTED_FILES


def read_excerpt(path: Path) -> FileExcerpt:
    with path.open(encoding=TEXT_ENCODING, errors="replace") as file:
        text = file.read(_MAX_EXCERPT_LENGTH)
        return FileExcerpt(None if "\0" in text else text, path.stat().st_size, bool(file.read(1)))


def read_gate_result(evidence_directory: Path) -> StoredGateResult | None:
    try:
        return msgspec.json.decode((evidence_directory / "gate.json").read_bytes(), type=StoredGateResult)
    except FileNotFoundError, msgspec.DecodeError:  # the gate has not run, or is still writing the file
        return None


def read_transcript_tail(transcript_path: Path) -> str:
    for path in (transcript_path, get_rotated_log_path(transcript_path)):
        with suppress(FileNotFoundError), path.open("rb") as file:
            offset = file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
            return f"…{text}" if offset else text.lstrip("\n")
    return ""
