"""The interface between the coordinator's loop and a background service."""

import math

from bus.system.project import Project
from coordinator.runtime.reactor import Reactor
from coordinator.runtime.request_router import RequestRouter
from coordinator.runtime.run_repository import RunRepository


class BackgroundService:
    next_tick_at = math.inf  # on the clock of `repository.now`
    keeps_coordinator_alive = False  # even when it has no runs and no clients
    ticks_during_shutdown = False

    def __init__(self, project: Project, repository: RunRepository, reactor: Reactor, router: RequestRouter) -> None:
        self.project, self.repository, self.reactor, self.router = project, repository, reactor, router

    def start(self) -> None:
        """Register request handlers, and load the stored state."""

    def on_tick(self) -> None:
        """Do what is due, and advance `next_tick_at`. Slow work goes to `reactor.run_in_thread`."""

    def reload_state(self) -> None:
        """A commit has failed: discard whatever the store does not hold."""

    def close(self) -> None:
        """The coordinator is exiting."""
