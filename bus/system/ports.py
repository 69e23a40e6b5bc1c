"""Reserving blocks of TCP ports, so that the servers of concurrent seats, runs and projects do not collide.

A reservation is a symlink, named after the block's first port, to a file in its owner's directory. So it ends
when that directory is deleted.
"""

import socket
import zlib
from pathlib import Path

from bus.system.files import hold_lock

PORTS_PER_BLOCK = 10
_BLOCKS = range(20_000, 32_760, PORTS_PER_BLOCK)  # below the ranges from which kernels assign ports
_LOCK_TIMEOUT_SECONDS = 10


def reserve_ports(registry: Path, owner_directory: Path) -> int:
    """Return the first port of the owner's block. It is the same on every call."""
    owner_file = owner_directory / "port"
    for directory in (registry, owner_directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with hold_lock(registry / "lock", _LOCK_TIMEOUT_SECONDS):
        if owner_file.exists() and (text := owner_file.read_text()).isdecimal():
            return int(text)
        start = zlib.crc32(bytes(owner_directory)) % len(_BLOCKS)
        candidates = (_BLOCKS[(start + offset) % len(_BLOCKS)] for offset in range(len(_BLOCKS)))
        free_ports = (port for port in candidates if not (registry / str(port)).exists() and _is_block_free(port))
        port = next(free_ports, _BLOCKS[start])
        owner_file.write_text(str(port))
        (registry / str(port)).unlink(missing_ok=True)
        (registry / str(port)).symlink_to(owner_file)
        return port


def _is_block_free(first_port: int) -> bool:
    try:
        for port in range(first_port, first_port + PORTS_PER_BLOCK):
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True
