"""Finding, starting and stopping a project's coordinator. There is at most one per project."""

import os
import select
import signal
import time
lazy import subprocess

from bus.errors import QuestError, UnreachableError
from bus.system import liveness
from bus.system.environment import PYTHON_COMMAND, TELEGRAM_TOKEN_VARIABLE, get_base_environment
from bus.system.files import acquire_lock
from bus.system.process_tags import set_tag
from bus.system.project import Project

_TIMEOUT_SECONDS = 60


def try_lock_coordinator(project: Project) -> int | None:
    """Return the descriptor of the coordinator lock, or None if another process holds it."""
    project.create_state_directory()
    return acquire_lock(project.lock_path)


def get_coordinator_pid(project: Project) -> int | None:
    return int(project.lock_path.read_text()) if liveness.is_fifo_held(project.liveness_path) else None


def ensure_coordinator(project: Project, *, start_delay_seconds: float | None = 0.0) -> int:
    """Return the liveness descriptor of a ready coordinator.

    If none appears within `start_delay_seconds`, one is started. If that is None, none is ever started.
    """
    started_at = time.monotonic()
    while (liveness_fd := liveness.watch_fifo(project.liveness_path)) is None:
        if start_delay_seconds is None:
            raise UnreachableError("No coordinator is running.")
        elapsed = time.monotonic() - started_at
        if elapsed > _TIMEOUT_SECONDS:
            raise UnreachableError(f"The coordinator did not start. See {project.coordinator_log_path}.")
        try:
            if elapsed >= start_delay_seconds and (lock_fd := try_lock_coordinator(project)) is not None:
                _spawn_coordinator(project, lock_fd)
            else:
                time.sleep(0.02)  # another coordinator is starting or exiting
        except OSError as error:
            raise UnreachableError(f"Cannot start the coordinator: {error}") from None
    return liveness_fd


def _spawn_coordinator(project: Project, lock_fd: int) -> None:
    command = [*PYTHON_COMMAND, "-m", "coordinator", *map(str, (project.root, project.state_directory, lock_fd))]
    token = {name: value for name, value in os.environb.items() if name == TELEGRAM_TOKEN_VARIABLE.encode()}
    try:
        with project.coordinator_log_path.open("ab") as log_file:
            # The shell waits until its tag is removed, then orphans the coordinator, so no reaper terminates it.
            shell = subprocess.Popen(
                ["/bin/sh", "-c", 'read _ || exit; "$@" &', "sh", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                cwd="/",
                env=get_base_environment() | token,
                pass_fds=[lock_fd],
                start_new_session=True,
            )
        with shell:
            set_tag(shell.pid, None)
            # The coordinator closes its stdout when it is ready, or first writes there why it cannot start.
            startup_error, _ = shell.communicate(b"\n", timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return
    finally:
        os.close(lock_fd)
    if startup_error:
        raise UnreachableError(startup_error.decode(errors="replace").strip())


def stop_coordinator(project: Project) -> bool:
    """Have the coordinator park its runs and exit. Returns False if none was running."""
    if (liveness_fd := liveness.watch_fifo(project.liveness_path)) is None:
        return False
    try:
        # A signal rather than a message, which a coordinator of another version could not read.
        pid = int(project.lock_path.read_text())
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)  # in case it is suspended
        if not select.select([liveness_fd], [], [], _TIMEOUT_SECONDS)[0]:
            raise QuestError(f"The coordinator, process {pid}, has not stopped. See {project.coordinator_log_path}.")
    except ProcessLookupError:
        pass
    finally:
        os.close(liveness_fd)
    _wait_for_lock_release(project)
    return True


def _wait_for_lock_release(project: Project) -> None:
    """An exiting process may close its liveness FIFO just before its lock, or a successor may hold both."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline and not liveness.is_fifo_held(project.liveness_path):
        if (lock_fd := try_lock_coordinator(project)) is not None:
            os.close(lock_fd)
            return
        time.sleep(0.005)
