"""Parsing and formatting of durations such as `90s`, `10m`, `1h30m` and `2d`."""

import re

_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PATTERN = re.compile("".join(rf"(?:([0-9]{{1,9}}) ?{unit} ?)?" for unit in _UNIT_SECONDS), re.IGNORECASE)


def parse_duration(text: str) -> int:
    """Return the seconds in `text`. Raises ValueError unless it is a duration above zero."""
    match = _PATTERN.fullmatch(text.strip())
    counts = match.groups("0") if match else ()
    seconds = sum(int(count) * size for count, size in zip(counts, _UNIT_SECONDS.values(), strict=False))
    if not seconds:
        raise ValueError(f"'{text}' is not a duration above zero. Write it like 90s, 10m, 1h30m or 2d.")
    return seconds


def format_duration(seconds: float) -> str:
    remainder, parts = round(seconds), []
    for unit, size in _UNIT_SECONDS.items():
        count, remainder = divmod(remainder, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"
