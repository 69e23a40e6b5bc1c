import calendar
from datetime import date, datetime, timedelta
from itertools import takewhile

import msgspec
import pytest
from cronsim import CronSim

from bus.specs import ArtifactRef, ArtifactSchema
from questlines.sequences.compiled_triggers import FileTrigger, PollTrigger, Trigger

DAYS = [date(2027, 1, 1) + timedelta(days) for days in range(365 + 366)]
DAILY_TRIGGER = {"type": "schedule", "recurrence": "daily", "time": "09:00"}
FILE_TRIGGER = {"type": "file", "paths": ["inbox"]}
POLL_TRIGGER = {"type": "poll", "url": "http://127.0.0.1:1/feed", "interval": "5m", "condition": "changed"}


@pytest.fixture
def list_due_dates(build_sequence):
    """Return the dates on which a schedule is due, over a common year and a leap year."""

    def list_due_dates(recurrence, **data):
        trigger = build_sequence(
            trigger=DAILY_TRIGGER | {"recurrence": recurrence, "time": "9:05"} | data
        ).sequence.trigger
        simulations = (CronSim(cron, datetime(2027, 1, 1)) for cron in trigger.cron)
        times = sorted(
            time for simulation in simulations for time in takewhile(lambda time: time.year < 2029, simulation)
        )
        assert {(time.hour, time.minute) for time in times} == {(9, 5)}
        return [time.date() for time in times]

    return list_due_dates


def test_daily_and_weekly_recurrences_match_calendar(list_due_dates):
    assert list_due_dates("daily") == DAYS
    assert list_due_dates("weekdays") == [day for day in DAYS if day.isoweekday() <= 5]
    assert list_due_dates("weekly") == [day for day in DAYS if day.isoweekday() == 1]
    assert list_due_dates("weekly", weekday="Thurs") == [day for day in DAYS if day.isoweekday() == 4]
    for sunday in ("sunday", 0, 7):
        assert list_due_dates("weekly", weekday=sunday) == [day for day in DAYS if day.isoweekday() == 7]


@pytest.mark.parametrize("day_of_month", [1, 28, 29, 30, 31])
@pytest.mark.parametrize(
    ("recurrence", "data", "months"),
    [
        ("monthly", {}, range(1, 13)),
        ("quarterly", {}, (1, 4, 7, 10)),
        ("quarterly", {"month": 11}, (2, 5, 8, 11)),
        ("yearly", {"month": "February"}, (2,)),
        ("yearly", {"month": 4}, (4,)),
    ],
)
def test_day_is_clamped_to_month_length(list_due_dates, recurrence, data, months, day_of_month):
    def is_due(day):
        return day.month in months and day.day == min(day_of_month, calendar.monthrange(day.year, day.month)[1])

    assert list_due_dates(recurrence, day=day_of_month, **data) == list(filter(is_due, DAYS))


def test_timezone_name_is_canonicalized(build_sequence):
    assert (
        build_sequence(trigger=DAILY_TRIGGER | {"timezone": "america/new york"}).sequence.trigger.timezone
        == "America/New_York"
    )


def test_file_trigger_is_normalized(build_sequence):
    assert build_sequence(trigger=FILE_TRIGGER).sequence.trigger == FileTrigger(("inbox",), ("create", "modify"), 5)
    data = {"paths": ["./notes/", "notes", "a b/todo.md"], "events": ["Delete"], "debounce": "1h"}
    assert build_sequence(trigger=FILE_TRIGGER | data).sequence.trigger == FileTrigger(
        ("notes", "a b/todo.md"), ("delete",), 3600
    )


def test_poll_response_is_stage_input(build_sequence, write_file):
    write_file("sequences/s/r.schema.json", {"type": "object"})
    compiled = build_sequence({"reads": ["r.json"]}, trigger=POLL_TRIGGER, inputs={"r.json": "r.schema.json"})
    schema, trigger = ArtifactSchema("r.json", "r.schema.json", {"type": "object"}), compiled.sequence.trigger
    assert (trigger, compiled.sequence.inputs) == (
        PollTrigger(POLL_TRIGGER["url"], 300, "r.json", schema),
        {"r.json": schema},
    )
    assert compiled.questline.levels[0].reads == (ArtifactRef("r.json"),)
    assert msgspec.json.decode(msgspec.json.encode(trigger), type=Trigger) == trigger


