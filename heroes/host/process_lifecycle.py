"""Startup and exit of a host process."""

import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

from bus.errors import QuestError
from bus.system.environment import PYTHON_COMMAND, SEAT_VARIABLE
from bus.system.process_tags import set_tag


def detach_stdio() -> tuple[int, int]:
    """Return private copies of stdin and stdout. The hero's code and children get /dev/null and stderr instead."""
    private_fds = os.dup(0), os.dup(1)
    with open(os.devnull) as null_file:
        os.dup2(null_file.fileno(), 0)
    os.dup2(2, 1)
    return private_fds


def spawn_reaper(*liveness_fds: int) -> None:
    """Start a shell that blocks until this process dies, for any reason, and then terminates what it left running."""
    set_tag(os.getpid(), os.environ[SEAT_VARIABLE])
    read_fd, write_fd = os.pipe()
    reaper_command = [*PYTHON_COMMAND, "-m", "heroes.reaper", str(os.getpid())]
    subprocess.Popen(["/bin/sh", "-c", 'read _; exec "$@"', "sh", *reaper_command], stdin=read_fd)
    os.close(read_fd)
    open_fds = [write_fd, *liveness_fds]
    for fd in liveness_fds:
        os.set_inheritable(fd, False)

    def close_fds() -> None:  # or a Python hero's forked child would hide this process's death
        while open_fds:
            os.close(open_fds.pop())

    os.register_at_fork(after_in_child=close_fds)


def run_until_first_exit(main_task: Callable[[], object], *background_tasks: Callable[[], object]) -> NoReturn:
    """Run the tasks concurrently, and exit the process when any of them returns or raises."""
    for task in background_tasks:
        threading.Thread(target=_run_and_exit, args=(task,), daemon=True).start()
    _run_and_exit(main_task)


def _run_and_exit(task: Callable[[], object]) -> NoReturn:
    try:
        task()
    except QuestError as error:
        print(f"quest: {error}", file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # a hero's own threads must not keep the process alive
