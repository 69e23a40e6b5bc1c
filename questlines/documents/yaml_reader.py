"""Builds the YAML of a markdown file from the parser's events.

YAML's implicit typing would convert `no`, `1:30` and the shell command `true`. Here a plain scalar stays a string,
and its field decides the type. Aliases are rejected, so a small file cannot expand into a large one.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from bus import limits
from questlines.documents.json_reader import DUPLICATE_KEY_MESSAGE, MAX_DEPTH_MESSAGE, NO_BREAK_SPACE_MESSAGE
from questlines.documents.nodes import DocumentNode, KeyPath
from questlines.documents.problems import Problem
from questlines.documents.validation import UnquotedScalar

_NULLS = {"", "~", "null", "Null", "NULL"}
_SYNTAX_REMEDY = "Quote a string if it contains ': ' or starts with a symbol, and indent with spaces."
# libyaml reads ahead, so it can reach its own, higher depth limit first. Its errors have no codes.
_LIBYAML_DEPTH_ERROR = "exceeded maximum nesting depth"
_NO_BREAK_SEPARATOR = re.compile(r"^ *(-|[\w-]+:)?\N{NO-BREAK SPACE}", re.MULTILINE)  # where YAML requires a space


class LineNumberMap(dict[KeyPath, int]):
    def __call__(self, key_path: KeyPath) -> int:
        while key_path and key_path not in self:
            key_path = key_path[:-1]
        return self.get(key_path, 1)


def parse_yaml(text: str, first_line: int, node: DocumentNode, line_numbers: LineNumberMap) -> dict[str, Any]:
    """Parse `text` as the mapping at `node`, and record the line of each value in `line_numbers`."""
    try:
        return _YamlBuilder(text, first_line, line_numbers).build_document(node)
    except yaml.MarkedYAMLError as error:
        line_offset = min(error.problem_mark.line if error.problem_mark else 0, text.count("\n") - 1)
        syntax_message = f"This is not valid YAML ({error.problem}). {_SYNTAX_REMEDY}"
        message = MAX_DEPTH_MESSAGE if error.problem == _LIBYAML_DEPTH_ERROR else syntax_message
    except yaml.reader.ReaderError as error:
        line_offset = text.encode().count(b"\n", 0, error.position)
        message = "There is a control character here. Remove it."
    except _UnsupportedYamlError as error:
        event, message = error.args
        line_offset = event.start_mark.line
    if match := _NO_BREAK_SEPARATOR.search(text):  # the parser reads it as a letter, and fails on another line
        line_offset, message = text.count("\n", 0, match.start()), NO_BREAK_SPACE_MESSAGE
    node.problems.append(Problem(node.file, first_line + line_offset, message))
    return {}


class _UnsupportedYamlError(Exception):
    """Valid YAML that a definition may not use. `args` are the parser's event and the message."""


class _YamlBuilder:
    def __init__(self, text: str, first_line: int, line_numbers: LineNumberMap) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._first_line, self._line_numbers = first_line, line_numbers

    def build_document(self, node: DocumentNode) -> dict[str, Any]:
        mapping = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if mapping is not None or not isinstance(event, yaml.MappingStartEvent):
                    raise _UnsupportedYamlError(event, "Write settings as `key: value` lines.")
                mapping = self._build_value(event, node)
        return mapping or {}

    def _build_value(self, event: Any, node: DocumentNode) -> Any:
        if event.anchor or event.tag:
            message = "YAML anchors, aliases and tags are not supported. Quote text that starts with &, * or !."
            raise _UnsupportedYamlError(event, message)
        if isinstance(event, yaml.ScalarEvent):
            if event.style:
                return event.value
            return None if event.value in _NULLS else UnquotedScalar(event.value)
        if len(node.key_path) >= limits.MAX_JSON_DEPTH:
            raise _UnsupportedYamlError(event, MAX_DEPTH_MESSAGE)
        if isinstance(event, yaml.MappingStartEvent):
            return self._build_mapping(node)
        items = enumerate(self._iter_member_events())
        return [self._build_value(item, self._record_line(item, node / index)) for index, item in items]

    def _build_mapping(self, node: DocumentNode) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._iter_member_events():
            if not isinstance(event, yaml.ScalarEvent):
                raise _UnsupportedYamlError(event, f"A key must be a string. {_SYNTAX_REMEDY}")
            child = self._record_line(event, node / event.value)
            if event.value in mapping:
                child.report_problem(DUPLICATE_KEY_MESSAGE)
            mapping[event.value] = self._build_value(next(self._events), child)
        return mapping

    def _iter_member_events(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _record_line(self, event: Any, node: DocumentNode) -> DocumentNode:
        self._line_numbers[node.key_path] = self._first_line + event.start_mark.line
        return node
