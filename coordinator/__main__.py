"""The entry point of the coordinator that `bus.system.daemon` spawns."""

import os
import sys
from pathlib import Path

from bus.errors import QuestError
from bus.system.project import Project
from coordinator.runtime.startup import run_coordinator


def _close_stdout() -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


root, state_directory, lock_fd = sys.argv[1:]
try:
    run_coordinator(Project(Path(root), Path(state_directory)), int(lock_fd), on_ready=_close_stdout)
except QuestError as error:
    print(error)
    sys.exit(1)
