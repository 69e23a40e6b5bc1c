"""A real Dask scheduler and two workers, each worker on its own simulated machine.

A machine has its own network namespace, hostname and home directory, a tmpfs that hides the project and its state.
Use it in a test marked `isolated`, whose own namespace holds the scheduler and the bridge.
"""

import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.agents import skip_or_fail
from tests.support.harness import SCRIPTS_DIRECTORY, kill_processes, wait_until

BRIDGE_ADDRESS = "10.77.0.1"  # on a bridge between our own namespaces, none of which has a route out
_SCHEDULER_PORT = 8786
SCHEDULER_ADDRESS = f"tcp://{BRIDGE_ADDRESS}:{_SCHEDULER_PORT}"
_DASK_PROGRAM = SCRIPTS_DIRECTORY / "dask"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_BASE_ENVIRONMENT = {"PATH": _PATH, "DASK_LOGGING__DISTRIBUTED": "warning"}


def _run_shell(script):
    subprocess.run(["sh", "-ec", script], env={"PATH": _PATH}, check=True)


class WorkerMachine:
    def __init__(self, number, slot_count, home, log):
        self.name, self._interface = f"machine-{number}", f"link{number}"
        address = f"10.77.0.{number + 1}"
        worker_command = (
            f"{shlex.quote(str(_DASK_PROGRAM))} worker {SCHEDULER_ADDRESS} --host {address} --no-nanny --no-dashboard"
            f" --nthreads {slot_count} --resources hero={slot_count} --dashboard-address {address}:0"
        )
        script = f"""
            mount -t tmpfs none $HOME; cd $HOME
            echo ready; read _ || true
            ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up
            hostname {self.name}; exec {worker_command}
        """
        self._process = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-ec", script],
            env=_BASE_ENVIRONMENT | {"HOME": home, "LANG": "C.UTF-8", "OUT": home, "TMPDIR": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        assert self._process.stdout.readline() == b"ready\n"
        _run_shell(f"ip link add {self._interface} type veth peer name eth0 netns {self._process.pid}")
        _run_shell(f"ip link set {self._interface} master hub up")
        self._process.stdin.close()
        self.output_directory = Path(f"/proc/{self._process.pid}/root{home}")  # its heroes' $OUT

    def set_flag(self, name):
        (self.output_directory / name).touch()

    def set_connected(self, connected):
        _run_shell(f"ip link set {self._interface} {'master hub' if connected else 'nomaster'}")

    def kill_worker(self):
        kill_processes(self._process.pid)

    def close(self):
        if self._process.poll() is None:
            descendants = psutil.Process(self._process.pid).children(recursive=True)
            kill_processes(self._process.pid, *(process.pid for process in descendants))
        self._process.wait()
        self._process.stdout.close()


def _is_scheduler_listening():
    with socket.socket() as probe:
        return probe.connect_ex((BRIDGE_ADDRESS, _SCHEDULER_PORT)) == 0


@pytest.fixture
def machines(tmp_path, quest):
    """Two worker machines by name, with two slots each."""
    if not shutil.which("ip", path=_PATH):
        skip_or_fail("This test needs `ip`, from iproute2.")
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "mark this test with `isolated`"
    _run_shell(f"ip link add hub type bridge; ip address add {BRIDGE_ADDRESS}/24 dev hub; ip link set hub up")
    options = f"--host {BRIDGE_ADDRESS} --port {_SCHEDULER_PORT} --no-dashboard --dashboard-address {BRIDGE_ADDRESS}:0"
    argv, env = [_DASK_PROGRAM, "scheduler", *options.split()], _BASE_ENVIRONMENT | {"HOME": str(tmp_path)}
    log_path, workers = tmp_path / "dask.log", []

    def are_workers_connected():
        return "2 workers" in quest("doctor", "--cluster", SCHEDULER_ADDRESS, expected_exit_code=None).stdout

    with log_path.open("w") as log, subprocess.Popen(argv, env=env, stderr=log, cwd=tmp_path) as scheduler:
        try:
            workers += (WorkerMachine(number, 2, tmp_path, log) for number in (1, 2))
            wait_until(_is_scheduler_listening)
            wait_until(are_workers_connected)
            yield {machine.name: machine for machine in workers}
            quest("daemon", "stop")
        finally:
            for machine in workers:
                machine.close()
            scheduler.kill()
            print(log_path.read_text())  # shown if the test fails
