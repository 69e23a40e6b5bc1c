"""Removing the mount points that an agent's sandbox leaves in its workspace if it is terminated during a command.

To deny writes to a path that does not exist, bubblewrap first creates it as an empty, read-only file.
"""

import stat
from contextlib import suppress
from pathlib import Path

_PATTERNS = (".*", ".claude/*", ".git/*.lock")
_PLACEHOLDER_MODE = stat.S_IFREG | 0o444  # git never checks a file out with this mode


def remove_sandbox_placeholders(workspace: Path) -> None:
    """Call this only while no turn runs in `workspace`."""
    for path in (path for pattern in _PATTERNS for path in workspace.glob(pattern)):
        with suppress(OSError):
            status = path.lstat()
            if status.st_mode == _PLACEHOLDER_MODE and not status.st_size:
                path.unlink()
