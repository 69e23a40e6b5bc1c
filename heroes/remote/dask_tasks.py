"""The functions that Dask calls on a worker. They use the worker's own environment, agents and logins."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from bus.cluster_messages import RemoteHostConfig
from bus.specs import Agent
from bus.system.environment import PYTHON_COMMAND, SEAT_VARIABLE
from bus.system.files import acquire_lock
from bus.system.processes import describe_exit
from bus.system.project import Project, get_state_home
from bus.text import decode_text, to_single_line
from heroes.reaper import terminate_tagged_processes
lazy from heroes.drivers.probe import probe_agent

DASK_RESOURCE_NAME = "hero"
_LOG_TAIL_BYTES = 400


class WorkerInspection(msgspec.Struct):
    hostname: str
    version: str
    slot_count: int
    free_slot_count: int
    agent_probes: dict[str, tuple[bool, str]]  # by agent: whether it is usable, and its version or error


def run_host(config_json: bytes) -> str:
    """Run a host until it exits, terminate every process that it started, and describe the exit."""
    host = msgspec.json.decode(config_json, type=RemoteHostConfig).host
    with _lock_state_directory(host.run, host.seat) as directory, (directory / "host.log").open("w+b") as log:
        tag = Project(directory, directory).get_run_paths(host.run).get_host_directory(host.seat, host.generation)
        argv = [*PYTHON_COMMAND, "-m", "heroes.remote.remote_host", str(directory)]
        env, pipe = os.environ | {SEAT_VARIABLE: str(tag)}, subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=log, stderr=log, env=env, start_new_session=True) as child:
            assert child.stdin is not None
            child.stdin.write(config_json + b"\n")
            child.stdin.flush()  # stdin stays open: the host exits at its EOF, when this worker dies
            exit_code = child.wait()
        terminate_tagged_processes([tag], [child.pid])
        log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
        log_tail = to_single_line(decode_text(log.read()), _LOG_TAIL_BYTES)
    return f"its process on {socket.gethostname()} {describe_exit(exit_code)}{': ' if log_tail else ''}{log_tail}"


def inspect_worker(agents_json: bytes, dask_worker: Any) -> bytes:
    probes, state = {}, dask_worker.state
    for agent in msgspec.json.decode(agents_json, type=list[Agent]):
        probe = probe_agent(agent, os.environ)
        probes[agent.name] = (probe.is_usable, "; ".join(filter(None, (probe.version, probe.message))))
    slot_count = min(int(state.total_resources.get(DASK_RESOURCE_NAME, 0)), state.nthreads)  # a host uses a thread
    free_count = min(int(state.available_resources.get(DASK_RESOURCE_NAME, 0)), state.nthreads - state.executing_count)
    return msgspec.json.encode(WorkerInspection(socket.gethostname(), version("quest"), slot_count, free_count, probes))


@contextmanager
def _lock_state_directory(run_id: str, seat_name: str) -> Iterator[Path]:
    """Reuse the directory of the seat's previous host, where an agent can resume, unless that host still runs."""
    get_state_home().mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in count(1):
        directory = get_state_home() / ".cluster" / run_id / seat_name / str(number)
        directory.mkdir(parents=True, exist_ok=True)
        if (lock_fd := acquire_lock(directory / "lock")) is not None:
            with open(lock_fd):  # closing the descriptor releases the lock
                yield directory
            return
