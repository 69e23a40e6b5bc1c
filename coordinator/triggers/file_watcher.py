"""Receiving the operating system's change notifications for a file trigger's paths."""

import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

import watchfiles

from bus.system.project import Project
from coordinator.triggers.file_snapshots import is_ignored
from questlines.sequences.compiled_triggers import FileTrigger

_STEP_MS = 250
_MAX_BACKOFF_SECONDS = 60


class FileWatcher:
    """Calls `request_scan` from its own threads, with a delay: the debounce for a change, 0 if it may have missed one.

    A watch needs an existing path, and ends when that is deleted. So one thread watches each ancestor of the paths, and
    another watches recursively the paths that are directories. Both restart when a directory is created or deleted.
    """

    def __init__(self, project: Project, trigger: FileTrigger, request_scan: Callable[[float], None]) -> None:
        self._project, self._trigger, self._request_scan = project, trigger, request_scan
        self._roots = {project.root / path for path in trigger.paths}
        self._ancestors = {project.root / parent for path in trigger.paths for parent in Path(path).parents}
        self._closed, self._stale, self._has_failed = threading.Event(), threading.Event(), False
        self._thread = threading.Thread(target=self._run_watch_loop, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._stale.set()

    def join(self) -> None:
        self._thread.join()

    def _run_watch_loop(self) -> None:
        backoff_seconds = 0
        while not self._closed.wait(backoff_seconds):
            self._stale.clear()
            if self._closed.is_set():
                return
            directories = self._find_directories()
            self._has_failed = not directories  # the project itself is gone
            recursive_thread = threading.Thread(target=self._watch_directories, args=(directories, True), daemon=True)
            recursive_thread.start()
            self._watch_directories(directories, False)
            recursive_thread.join()
            backoff_seconds = min(2 * backoff_seconds + 1, _MAX_BACKOFF_SECONDS) if self._has_failed else 0

    def _find_directories(self) -> set[Path]:
        return set(filter(os.path.isdir, self._roots | self._ancestors))

    def _watch_directories(self, existing_directories: set[Path], recursive: bool) -> None:
        if not (directories := sorted(existing_directories & (self._roots if recursive else self._ancestors))):
            return
        batches = watchfiles.watch(
            *directories,
            watch_filter=None,
            step=_STEP_MS,
            rust_timeout=2 * _STEP_MS,
            yield_on_timeout=True,
            stop_event=self._stale,
            recursive=recursive,
            ignore_permission_denied=True,
        )
        try:
            for index, batch in enumerate(batches):
                if index == 0:  # only now is the watch known to be active
                    self._request_scan(0)
                    if self._find_directories() != existing_directories:
                        self._stale.set()
                paths = {Path(path) for _, path in batch}
                if not all(map(os.path.isfile, paths & (self._roots | self._ancestors))):
                    self._stale.set()
                if not all(is_ignored(self._project, self._trigger, path) for path in paths):
                    self._request_scan(self._trigger.debounce)
        except (OSError, RuntimeError) as error:  # such as the limit on watches
            logging.warning("Cannot watch %s: %s", directories[0], error)
            self._has_failed = True
            self._stale.set()
            self._request_scan(0)  # every retry scans, so changes are still detected
