"""The requesting side of the bus."""

import os
import time
from typing import Any, Protocol, Self

import zmq

from bus import limits, wire
from bus.errors import ERROR_TYPES, UnreachableError, UsageError
from bus.messages import Refusal, Reply, Request
from bus.system import daemon
from bus.system.project import Project

_FAST_REPLY_MS = 20  # most replies come sooner, and waiting is cheaper without also polling for a crash
_MAX_RAPID_CRASHES = 9  # consecutive coordinators that may die within a second before the client gives up
_decode_reply = wire.MessageDecoder(Reply.__subclasses__())


class Connection(Protocol):
    """A connection to one coordinator process."""

    def exchange_frame(self, frame: bytes, timeout_seconds: float | None) -> bytes | None:
        """Send `frame` and return the reply, or None if the connection was lost first."""

    def close(self) -> None: ...


class BusClient:
    """Sends one request at a time, from one thread at a time.

    When a connection is lost, the client finds or starts the next coordinator and sends the request again, so
    a caller sees a crash only as a delay. `start_delay_seconds` is passed to `ensure_coordinator`.
    """

    def __init__(
        self, project: Project, *, connection: Connection | None = None, start_delay_seconds: float | None = 0.0
    ) -> None:
        self._project = project
        self._start_delay_seconds = start_delay_seconds
        self._connection = connection

    def send_request[R: Reply](self, request: Request[R], timeout_seconds: float = limits.REPLY_TIMEOUT_SECONDS) -> R:
        """Send `request` and return its reply. `timeout_seconds` does not apply to long-poll requests."""
        frame = self._send_once(request, timeout_seconds) or self._send_until_answered(request, timeout_seconds)
        reply: R | Refusal = _decode_reply(frame)
        if isinstance(reply, Refusal):
            raise ERROR_TYPES[reply.code](reply.message)
        return reply

    def open_connection(self) -> Connection:
        address = f"ipc://{self._project.get_socket_path()}"
        liveness_fd = daemon.ensure_coordinator(self._project, start_delay_seconds=self._start_delay_seconds)
        socket = DealerConnection.create_socket()
        socket.connect(address)
        return DealerConnection(socket, liveness_fd)

    def _send_once(self, request: Request[Any], timeout_seconds: float) -> bytes | None:
        frame, reply = wire.encode_message(request), None
        if len(frame) > limits.MAX_FRAME_BYTES:
            raise UsageError(f"This request is over the limit of {limits.MAX_FRAME_BYTES // limits.MB} MB.")
        connection = self._connection = self._connection or self.open_connection()
        try:
            reply = connection.exchange_frame(frame, None if request.is_long_poll else timeout_seconds)
        finally:
            if reply is None:
                self.close()  # also on an exception, or the late reply would answer the next request
        return reply

    def _send_until_answered(self, request: Request[Any], timeout_seconds: float) -> bytes:
        rapid_crash_count = 0
        while rapid_crash_count < _MAX_RAPID_CRASHES:
            started_at = time.monotonic()
            if reply := self._send_once(request, timeout_seconds):
                return reply
            rapid_crash_count = rapid_crash_count + 1 if time.monotonic() - started_at < 1 else 0
        raise UnreachableError(f"The coordinator keeps stopping. See {self._project.coordinator_log_path}.")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class DealerConnection:
    """A connected ZeroMQ socket. `disconnect_signal` becomes readable when the connection is lost."""

    def __init__(self, socket: zmq.Socket[bytes], disconnect_signal: int | zmq.Socket[bytes]) -> None:
        self._socket, self._disconnect_signal = socket, disconnect_signal
        self._poll_items: list[tuple[Any, int]] = [(socket, zmq.POLLIN), (disconnect_signal, zmq.POLLIN)]

    @staticmethod
    def create_socket() -> zmq.Socket[bytes]:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.setsockopt(zmq.LINGER, 0)
        socket.setsockopt(zmq.RCVTIMEO, _FAST_REPLY_MS)
        return socket

    def exchange_frame(self, frame: bytes, timeout_seconds: float | None) -> bytes | None:
        self._socket.send(frame)
        try:
            return self._socket.recv()
        except zmq.Again:
            ready: Any = zmq.zmq_poll(self._poll_items, -1 if timeout_seconds is None else int(timeout_seconds * 1000))
        if not ready:
            raise UnreachableError("The coordinator does not answer. Try `quest daemon stop`.")
        return self._socket.recv() if ready[0][0] is self._socket else None

    def close(self) -> None:
        self._socket.close()
        if isinstance(self._disconnect_signal, int):
            os.close(self._disconnect_signal)
        else:
            self._disconnect_signal.close()
