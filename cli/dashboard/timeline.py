"""Layout of the chart of attempts over time, which shows the hero that delayed each barrier."""

from msgspec import Struct

from coordinator.queries.run_history import AttemptRecord, LevelRecord, RunHistory

MAX_DISPLAYED_ATTEMPTS = 10  # for each hero on each level


class TimelineSpan(Struct):
    left: float  # both are percentages of the chart's width
    width: float


class AttemptSpan(TimelineSpan):
    level: int
    attempt: AttemptRecord
    seconds: float
    is_critical: bool  # it ended with the level's last check-in


class LevelSpan(TimelineSpan):
    level: int
    title: str
    last_seat: str | None  # the last to check in
    delay_seconds: float  # between the last two check-ins


class TimelineLane(Struct):
    attempt_spans: list[AttemptSpan] = []
    wait_spans: list[TimelineSpan] = []


class Timeline(Struct):
    start: float
    seconds: float
    lanes: dict[str, TimelineLane]  # by seat
    level_spans: list[LevelSpan] = []

    def scale_interval(self, start: float, end: float) -> tuple[float, float]:
        scale = 100 / self.seconds
        return round((start - self.start) * scale, 2), round(max(0.0, end - start) * scale, 2)


def build_timeline(history: RunHistory, level_numbers: range, now: float) -> Timeline | None:
    """`now` is on the run's clock. Return None if no level in `level_numbers` has opened."""
    records = {number: history.levels[number] for number in level_numbers if number in history.levels}
    if not records:
        return None
    start, end = records[min(records)].opened_at, records[max(records)].closed_at or now
    timeline = Timeline(start, max(end - start, 0.001), {seat.name: TimelineLane() for seat in history.run.spec.seats})
    for number, record in records.items():
        closed_at, title = record.closed_at or now, history.run.get_level(number).spec.title
        last_seat, delay_seconds = _find_last_check_in(record)
        position = timeline.scale_interval(record.opened_at, closed_at)
        timeline.level_spans.append(LevelSpan(*position, number, title, last_seat, delay_seconds))
        for seat_name, attempts in record.attempts.items():
            lane = timeline.lanes[seat_name]
            for attempt in attempts[-MAX_DISPLAYED_ATTEMPTS:]:
                ended_at, is_critical = attempt.ended_at or now, seat_name == last_seat and attempt is attempts[-1]
                position, seconds = timeline.scale_interval(attempt.started_at, ended_at), ended_at - attempt.started_at
                lane.attempt_spans.append(AttemptSpan(*position, number, attempt, seconds, is_critical))
            lane.wait_spans.append(TimelineSpan(*timeline.scale_interval(ended_at, closed_at)))
    return timeline


def _find_last_check_in(record: LevelRecord) -> tuple[str | None, float]:
    if record.closed_at is None or len(record.attempts) < 2:
        return None, 0.0
    check_ins = ((attempts[-1].ended_at or record.closed_at, name) for name, attempts in record.attempts.items())
    *_, (previous_time, _), (last_time, last_seat) = sorted(check_ins)
    return last_seat, last_time - previous_time
