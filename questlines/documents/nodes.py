"""A document value together with its location, so that a problem can be reported at its line."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

from msgspec import Struct

from questlines.documents.problems import Problem

type KeyPath = tuple[str | int, ...]  # the keys and indexes from the root to a value

_NUMBERED_LISTS = {"levels": "level", "stages": "stage"}  # messages identify their items by number


class DocumentNode(Struct, frozen=True):
    """`node / "key"` and `node / 0` return a child node, whose `value` is None if the document omits it."""

    file: str
    problems: list[Problem]
    value: Any = None
    find_line: Callable[[KeyPath], int] = lambda _: 0  # the line of a key path, or of its longest existing prefix
    key_path: KeyPath = ()

    def __truediv__(self, key: str | int) -> DocumentNode:
        child = None
        if isinstance(self.value, dict):
            child = self.value.get(key)
        elif isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            child = self.value[key]
        return DocumentNode(self.file, self.problems, child, self.find_line, (*self.key_path, key))

    def get_descendant(self, key_path: Iterable[str | int]) -> DocumentNode:
        return reduce(DocumentNode.__truediv__, key_path, self)

    def report_problem(self, message: str) -> None:
        if location := _format_key_path(self.key_path):
            message = f"{location}: {message}"
        self.problems.append(Problem(self.file, self.find_line(self.key_path), message))


def _format_key_path(key_path: KeyPath) -> str:
    """Such as `level 2, accept.files`. A line number is not enough in a minified file."""
    item = ""
    match key_path:
        case (str(key), int(index), *_) if key in _NUMBERED_LISTS:
            item, key_path = f"{_NUMBERED_LISTS[key]} {index + 1}", key_path[2:]
    dotted_keys = ".".join(sanitize_for_message(key) for key in key_path[:6] if isinstance(key, str))
    return ", ".join(filter(None, (item, dotted_keys)))


def iter_members(container: dict[str, Any] | list[Any]) -> Iterator[tuple[str | int, Any]]:
    yield from container.items() if isinstance(container, dict) else enumerate(container)


def sanitize_for_message(text: str, max_length: int = 80) -> str:
    """Truncate untrusted `text` and escape its unprintable characters, so that a message stays on one line."""
    truncated = text if len(text) <= max_length else f"{text[: max_length - 1]}…"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in truncated)


def quote_text(text: str) -> str:
    return f"'{sanitize_for_message(text)}'"
