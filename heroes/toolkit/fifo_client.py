"""The program behind every toolkit verb: it sends the arguments to the running host, and prints the reply.

It runs precompiled, under `python -I -S`, and imports almost nothing, so a verb costs one bare Python startup.
It uses FIFOs because agents' sandboxes deny Unix sockets. Files are read here rather than in the host, so that
a verb can read only what the hero itself can.
"""

import posix  # importing `os` would add a tenth to a verb's run time
import select
import sys
lazy from collections.abc import Callable

LISTENER_FIFO_NAME = "listener"
MAX_READ_BYTES = 2 * 1024 * 1024  # enough for the host to detect that a text is over its limit
_ENXIO = 6  # the FIFO has no reader


def encode_frame(*fields: bytes) -> bytes:
    body = b"\0".join(fields)
    return b"%08x" % len(body) + body


def _create_fifo(path: str) -> int:
    posix.mkfifo(path, 0o600)
    return posix.open(path, posix.O_RDWR | posix.O_NONBLOCK)


class _FifoConnection:
    """A private pair of FIFOs. Every wait also polls the listener FIFO, which reports an error if the host dies."""

    def __init__(self, directory: str) -> None:
        self._listener_fd = posix.open(f"{directory}/{LISTENER_FIFO_NAME}", posix.O_WRONLY | posix.O_NONBLOCK)
        call_id = posix.urandom(8).hex()
        self._request_fd = _create_fifo(f"{directory}/{call_id}.request")
        self._reply_fd = _create_fifo(f"{directory}/{call_id}.reply")
        self._wait_for_event(self._listener_fd, select.POLLOUT)
        posix.write(self._listener_fd, f"{call_id}\n".encode())

    def send_frame(self, *fields: bytes) -> None:
        unsent = memoryview(encode_frame(*fields))
        while unsent:
            self._wait_for_event(self._request_fd, select.POLLOUT)
            unsent = unsent[posix.write(self._request_fd, unsent) :]

    def receive_frame(self) -> list[bytes]:
        return self._read_exactly(int(self._read_exactly(8), 16)).split(b"\0", 1)

    def close(self) -> None:
        for fd in (self._listener_fd, self._request_fd, self._reply_fd):
            posix.close(fd)

    def _read_exactly(self, byte_count: int) -> bytes:
        buffer = bytearray()
        while len(buffer) < byte_count:
            self._wait_for_event(self._reply_fd, select.POLLIN)
            buffer += posix.read(self._reply_fd, byte_count - len(buffer))
        return bytes(buffer)

    def _wait_for_event(self, fd: int, event: int) -> None:
        poller = select.poll()
        poller.register(self._listener_fd, 0)
        poller.register(fd, event)
        if not dict(poller.poll()).get(fd, 0) & event:
            raise BrokenPipeError


def call_verb(fifo_directory: str, argv: list[str], read_file: Callable[[bytes], bytes]) -> tuple[int, bytes]:
    """Return a verb's exit code and output. `read_file` returns the content of a path that the verb requests."""
    try:
        connection = _FifoConnection(fifo_directory)
        try:
            return _send_call(connection, argv, read_file)
        finally:
            connection.close()
    except OSError as error:
        if error.errno == _ENXIO or isinstance(error, BrokenPipeError | FileNotFoundError):
            return 1, b"Refused: this hero's turn is over.\n"
        return 1, f"Not recorded: {error.strerror}.\n".encode()


def _send_call(connection: _FifoConnection, argv: list[str], read_file: Callable[[bytes], bytes]) -> tuple[int, bytes]:
    arguments = (argument.encode(sys.getfilesystemencoding(), "surrogateescape") for argument in argv)
    connection.send_frame(_get_cwd(), posix.environ.get(b"QUEST_TURN_ID", b""), *arguments)
    while (reply := connection.receive_frame())[0] == b"read":
        try:
            fields = [b"ok", read_file(reply[1])]
        except OSError as error:
            fields = [b"error", str(error.strerror).encode()]
        connection.send_frame(*fields)
    return int(reply[0]), reply[1]


def _get_cwd() -> bytes:
    try:
        return posix.getcwdb()
    except OSError:  # the directory has been deleted
        return b"/"


def _read_file(path: bytes) -> bytes:
    with open(0 if path == b"-" else path, "rb") as file:
        return file.read(MAX_READ_BYTES)


if __name__ == "__main__":
    exit_code, output = call_verb(sys.argv[1], sys.argv[2:], _read_file)
    try:
        with open(2 if exit_code else 1, "wb") as stream:
            stream.write(output)
    except OSError:
        pass  # the verb has taken effect, even if its output has no reader
    posix._exit(exit_code)
