"""The syntax of `when`: an artifact, a JSON pointer, `==` and one scalar."""

import re

import msgspec
from jsonpointer import JsonPointer, JsonPointerException

from bus.specs import ArtifactRef, Condition, Scalar
from questlines.documents.nodes import quote_text

# The pointer excludes operators. Otherwise `a.json#/x > 1 && /y == 2` would parse, and never be true.
_CONDITION = re.compile(r"([^#]+)#([^=<>!&|]*)==(.*)", re.DOTALL)


def parse_condition(text: str) -> Condition:
    """Return a condition whose artifact is not yet bound to a level, or raise ValueError."""
    if not (match := _CONDITION.fullmatch(text)):
        raise ValueError(f"{quote_text(text)} is not a condition. Write it like flags.json#/found == true.")
    artifact, pointer, scalar = map(str.strip, match.groups())
    try:
        JsonPointer(pointer)
    except JsonPointerException:
        remedy = "Start it with '/', and write a '~' as '~0'."
        raise ValueError(f"{quote_text(pointer)} is not a JSON pointer. {remedy}") from None
    return Condition(ArtifactRef(artifact.removeprefix("./")), pointer, _parse_scalar(scalar))


def format_condition(condition: Condition) -> str:
    return f"{condition.artifact.path}#{condition.pointer} == {msgspec.json.encode(condition.equals).decode()}"


def _parse_scalar(text: str) -> Scalar:
    if re.fullmatch(r"'[^']*'", text):
        return text[1:-1]
    try:
        value: Scalar = msgspec.json.decode(text, type=Scalar)
    except msgspec.DecodeError, UnicodeError:
        remedy = "Write true, false, null, a number or a quoted string."
        raise ValueError(f"{quote_text(text)} is not a scalar. {remedy}") from None
    return float(text) if isinstance(value, int) and value.bit_length() > 63 else value