@pytest.mark.parametrize("trigger", [DAILY_TRIGGER, FILE_TRIGGER])
def test_unattended_stages_must_declare_capabilities(build_sequence, get_problems, trigger):
    problems = get_problems(build_sequence, {"permissions": None}, {}, {"permissions": None}, trigger=trigger)
    assert [problem.split(": ")[1] for problem in problems] == ["stage 1", "stage 3"]
    assert "permissions.capabilities" in problems[0]


@pytest.mark.parametrize(
    ("trigger", "inputs", "expected_text"),
    [
        *(({"type": name, "x": 1}, None, "Nothing dispatches") for name in ("webhook", "email", "on_run_complete")),
        ({"type": "shedule", "time": "09:00"}, None, "Did you mean 'schedule'?"),
        ({}, None, "trigger.type: This key is missing"),
        ("manual", None, "must be an object"),
        ({"type": "manual", "time": "09:00"}, None, "trigger.time: There is no such key"),
        (DAILY_TRIGGER | {"cron": "* * * * *"}, None, "Cron expressions and intervals are not supported"),
        (DAILY_TRIGGER | {"recurrence": "hourly"}, None, "'hourly' is not allowed"),
        (DAILY_TRIGGER | {"time": None}, None, "trigger.time: This key is missing"),
        (DAILY_TRIGGER | {"time": "24:00"}, None, "not a time of day"),
        (DAILY_TRIGGER | {"day": 3}, None, "A daily schedule has no day"),
        (DAILY_TRIGGER | {"recurrence": "monthly", "day": 32}, None, "at most 31"),
        (DAILY_TRIGGER | {"recurrence": "weekly", "weekday": "fryday"}, None, "Did you mean 'friday'?"),
        (DAILY_TRIGGER | {"timezone": "Europe/Pariss"}, None, "Did you mean 'Europe/Paris'?"),
        (FILE_TRIGGER | {"paths": []}, None, "is empty"),
        (FILE_TRIGGER | {"paths": ["notes/*.md"]}, None, "is a pattern"),
        (FILE_TRIGGER | {"paths": ["a?"]}, None, "is a pattern"),
        (FILE_TRIGGER | {"paths": ["a/../../b"]}, None, "leaves its directory"),
        (FILE_TRIGGER | {"events": []}, None, "is empty"),
        (FILE_TRIGGER | {"events": ["rename"]}, None, "'rename' is not allowed"),
        (FILE_TRIGGER | {"debounce": "1s"}, None, "from 2s to 1h"),
        (FILE_TRIGGER | {"debounce": "1h1s"}, None, "from 2s to 1h"),
        (FILE_TRIGGER, {"a": "s.json"}, "supplies no inputs"),
        (POLL_TRIGGER, None, "exactly one input"),
        (POLL_TRIGGER, {"a": "s.json", "b": "s.json"}, "exactly one input"),
        (POLL_TRIGGER, {"a": "gone.json"}, "There is no schema 'gone.json'"),
        (POLL_TRIGGER, {"a": "../s.json"}, "leaves its directory"),
        (POLL_TRIGGER | {"url": "file:///x"}, {"a": "s.json"}, "not an HTTP URL"),
        (POLL_TRIGGER | {"url": "http://127.0.0.1:port"}, {"a": "s.json"}, "not an HTTP URL"),
        (POLL_TRIGGER | {"condition": "always"}, {"a": "s.json"}, "Use 'changed'"),
    ],
)
def test_invalid_trigger_is_rejected(build_sequence, write_file, get_problems, trigger, inputs, expected_text):
    write_file("sequences/s/s.json", {})
    (problem,) = get_problems(build_sequence, trigger=trigger, inputs=inputs)
    assert expected_text in problem
