"""When a trigger is next due, and when it is disarmed. These are pure functions: the caller passes the time."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec.structs import replace
from tzlocal import get_localzone

from bus.durations import format_duration
from bus.errors import QuestError, UsageError
from bus.text import to_single_line
from coordinator.triggers.state import TriggerState
from questlines.sequences.compiled_triggers import PollTrigger, ScheduleTrigger, Trigger

RATE_LIMITS = {3600: 10, 86_400: 50}  # maximum firings, by window in seconds
MAX_CONSECUTIVE_FAILURES = 6  # then a poll is disarmed
_MAX_BACKOFF_SECONDS = 6 * 3600
_RETRY_SECONDS = 15
_MAX_MISSED_FIRINGS = 100


def compute_next_due_time(schedule: ScheduleTrigger, after: float) -> float | None:
    """Return None if no date matches any of the cron expressions."""
    start = datetime.fromtimestamp(after, ZoneInfo(schedule.timezone) if schedule.timezone else get_localzone())
    series = ((match.timestamp() for match in CronSim(cron, start)) for cron in schedule.cron)
    # In the hour that repeats when DST ends, cronsim yields times from the first pass, which are in the past.
    next_times = (next((time for time in times if time > after), None) for times in series)
    return min(filter(None, next_times), default=None)


def record_evaluation(trigger: Trigger, state: TriggerState, now: float) -> TriggerState:
    """A schedule continues from `now`, so all the times missed during a downtime cause one firing."""
    due_at = now + trigger.interval if isinstance(trigger, PollTrigger) else None
    if isinstance(trigger, ScheduleTrigger):
        due_at = compute_next_due_time(trigger, max(now, state.due_at or now))
    return replace(state, due_at=due_at, last_error=None, failure_count=0)


def record_failure(trigger: Trigger, state: TriggerState, now: float, error: QuestError) -> TriggerState:
    """A schedule skips this firing. Other triggers keep their baseline, so that a retry detects the change again."""
    message, failure_count = to_single_line(str(error), 1000), state.failure_count + 1
    if isinstance(trigger, ScheduleTrigger):
        missed_firings = (*state.missed_firings, (now, message))[-_MAX_MISSED_FIRINGS:]
        return replace(record_evaluation(trigger, state, now), last_error=message, missed_firings=missed_firings)
    interval = trigger.interval if isinstance(trigger, PollTrigger) else _RETRY_SECONDS
    if isinstance(error, UsageError):  # the definition is at fault, not the source
        return replace(state, due_at=now + max(interval, _RETRY_SECONDS), last_error=message)
    if isinstance(trigger, PollTrigger) and failure_count >= MAX_CONSECUTIVE_FAILURES:
        return replace(state, disarm_reason=f"It failed {failure_count} times in a row: {message}")
    backoff_seconds = min(interval * 2**failure_count, max(interval, _MAX_BACKOFF_SECONDS))
    return replace(state, due_at=now + backoff_seconds, last_error=message, failure_count=failure_count)


def check_rate_limit(trigger: Trigger, state: TriggerState, now: float) -> str | None:
    """Return the reason to disarm `trigger` if one more firing would exceed a limit. Schedules are exempt."""
    for window_seconds, max_firings in RATE_LIMITS.items():
        firing_count = sum(now - time < window_seconds for time in state.firing_times)
        if firing_count >= max_firings and not isinstance(trigger, ScheduleTrigger):
            return f"The rate cap stopped it, after {max_firings} firings within {format_duration(window_seconds)}."
    return None


def record_firing(state: TriggerState, now: float) -> TriggerState:
    return replace(state, firing_times=(*state.firing_times, now)[-max(RATE_LIMITS.values()) :])


def rearm_trigger(trigger: Trigger, state: TriggerState, now: float) -> TriggerState:
    """Reset the limits of a trigger that is published again. It still fires for pending changes."""
    due_at = state.due_at if isinstance(trigger, ScheduleTrigger) else now
    return replace(state, due_at=due_at, firing_times=(), last_error=None, failure_count=0, disarm_reason=None)
