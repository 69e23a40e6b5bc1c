"""Running a command to its end, with a timeout and bounded output."""

import codecs
import math
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_POLL_SECONDS = 0.05
_TERMINATE_GRACE_SECONDS = 3
_LATE_OUTPUT_SECONDS = 0.2
_STALL_SECONDS = 2  # a poll that takes longer means that this process was suspended
_CHUNK_BYTES = 65536


class CommandResult(NamedTuple):
    exit_code: int | None  # None if it timed out or was stopped; negative if a signal killed it
    stdout: bytes
    stderr: bytes


def describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-exit_code).name}"
    return f"was killed by signal {-exit_code}"


def run_command(
    argv: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout_seconds: float = math.inf,
    should_stop: Callable[[], bool] = lambda: False,
    merge_stderr: bool = False,
    max_output_bytes: int = sys.maxsize,
    on_output: Callable[[str], None] | None = None,
    on_start: Callable[[int], None] | None = None,
    new_session: bool = True,
    pass_fds: Collection[int] = (),
) -> CommandResult:
    """Run `argv`, and return the last `max_output_bytes` of each stream. Raises OSError if it cannot start.

    This returns when the command exits, even if a descendant still holds its pipes. `on_output` receives stdout
    as it arrives, that descendant's included, and `on_start` receives the pid. A timeout or `should_stop`
    terminates the process group, so both need `new_session`, which also keeps the command from the terminal.
    """
    process = subprocess.Popen(
        argv,
        bufsize=0,
        cwd=cwd and str(cwd),
        env=env,
        stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
        pass_fds=pass_fds,
        start_new_session=new_session,
    )
    if on_start:
        on_start(process.pid)
    pipes, deadline = _CommandPipes(process, stdin, max_output_bytes, on_output), time.monotonic() + timeout_seconds
    polled_at = time.monotonic()
    while (exit_code := process.poll()) is None:
        previous_polled_at, polled_at = polled_at, time.monotonic()
        if polled_at - previous_polled_at > _STALL_SECONDS:
            deadline += polled_at - previous_polled_at
        if polled_at > deadline or should_stop():
            _terminate_group(process)
            break
        if pipes.is_open:
            pipes.transfer_chunks(_POLL_SECONDS)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    return CommandResult(exit_code, *pipes.collect_output(_LATE_OUTPUT_SECONDS if exit_code else 0))


class _CommandPipes:
    def __init__(
        self, process: subprocess.Popen[bytes], stdin: bytes, max_bytes: int, on_output: Callable[[str], None] | None
    ) -> None:
        self._input, self._max_bytes, self._on_output = memoryview(stdin), max_bytes, on_output
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._stdout, self._stderr = bytearray(), bytearray()
        self._selector = selectors.PollSelector()
        if process.stdin:
            os.set_blocking(process.stdin.fileno(), False)
            self._selector.register(process.stdin, selectors.EVENT_WRITE, (process.stdin, None))
        for pipe, buffer in ((process.stdout, self._stdout), (process.stderr, self._stderr)):
            if pipe:
                self._selector.register(pipe, selectors.EVENT_READ, (pipe, buffer))

    @property
    def is_open(self) -> bool:
        return bool(self._selector.get_map())

    def transfer_chunks(self, timeout_seconds: float | None) -> bool:
        """Move one chunk through each pipe that is ready. Returns whether any was."""
        ready = self._selector.select(timeout_seconds)
        for key, _ in ready:
            pipe, buffer = key.data
            if not (self._write_chunk(key.fd) if buffer is None else self._read_chunk(key.fd, buffer)):
                self._selector.unregister(pipe)
                pipe.close()
        return bool(ready)

    def collect_output(self, wait_seconds: float) -> tuple[bytes, bytes]:
        """Read what the exited command left in the pipes. A thread goes on reading for its descendants."""
        deadline = time.monotonic() + wait_seconds  # a descendant may still be logging the cause of a failure
        for _ in range(32):  # more than a pipe holds, yet finite if a descendant floods it
            if not (self.is_open and self.transfer_chunks(max(0, deadline - time.monotonic()))):
                break
        output = bytes(self._stdout[-self._max_bytes :]), bytes(self._stderr[-self._max_bytes :])
        if self.is_open:
            self._max_bytes = 1
            threading.Thread(target=self._drain_pipes, daemon=True).start()
        return output

    def _drain_pipes(self) -> None:
        while self.is_open:
            self.transfer_chunks(None)

    def _write_chunk(self, fd: int) -> bool:
        try:
            self._input = self._input[os.write(fd, self._input[:_CHUNK_BYTES]) :]
        except BrokenPipeError:
            return False
        return bool(self._input)

    def _read_chunk(self, fd: int, buffer: bytearray) -> bool:
        chunk = os.read(fd, _CHUNK_BYTES)
        buffer += chunk
        del buffer[: -self._max_bytes]
        if chunk and self._on_output and buffer is self._stdout:
            self._on_output(self._decode(chunk))
        return bool(chunk)


def _terminate_group(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM first, on which git removes its lock files."""
    deadline = time.monotonic() + _TERMINATE_GRACE_SECONDS
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            process.poll()
            os.killpg(process.pid, 0)  # raises once the whole group has exited, not only its leader
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(_TERMINATE_GRACE_SECONDS)
