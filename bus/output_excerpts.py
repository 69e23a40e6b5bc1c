"""Shortening a command's output so that the failure is what remains."""

import re

from bus.text import strip_controls

_FAILURE_LINE = re.compile(
    r"^E {2,}|\b(?:FAILED|FAIL|FAILURE|ERROR|panicked|not ok)\b|\w(?:Error|Exception)\b|\b(?:[Ee]rror|fatal)[:\[]"
    r"|[✖✗✕●]|\b[1-9]\d* (?:failed|failing|errors?)\b"
)
_SUCCESS_LINE = re.compile(r"\bPASSED\b|^\s*(?:ok\b|[✔✓])|\.\.\. ok$")
_CONTEXT_OFFSETS = (1, -1, 2, -2, 3, 4, 5, -3, -4, -5)
_TAIL_LINE_COUNT = 2


def excerpt_failure(output: str, max_characters: int) -> str:
    """Keep the lines that report a failure, the last lines and their context, in that order of priority."""
    text = strip_controls(output).strip()
    if len(text) <= max_characters:
        return text
    width = max(160, max_characters // 8)
    lines = [line if len(line) <= width else f"{line[: width // 2]}…{line[-width // 2 :]}" for line in text.split("\n")]
    failures = [
        index for index, line in enumerate(lines) if _FAILURE_LINE.search(line) and not _SUCCESS_LINE.search(line)
    ]
    last_indexes = range(len(lines) - 1, -1, -1)
    context = (index + offset for offset in _CONTEXT_OFFSETS for index in failures)
    context = (index for index in context if 0 <= index < len(lines) and not _SUCCESS_LINE.search(lines[index]))
    kept, remaining = set[int](), max_characters
    for index in (
        *failures[:1],
        *last_indexes[:_TAIL_LINE_COUNT],
        *failures,
        *context,
        *(() if failures else last_indexes),
    ):
        if index not in kept:
            if kept and len(lines[index]) + 3 > remaining:
                break
            kept.add(index)
            remaining -= len(lines[index]) + 3
    return "\n".join(("…\n" if index and index - 1 not in kept else "") + lines[index] for index in sorted(kept))


def to_failure_line(message: str, max_characters: int) -> str:
    """Shorten a message whose first line is a summary, and whose other lines are output, to a single line."""
    summary, _, output = strip_controls(message).partition("\n")
    summary = summary if len(summary) <= max_characters else summary[: max_characters - 1] + "…"
    excerpt = excerpt_failure(output, max(max_characters - len(summary), max_characters // 2))
    return " ".join(f"{summary} {excerpt}".split())
