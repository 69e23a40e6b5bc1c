"""Reconciling local host processes with the state: starting, adopting, watching and stopping them."""

import logging
import os
import subprocess
from functools import partial
from itertools import count
from pathlib import Path

from bus.errors import QuestError
from bus.events import HostStarted
from bus.messages import Environment, HostId
from bus.system import liveness
from bus.system.environment import PYTHON_COMMAND, SEAT_VARIABLE
from bus.system.processes import describe_exit
from bus.system.project import Project
from bus.transport.server import BusServer
from coordinator.core import attempts
from coordinator.crash_points import trigger_crash_point
from coordinator.runtime.reactor import Reactor
from coordinator.runtime.run_repository import LoadedRun, RunRepository
from heroes.reaper import terminate_tagged_processes
lazy from coordinator.workspaces.checkout_push import record_uncommitted_changes

_MAX_STARTS_PER_PASS = 8  # then the loop serves the bus again


class HostSupervisor:
    def __init__(self, project: Project, repository: RunRepository, reactor: Reactor, server: BusServer) -> None:
        self._project, self._repository, self._reactor, self._server = project, repository, reactor, server
        self._watched: set[HostId] = set()
        self._stopping: set[HostId] = set()
        self._children: dict[HostId, subprocess.Popen[bytes]] = {}
        self._is_checkout_recorded: dict[str, bool] = {}  # by run; False while it is being read

    def reconcile_hosts(self, loaded: LoadedRun, seat_names: list[str]) -> None:
        start_count, hosts_to_stop, crashed_hosts = 0, [], []
        for seat_name in seat_names:
            seat = loaded.run.seats[seat_name]
            if seat.host is None:
                if not seat.turns or loaded.env is None or not self._ensure_checkout_recorded(loaded):
                    continue
                if (start_count := start_count + 1) > _MAX_STARTS_PER_PASS:
                    self._repository.mark_dirty(loaded, seat_name)
                else:
                    self._start_host(loaded, seat_name, loaded.env)
                continue
            host_id = HostId(loaded.run.id, seat_name, seat.host.generation)
            if host_id in self._stopping:
                continue
            if seat.host.stop_reason:
                hosts_to_stop.append(host_id)
            elif host_id not in self._watched and not self._watch_host(host_id):
                crashed_hosts.append(host_id)
        self._stop_hosts(hosts_to_stop, in_crash=False)
        self._stop_hosts(crashed_hosts, in_crash=True)

    def has_hosts(self) -> bool:
        return bool(self._watched)

    def stop_all(self) -> None:
        """For when the store refuses writes: agents must not keep running with their usage unrecorded."""
        self._stop_hosts(list(self._watched - self._stopping), in_crash=True)

    def _ensure_checkout_recorded(self, loaded: LoadedRun) -> bool:
        """A run that may push the user's checkout starts no host until the user's own changes are recorded."""
        run = loaded.run
        if run.spec.isolation or not run.spec.push_verb or any(seat.last_generation for seat in run.seats.values()):
            return True
        if not any(progress.level.may_push for progress in run.levels):
            return True
        if run.id not in self._is_checkout_recorded:
            self._is_checkout_recorded[run.id], env = False, loaded.get_environment()
            self._reactor.run_in_thread(
                lambda: record_uncommitted_changes(self._project, run.id, env),
                partial(self._on_checkout_recorded, run.id),
            )
        return self._is_checkout_recorded[run.id]

    def _on_checkout_recorded(self, run_id: str, error: QuestError | None) -> None:
        if error:
            logging.info("run %s will not be able to push: %s", run_id, error)
        self._is_checkout_recorded[run_id] = True
        if loaded := self._repository.loaded_runs.get(run_id):
            self._repository.mark_dirty(loaded, *loaded.run.seats)

    def _get_directory(self, host_id: HostId) -> Path:
        return self._project.get_run_paths(host_id.run).get_host_directory(host_id.seat, host_id.generation)

    def _start_host(self, loaded: LoadedRun, seat_name: str, env: Environment) -> None:
        # A crash can leave a host that the log does not record. The new one must not share its generation.
        generations = count(loaded.run.seats[seat_name].last_generation + 1)
        candidates = (HostId(loaded.run.id, seat_name, generation) for generation in generations)
        host_id = next(candidate for candidate in candidates if not self._get_directory(candidate).exists())
        try:
            child = self._children[host_id] = self._spawn_host(host_id, env)
        except (OSError, ValueError) as error:
            cause = f"its process could not start: {error}"
            self._repository.execute_command(loaded, attempts.record_host_loss, seat_name, cause)
            return
        trigger_crash_point("after-spawn")
        self._repository.emit_event(loaded, HostStarted(seat_name, host_id.generation, child.pid))
        if not self._watch_host(host_id):
            self._stop_hosts([host_id], in_crash=False)

    def _spawn_host(self, host_id: HostId, env: Environment) -> subprocess.Popen[bytes]:
        project, directory = self._project, self._get_directory(host_id)
        transcript_path = project.get_run_paths(host_id.run).get_transcript_path(host_id.seat)
        directory.mkdir(mode=0o700, parents=True)
        transcript_path.parent.mkdir(exist_ok=True)
        liveness_fd = liveness.hold_fifo(directory / "alive")
        arguments = (project.root, project.state_directory, host_id.run, host_id.seat, host_id.generation, liveness_fd)
        try:
            with transcript_path.open("ab") as transcript, self._server.open_child_connection() as (stdin, stdout):
                return subprocess.Popen(
                    [*PYTHON_COMMAND, "-m", "heroes.host", *map(str, arguments)],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=transcript,
                    env=env | {SEAT_VARIABLE.encode(): os.fsencode(directory)},
                    pass_fds=[liveness_fd],
                    start_new_session=True,
                )
        finally:
            os.close(liveness_fd)

    def _watch_host(self, host_id: HostId) -> bool:
        """Returns False if the host has already exited."""
        if (fd := liveness.watch_fifo(self._get_directory(host_id) / "alive")) is None:
            return False
        self._watched.add(host_id)
        self._reactor.watch_fd(fd, partial(self._on_host_exit, host_id))
        return True

    def _on_host_exit(self, host_id: HostId) -> None:
        if host_id in self._watched and host_id not in self._stopping:
            self._stop_hosts([host_id], in_crash=False)

    def _stop_hosts(self, host_ids: list[HostId], *, in_crash: bool) -> None:
        if host_ids:
            self._stopping.update(host_ids)
            session_leaders = {pid for host_id in host_ids if (pid := self._find_pid(host_id))}
            work = partial(terminate_tagged_processes, list(map(self._get_directory, host_ids)), session_leaders)
            self._reactor.run_in_thread(work, partial(self._on_hosts_stopped, host_ids, in_crash))

    def _on_hosts_stopped(self, host_ids: list[HostId], in_crash: bool, _: QuestError | None) -> None:
        for host_id in host_ids:
            self._stopping.discard(host_id)
            self._watched.discard(host_id)
            child = self._children.pop(host_id, None)
            exit_code = child.poll() if child else None
            if self._find_pid(host_id):
                cause = f"its process {'died' if exit_code is None else describe_exit(exit_code)}"
                loaded = self._repository.loaded_runs[host_id.run]
                loaded.activity.pop(host_id.seat, None)
                self._confirm_early_turn(loaded, host_id.seat)
                self._repository.execute_command(
                    loaded, attempts.record_host_loss, host_id.seat, cause, in_crash=in_crash
                )

    def _confirm_early_turn(self, loaded: LoadedRun, seat_name: str) -> None:
        """A host can die in a turn that it was sent early. It had started that turn if the directory exists."""
        run, seat = loaded.run, loaded.run.seats[seat_name]
        for turn in seat.turns[1:]:
            if (
                loaded.paths.artifacts / run.get_attempt_subdirectory(run.current.level, seat_name, turn.attempt)
            ).exists():
                self._repository.execute_command(loaded, attempts.confirm_turn_started, seat, turn.number)

    def _find_pid(self, host_id: HostId) -> int | None:
        """Return None unless the state still has this host in its seat."""
        loaded = self._repository.loaded_runs.get(host_id.run)
        host = loaded.run.find_host(host_id.seat, host_id.generation) if loaded else None
        return host.pid if host else None
