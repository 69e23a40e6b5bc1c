"""Formatting of dates and of untrusted repository text, for a terminal or for Markdown."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from bus.text import escape_controls


def escape_unprintable(text: str) -> str:
    """Escape line breaks, control characters and the bytes of a file name that is not UTF-8."""
    decoded = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return escape_controls(decoded).replace("\n", r"\n").replace("\t", r"\t")


def format_code(text: str) -> str:
    """Return a Markdown code span, in which nothing is parsed as a link, a tag or a mention."""
    text = escape_unprintable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if text != text.strip("` ") else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def format_markdown_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(_format_cell, row))} |" for row in (headings, ["---"] * len(headings), *rows))


def _format_cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value).replace("|", r"\|")


def format_date(timestamp: int) -> str:
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()
