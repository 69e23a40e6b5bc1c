"""One command's access to a run: the current time, and the events that it has emitted."""

from collections.abc import Callable

from bus.errors import RunFinishedError, StaleRequestError
from bus.events import Event, RunStopping, StopState
from bus.failures import StopCode
from bus.messages import HostId
from coordinator.core.reducer import apply_event
from coordinator.core.state import Run, SeatState


class Transaction:
    __slots__ = ("_mask_event", "events", "now", "run")

    def __init__(self, run: Run, now: float, mask_event: Callable[[Event], Event] = lambda event: event) -> None:
        self.run = run
        self.now = now
        self._mask_event = mask_event
        self.events: list[Event] = []

    def emit(self, event: Event) -> None:
        event = self._mask_event(event)  # before it is applied, so that a replay gives the same state
        apply_event(self.run, event, self.now)
        self.events.append(event)

    def stop_run(self, state: StopState, code: StopCode, reason: str | None = None) -> None:
        self.emit(RunStopping(state, reason, code))

    def require_seat(self, host_id: HostId) -> SeatState:
        """Return the seat of `host_id`. Raises StaleRequestError if that host was replaced or is being stopped."""
        seat = self.run.seats.get(host_id.seat)
        if seat is None or seat.host is None or seat.host.generation != host_id.generation:
            raise StaleRequestError(f"Refused: this process no longer holds the seat of {host_id.seat}.")
        if stop_reason := seat.host.stop_reason:
            cause = stop_reason.message or "the run is stopping"
            raise StaleRequestError(f"Refused: {host_id.seat} is being stopped, because {cause}.")
        return seat

    def require_unfinished(self) -> None:
        run = self.run
        if run.is_finished or (run.stopping and run.stopping.state != "parked"):
            raise RunFinishedError(f"Run {run.id} has ended: it is {(run.stopping or run).state}.")
