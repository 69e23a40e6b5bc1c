"""Lookup by the names that users type, and names that are safe in a file system."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import count, islice
from typing import NamedTuple

from slugify import slugify

from bus.errors import UsageError, format_suggestion
from bus.text import replace_surrogates
from questlines.documents.nodes import DocumentNode, quote_text, sanitize_for_message

SAFE_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")

# Fuzzy matching is slow, and a generated file can have thousands of unknown names and thousands of candidates.
_MAX_CANDIDATES = 200
_MAX_SUGGESTIONS = 100


class _IndexEntry[T](NamedTuple):
    item: T
    names: tuple[str, ...]
    label: str


class NameIndex[T]:
    """Looks items up by name. An exact match takes precedence over a match by `normalize_name`."""

    def __init__(self, noun: str, remedy: str) -> None:
        """Errors call an item a `noun`, and end with `remedy` if there is no similar name to suggest."""
        self.items: list[T] = []
        self._noun, self._remedy = noun, remedy
        self._names: list[str] = []
        self._entries: dict[str, list[_IndexEntry[T]]] = {}  # by normalized name

    def add_item(self, item: T, *names: str, label: str = "") -> None:
        """`names` are in order of precedence. `label`, by default the first name, identifies `item` in errors."""
        self.items.append(item)
        self._names += reversed(names)  # of names that differ only in case, the last is suggested
        for key in set(map(normalize_name, names)):
            self._entries.setdefault(key, []).append(_IndexEntry(item, names, label or names[0]))

    def resolve_name(self, name: str, *, suggest: bool = True) -> T:
        """Raise UsageError if `name` is unknown or ambiguous. Of matches with one label, the first is returned."""
        matches = self._entries.get(normalize_name(name))
        if not matches:
            hint = format_name_hint(name, self._names if suggest else (), self._remedy)
            raise UsageError(f"There is no {self._noun} named {quote_text(name)}. {hint}")
        if ranks := [entry.names.index(name) for entry in matches if name in entry.names]:
            best_rank = min(ranks)
            matches = [entry for entry in matches if name in entry.names[: best_rank + 1]]
        labels = dict.fromkeys(entry.label for entry in matches)
        if len(labels) > 1:
            choices = " or ".join(map(sanitize_for_message, labels))
            raise UsageError(f"{quote_text(name)} could mean {choices}. Use the exact name or id, or rename one.")
        return matches[0].item

    def find_item(self, name: str, node: DocumentNode) -> T | None:
        """Like `resolve_name`, but report the error at `node` and return None."""
        try:
            return self.resolve_name(name, suggest=len(node.problems) < _MAX_SUGGESTIONS)
        except UsageError as error:
            node.report_problem(str(error))
            return None


@lru_cache(1024)
def normalize_name(name: str) -> str:
    """Return one key for all names that differ only in case, spacing, punctuation or accents."""
    return slugify(name) or name.strip().casefold()


def to_slug(name: str) -> str:
    """Return a safe file name, or "" if `name` has no letter or digit."""
    return slugify(name, max_length=60)


def to_safe_name(name: str, fallback: str) -> str:
    return name if SAFE_NAME_PATTERN.fullmatch(name) else to_slug(name) or fallback


def to_display_name(name: str) -> str:
    """Convert a command-line argument to one line that UTF-8 can encode."""
    return " ".join(replace_surrogates(name).split())


def require_slug(name: str) -> str:
    if slug := to_slug(name):
        return slug
    raise UsageError(f"{quote_text(name)} cannot name a file. Use a name with a letter or digit in it.")


def suggest_similar_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence to append to an error, or "". Pass the likeliest `candidates` first."""
    return format_suggestion(sanitize_for_message(name), map(sanitize_for_message, islice(candidates, _MAX_CANDIDATES)))


def format_name_hint(name: str, candidates: Iterable[str], remedy: str) -> str:
    """Return a sentence that suggests one of `candidates`, or `remedy` if none is similar to `name`."""
    return suggest_similar_name(name, candidates).lstrip() or remedy


def report_unknown_name(node: DocumentNode, message: str, name: str, candidates: Iterable[str], remedy: str) -> None:
    hint = format_name_hint(name, candidates, remedy) if len(node.problems) < _MAX_SUGGESTIONS else remedy
    node.report_problem(f"{message} {hint}")


def allocate_unique_name(name: str, used_names: set[str]) -> str:
    """Return the first of `name`, `name-2`, `name-3`… not in `used_names`, and add it there in lower case."""
    candidates = (name if number == 1 else f"{name}-{number}" for number in count(1))
    unique_name = next(candidate for candidate in candidates if candidate.lower() not in used_names)
    used_names.add(unique_name.lower())
    return unique_name
