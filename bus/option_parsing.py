"""Parsing of values that are typed in a command option, a verb or a dashboard form."""

import re
from decimal import Decimal

from bus.durations import parse_duration
from bus.errors import UsageError

_TOKEN_COUNT_PATTERN = re.compile(r"([0-9]{1,15}(?:_[0-9]{3})*|[0-9]{1,6}\.[0-9]{1,3}(?=[km]))([km]?)")
_TOKEN_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}
_MAX_TOKEN_COUNT = 10**15
_COST_PATTERN = re.compile(r"\$?([0-9]{0,9}\.?[0-9]{1,9})")


def parse_token_count(value: str) -> int:
    match = _TOKEN_COUNT_PATTERN.fullmatch(value.strip().lower())
    if match and 0 < (count := int(Decimal(match[1]) * _TOKEN_MULTIPLIERS[match[2]])) <= _MAX_TOKEN_COUNT:
        return count
    raise UsageError(f"Give the token budget as a whole number above zero, such as 200000, 500k or 2M; got {value!r}.")


def parse_cost(value: str) -> float:
    """Return US dollars, or 0 for "none"."""
    if value.strip().lower() == "none":
        return 0.0
    if (match := _COST_PATTERN.fullmatch(value.strip())) and (cost := float(match[1])):
        return cost
    raise UsageError(f"Give the cost budget in US dollars, above zero, such as 20 or 2.50; got {value!r}.")


def parse_duration_option(value: str | None) -> int | None:
    try:
        return None if value is None else parse_duration(value)
    except ValueError as error:
        raise UsageError(str(error)) from None


def parse_name_list(value: str | None, option: str) -> list[str]:
    """Split `value` at commas. `option` names its source in the error message."""
    names = [name.strip() for name in (value or "").split(",") if name.strip()]
    if value is not None and not names:
        raise UsageError(f"`{option}` must list at least one name, separated by commas; got {value!r}.")
    return names
