"""Atomic writes, recursive deletion and file locks."""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bus.errors import QuestError

_LOCK_POLL_SECONDS = 0.02


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with a new file of the same mode. A reader, or a crash, never leaves or sees part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".quest-{os.urandom(8).hex()}")
    try:
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def delete_path(path: Path) -> None:
    """Delete a file, a symlink or a directory tree, if there is one."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # some package caches make their directories read-only
        path.chmod(0o700)
        for parent, children, _ in path.walk():
            for name in children:
                (parent / name).chmod(0o700)
        shutil.rmtree(path)


def acquire_lock(path: Path, timeout_seconds: float = 0) -> int | None:
    """Return a descriptor with an exclusive lock on `path`, or None if it stays locked for `timeout_seconds`."""
    lock_fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + timeout_seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock_fd
        if time.monotonic() >= deadline:
            os.close(lock_fd)
            return None
        time.sleep(_LOCK_POLL_SECONDS)


@contextmanager
def hold_lock(path: Path, timeout_seconds: float) -> Iterator[int]:
    if (lock_fd := acquire_lock(path, timeout_seconds)) is None:
        raise QuestError(f"Another process has held {path} for {timeout_seconds:g} s.")
    try:
        yield lock_fd
    finally:
        fcntl.flock(lock_fd, fcntl.LOCK_UN)  # closing is not enough if a child has inherited the descriptor
        os.close(lock_fd)
