"""Running a job's command: with a timeout and a log, and leaving no process behind."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bus.durations import format_duration
from bus.errors import QuestError
from bus.limits import MB
from bus.masking import StreamMasker, mask_text, register_secrets
from bus.output_excerpts import excerpt_failure
from bus.system.environment import SEAT_VARIABLE
from bus.system.process_tags import set_tag
from bus.system.processes import describe_exit, run_command
from bus.text import decode_text
from heroes.reaper import terminate_tagged_processes
from heroes.transcript import RotatingTranscript

MAX_EXCERPT_CHARACTERS = 4000
_SEARCHED_OUTPUT_BYTES = 2 * MB


class CommandOutcome(NamedTuple):
    exit_code: int | None
    error_message: str | None  # why it did not exit by itself, as a predicate: "was killed by SIGKILL"
    output: str  # only its end, if it is long


@dataclass(frozen=True)
class CommandRunner:
    tag_directory: Path  # the same for the same job after a crash, so that its leftover processes are found
    cancelled: threading.Event
    on_output: Callable[[str], None] = lambda text: None

    def run(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], timeout: int, log_path: Path, stdin: bytes = b""
    ) -> str | None:
        """Return None if the command succeeded, or else how it ended and an excerpt of its output."""
        exit_code, error_message, output = self.execute(argv, cwd, env, timeout, log_path, stdin)
        if exit_code == 0:
            return None
        ending = error_message or f"exited with status {exit_code}"
        return f"{ending}:\n{excerpt}" if (excerpt := excerpt_failure(output, MAX_EXCERPT_CHARACTERS)) else ending

    def execute(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        timeout: int,
        log_path: Path,
        stdin: bytes = b"",
        *,
        output_limit: int | None = None,
    ) -> CommandOutcome:
        """The command is stopped if it prints more than `output_limit` characters."""
        marker, pids, log, output_size = self.tag_directory / "running", [], RotatingTranscript(log_path), 0
        if marker.exists():  # a crash interrupted the last command
            terminate_tagged_processes([self.tag_directory])
        marker.mkdir(parents=True, exist_ok=True)
        log_path.parent.mkdir(parents=True, exist_ok=True)

        register_secrets(env)
        masker = StreamMasker()

        def tag_process(pid: int) -> None:
            pids.append(pid)
            set_tag(pid, self.tag_directory)

        def record_output(text: str) -> None:
            nonlocal output_size
            output_size += len(text)
            write_output(masker.mask_chunk(text))

        def write_output(text: str) -> None:
            if text:
                log.write(text)
                self.on_output(text)

        def is_flooding() -> bool:
            return output_limit is not None and output_size > output_limit

        try:
            exit_code, output, _ = run_command(
                argv,
                cwd=cwd,
                env={**env, SEAT_VARIABLE: str(self.tag_directory)},
                stdin=stdin,
                timeout_seconds=timeout,
                should_stop=lambda: self.cancelled.is_set() or is_flooding(),
                merge_stderr=True,
                max_output_bytes=_SEARCHED_OUTPUT_BYTES,
                on_output=record_output,
                on_start=tag_process,
            )
        except OSError as error:
            return CommandOutcome(None, f"could not start: {error}", "")
        finally:
            terminate_tagged_processes([self.tag_directory], pids)
            marker.rmdir()
            write_output(masker.flush_buffer())
        text = mask_text(decode_text(output))
        if exit_code is None and self.cancelled.is_set():
            raise QuestError("Cancelled.")
        if output_limit and is_flooding():
            return CommandOutcome(None, f"flooded its output with over {output_limit // MB} MB", text[-200:])
        if exit_code is None:
            return CommandOutcome(None, f"did not finish within {format_duration(timeout)}", text)
        return CommandOutcome(exit_code, describe_exit(exit_code) if exit_code < 0 else None, text)
