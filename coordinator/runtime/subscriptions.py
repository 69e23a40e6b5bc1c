"""Notifying the front ends that follow runs. They learn only that something changed, and read it from the log."""

import math

from bus.messages import ChangeNotification, ReplySender, WaitForChange
from coordinator.runtime.run_repository import RunRepository

_LONG_POLL_SECONDS = 20.0  # then reply anyway, so that each side learns whether the other is still there


class Subscriptions:
    def __init__(self, repository: RunRepository) -> None:
        self._repository = repository
        self.subscribers: list[tuple[ReplySender, WaitForChange]] = []
        self.expires_at = math.inf

    def add_subscriber(self, send_reply: ReplySender, request: WaitForChange) -> None:
        loaded = self._repository.loaded_runs.get(request.run or "")
        if loaded and loaded.env is None and request.env is not None and not loaded.run.spec.trigger:
            self._repository.set_environment(loaded, request.env, borrowed=True)
        self.subscribers.append((send_reply, request))
        self.expires_at = min(self.expires_at, self._repository.now + _LONG_POLL_SECONDS)

    def notify_subscribers(self, error_message: str | None) -> None:
        repository, has_expired = self._repository, self._repository.now >= self.expires_at
        subscribers, self.subscribers = self.subscribers, []
        for send_reply, request in subscribers:
            if request.revision == repository.revision and not has_expired:
                self.subscribers.append((send_reply, request))
            else:
                loaded = repository.loaded_runs.get(request.run or "")
                send_reply(ChangeNotification(repository.revision, loaded.activity if loaded else {}, error_message))
        if not self.subscribers:
            self.expires_at = math.inf
