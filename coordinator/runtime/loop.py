"""The coordinator's loop. Each pass handles requests, commits once, replies, and then acts on the new state.

The commit is the only slow step on this thread, and all the requests of a pass share it.
"""

import logging
import os
import signal
import time
from collections.abc import Iterable
from functools import cached_property
from itertools import chain

from bus.errors import StoreError
from bus.events import ClockShifted
from bus.masking import register_secrets
from bus.messages import PendingRequest, Refusal, ResumeRun, WaitForChange
from bus.system.environment import get_base_environment
from bus.system.project import Project
from bus.transport.server import BusServer
from coordinator.core import run_control
from coordinator.jobs.scheduler import JobScheduler
from coordinator.runtime import admission
from coordinator.runtime.directory_precreator import DirectoryPrecreator
from coordinator.runtime.host_supervisor import HostSupervisor
from coordinator.runtime.reactor import Reactor
from coordinator.runtime.request_handlers import RunRequestHandlers
from coordinator.runtime.request_router import RequestRouter
from coordinator.runtime.run_repository import LoadedRun, RunRepository
from coordinator.runtime.subscriptions import Subscriptions
from coordinator.services.base import BackgroundService
from coordinator.services.notifications import NotificationService
from coordinator.services.run_deletion import RunDeletionService
from coordinator.services.telegram_bot import TelegramBotService
from coordinator.triggers.dispatcher import TriggerDispatcher
from coordinator.triggers.state import format_consent_key
lazy from coordinator.cluster.remote_supervisor import RemoteHostSupervisor

_SERVICE_TYPES: tuple[type[BackgroundService], ...] = (RunDeletionService, TelegramBotService, NotificationService)
_IDLE_EXIT_SECONDS = 10.0
_RECOVERY_GRACE_SECONDS = 3.0  # for hosts to resend their check-ins and environment, before deadlines apply
_CLOCK_SHIFT_TOLERANCE_SECONDS = 5.0
_STALL_TOLERANCE_SECONDS = 2.0  # a pass that is later than this means that the process was suspended
_ACTIVE_WAIT_SECONDS = 1.0  # the longest wait while a run is active, and so the precision of a stall's duration
_STORE_RETRY_SECONDS = 0.5
_STORE_OUTAGE_LIMIT_SECONDS = 60.0  # then the hosts are stopped


