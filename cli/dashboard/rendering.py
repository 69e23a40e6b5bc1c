"""The Jinja environment and its filters. All interpolated text is escaped."""

import os
import time
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote
from zlib import crc32

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from bus.durations import format_duration
from bus.text import escape_controls, format_count, strip_controls, to_single_line
from bus.verification import format_verification
from cli.progress.summary import format_token_usage
from heroes.toolkit.status_formatting import LEVEL_STATE_SYMBOLS

_MAX_TEXT_LENGTH = 50_000  # longer markdown is slow to render, and a page may have dozens of texts
_HUE_COUNT = 8
_HUNK_LINE_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}
_markdown_parser = MarkdownIt("js-default").disable("image")  # this preset disables HTML


def truncate_text(text: str, max_length: int = _MAX_TEXT_LENGTH) -> str:
    if len(text) <= max_length:
        return text
    return f"{text[:max_length]}\n\n… and {format_count(len(text) - max_length, 'more character')}"


@lru_cache(512)
def _render_markdown(text: str) -> Markup:
    return Markup(_markdown_parser.render(strip_controls(text)))


def format_seconds(seconds: float) -> str:
    return f"{round(max(0, seconds), 1):g}s" if seconds < 10 else format_duration(seconds)


def format_coarse_duration(seconds: float) -> str:
    """Round `seconds` down to its largest unit."""
    unit_seconds = next((size for size in (86_400, 3_600, 60) if seconds >= size), 1)
    return format_duration(max(0, seconds) // unit_seconds * unit_seconds)


def abbreviate_number(number: int) -> str:
    for magnitude, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= magnitude:
            return f"{round(number / magnitude, 1):g}{suffix}"
    return str(number)


def format_age(timestamp: float) -> str:
    seconds = time.time() - timestamp
    return "just now" if seconds < 60 else f"{format_coarse_duration(seconds)} ago"


def classify_diff_lines(text: str) -> Iterator[tuple[str, str]]:
    """Yield each line with its CSS class. Text with no hunk, such as a command, gets no classes."""
    header_class, is_in_hunk = "meta" if "\n@@ " in text else "", False
    for line in text.rstrip("\n").split("\n"):
        is_in_hunk = line.startswith("@@ ") or (is_in_hunk and not line.startswith("diff "))
        yield _HUNK_LINE_CLASSES.get(line[:1], "") if is_in_hunk else header_class, line


template_environment = Environment(
    loader=PackageLoader("cli.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: strip_controls(value) if type(value) is str else value,  # not Markup, a subclass
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
template_environment.globals |= {
    "LEVEL_STATE_SYMBOLS": LEVEL_STATE_SYMBOLS,
    "format_token_usage": format_token_usage,
    "get_current_time": time.time,
}
template_environment.filters |= {
    "abbreviate_number": abbreviate_number,
    "classify_diff_lines": classify_diff_lines,
    "format_verification": format_verification,
    "escape_controls": escape_controls,
    "format_age": format_age,
    "format_coarse_duration": format_coarse_duration,
    "format_count": format_count,
    "format_seconds": format_seconds,
    "format_time": lambda timestamp, pattern="%H:%M:%S": time.strftime(pattern, time.localtime(timestamp)),
    "get_hue_index": lambda name: crc32(name.encode()) % _HUE_COUNT,
    "quote_path": lambda path: quote(os.fsencode(path)),
    "render_markdown": lambda text: _render_markdown(truncate_text(text)),
    "to_single_line": to_single_line,
    "truncate_text": truncate_text,
}
