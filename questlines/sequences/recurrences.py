"""Validates a schedule trigger, and converts its recurrence to cron expressions."""

import re
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from bus.errors import format_suggestion
from questlines.documents.field_types import INTEGER_COERCION, CaseInsensitive, SingleLineText
from questlines.documents.names import suggest_similar_name
from questlines.documents.nodes import DocumentNode, quote_text, sanitize_for_message
from questlines.documents.validation import DocumentModel
from questlines.sequences.compiled_triggers import ScheduleTrigger

# The names in `calendar` depend on the locale.
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MIN_MONTH_DAYS, _FEBRUARY = 28, 2
_PERIOD_MONTHS = {"monthly": 1, "quarterly": 3, "yearly": 12}
_RECURRENCES_BY_KEY = {"weekday": ("weekly",), "day": tuple(_PERIOD_MONTHS), "month": ("quarterly", "yearly")}
_NO_CRON_MESSAGE = "Cron expressions and intervals are not supported. Give a `recurrence` and a `time`."


def _allow_names(names: tuple[str, ...]) -> BeforeValidator:
    """Accept one of `names`, or a prefix of at least three letters, in place of its 1-based position."""

    def parse_name(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        prefix = value.strip().lower()
        for position, name in enumerate(names, 1):
            if len(prefix) >= 3 and name.startswith(prefix):
                return position
        hint = suggest_similar_name(prefix, names)
        raise ValueError(f"{quote_text(value)} is not one of {names[0]} to {names[-1]}.{hint}")

    return BeforeValidator(parse_name, json_schema_input_type=str | int)


def _validate_time(text: str) -> str:
    if not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9](:00)?", text):
        raise ValueError(f"{quote_text(text)} is not a time of day. Write it like 09:00 or 17:30.")
    return text


def _resolve_timezone(name: str) -> str:
    zones = {zone.lower(): zone for zone in available_timezones()}
    if zone := zones.get(name.lower().replace(" ", "_")):
        return zone
    hint = format_suggestion(sanitize_for_message(name), zones.values()) or " Write one like Europe/Paris or UTC."
    raise ValueError(f"There is no time zone named {quote_text(name)}.{hint}")


TimezoneName = Annotated[SingleLineText, AfterValidator(_resolve_timezone)]


class ScheduleTriggerDefinition(DocumentModel):
    """Starts on a calendar recurrence, at a wall-clock time."""

    required_keys = ("type", "recurrence", "time")
    unsupported_key_messages = dict.fromkeys(("cron", "interval", "every"), _NO_CRON_MESSAGE)

    type: CaseInsensitive[Literal["schedule"]] = "schedule"
    recurrence: CaseInsensitive[Literal["daily", "weekdays", "weekly", "monthly", "quarterly", "yearly"]] = "daily"
    time: Annotated[SingleLineText, AfterValidator(_validate_time)] = "00:00"
    weekday: Annotated[int, Field(ge=0, le=7), _allow_names(_WEEKDAYS)] = 1  # as in cron, Sunday is 0 or 7
    day: Annotated[int, Field(ge=1, le=31), INTEGER_COERCION] = 1
    month: Annotated[int, Field(ge=1, le=12), _allow_names(_MONTHS)] = 1
    timezone: TimezoneName | None = None


def read_schedule_trigger(node: DocumentNode) -> ScheduleTrigger:
    schedule = ScheduleTriggerDefinition.from_node(node)
    for key, recurrences in _RECURRENCES_BY_KEY.items():
        if {key, "recurrence"} <= schedule.model_fields_set and schedule.recurrence not in recurrences:
            remedy = f"Remove it, or set `recurrence` to {' or '.join(recurrences)}."
            (node / key).report_problem(f"A {schedule.recurrence} schedule has no {key}. {remedy}")
    hour, minute, *_ = map(int, schedule.time.split(":"))
    expressions = tuple(f"{minute} {hour} {date_fields}" for date_fields in _format_date_fields(schedule))
    return ScheduleTrigger(expressions, schedule.timezone)


def _format_date_fields(schedule: ScheduleTriggerDefinition) -> list[str]:
    """Return the day, month and weekday fields of each cron expression. `L` is the last day of a month."""
    if schedule.recurrence not in _PERIOD_MONTHS:
        weekdays = {"daily": "*", "weekdays": "1-5", "weekly": schedule.weekday % 7}
        return [f"* * {weekdays[schedule.recurrence]}"]
    months_by_day: dict[str, list[str]] = {}
    for month in range(1, 13):
        if (month - schedule.month) % _PERIOD_MONTHS[schedule.recurrence] == 0:
            is_last_day = schedule.day == 31 or (month == _FEBRUARY and schedule.day > _MIN_MONTH_DAYS)
            months_by_day.setdefault("L" if is_last_day else str(schedule.day), []).append(str(month))
    return [f"{day} {','.join(months)} *" for day, months in months_by_day.items()]
