"""Terminating every process of a seat or a job: SIGTERM, then SIGKILL.

A process is identified by SEAT_VARIABLE in its environment, which survives both its parent's death and `setsid`,
or by the tag derived from that value (bus/system/process_tags.py). Its children and its session are included.
"""

import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import psutil

from bus.specs import DriverName
from bus.system.environment import SEAT_VARIABLE
from bus.system.process_tags import compute_tag, read_tag

_GRACE_PERIOD_SECONDS = 3.0
_TIMEOUT_SECONDS = 10.0  # a process that is stuck in the kernel must not hang a run


class HostProcess(NamedTuple):
    directory: PurePath
    pid: int
    driver: DriverName


def terminate_tagged_processes(
    directories: Collection[PurePath], session_ids: Collection[int] = (), spared_pids: Collection[int] = ()
) -> None:
    """Terminate the processes that are tagged with one of `directories`, or with a subdirectory.

    `session_ids` are the pids that the caller started as session leaders. No other session is terminated whole.
    """
    start = time.monotonic()
    while time.monotonic() < start + _TIMEOUT_SECONDS:
        if not (processes := {p for p in _find_processes(set(directories), session_ids) if p.pid not in spared_pids}):
            return
        _signal_and_wait(processes, signal.SIGTERM, start + _GRACE_PERIOD_SECONDS)
        _signal_and_wait(processes, signal.SIGKILL, start + _TIMEOUT_SECONDS)


def terminate_leftover_processes(hosts: Collection[HostProcess]) -> None:
    """Terminate what the turns of these idle hosts left running. Each keeps its reaper, its agent and MCP servers."""
    if hosts:
        spared_pids = {pid for host in hosts for pid in _list_resident_pids(host)}
        terminate_tagged_processes([host.directory for host in hosts], [host.pid for host in hosts], spared_pids)


def _list_resident_pids(host: HostProcess) -> list[int]:
    """An agent runs each command in a new session, and a script's background processes outlive their parent."""
    pids = [host.pid]
    with suppress(psutil.Error):
        for process in psutil.Process(host.pid).children(recursive=True):
            with suppress(psutil.Error, OSError):
                is_agent = host.driver in ("claude", "codex", "acp") and os.getsid(process.pid) == host.pid
                pids += [process.pid] if is_agent or "heroes.reaper" in process.cmdline() else []
    return pids


def _find_processes(directories: set[PurePath], session_ids: Collection[int]) -> set[psutil.Process]:
    children, sessions = defaultdict(list), defaultdict(list)
    pending, tagged_session_ids, tags = [], set(), set(map(compute_tag, directories))
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process, session_id = psutil.Process(pid), os.getsid(pid)
            children[process.ppid()].append(process)
            sessions[session_id].append(process)
            if read_tag(pid) in tags or _has_seat_variable(process, directories):
                pending.append(process)
                tagged_session_ids.add(session_id)
    for session_id in tagged_session_ids.intersection(session_ids):
        pending += sessions[session_id]
    matches: set[psutil.Process] = set()
    while pending:
        if (process := pending.pop()) not in matches:
            matches.add(process)
            pending += children[process.pid]
    return {process for process in matches if process.pid != os.getpid() and _is_alive(process)}


def _has_seat_variable(process: psutil.Process, directories: set[PurePath]) -> bool:
    if not (value := process.environ().get(SEAT_VARIABLE)):
        return False
    path = PurePath(value)
    return path in directories or not directories.isdisjoint(path.parents)


def _signal_and_wait(processes: set[psutil.Process], signal_number: int, deadline: float) -> None:
    """Remove from `processes` those that exit before `deadline`."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal_number)  # psutil checks that the pid has not been reused
    poll_seconds = 0.001
    while processes and time.monotonic() < deadline:
        time.sleep(poll_seconds)
        poll_seconds = min(2 * poll_seconds, 0.05)
        processes -= {process for process in processes if not _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":  # runs when a host has died: see `spawn_reaper`
    terminate_tagged_processes([PurePath(os.environ[SEAT_VARIABLE])], [int(sys.argv[1])])
