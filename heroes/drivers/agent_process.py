"""An agent's process, which exchanges one JSON object per line on stdin and stdout.

Threads drain stdout and stderr for its whole lifetime, so no pipe fills while the hero is idle or waiting for
approval. Every wait on the agent also watches for its exit, and then raises a TurnError with its last output lines.
"""

import io
import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from subprocess import PIPE, Popen
from typing import IO, Any

from bus.limits import MB
from bus.system.processes import describe_exit
from bus.text import strip_controls
from heroes.drivers.base import DriverConfig, TurnError

type JsonMessage = dict[str, Any]

STARTUP_TIMEOUT_SECONDS = 90.0  # an agent that takes longer is probably waiting for terminal input
GRACE_PERIOD_SECONDS = 2.0
STACK_FRAME_PATTERN = re.compile(r"\s+at ")
_MAX_LINE_BYTES = 64 * MB  # a longer line is read in pieces, none of which parses as a message
_MAX_TAIL_LINES = 12
_MAX_TEXT_CHARACTERS = 500  # per line
_INTERACTIVE_PROMPT_PATTERN = re.compile(rb"[^{\n][^\n]*[?:>\])] *")  # such a prompt has no trailing newline


def run_in_daemon_thread[T](task: Callable[[], T]) -> Future[T]:
    """Run `task` in a thread that, unlike an executor's, does not keep the process alive while it blocks."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_task() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_task, daemon=True).start()
    return future


class AgentProcess:
    def __init__(
        self,
        config: DriverConfig,
        arguments: Sequence[str],
        on_message: Callable[[JsonMessage], None],
        on_text: Callable[[str], None],
        ignored_line_pattern: re.Pattern[str] = STACK_FRAME_PATTERN,
    ) -> None:
        """`on_message` receives the JSON objects and `on_text` all other lines. Neither may block.

        Lines that match `ignored_line_pattern` are dropped, since they would push an error out of the output tail.
        """
        self._name, self._on_message, self._on_text = config.agent.name, on_message, on_text
        self._ignored_line_pattern = ignored_line_pattern
        self._output_tail: deque[str] = deque(maxlen=_MAX_TAIL_LINES)
        self._stdin_lock, self._is_ready = threading.Lock(), False
        self._abort_reason: str | None = None
        argv, env = [*config.agent.command, *arguments], {**config.env, "PWD": str(config.workspace)}
        try:
            self._process = Popen(argv, cwd=config.workspace, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        except OSError as error:
            raise TurnError(f"{self._name} could not start: {error.filename}: {error.strerror}") from error
        assert self._process.stdin
        self.pid, self._stdin = self._process.pid, self._process.stdin
        self.exit_future = run_in_daemon_thread(self._wait_for_exit)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_message(self, message: JsonMessage) -> None:
        with self._stdin_lock, suppress(BrokenPipeError, ValueError):  # the wait for the reply reports the exit
            self._stdin.write(f"{json.dumps(message)}\n".encode())
            self._stdin.flush()

    def send_reply_in_background(self, build_reply: Callable[[], JsonMessage]) -> None:
        """`build_reply` may wait for approval, which must not block the reader thread."""
        run_in_daemon_thread(lambda: self._call_or_abort(lambda: self.send_message(build_reply())))

    def wait_for_result[T](self, future: Future[T]) -> T:
        """Wait for `future`, or raise TurnError if the agent exits first."""
        futures: list[Future[Any]] = [future, self.exit_future]
        wait(futures, return_when=FIRST_COMPLETED)
        if future.done():
            return future.result()
        raise TurnError(self.exit_future.result())

    @contextmanager
    def guard_startup(self) -> Iterator[None]:
        """Terminate the agent if the enclosed handshake fails or times out."""
        reason = f"did not get ready in {STARTUP_TIMEOUT_SECONDS:g} s; run it in a terminal to see if it needs input"
        timer = threading.Timer(STARTUP_TIMEOUT_SECONDS, self._abort_process, [reason])
        timer.daemon = True
        timer.start()
        try:
            yield
            self._is_ready = True
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()

    def close(self) -> None:
        """Close stdin first, so that the agent saves its session. Then escalate to SIGTERM and SIGKILL."""
        for stop in (lambda: run_in_daemon_thread(self._close_stdin), self._process.terminate, self._process.kill):
            stop()
            if wait([self.exit_future], GRACE_PERIOD_SECONDS).done:
                return

    def _close_stdin(self) -> None:
        with self._stdin_lock, suppress(BrokenPipeError):
            self._stdin.close()

    def _abort_process(self, reason: str) -> None:
        self._abort_reason = self._abort_reason or reason
        run_in_daemon_thread(self.close)

    def _call_or_abort(self, handler: Callable[[], None]) -> None:
        """Terminate the agent if `handler` raises: the unhandled message may have been the end of the turn."""
        try:
            handler()
        except Exception as error:
            self._abort_process(f"sent a message that quest could not handle ({error!r})")

    def _wait_for_exit(self) -> str:
        """Return how the agent exited, followed by its last output lines."""
        readers = [
            run_in_daemon_thread(lambda: self._drain_pipe(self._process.stdout, self._handle_stdout_line)),
            run_in_daemon_thread(lambda: self._drain_pipe(self._process.stderr, self._handle_text_line)),
        ]
        exit_code = self._process.wait()
        wait(readers, GRACE_PERIOD_SECONDS)  # a command that it left running may hold the pipes open
        run_in_daemon_thread(self._close_stdin)
        tail = "\n".join(self._output_tail.copy())
        return f"{self._name} {self._abort_reason or describe_exit(exit_code)}" + (f": {tail}" if tail else ".")

    def _drain_pipe(self, pipe: IO[bytes] | None, on_line: Callable[[bytes], None]) -> None:
        assert isinstance(pipe, io.BufferedReader)
        with pipe:
            while buffered := pipe.peek():
                is_prompt = not self._is_ready and _INTERACTIVE_PROMPT_PATTERN.fullmatch(buffered)
                on_line(pipe.read1() if is_prompt else pipe.readline(_MAX_LINE_BYTES))

    def _handle_stdout_line(self, line: bytes) -> None:
        try:  # not msgspec, which rejects the lone surrogates in a truncated JavaScript string
            message = json.loads(line)
        except ValueError:
            message = None
        if isinstance(message, dict):
            self._call_or_abort(lambda: self._on_message(message))
        else:
            self._handle_text_line(line)

    def _handle_text_line(self, line: bytes) -> None:
        text = strip_controls(line[: 8 * _MAX_TEXT_CHARACTERS].decode(errors="replace")).rstrip()[:_MAX_TEXT_CHARACTERS]
        if text and not self._ignored_line_pattern.match(text):
            self._output_tail.append(text)
            self._call_or_abort(lambda: self._on_text(text))
