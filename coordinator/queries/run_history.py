"""When each level and attempt of a run started and ended. The state machine keeps only the latest attempt."""

from typing import Literal

from msgspec import Struct

from bus import events as e
from bus.failures import Failure
from bus.specs import Outcome
from coordinator.queries.run_view import RunView
from coordinator.queries.status_projection import describe_retry_reason

type AttemptResult = Outcome | Literal["working", "failed", "stopped"]


class AttemptRecord(Struct, gc=False):
    """Times are on the run's own clock, which stops while the run is parked."""

    number: int
    started_at: float
    ended_at: float | None = None
    result: AttemptResult = "working"
    reason: str | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self.ended_at is None else self.ended_at - self.started_at


class LevelRecord(Struct):
    opened_at: float
    closed_at: float | None = None
    attempts: dict[str, list[AttemptRecord]] = {}  # by seat
    commits: tuple[str, str] | None = None  # the tip of the run's branch, before and after


class RunHistory:
    """Open `run` with `from_start`, and pass every event that advances it to `record_event`."""

    def __init__(self, run: RunView) -> None:
        self.run = run
        self.levels: dict[int, LevelRecord] = {}
        self.last_opened_level = 1
        self._tip = run.spec.isolation.base if run.spec.isolation else ""

    def record_event(self, time: float, event: e.Event) -> None:
        now = self.run.get_elapsed_seconds(time)
        match event:
            case e.AttemptStarted(seat_name, level, number):
                self.levels[level].attempts.setdefault(seat_name, []).append(AttemptRecord(number, now))
            case e.CheckedIn(seat_name, level, outcome, "hero", reason):
                self._end_attempt(level, seat_name, now, outcome, reason)
            case e.LevelOpened(level):
                self.levels[level], self.last_opened_level = LevelRecord(now), level
            case e.LevelCleared(level) | e.LevelFailed(level):
                self.levels[level].closed_at = now
            case e.AttemptFailed(seat_name, level, reason):
                self._end_attempt(level, seat_name, now, "failed", reason)
            case e.AttemptInterrupted(seat_name, level):
                self._end_attempt(level, seat_name, now, "stopped", describe_retry_reason(Failure("crash")))
            case e.AttemptPostponed(seat_name, level, reason):
                self._end_attempt(level, seat_name, now, "stopped", reason)
            case e.MergeConflicted(seat_name, level, files):
                self._end_attempt(level, seat_name, now, "failed", f"merge conflict in {', '.join(files)}")
            case e.WorkWithheld(seat_name, level, paths, returned=True):
                names = ", ".join(item.path for item in paths)
                self._end_attempt(
                    level, seat_name, now, "failed", describe_retry_reason(Failure("work_returned", names))
                )
            case e.WorkMerged(level, str(commit)) if self._tip:  # a shared checkout's snapshots are not kept
                record = self.levels[level]  # a level is merged again after a failed `verify`
                record.commits, self._tip = (record.commits[0] if record.commits else self._tip, commit), commit
            case e.RunStopping() if self.levels:
                for seat_name, attempts in self.levels[self.last_opened_level].attempts.items():
                    if attempts[-1].ended_at is None:
                        self._end_attempt(self.last_opened_level, seat_name, now, "stopped", "the run was stopped")

    def _end_attempt(self, level: int, seat_name: str, now: float, result: AttemptResult, reason: str | None) -> None:
        if not (attempts := self.levels[level].attempts.get(seat_name)):  # it only had a mail turn
            return
        attempt = attempts[-1]
        attempt.ended_at = now if attempt.ended_at is None else attempt.ended_at
        attempt.result, attempt.reason = result, reason
