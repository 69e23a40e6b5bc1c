"""A log that cannot fill the disk: it rotates at a size limit, and keeps one previous file."""

import threading
from contextlib import suppress
from pathlib import Path

from bus.limits import MB

_MAX_FILE_BYTES = 16 * MB


def get_rotated_log_path(path: Path) -> Path:
    return path.with_name(path.name + ".1")


class RotatingTranscript:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()

    def write(self, text: str) -> None:
        # Losing a line of the log is better than failing the work that it describes.
        with self._lock, suppress(OSError), self._path.open("ab") as file:
            file.write(text.encode(errors="replace"))
            if file.tell() > _MAX_FILE_BYTES:
                self._path.replace(get_rotated_log_path(self._path))

    def read_tail(self, max_bytes: int) -> str:
        with self._lock, suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, self._path.stat().st_size - max_bytes))
            return file.read().decode(errors="replace").strip()
        return ""
