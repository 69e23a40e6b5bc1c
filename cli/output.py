"""Printing text, tables and JSON. Text is stripped of control characters, since much of it comes from agents."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from bus.text import strip_controls, to_single_line
from bus.wire import encode_json

type TableRow = Mapping[str, object]  # cells by column heading

_MAX_CELL_WIDTH = 120


def print_line(text: str) -> None:
    print(strip_controls(text), flush=True)


def print_warning(text: str) -> None:
    print(strip_controls(text), file=sys.stderr, flush=True)


def print_json(*values: object) -> None:
    """Print each value on its own line."""
    sys.stdout.buffer.writelines(encode_json(value) + b"\n" for value in values)
    sys.stdout.buffer.flush()


def print_result(value: object, text: str, *, json: bool) -> None:
    if json:
        print_json(value)
    else:
        print_line(text)


def print_listing[T](items: Sequence[T], to_row: Callable[[T], TableRow], empty_text: str, *, json: bool) -> None:
    print_result(items, "" if json else format_table(map(to_row, items)) or empty_text, json=json)


def format_table(rows: Iterable[TableRow]) -> str:
    """Return "" if there are no `rows`."""
    if not (rows := list(rows)):
        return ""
    lines = [list(rows[0]), *([to_single_line(str(cell), _MAX_CELL_WIDTH) for cell in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def format_definition_summary(problems: Sequence[object], summary: str) -> str:
    return f"BROKEN: {problems[0]}" if problems else summary


def format_local_time(timestamp: float, pattern: str = "%Y-%m-%d %H:%M %Z") -> str:
    return time.strftime(pattern, time.localtime(timestamp))
