"""Everything but the bus that wakes the loop: descriptors, signals, and work that finishes on other threads."""

import logging
import os
import selectors
import signal
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from bus.errors import QuestError


def to_quest_error(error: Exception) -> QuestError:
    """Convert any exception to one that can be shown to the user. Call this while handling `error`."""
    if isinstance(error, QuestError):
        return error
    if isinstance(error, OSError):
        return QuestError(str(error))
    if isinstance(error, ImportError):  # lazy imports resolve late, by which time quest may have been upgraded
        return QuestError(f"quest has changed under its coordinator ({error}). Run `quest daemon stop`.")
    logging.exception("Internal error")
    return QuestError(f"Internal error: {error!r}. See coordinator.log in the state directory.")


class Reactor:
    def __init__(self) -> None:
        self.pending_work_count = 0
        self._selector = selectors.DefaultSelector()  # one descriptor to poll, however large the party
        self._callbacks: deque[Callable[[], None]] = deque()
        self._wakeup_read_fd, self._wakeup_write_fd = os.pipe()
        os.set_blocking(self._wakeup_write_fd, False)
        self._selector.register(self._wakeup_read_fd, selectors.EVENT_READ)
        signal.set_wakeup_fd(self._wakeup_write_fd)

    def fileno(self) -> int:
        return self._selector.fileno()  # type: ignore[attr-defined,no-any-return,unused-ignore]

    def watch_fd(self, fd: int, callback: Callable[[], None]) -> None:
        """When `fd` becomes readable, close it and run `callback`."""
        self._selector.register(fd, selectors.EVENT_READ, callback)

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Run `callback` on the loop. Any thread may call this."""
        self._callbacks.append(callback)
        with suppress(BlockingIOError):
            os.write(self._wakeup_write_fd, b"!")

    def run_in_thread[T](self, work: Callable[[], T], on_result: Callable[[T | QuestError], None]) -> None:
        """Run `work` on a new thread, and pass its result or its error to `on_result` on the loop."""

        def deliver_result(result: T | QuestError) -> None:
            self.pending_work_count -= 1
            on_result(result)

        def run_work() -> None:
            result: T | QuestError
            try:
                result = work()
            except Exception as error:  # the waiting caller must get a result, whatever happened
                result = to_quest_error(error)
            self.call_soon(partial(deliver_result, result))

        self.pending_work_count += 1
        threading.Thread(target=run_work, daemon=True).start()

    def run_callbacks(self) -> None:
        for key, _ in self._selector.select(0):
            if key.fd == self._wakeup_read_fd:
                os.read(key.fd, 4096)
            else:
                self._selector.unregister(key.fd)
                os.close(key.fd)
                self._callbacks.append(key.data)
        while self._callbacks:
            self._callbacks.popleft()()
