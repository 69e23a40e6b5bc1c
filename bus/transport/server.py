"""The replying side of the bus. Bind it only while holding the project's coordinator lock."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import zmq

from bus import limits, wire
from bus.errors import QuestError
from bus.messages import PendingRequest, Refusal, Reply, Request
from bus.transport.pipes import PipeListener

_MAX_BATCH_SIZE = 1024  # so that a flood of requests cannot delay the loop's deadlines
_NOBLOCK, _SNDMORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)  # enum flags are slow to combine and pass


class Listener(Protocol):
    """One transport's source of requests."""

    poll_target: object  # a descriptor or a ZeroMQ socket, readable when a request has arrived

    def receive_requests(self) -> Iterator[PendingRequest]:
        """Yield the requests that have arrived, without blocking."""


class SocketListener:
    """A ZeroMQ ROUTER socket. It refuses malformed and unauthorized requests itself."""

    def __init__(self, context: zmq.Context[Any], request_types: Iterable[type]) -> None:
        self._decode_request = wire.MessageDecoder(request_types)
        self.socket: zmq.Socket[bytes] = context.socket(zmq.ROUTER)
        self.socket.setsockopt(zmq.LINGER, 200)
        self.socket.setsockopt(zmq.BACKLOG, 4 * limits.MAX_SEATS)
        self.socket.setsockopt(zmq.MAXMSGSIZE, limits.MAX_FRAME_BYTES)
        self.poll_target: object = self.socket

    def receive_requests(self) -> Iterator[PendingRequest]:
        receive = self.socket.recv
        for _ in range(_MAX_BATCH_SIZE):
            try:
                send_reply = partial(self._send_reply, receive(_NOBLOCK))
            except zmq.Again:
                return
            frame = receive(copy=False)
            body = frame.bytes
            while frame.more:
                frame, body = receive(copy=False), b""
            try:
                request = self._decode_request(body)
                self.authorize_request(request, frame)
            except QuestError as error:
                send_reply(Refusal(str(error), error.code))
            else:
                yield send_reply, request

    def authorize_request(self, request: Request[Any], frame: zmq.Frame) -> None:
        """Raise QuestError if the sender may not send `request`. The ipc socket relies on file permissions."""

    def _send_reply(self, routing_id: bytes, reply: Reply) -> None:
        if not self.socket.closed:
            frame = wire.encode_message(reply)
            self.socket.send(routing_id, _SNDMORE)
            self.socket.send(frame)


class BusServer:
    """Polls all the listeners, and `wakeup_fd` with them."""

    def __init__(self, socket_path: Path, wakeup_fd: int) -> None:
        self._wakeup_fd = wakeup_fd
        self._context = zmq.Context()
        self._pipe_listener = PipeListener()
        self._ipc_listener = SocketListener(self._context, Request.__subclasses__())
        self._ipc_listener.socket.bind(f"ipc://{socket_path}")
        self._ready: dict[object, int] = {}
        self.set_extra_listeners()

    def set_extra_listeners(self, *extra: Listener) -> None:
        listeners: tuple[Listener, ...] = (self._ipc_listener, *extra, self._pipe_listener)
        self._listeners = {listener.poll_target: listener for listener in listeners}
        self._poll_items: list[Any] = [(target, int(zmq.POLLIN)) for target in (*self._listeners, self._wakeup_fd)]

    def open_child_connection(self) -> AbstractContextManager[tuple[int, int]]:
        """Return the stdin and stdout descriptors that connect a child process to this server."""
        return self._pipe_listener.open_pipes()

    def wait_until_ready(self, timeout_seconds: float) -> bool:
        """Block until a listener or `wakeup_fd` is readable. Returns whether `wakeup_fd` is."""
        self._ready = dict(zmq.zmq_poll(self._poll_items, max(0, int(timeout_seconds * 1000) + 1)))
        return self._wakeup_fd in self._ready

    def receive_requests(self) -> Iterator[PendingRequest]:
        """Yield the requests of the listeners that ended the last wait."""
        for target in self._ready:
            if listener := self._listeners.get(target):
                yield from listener.receive_requests()

    def close(self) -> None:
        self._context.destroy()
