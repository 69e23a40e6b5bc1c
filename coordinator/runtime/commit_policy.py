"""When to commit. A sync is the slowest step of a short level, so these rules aim for one sync per level.

1. A commit waits while eager check-ins keep arriving, so that the whole party shares it.
2. The reply to an eager check-in carries the seat's next turn, which saves a round trip.
3. `TurnEnded` waits for the next commit. If a crash loses it, the host reports it again.

None of them lets a check-in be acknowledged before it is on disk.
"""

import math
from collections.abc import Callable

from bus.events import Event, TurnEnded
from bus.messages import CheckIn
from coordinator.core.state import Run, TurnState

_MAX_DEFERRAL_SECONDS = 0.01
_CHECK_IN_GAP_SECONDS = 0.002
_MAX_BATCH_SECONDS = 0.1


class CommitPolicy:
    def __init__(self) -> None:
        self.commit_due_at = math.inf  # 0 if no reply may be sent before the pending changes are committed
        self._expects_check_ins = False

    def require_commit(self) -> None:
        self.commit_due_at = 0.0

    def record_commit(self) -> None:
        self.commit_due_at = math.inf

    def record_events(self, run: Run, events: list[Event], now: float) -> None:
        # A log that is one turn behind must not hide that work with external effects has started.
        if len(events) == 1 and type(events[0]) is TurnEnded and run.current.level.effects != "external":
            self.commit_due_at = min(self.commit_due_at, now + _MAX_DEFERRAL_SECONDS)
        else:
            self.commit_due_at = 0.0

    def record_check_in(self, run: Run, request: CheckIn, *, finished_level: bool) -> None:
        if request.eager:
            self._expects_check_ins = not finished_level and len(run.awaited_seats) > len(run.gated_seats)

    def batch_check_ins(self, now: float, receive_requests: Callable[[float], float | None]) -> None:
        """`receive_requests` handles what arrives within a timeout, and returns the time, or None if nothing did."""
        deadline = now + _MAX_BATCH_SECONDS
        while self._expects_check_ins and (received_at := receive_requests(_CHECK_IN_GAP_SECONDS)):
            if received_at >= deadline:
                break
        self._expects_check_ins = False

    @staticmethod
    def find_early_turn(run: Run, request: CheckIn) -> TurnState | None:
        """Return the turn that may be sent with the reply to an eager check-in."""
        seat = run.seats[request.host.seat]
        if len(seat.turns) != 2 or seat.turns[0].number != request.turn:
            return None
        # Mail is delivered, and work with external effects starts, only once the log has the turn's start.
        if seat.delivered_count < len(seat.inbox) or run.current.level.effects == "external":
            return None
        return seat.turns[1]
