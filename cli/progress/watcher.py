"""Keeping a view of a run up to date with its log and with the coordinator."""

import time

from bus.limits import REPLY_TIMEOUT_SECONDS
from bus.messages import Environment, WaitForChange
from bus.status import CHECKOUT_HELD, Activity, Status, StatusWindow
from cli.project_client import ProjectClient
from coordinator.queries.run_view import EventStream

_LEVEL_RADIUS = 300  # the levels on each side of the current one: as many as the tallest view shows
_RECOVERY_TIMEOUT_SECONDS = 5.0
_RECOVERY_POLL_SECONDS = 0.02
_NO_REVISION = -1  # matches no revision, so the coordinator replies at once


class RunWatcher:
    def __init__(
        self, client: ProjectClient, run_id: str, *, env: Environment | None = None, from_start: bool = False
    ) -> None:
        """The run uses `env` if a crash has lost its own environment."""
        self.client, self._env = client, env
        self.run = client.reader.open_run(run_id, from_start=from_start)
        self.error_message: str | None = None
        self._activity: dict[str, Activity] = {}
        self._revision = _NO_REVISION

    @property
    def is_running(self) -> bool:
        return self.run.state == "running"

    def poll_coordinator(self, *, wait: bool, timeout_seconds: float = REPLY_TIMEOUT_SECONDS) -> None:
        """With `wait`, block until the run changes. This starts a coordinator if a crash has left none."""
        request = WaitForChange(self.run.id, self._revision if wait else _NO_REVISION, self._env)
        reply = self.client.send_request(request, timeout_seconds)
        self._revision, self._activity, self.error_message = reply.revision, reply.activity, reply.error_message

    def iter_new_events(self) -> EventStream:
        return self.client.reader.read_new_events(self.run)

    def apply_new_events(self) -> None:
        for _ in self.iter_new_events():
            pass

    def reload_if_stopped(self) -> None:
        """Read no events while the run is running, for a caller that shows nothing until it stops."""
        if not self.client.reader.list_runs(run_ids=[self.run.id], states=["running"]):
            self.run = self.client.reader.open_run(self.run.id)

    def refresh_state(self, timeout_seconds: float = REPLY_TIMEOUT_SECONDS) -> None:
        """Catch up with the log, and wait for the coordinator to record any host that has died."""
        deadline = time.monotonic() + _RECOVERY_TIMEOUT_SECONDS
        while self.is_running:
            self.poll_coordinator(wait=False, timeout_seconds=timeout_seconds)
            self.apply_new_events()
            if self.error_message or time.monotonic() > deadline or not self.run.has_dead_host():
                return
            time.sleep(_RECOVERY_POLL_SECONDS)

    def wait_while_stopping(self) -> None:
        self.apply_new_events()
        while self.run.is_stopping:
            self.poll_coordinator(wait=True)
            self.apply_new_events()

    def get_error_messages(self) -> set[str]:
        messages = {f"{seat}: {activity.text}" for seat, activity in self._activity.items() if activity.is_error}
        return messages | ({self.error_message} if self.error_message else set())

    def get_status(self) -> Status:
        return self._annotate_status(self.run.build_status(self._activity))

    def get_status_window(self) -> StatusWindow:
        window = self.run.build_status_window(self._activity, _LEVEL_RADIUS)
        self._annotate_status(window.status)
        return window

    def _annotate_status(self, status: Status) -> Status:
        """Add what is not in the run's own state: the checkout's holder, and the coordinator's error."""
        if self.run.is_queued:
            for summary in self.client.reader.list_unfinished_runs():
                if summary.checkout == CHECKOUT_HELD:
                    holder = f"'{summary.name}' (run {summary.run}, {summary.state})"
                    status.reason = f"It waits for the checkout, which is held by {holder}."
        if self.error_message:
            status.notices = [*status.notices, self.error_message]
        return status
