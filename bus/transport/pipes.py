"""A pair of pipes between each local host and the coordinator that started it.

ZeroMQ passes every message through an I/O thread at each end, and those wake-ups dominate a short level.
The pipes are only an optimization: either end closes them on a message that does not fit in one write, and
the host then resends over ZeroMQ, as it does after a crash.
"""

import os
import selectors
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from bus import wire
from bus.errors import QuestError
from bus.messages import PendingRequest, Reply, Request

_MAX_FRAME_BYTES = 16 * 1024  # the smallest pipe buffer, on macOS
_TERMINATOR = b"\n"  # compact JSON contains no newline


class PipeConnection:
    def __init__(self, read_fd: int, write_fd: int) -> None:
        self.read_fd, self._write_fd = read_fd, write_fd
        self.is_open = True

    def write_frame(self, frame: bytes) -> bool:
        try:
            return len(frame) < _MAX_FRAME_BYTES and os.write(self._write_fd, frame + _TERMINATOR) > len(frame)
        except BrokenPipeError, BlockingIOError:
            return False

    def read_frame(self) -> bytes | None:
        frame = os.read(self.read_fd, _MAX_FRAME_BYTES)
        return frame if frame.endswith(_TERMINATOR) else None

    def exchange_frame(self, frame: bytes, timeout_seconds: float | None) -> bytes | None:
        """Ignores `timeout_seconds`: a host has nothing else to do while its coordinator is alive."""
        return self.read_frame() if self.write_frame(frame) else None

    def close(self) -> None:
        self.is_open = False
        os.close(self.read_fd)
        os.close(self._write_fd)


class PipeListener:
    """The coordinator's ends of all the pipes. They never block."""

    def __init__(self) -> None:
        self._decode_request = wire.MessageDecoder(Request.__subclasses__())
        self._selector = selectors.DefaultSelector()
        self.poll_target: object = self._selector.fileno()  # type: ignore[attr-defined,unused-ignore]

    @contextmanager
    def open_pipes(self) -> Iterator[tuple[int, int]]:
        """Yield the host's read and write descriptors of a new connection. They are closed after the block."""
        (read_fd, host_write_fd), (host_read_fd, write_fd) = os.pipe(), os.pipe()
        os.set_blocking(write_fd, False)
        connection = PipeConnection(read_fd, write_fd)
        self._selector.register(read_fd, selectors.EVENT_READ, (connection, partial(self._send_reply, connection)))
        try:
            yield host_read_fd, host_write_fd
        finally:
            PipeConnection(host_read_fd, host_write_fd).close()

    def receive_requests(self) -> Iterator[PendingRequest]:
        for key, _ in self._selector.select(0):
            connection, send_reply = key.data
            try:
                request = self._decode_request(connection.read_frame() or b"")
            except QuestError:
                self._close_connection(connection)
            else:
                yield send_reply, request

    def _send_reply(self, connection: PipeConnection, reply: Reply) -> None:
        if connection.is_open and not connection.write_frame(wire.encode_message(reply)):
            self._close_connection(connection)

    def _close_connection(self, connection: PipeConnection) -> None:
        self._selector.unregister(connection.read_fd)
        connection.close()
