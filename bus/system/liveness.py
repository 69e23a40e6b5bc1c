"""Detecting the exit of a process, without polling and without being its parent.

The process holds a FIFO open for writing, and never writes. A descriptor that is open for reading becomes
readable when the holder exits. Unlike a pid, it cannot be reused for another process.
"""

import os
from contextlib import suppress
from pathlib import Path


def hold_fifo(path: Path) -> int:
    """Return the holder's descriptor. The holder counts as alive until every copy of it is closed."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)


def watch_fifo(path: Path) -> int | None:
    """Return a descriptor that becomes readable when the holder exits, or None if there is no holder."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError, NotADirectoryError:
        return None
    try:
        os.read(fd, 1)
    except BlockingIOError:
        return fd
    os.close(fd)
    return None


def is_fifo_held(path: Path) -> bool:
    if (fd := watch_fifo(path)) is None:
        return False
    os.close(fd)
    return True
