"""Creating a level's directory on another thread, while the commit that opens the level is being synced.

This only saves time, about a fifth of a short level. A host creates any directory that it finds missing.
"""

import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from coordinator.runtime.run_repository import LoadedRun


class DirectoryPrecreator:
    def __init__(self) -> None:
        self._paths: SimpleQueue[str] = SimpleQueue()
        threading.Thread(target=self._create_directories, daemon=True).start()

    def request_level_directory(self, loaded: LoadedRun) -> None:
        run = loaded.run
        if run.phase == "working" and loaded.precreated_level != run.level_number:
            loaded.precreated_level = run.level_number
            self._paths.put(f"{loaded.paths.artifacts}/{run.current.level.id}")

    def _create_directories(self) -> None:
        while True:
            with suppress(OSError):
                os.mkdir(self._paths.get())