class Coordinator:
    def __init__(self, project: Project, lock_fd: int, *, resident: bool) -> None:
        self._project, self._lock_fd, self._is_resident = project, lock_fd, resident
        self._repository = repository = RunRepository(project, time.time())
        self._reactor = reactor = Reactor()
        self._server = BusServer(project.get_socket_path(), reactor.fileno())
        self._router = router = RequestRouter(reactor)
        self._handlers = RunRequestHandlers(project, repository, router)
        self._local_hosts = HostSupervisor(project, repository, reactor, self._server)
        self._jobs = JobScheduler(project, repository, reactor)
        self._directory_precreator = DirectoryPrecreator()
        self._subscriptions = Subscriptions(repository)
        router.register_handler(WaitForChange, self._subscriptions.add_subscriber)
        self._services = [service_type(project, repository, reactor, router) for service_type in _SERVICE_TYPES]
        self._triggers = TriggerDispatcher(project, repository, reactor, router)
        self._services.append(self._triggers)
        for service in self._services:
            service.start()
        self._triggers.environments.is_coordinator_resident = resident
        self._clock_read_at = time.monotonic()
        self._clock_offset = time.time() - self._clock_read_at
        self._last_busy_at = repository.now
        self._is_shutting_down = False
        self._store_outage: tuple[float, str] | None = None  # since when, and why, commits fail
        self._requests_to_retry: list[PendingRequest] = []
        for loaded in repository.loaded_runs.values():
            loaded.next_deadline_check = repository.now + _RECOVERY_GRACE_SECONDS
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, self._start_shutdown)

    def run(self) -> None:
        try:
            while not self._should_exit():
                self._run_pass()
        finally:
            for service in self._services:
                service.close()
            self._server.close()
            if not self._is_state_deleted():  # otherwise the path may be another coordinator's by now
                self._project.get_socket_path().unlink(missing_ok=True)
            self._repository.store.close()

    def _run_pass(self) -> None:
        repository = self._repository
        wait_seconds = self._get_wait_seconds()
        has_callbacks = self._server.wait_until_ready(wait_seconds)
        self._read_clock(wait_seconds)
        if has_callbacks:
            self._reactor.run_callbacks()
        retried_requests, self._requests_to_retry = self._requests_to_retry, []
        self._handle_requests(chain(retried_requests, self._server.receive_requests()))
        repository.commit_policy.batch_check_ins(repository.now, self._receive_more_requests)
        self._run_timers()
        if not self._is_shutting_down:
            admission.admit_queued_runs(repository)
        for loaded in list(repository.dirty_runs.values()):
            self._jobs.skip_needless_jobs(loaded)
            self._handlers.answer_long_polls(loaded)
            self._directory_precreator.request_level_directory(loaded)
        if self._commit_if_due():
            self._handlers.send_replies()
            self._reconcile_runs()
        if self._subscriptions.subscribers:
            self._subscriptions.notify_subscribers(self._store_outage and self._store_outage[1])

    def _handle_requests(self, requests: Iterable[PendingRequest]) -> bool:
        """Returns whether there were any."""
        has_requests = False
        for send_reply, request in requests:
            if type(request) is ResumeRun:  # its answer may hold a secret of its environment
                register_secrets(request.env)
            self._router.handle_request(send_reply, request)
            has_requests, self._last_busy_at = True, self._repository.now
        return has_requests

    def _receive_more_requests(self, timeout_seconds: float) -> float | None:
        self._server.wait_until_ready(timeout_seconds)
        self._read_clock(timeout_seconds)
        return self._repository.now if self._handle_requests(self._server.receive_requests()) else None

    def _get_wait_seconds(self) -> float:
        repository = self._repository
        if self._store_outage:
            return _STORE_RETRY_SECONDS
        if repository.dirty_runs or self._router.outbox:
            return -1
        wake_at = min(
            self._subscriptions.expires_at, repository.commit_policy.commit_due_at, repository.now + _IDLE_EXIT_SECONDS
        )
        for loaded in repository.loaded_runs.values():
            wake_at = min(wake_at, loaded.next_deadline_check, loaded.snapshot_due_at)
            if loaded.run.is_active:
                wake_at = min(wake_at, repository.now + _ACTIVE_WAIT_SECONDS)
        for service in self._list_active_services():
            wake_at = min(wake_at, service.next_tick_at)
        return wake_at - time.time()

    def _list_active_services(self) -> list[BackgroundService]:
        return [s for s in self._services if s.ticks_during_shutdown] if self._is_shutting_down else self._services

    def _read_clock(self, wait_seconds: float) -> None:
        """Move the deadlines if the clock was set, or if much more than `wait_seconds` has passed, as after SIGSTOP."""
        repository = self._repository
        repository.now, read_at = time.time(), time.monotonic()
        offset, elapsed = repository.now - read_at, read_at - self._clock_read_at
        jump, self._clock_offset, self._clock_read_at = offset - self._clock_offset, offset, read_at
        shift = jump if abs(jump) > _CLOCK_SHIFT_TOLERANCE_SECONDS else 0.0
        if elapsed > max(wait_seconds, 0.0) + _STALL_TOLERANCE_SECONDS:
            shift += elapsed
        if shift:
            self._last_busy_at += shift
            self._subscriptions.expires_at = repository.now
            repository.commit_policy.require_commit()
            for loaded in repository.loaded_runs.values():
                loaded.loaded_at += shift
                if loaded.run.is_active:
                    repository.emit_event(loaded, ClockShifted(shift))

    def _run_timers(self) -> None:
        repository = self._repository
        if repository.commit_policy.commit_due_at and self._is_state_deleted():  # not while replies wait on a commit
            self._start_shutdown()  # no client can reach this process any more, to stop the heroes
        for service in self._list_active_services():
            if service.next_tick_at <= repository.now and not self._store_outage:
                service.on_tick()
        for loaded in repository.loaded_runs.values():
            if self._is_shutting_down and loaded.run.is_active and not _survives_shutdown(loaded):
                repository.execute_command(
                    loaded, run_control.pause_run, "coordinator_stopped", "The coordinator was stopped."
                )
            if loaded.next_deadline_check <= repository.now:
                repository.execute_command(loaded, run_control.enforce_deadlines, loaded.activity)
                loaded.next_deadline_check = run_control.get_next_deadline(loaded.run)
                if loaded.env is None and loaded.run.is_active:
                    self._recover_environment(loaded)
            if loaded.snapshot_due_at <= repository.now:
                repository.take_snapshot(loaded)

    def _recover_environment(self, loaded: LoadedRun) -> None:
        """A run's environment is never stored, so after a crash only a host or a user's command can supply it."""
        repository = self._repository
        spec = loaded.run.spec
        if spec.trigger:
            env = self._triggers.environments.get_environment(format_consent_key(spec.kind, spec.source))
            repository.set_environment(loaded, env, borrowed=True)
        elif spec.cluster:  # its heroes have their own
            repository.set_environment(loaded, get_base_environment(), borrowed=True)
        elif loaded.run.host_count or repository.now < loaded.loaded_at + _RECOVERY_GRACE_SECONDS:
            loaded.next_deadline_check = min(loaded.next_deadline_check, repository.now + 1)
        else:
            reason = "A crash stopped every hero. Nothing that was checked in is lost."
            repository.execute_command(loaded, run_control.pause_run, "environment_lost", reason)

    def _commit_if_due(self) -> bool:
        """Returns False if the commit failed, and the state was rolled back."""
        repository = self._repository
        if self._store_outage:
            repository.write_document("probe", repository.now)
        elif repository.now < repository.commit_policy.commit_due_at:
            return True
        try:
            repository.commit()
        except StoreError as error:
            self._roll_back(str(error))
            return False
        self._store_outage = None
        return True

    def _roll_back(self, cause: str) -> None:
        """Refuse the requests that could not be recorded. Long-poll requests stay pending."""
        repository = self._repository
        if self._store_outage is None:
            logging.error("%s", cause)
            self._store_outage = (repository.now, cause)
            repository.revision += 1
        self._requests_to_retry = self._handlers.take_long_polls()
        for send_reply, request, _ in self._router.outbox:
            if request.is_long_poll:
                self._requests_to_retry.append((send_reply, request))
            else:
                send_reply(Refusal(f"Not recorded. {cause}", StoreError.code))
        self._router.outbox.clear()
        repository.reload_runs()
        for service in self._services:
            service.reload_state()
        if self._is_shutting_down or repository.now > self._store_outage[0] + _STORE_OUTAGE_LIMIT_SECONDS:
            self._local_hosts.stop_all()

    def _reconcile_runs(self) -> None:
        repository = self._repository
        dirty_runs, repository.dirty_runs = repository.dirty_runs, {}
        for loaded in dirty_runs.values():
            seat_names, loaded.dirty_seats = list(loaded.dirty_seats), {}
            self._jobs.reconcile_jobs(loaded)
            (self._remote_hosts if loaded.run.spec.cluster else self._local_hosts).reconcile_hosts(loaded, seat_names)
            if loaded.run.state != "running" and not loaded.run.stopping:
                repository.loaded_runs.pop(loaded.run.id, None)

    @cached_property
    def _remote_hosts(self) -> RemoteHostSupervisor:
        supervisor = RemoteHostSupervisor(self._project, self._repository, self._reactor, self._router, self._server)
        self._services.append(supervisor)
        return supervisor

    def _is_state_deleted(self) -> bool:
        return not os.fstat(self._lock_fd).st_nlink

    def _start_shutdown(self, *_: object) -> None:
        self._is_shutting_down = True

    def _should_exit(self) -> bool:
        repository = self._repository
        if self._reactor.pending_work_count:
            return False
        if self._is_shutting_down:
            is_stuck = self._store_outage is not None and not self._local_hosts.has_hosts()
            return is_stuck or all(map(_survives_shutdown, repository.loaded_runs.values()))
        has_clients = repository.loaded_runs or self._subscriptions.subscribers
        if has_clients or self._is_resident or any(service.keeps_coordinator_alive for service in self._services):
            self._last_busy_at = repository.now
        return repository.now >= self._last_busy_at + _IDLE_EXIT_SECONDS


def _survives_shutdown(loaded: LoadedRun) -> bool:
    """A queued, triggered run need not be parked, since the next coordinator admits it."""
    return loaded.is_queued and loaded.run.spec.trigger is not None
