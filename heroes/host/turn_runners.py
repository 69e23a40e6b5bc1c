"""The ways to run a turn: run a script, call a Python function, prompt an agent, or only request approval."""

import codecs
import io
import os
import sys
import threading
from collections.abc import Callable
from typing import Protocol

from bus.failures import FailureKind
from bus.masking import mask_text
from bus.messages import CheckIn, SendMessage, TurnRequest
from bus.output_excerpts import excerpt_failure
from bus.specs import Outcome
from bus.system.environment import PYTHON_COMMAND
from bus.system.processes import describe_exit, run_command
from bus.text import decode_text
from bus.wire import generate_idempotency_key
from heroes.drivers.base import TurnError
from heroes.host.coordinator_client import HostCoordinatorClient
from heroes.host.seat_context import SeatContext, TurnContext
from heroes.turn import PlayFunction, Turn, call_play_function, load_play_function
lazy from heroes.host.agent_turn_runner import AgentTurnRunner
lazy from heroes.sandbox import confine_command

_MAX_TAIL_CHARACTERS = 500


class TurnRunner(Protocol):
    def run_turn(self, turn: TurnContext) -> None: ...


def create_turn_runner(seat: SeatContext) -> TurnRunner:
    if seat.agent.driver == "python":
        return PythonTurnRunner(seat)
    if seat.agent.driver == "script":
        return ScriptTurnRunner(seat, seat.agent.command)
    return AgentTurnRunner(seat)


def run_approval_turn(client: HostCoordinatorClient, request: TurnRequest) -> None:
    """Run a level that only waits for the user's approval. A mail turn does nothing: it must not start the hero."""
    if request.assignment:
        decision = client.request_approval("schedule", request.assignment.brief)
        if not decision.allowed:
            raise TurnError(f"it was denied{': ' if decision.reason else ''}{decision.reason}", "approval_denied")
        client.send_request(CheckIn(client.host_id, request.turn, "complete"))


class ScriptTurnRunner:
    def __init__(self, seat: SeatContext, command: tuple[str, ...]) -> None:
        self._seat, self._client, self._command = seat, seat.coordinator_client, command

    def run_turn(self, turn: TurnContext) -> None:
        argv, env = list(self._command), os.environ | turn.build_environment() | {"PWD": str(self._seat.workspace)}
        if confinement := self._seat.create_confinement(turn):
            argv, env = confine_command(argv, env, confinement)
        try:
            exit_code, output, _ = run_command(
                argv,
                cwd=self._seat.workspace,
                env=env,
                stdin=turn.build_prompt().encode(),
                merge_stderr=True,
                max_output_bytes=65536,
                on_output=self._client.log_output,
                new_session=False,
            )
        except OSError as error:
            raise TurnError(_describe_spawn_error(error), "script_error") from None
        if exit_code or self._client.is_check_in_missing(turn.turn_request):
            kind: FailureKind = "script_error" if exit_code else "no_check_in"
            cause = describe_exit(exit_code) if exit_code else "exited without a check-in"
            location = " in its sandbox" if confinement else ""
            tail = " ".join(excerpt_failure(mask_text(decode_text(output)), _MAX_TAIL_CHARACTERS).split())
            raise TurnError(f"its script {cause}{location}{': ' if tail else ''}{tail}", kind)


def _describe_spawn_error(error: OSError) -> str:
    if isinstance(error, FileNotFoundError) and os.path.isfile(error.filename):
        hint = "Check that line, and that the file has LF line endings, not CRLF"
        return f"the program on the #! line of {error.filename} was not found. {hint}"
    return str(error)


class PythonTurnRunner:
    """Calls the hero's function in the host process, which saves two inter-process hops on every turn."""

    def __init__(self, seat: SeatContext) -> None:
        self._seat, self._client = seat, seat.coordinator_client
        self._play: PlayFunction | None = None
        self._variables: dict[str, str] = {}
        read_fd, write_fd = os.pipe()
        for stream in (sys.stdout, sys.stderr):
            assert isinstance(stream, io.TextIOWrapper)
            os.dup2(write_fd, stream.fileno())
            stream.reconfigure(line_buffering=True)
        os.close(write_fd)
        threading.Thread(target=_forward_output, args=(read_fd, self._client.log_output), daemon=True).start()

    def run_turn(self, turn: TurnContext) -> None:
        entry_point = self._seat.agent.command
        if turn.turn_request.capabilities is not None:  # a sandbox needs a separate process
            ScriptTurnRunner(self._seat, (*PYTHON_COMMAND, "-m", "heroes.turn", *entry_point)).run_turn(turn)
            return
        variables = turn.build_environment()
        for name, value in variables.items():
            if value != self._variables.get(name):  # about half are unchanged, and skipping them is faster
                os.environ[name] = value
        self._variables = variables
        os.chdir(turn.seat_config.workspace)
        self._play = self._play or load_play_function(*entry_point)
        call_play_function(self._play, _InProcessTurn(self._client, turn, variables))


def _forward_output(fd: int, on_output: Callable[[str], None]) -> None:
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    while chunk := os.read(fd, 65536):
        on_output(decode(chunk))


class _InProcessTurn(Turn):
    def __init__(self, client: HostCoordinatorClient, turn: TurnContext, variables: dict[str, str]) -> None:
        super().__init__(turn.seat_config.seat.name, variables)
        self._client, self._turn = client, turn

    @property
    def prompt(self) -> str:
        return self._turn.build_prompt()

    def msg(self, to: str, text: str) -> None:
        host_id = self._client.host_id
        self._client.send_request(SendMessage(host_id.run, generate_idempotency_key(), to, text, host_id))

    def _check_in(self, outcome: Outcome, reason: str | None) -> None:
        client = self._client
        client.send_request(CheckIn(client.host_id, self._turn.turn_request.turn, outcome, reason, eager=True))
