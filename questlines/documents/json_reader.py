"""Parses JSON with the standard library. Line numbers are computed only when there is a problem to report."""

import json
import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from bus import limits
from questlines.documents.files import read_text
from questlines.documents.nodes import DocumentNode, KeyPath, iter_members
from questlines.documents.problems import Problem

MAX_DEPTH_MESSAGE = f"This is nested deeper than the limit of {limits.MAX_JSON_DEPTH}. Flatten it."
DUPLICATE_KEY_MESSAGE = "This key is given more than once. Keep one."
NO_BREAK_SPACE_MESSAGE = "There is a no-break space here, as in text copied from a web page. Type an ordinary one."

_SURROGATE_MESSAGE = "A \\u escape here is an unpaired surrogate, half of a character. Write the character itself."
_SURROGATE = re.compile("[\ud800-\udfff]")
_SEPARATORS = re.compile(r"[\s,:]*")


def read_json(
    path: Path, file: str, problems: list[Problem], *, limit: int = limits.MAX_DEFINITION_BYTES
) -> DocumentNode | None:
    """Return the root node, or None if the document is unusable. `file` is the display path for `problems`."""
    if (text := read_text(path, file, problems, limit)) is None:
        return None
    try:
        root = DocumentNode(file, problems, _DECODER.decode(text), _LineLocator(text))
        violations = list(_find_violations(root.value, ()))
    except json.JSONDecodeError as error:
        problems.append(Problem(file, error.lineno, _format_syntax_error(error)))
    except RecursionError:
        problems.append(Problem(file, 1, MAX_DEPTH_MESSAGE))
    else:
        for key_path, message in violations:
            root.get_descendant(key_path).report_problem(message)
        if all(message != _SURROGATE_MESSAGE for _, message in violations):  # pydantic stops at such a key
            return root
    return None


class _ObjectWithDuplicates(dict[str, Any]):
    duplicate_keys: list[str]


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        members = _ObjectWithDuplicates(pairs)
        members.duplicate_keys = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
    return members


def _parse_integer(digits: str) -> float:
    return int(digits) if len(digits) < 20 else float(digits)  # the bus carries 64-bit integers


_DECODER = json.JSONDecoder(object_pairs_hook=_build_object, parse_int=_parse_integer)


def _find_violations(value: Any, key_path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yield the location and message of each construct that `json` accepts and a definition may not use."""
    if isinstance(value, str) and _SURROGATE.search(value):
        yield key_path, _SURROGATE_MESSAGE
    elif isinstance(value, float) and not math.isfinite(value):
        yield key_path, "This is not a finite number. Write one."
    elif isinstance(value, dict | list):
        if len(key_path) >= limits.MAX_JSON_DEPTH:
            raise RecursionError
        if isinstance(value, _ObjectWithDuplicates):
            yield from (((*key_path, key), DUPLICATE_KEY_MESSAGE) for key in value.duplicate_keys)
        for key, member in iter_members(value):
            yield from _find_violations(key, key_path)
            yield from _find_violations(member, (*key_path, key))


def _format_syntax_error(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "The file is empty. It should contain a JSON object, such as {}."
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        remedy = "JSON has no comments: remove this one."
    elif after.startswith("```"):
        remedy = "Remove the ``` lines around it."
    elif after.startswith("\N{NO-BREAK SPACE}"):
        remedy = NO_BREAK_SPACE_MESSAGE
    elif after.startswith(("'", "“", "”")):
        remedy = 'Use straight double quotes (").'
    elif re.match(r".?,\s*[\]}]", before[-1:] + after):
        remedy = "Remove the comma before the closing bracket."
    else:
        remedy = "Check the quotes, commas and brackets here and just before."
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"This is not valid JSON ({cause} at column {error.colno}). {remedy}"


class _LineLocator:
    """Maps a key path to its line in valid JSON text. Each container is scanned at most once."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._containers: dict[int, dict[str | int, tuple[int, int]]] = {}  # by offset

    def __call__(self, key_path: KeyPath) -> int:
        member_offset = value_offset = self._skip_separators(0)
        for key in key_path:
            if key not in (members := self._scan_container(value_offset)):
                break
            member_offset, value_offset = members[key]
        return bisect(self._newline_offsets, member_offset) + 1

    @cached_property
    def _newline_offsets(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    def _scan_container(self, start: int) -> dict[str | int, tuple[int, int]]:
        """Return the offsets of each member, and of its value, in the container at offset `start`."""
        if start not in self._containers:
            members = self._containers[start] = {}
            bracket, offset = self._text[start], self._skip_separators(start + 1)
            while bracket in "[{" and self._text[offset] not in "]}":
                key, value_offset = self._decode_value(offset) if bracket == "{" else (len(members), offset)
                members[key] = offset, value_offset
                _, offset = self._decode_value(value_offset)
        return self._containers[start]

    def _decode_value(self, offset: int) -> tuple[Any, int]:
        value, end = _DECODER.raw_decode(self._text, offset)
        return value, self._skip_separators(end)

    def _skip_separators(self, offset: int) -> int:
        match = _SEPARATORS.match(self._text, offset)
        return match.end() if match else offset
