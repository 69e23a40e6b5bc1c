"""The host's side of the verbs: it installs their scripts, and serves each call on its own thread."""

import importlib
import os
import py_compile
import re
import shlex
import stat
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from bus.errors import QuestError, UsageError
from bus.system.environment import QUEST_COMMAND, SEAT_VARIABLE
from bus.system.project import Project
from heroes.toolkit import fifo_client
from heroes.toolkit.caller import FileReader, VerbCaller
lazy from heroes.toolkit.verb_dispatch import execute_verb

type CallerFactory = Callable[[str, str, FileReader], VerbCaller]  # takes the client's cwd and its QUEST_TURN_ID

_VERB_NAMES = ("quest_level", "quest_msg", "quest_inbox", "quest_claim")
_CALL_ID_PATTERN = re.compile(rb"[0-9a-f]{16}")
_MAX_FRAME_BYTES = 8 * fifo_client.MAX_READ_BYTES


class FifoServer:
    def __init__(self, project: Project, host_directory: Path, create_caller: CallerFactory) -> None:
        self._project, self._create_caller = project, create_caller
        self._bin_directory, self._fifo_directory = host_directory / "bin", host_directory / "calls"

    def start_serving(self, *, preload_verbs: bool) -> None:
        """Every verb works once this returns. `preload_verbs` makes the first call as fast as later ones."""
        self._fifo_directory.mkdir()
        self._install_scripts()
        listener_path = self._fifo_directory / fifo_client.LISTENER_FIFO_NAME
        os.mkfifo(listener_path, 0o600)
        listener = os.fdopen(os.open(listener_path, os.O_RDWR), "rb")
        self._directory_fd = os.open(self._fifo_directory, os.O_RDONLY | os.O_DIRECTORY)
        threading.Thread(target=self._accept_calls, args=(listener, preload_verbs), daemon=True).start()

    def _install_scripts(self) -> None:
        self._bin_directory.mkdir()
        bytecode_path = str(self._bin_directory / ".fifo_client.pyc")
        py_compile.compile(fifo_client.__file__, bytecode_path, doraise=True)
        client_command = shlex.join([sys.executable, "-I", "-S", bytecode_path, str(self._fifo_directory)])
        cli_command = shlex.join([*QUEST_COMMAND, "-C", str(self._project.root)])
        # An MCP client may start `quest mcp` with little more than PATH, and it must still act as this hero.
        export_seat = f"export {SEAT_VARIABLE}={shlex.quote(str(self._bin_directory.parent))}"
        scripts = {verb: f'exec {client_command} {verb} "$@"' for verb in _VERB_NAMES}
        scripts["quest"] = f'[ "$1" = stage ] && exec {client_command} "$@"\n{export_seat}\nexec {cli_command} "$@"'
        scripts["crystl"] = f'[ "$1" = quest ] && shift\n{scripts["quest"]}'
        for name, script in scripts.items():
            (self._bin_directory / name).write_bytes(os.fsencode(f"#!/bin/sh\n{script}\n"))
            (self._bin_directory / name).chmod(0o755)

    def _accept_calls(self, listener: BinaryIO, preload_verbs: bool) -> None:
        if preload_verbs:
            importlib.import_module("heroes.toolkit.verb_dispatch")
        while line := listener.readline(64):
            if _CALL_ID_PATTERN.fullmatch(call_id := line.strip()):
                threading.Thread(target=self._serve_call, args=(call_id.decode(),), daemon=True).start()

    def _serve_call(self, call_id: str) -> None:
        with (
            suppress(OSError, ValueError),  # the client has exited, or does not follow the protocol
            os.fdopen(self._open_fifo(f"{call_id}.request", os.O_RDONLY), "rb") as requests,
            os.fdopen(self._open_fifo(f"{call_id}.reply", os.O_WRONLY), "wb") as replies,
        ):

            def receive_frame() -> bytes:
                return requests.read(min(int(requests.read(8), 16), _MAX_FRAME_BYTES))

            def read_file(path: str) -> bytes:
                replies.write(fifo_client.encode_frame(b"read", path.encode()))
                replies.flush()
                status, content = receive_frame().split(b"\0", 1)
                if status != b"ok":
                    raise UsageError(f"Cannot read {path}: {content.decode()}.")
                return content

            cwd, turn_id, *argv = receive_frame().decode(errors="replace").split("\0")
            exit_code, output = self._execute_call(cwd, turn_id, argv, read_file)
            replies.write(fifo_client.encode_frame(b"%d" % exit_code, f"{output}\n".encode(errors="replace")))

    def _execute_call(self, cwd: str, turn_id: str, argv: list[str], read_file: FileReader) -> tuple[int, str]:
        try:
            return 0, execute_verb(argv, self._create_caller(cwd, turn_id, read_file))
        except QuestError as error:
            return error.exit_code, str(error)
        except Exception as error:  # a bug, but the client still needs a reply
            traceback.print_exc()
            return 1, f"Internal error: {error!r}"

    def _open_fifo(self, name: str, access_mode: int) -> int:
        """The hero can write to this directory, so reject anything that is not a FIFO."""
        fd = os.open(name, access_mode | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._directory_fd)
        if not stat.S_ISFIFO(os.fstat(fd).st_mode):
            os.close(fd)
            raise ValueError(f"{name} is not a FIFO")
        os.unlink(name, dir_fd=self._directory_fd)
        os.set_blocking(fd, True)
        return fd
