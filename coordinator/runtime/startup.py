"""Preparing this process to be a project's coordinator."""

import logging
import os
import resource
import signal
from collections.abc import Callable

from bus.errors import QuestError
from bus.masking import mask_text, register_secrets
from bus.system import liveness
from bus.system.project import Project
from coordinator.runtime.admission import require_file_descriptors
from coordinator.runtime.loop import Coordinator

_OPEN_FILE_LIMIT = 8192


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask_text(super().format(record))


def run_coordinator(project: Project, lock_fd: int, on_ready: Callable[[], None], *, resident: bool = False) -> None:
    """Serve until idle, or if `resident` until a signal arrives. `lock_fd` holds the coordinator lock."""
    register_secrets(os.environ)
    handler = logging.StreamHandler()
    handler.setFormatter(_MaskingFormatter("%(asctime)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    os.set_inheritable(lock_fd, False)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)  # a shell's `&` ignores it, and heroes would inherit that
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target = _OPEN_FILE_LIMIT if hard_limit == resource.RLIM_INFINITY else min(_OPEN_FILE_LIMIT, hard_limit)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target), hard_limit))
    require_file_descriptors(seat_count=0)
    try:
        # Padded and never truncated, so that it needs no new block on a full disk.
        os.pwrite(lock_fd, b"%-12d" % os.getpid(), 0)
        coordinator = Coordinator(project, lock_fd, resident=resident)
        liveness.hold_fifo(project.liveness_path)
    except OSError as error:
        raise QuestError(f"Cannot start the coordinator: {error}") from None
    on_ready()
    coordinator.run()
