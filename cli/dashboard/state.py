"""The state that all requests share: run histories that follow the log, and the coordinator's latest notification."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bus.errors import QuestError
from bus.events import ApprovalRequested, Event
from bus.messages import WaitForChange
from bus.status import Activity, ApprovalStatus
from bus.system.project import Project
from bus.text import to_single_line
from bus.transport.client import BusClient
from cli.actions.triggers import ensure_coordinator_for_triggers
from cli.dashboard.cache import QueryCache
from cli.progress.event_formatting import format_event
from cli.project_client import ProjectClient
from coordinator.queries.run_history import RunHistory
from coordinator.queries.run_view import RunView

_MAX_EVENT_LINES = 30
_MAX_CACHED_STOPPED_RUNS = 16
_READ_INTERVAL_SECONDS = 0.1  # so that a fast run's events are read in batches
_RECONNECT_INTERVAL_SECONDS = 0.5


class DashboardRunHistory(RunHistory):
    """Adds the latest events, formatted as text."""

    def __init__(self, run: RunView) -> None:
        super().__init__(run)
        self.event_lines: deque[tuple[float, str]] = deque(maxlen=_MAX_EVENT_LINES)

    @property
    def default_level(self) -> int:
        """The level to show first. A failed run's `level_number` is already past the level that failed."""
        return self.last_opened_level if self.run.is_finished else self.run.level_number

    def record_event(self, time: float, event: Event) -> None:
        super().record_event(time, event)
        if isinstance(event, ApprovalRequested):  # `format_event` would add terminal commands
            self.event_lines.append((time, f"{event.hero} asks to use {to_single_line(event.tool)} ({event.id})"))
        elif line := format_event(self.run, event):
            self.event_lines.append((time, line.strip()))


class DashboardState:
    def __init__(self, project: Project) -> None:
        self.project, self.query_cache = project, QueryCache(project)
        self.revision: int | None = None  # the coordinator's, or None while none is running
        self.error_message: str | None = None
        self.activity: dict[str, dict[str, Activity]] = {}  # by run, then by seat
        self._histories: dict[str, DashboardRunHistory] = {}  # least recently used first
        self._lock = threading.RLock()

    @contextmanager
    def lock_run_history(self, client: ProjectClient, run_id: str) -> Iterator[DashboardRunHistory]:
        """Yield the history as of the end of the log. No other thread advances it inside the block."""
        with self._lock:
            if (history := self._histories.pop(run_id, None)) is None:
                history = DashboardRunHistory(client.reader.open_run(run_id, from_start=True))
                self._evict_stopped_runs()
            for timestamp, event in client.reader.read_new_events(history.run):
                history.record_event(timestamp, event)
            self._histories[run_id] = history
            yield history

    def list_pending_approvals(self, client: ProjectClient) -> list[ApprovalStatus]:
        approvals = []
        for run_id in _list_running_ids(client):
            with self.lock_run_history(client, run_id) as history:
                approvals += history.run.list_pending_approvals()
        return sorted(approvals, key=lambda approval: approval.requested_at)

    def follow_coordinator(self) -> None:
        """Never returns. Pages read this state and never query the coordinator, so they cannot block on it."""
        with ProjectClient(self.project.root) as client, BusClient(self.project, start_delay_seconds=None) as bus:
            with suppress(QuestError):
                ensure_coordinator_for_triggers(client)  # otherwise pages would list firings that never happen
            while True:
                try:
                    self._wait_for_change(client, bus)
                    time.sleep(_READ_INTERVAL_SECONDS)
                except QuestError:
                    self.revision, self.error_message, self.activity = None, None, {}
                    with suppress(QuestError):
                        # A clean stop parks all runs, so this was a crash. The request starts a new coordinator.
                        if _list_running_ids(client):
                            client.send_request(WaitForChange())
                    time.sleep(_RECONNECT_INTERVAL_SECONDS)

    def _wait_for_change(self, client: ProjectClient, bus: BusClient) -> None:
        change = bus.send_request(WaitForChange(None, self.revision or -1))
        run_ids = _list_running_ids(client)
        self.activity = {run_id: bus.send_request(WaitForChange(run_id)).activity for run_id in run_ids}
        self.list_pending_approvals(client)  # advances the running runs' histories, even with no browser open
        self.revision, self.error_message = change.revision, change.error_message

    def _evict_stopped_runs(self) -> None:
        stopped_ids = [run_id for run_id, history in self._histories.items() if history.run.state != "running"]
        for run_id in stopped_ids[:-_MAX_CACHED_STOPPED_RUNS]:
            del self._histories[run_id]


def _list_running_ids(client: ProjectClient) -> list[str]:
    return [summary.run for summary in client.reader.list_runs(states=["running"])]
