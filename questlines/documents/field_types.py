"""The pydantic field types that definitions share."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema
lazy from pathspec import GitIgnoreSpec

from bus import limits
from bus.durations import parse_duration
from questlines.documents.names import SAFE_NAME_PATTERN
from questlines.documents.nodes import quote_text, sanitize_for_message
from questlines.documents.validation import UnquotedScalar

_T = TypeVar("_T")  # pydantic would publish a `type` alias under `$defs`
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_IDENTIFIER_SCHEMA = WithJsonSchema({"type": "string", "pattern": f"^{SAFE_NAME_PATTERN.pattern}$"})


def _coerce_boolean(value: Any) -> Any:
    return _BOOLEANS.get(value.lower(), value) if isinstance(value, UnquotedScalar) else value


def _coerce_integer(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():  # JSON has one number type, so 2e5 is an integer
        return int(value)
    return int(value) if isinstance(value, UnquotedScalar) and re.fullmatch(r"-?[0-9]{1,18}", value) else value


def _coerce_duration(value: Any) -> int:
    return parse_duration(sanitize_for_message(str(value).strip()))


def _normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _split_names(value: Any) -> Any:
    return [name for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _validate_text(text: str) -> str:
    if len(text.encode(errors="replace")) > limits.MAX_TEXT_BYTES:
        raise ValueError(f"This is over the limit of {limits.MAX_TEXT_BYTES // limits.MB} MB. Shorten it.")
    return text.strip()


def _require_non_empty(text: str) -> str:
    if not text:
        raise ValueError("This is empty. Fill it in.")
    return text


def _require_single_line(text: str) -> str:
    if "\n" in text:
        raise ValueError("This must fit on one line.")
    return text


def _validate_ignore_pattern(pattern: str) -> str:
    GitIgnoreSpec.from_lines([pattern])  # raises ValueError
    return pattern


def _reject_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("A command cannot contain a NUL character. Remove it.")
    return text


def _validate_identifier(text: str) -> str:
    if not SAFE_NAME_PATTERN.fullmatch(text):
        remedy = "Use up to 64 of A-Z, a-z, 0-9, '.', '_' and '-', starting with a letter or digit."
        raise ValueError(f"{quote_text(text)} cannot name a directory. {remedy}")
    return text


def _validate_relative_path(text: str) -> str:
    path, quoted = PurePosixPath(text), quote_text(text)
    if path.is_absolute() or ".." in path.parts or text.startswith("~/"):
        raise ValueError(f"{quoted} leaves its directory. Write a relative path with no '..'.")
    if "*" in text or "?" in text:
        raise ValueError(f"{quoted} is a pattern, and paths are literal. Name one file or directory.")
    if re.search(r"[\\\x00-\x1f]", text):
        raise ValueError(f"{quoted} has a backslash or a control character. Separate directories with '/'.")
    if any(len(part.encode(errors="replace")) > 255 for part in path.parts):
        raise ValueError(f"{quoted} is too long for a file name. Shorten it.")
    return str(path)


def _require_file_path(path: str) -> str:
    if path == ".":
        raise ValueError("'.' is the directory itself. Name a file in it.")
    return path


def _require_program(argv: list[str]) -> list[str]:
    if not argv or not argv[0].strip():
        raise ValueError("This names no program. Start the list with one.")
    return argv


def is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def to_shell_argv(command: str) -> list[str]:
    return ["sh", "-c", _require_non_empty(command.strip())]


def make_duration_field(default: str) -> Any:
    """Return a `DurationSeconds` field whose JSON Schema shows `default` as text, not as seconds."""
    return Field(default=parse_duration(default), json_schema_extra={"default": default})


BooleanFlag = Annotated[bool, BeforeValidator(_coerce_boolean)]
INTEGER_COERCION = BeforeValidator(_coerce_integer)  # list it last, so that it runs before the range check
RetryCount = Annotated[int, Field(ge=0, le=1000), INTEGER_COERCION]
PositiveInteger = Annotated[int, Field(ge=1, le=10**15), INTEGER_COERCION]
DurationSeconds = Annotated[int, BeforeValidator(_coerce_duration, json_schema_input_type=str)]

StrippedText = Annotated[str, AfterValidator(_validate_text)]
NonEmptyText = Annotated[StrippedText, AfterValidator(_require_non_empty)]
SingleLineText = Annotated[NonEmptyText, AfterValidator(_require_single_line)]
Identifier = Annotated[NonEmptyText, AfterValidator(_validate_identifier), _IDENTIFIER_SCHEMA]
IgnorePattern = Annotated[SingleLineText, AfterValidator(_validate_ignore_pattern)]
ShellCommand = Annotated[NonEmptyText, AfterValidator(_reject_nul)]
Argv = Annotated[list[Annotated[str, AfterValidator(_reject_nul)]], AfterValidator(_require_program)]
RelativePath = Annotated[NonEmptyText, AfterValidator(_validate_relative_path)]  # cannot leave its base directory
RelativeFilePath = Annotated[RelativePath, AfterValidator(_require_file_path)]

CaseInsensitive = Annotated[_T, BeforeValidator(_normalize_case)]
OneOrMany = Annotated[list[_T], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
NameList = Annotated[list[SingleLineText], Field(max_length=limits.MAX_SEATS), BeforeValidator(_split_names)]
ModelSize = CaseInsensitive[Literal["small", "standard", "large"]]
