"""The files that git tracks, as they are on disk, each sorted into a kind."""

import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from heroes.survey import conventions
from heroes.survey.git import Repository

Kind = Literal["source", "test", "text", "borrowed", "binary"]

_OPENING_BYTES = 8000  # where git, too, looks for a NUL
_BANNER_LINES = 10
_MINIFIED_LINE_BYTES = 2000
_LINGUIST = ("linguist-vendored", "linguist-generated")
_ATTRIBUTES = (*_LINGUIST, "filter")
_BANNER = re.compile(
    rb"(?i)[^\w`]*(@generated\b|(this |code )?(file |code )?(is |was |has been )?"
    rb"((auto-?|automatically )generated\b|generated (by|from|with|automatically)\b)"
    rb"|do not edit\b.*generated)"
)


@dataclass(frozen=True, slots=True)
class File:
    path: str
    location: Path
    size: int
    kind: Kind
    language: str | None

    @property
    def is_authored(self) -> bool:
        """Whether it is text that the project's own people maintain."""
        return self.kind in ("source", "test", "text")


def tracked_files(repository: Repository) -> Iterator[File]:
    """Regular, readable files only: no symlink, submodule, or file that Git LFS stores elsewhere."""
    paths = dict.fromkeys(repository.fields("ls-files"))  # a conflicted file is listed once per side
    answers = repository.fields("check-attr", "--stdin", *_ATTRIBUTES, stdin="".join(f"{p}\0" for p in paths))
    values = iter(answers[2::3])  # each answer is a path, an attribute and its value
    for path in paths:
        attributes = {name: next(values) for name in _ATTRIBUTES}
        if attributes["filter"] == "lfs":
            continue
        location = repository.root / path
        try:
            found = location.lstat()
            if not stat.S_ISREG(found.st_mode):
                continue
            with location.open("rb") as stream:
                opening = stream.read(_OPENING_BYTES)
        except OSError:  # deleted, outside a sparse checkout, or not ours to read
            continue
        name = PurePosixPath(path)
        language = conventions.language(name, opening)
        yield File(path, location, found.st_size, _kind(name, opening, language, attributes), language)


def _kind(path: PurePosixPath, opening: bytes, language: str | None, attributes: dict[str, str]) -> Kind:
    if b"\0" in opening:
        return "binary"
    if _is_borrowed(path, opening, attributes):
        return "borrowed"
    if language is None:
        return "text"
    return "source" if conventions.subject_of_test(path) is None else "test"


def _is_borrowed(path: PurePosixPath, opening: bytes, attributes: dict[str, str]) -> bool:
    if declared := {attributes[name] for name in _LINGUIST} - {"unspecified"}:
        return not declared <= {"unset", "false"}
    lines = opening.splitlines()[:_BANNER_LINES]
    minified = path.suffix in (".js", ".css") and any(len(line) > _MINIFIED_LINE_BYTES for line in lines)
    return conventions.is_borrowed(path) or minified or any(map(_BANNER.match, lines))
