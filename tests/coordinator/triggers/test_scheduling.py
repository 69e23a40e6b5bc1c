from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.errors import QuestError, UsageError
from bus.specs import ArtifactSchema
from coordinator.triggers import scheduling
from coordinator.triggers.state import TriggerState
from questlines.sequences.compiled_triggers import FileTrigger, PollTrigger, ScheduleTrigger

POLL_TRIGGER = PollTrigger("http://127.0.0.1/", 60, "in.json", ArtifactSchema("in.json", "in.schema.json", {}))
FILE_TRIGGER = FileTrigger(("inbox",), ("create",), 2)
HOUR_SECONDS = 3600


def parse_time(text):
    return datetime.fromisoformat(text).timestamp()


def list_firings(cron, check_times, zone="America/New_York"):
    """Return when `cron` fires if it is checked only at `check_times`, with a restart after each check."""
    schedule = ScheduleTrigger((cron,), zone)
    state, firings = TriggerState(scheduling.compute_next_due_time(schedule, check_times[0])), []
    for now in check_times:
        if state.due_at <= now:
            firings.append(datetime.fromtimestamp(now, ZoneInfo(zone)).isoformat(timespec="minutes"))
            state = scheduling.record_evaluation(schedule, state, now)
        state = msgspec.json.decode(msgspec.json.encode(state), type=TriggerState)
    return firings


def list_minutes(start, hours):
    return [parse_time(start) + 60 * minute for minute in range(60 * hours)]


def test_time_skipped_by_dst_fires_once():
    assert list_firings("30 2 * * *", list_minutes("2027-03-14T00:00-05:00", 30)) == [
        "2027-03-14T03:00-04:00",
        "2027-03-15T02:30-04:00",
    ]


def test_time_repeated_by_dst_fires_once():
    assert list_firings("30 1 * * *", list_minutes("2027-11-07T00:00-04:00", 30)) == [
        "2027-11-07T01:30-04:00",
        "2027-11-08T01:30-05:00",
    ]


def test_catch_up_during_the_repeated_hour_fires_once():
    check_times = [parse_time("2027-11-07T00:00-04:00"), *list_minutes("2027-11-07T01:10-05:00", 5)]
    assert list_firings("30 1 * * *", check_times) == ["2027-11-07T01:10-05:00"]


def test_hourly_schedule_fires_in_both_passes_of_the_repeated_hour():
    firings = list_firings("30 * * * *", list_minutes("2027-11-07T01:00-04:00", 2))
    assert firings == ["2027-11-07T01:30-04:00", "2027-11-07T01:30-05:00"]


def test_downtime_causes_one_catch_up_firing():
    check_times = [parse_time("2027-01-01T00:00-05:00"), *list_minutes("2027-01-20T12:00-05:00", 24)]
    assert list_firings("0 9 * * *", check_times) == ["2027-01-20T12:00-05:00", "2027-01-21T09:00-05:00"]


def test_clock_set_back_repeats_no_firing():
    check_times = list_minutes("2027-01-01T08:30-05:00", 1)
    assert list_firings("0 9 * * *", check_times + check_times) == ["2027-01-01T09:00-05:00"]


def test_earliest_of_several_cron_expressions_is_next():
    schedule = ScheduleTrigger(("0 0 30 1,3 *", "0 0 L 2 *"), "UTC")
    assert scheduling.compute_next_due_time(schedule, parse_time("2027-01-31T00:00Z")) == parse_time(
        "2027-02-28T00:00Z"
    )


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sampled_from(["America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago"]),
    st.integers(0, 3),
    st.integers(0, 59),
)
def test_daily_schedule_fires_once_a_day_for_a_year(zone, hour, minute):
    schedule, days = ScheduleTrigger((f"{minute} {hour} * * *",), zone), []
    state = TriggerState(scheduling.compute_next_due_time(schedule, parse_time("2027-01-01T00:00Z")))
    for _ in range(365):
        days.append(datetime.fromtimestamp(state.due_at, ZoneInfo(zone)).toordinal())
        state = scheduling.record_evaluation(schedule, state, state.due_at)
    assert days == list(range(days[0], days[0] + 365))


def test_failing_poll_backs_off_and_is_then_disarmed():
    state, due_times = TriggerState(digest="baseline"), []
    while not (state := scheduling.record_failure(POLL_TRIGGER, state, 0, QuestError("No answer."))).disarm_reason:
        due_times.append(state.due_at)
    assert due_times == [120, 240, 480, 960, 1920]
    assert (state.disarm_reason, state.digest) == ("It failed 6 times in a row: No answer.", "baseline")


def test_success_resets_the_backoff():
    state = scheduling.record_failure(POLL_TRIGGER, TriggerState(), 0, QuestError("No answer."))
    assert scheduling.record_evaluation(POLL_TRIGGER, state, 500) == TriggerState(560)


def test_invalid_definition_never_disarms_a_poll():
    state = scheduling.record_failure(
        POLL_TRIGGER, TriggerState(failure_count=scheduling.MAX_CONSECUTIVE_FAILURES - 1), 0, UsageError("Bad key.")
    )
    assert (state.disarm_reason, state.due_at, state.last_error) == (None, 60, "Bad key.")


@pytest.mark.parametrize(("interval_seconds", "expected_count"), [(5, 10), (300, 10), (900, 50), (HOUR_SECONDS, 200)])
def test_rate_limit_caps_firings_per_hour_and_per_day(interval_seconds, expected_count):
    state, firing_count = TriggerState(), 0
    while firing_count < 200 and not scheduling.check_rate_limit(FILE_TRIGGER, state, firing_count * interval_seconds):
        state, firing_count = scheduling.record_firing(state, firing_count * interval_seconds), firing_count + 1
    assert firing_count == expected_count


def test_schedule_has_no_rate_limit():
    assert (
        scheduling.check_rate_limit(ScheduleTrigger(("* * * * *",)), TriggerState(firing_times=(0.0,) * 50), 1) is None
    )
