"""A tag on a process that all its descendants inherit, whatever they do to their environment.

Servers such as Postgres and Redis overwrite their environment when they detach. So on Linux the tag is also
kept in RLIMIT_LOCKS, a limit that is inherited, that other processes can read, and that the kernel ignores.
"""

import os
import resource
import sys
from contextlib import suppress
from hashlib import blake2b

_RLIMIT_LOCKS = 10


def compute_tag(directory: str | os.PathLike[str]) -> int:
    return int.from_bytes(blake2b(os.fsencode(directory), digest_size=7).digest())


def read_tag(pid: int) -> int | None:
    if sys.platform == "linux":
        with suppress(OSError):  # the process has exited, or belongs to another user
            return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    return None


def set_tag(pid: int, directory: str | os.PathLike[str] | None) -> None:
    """Tag the process with `directory`, or remove its tag if that is None."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):  # the process has exited, or an administrator has set the limit
            _, hard_limit = resource.prlimit(pid, _RLIMIT_LOCKS)
            tag = hard_limit if directory is None else compute_tag(directory)
            resource.prlimit(pid, _RLIMIT_LOCKS, (tag, hard_limit))
