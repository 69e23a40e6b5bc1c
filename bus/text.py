"""Decoding, escaping and formatting of text that comes from users and agents."""

import re
from collections.abc import Sequence

from bus import limits
from bus.errors import UsageError

TEXT_ENCODING = "utf-8-sig"  # for reading: editors on Windows write a byte order mark
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def decode_text(content: bytes) -> str:
    """Decode `content` for display, replacing invalid bytes."""
    return content.decode(TEXT_ENCODING, errors="replace")


def replace_surrogates(text: str) -> str:
    """Replace what UTF-8 cannot encode: undecodable file names, and emoji that JavaScript has cut in half."""
    return text.encode(errors="replace").decode()


def strip_controls(text: str) -> str:
    """Remove the escape sequences and control characters that a terminal would interpret."""
    return _CONTROL_CHARACTER.sub("", _ESCAPE_SEQUENCE.sub("", text))


def escape_controls(text: str) -> str:
    """Show control characters as backslash escapes, where nothing may be hidden from the user."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def to_single_line(text: str, width: int = 200) -> str:
    line = " ".join(strip_controls(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def require_text_size(label: str, text: str) -> None:
    if len(text.encode()) > limits.MAX_TEXT_BYTES:
        raise UsageError(f"The {label} is over the limit of {limits.MAX_TEXT_BYTES // limits.MB} MB.")


def format_path_list(paths: Sequence[str], limit: int = 10) -> str:
    return ", ".join(paths[:limit]) + (f" and {len(paths) - limit} more" if len(paths) > limit else "")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
