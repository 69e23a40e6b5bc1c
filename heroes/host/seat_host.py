"""The host's main loop."""

import os

from bus.errors import QuestError
from bus.failures import Failure
from bus.messages import TurnRequest
from bus.system.environment import get_search_path
from bus.text import replace_surrogates
from heroes.drivers.base import TurnError
from heroes.host.seat_context import SeatContext
from heroes.host.turn_runners import create_turn_runner, run_approval_turn
from heroes.toolkit.caller import FileReader, VerbCaller
from heroes.toolkit.fifo_server import FifoServer


class SeatHost:
    def __init__(self, seat: SeatContext) -> None:
        self._seat, self._client = seat, seat.coordinator_client
        self._current_turn: TurnRequest | None = None
        server = FifoServer(seat.project, seat.host_directory, self._create_caller)
        server.start_serving(preload_verbs=seat.agent.driver != "python")  # a Python hero rarely runs a shell verb
        os.environb.update(seat.seat_config.variables)
        os.environ["PATH"] = f"{seat.toolkit_directory}{os.pathsep}{get_search_path()}"
        os.environ.update(QUEST_RUN=self._client.host_id.run, QUEST_HERO=self._client.host_id.seat)

    def serve_turns(self) -> None:
        runner, ended_turn_id, failure = create_turn_runner(self._seat), 0, None
        while True:
            self._current_turn = request = self._client.wait_for_next_turn(ended_turn_id, failure)
            ended_turn_id, failure = request.turn, None
            try:
                turn = self._seat.prepare_turn(request)
                if request.approval_only:
                    run_approval_turn(self._client, request)
                else:
                    runner.run_turn(turn)
            except (TurnError, QuestError, OSError) as error:
                failure = _to_failure(error)
                self._client.log_message(f"quest: {failure.message}")
            self._current_turn = None
            self._seat.finalize_turn()

    def _create_caller(self, cwd: str, turn_id: str, read_file: FileReader) -> VerbCaller:
        """`turn_id` is from the caller's environment, so a process left from an earlier turn cannot check in."""
        request, host_id = self._current_turn, self._client.host_id
        if request is None or turn_id not in ("", str(request.turn)):
            raise QuestError("Refused: the turn that this belongs to is over.")
        directory = request.assignment.directory if request.assignment else None
        send_request, workspace = self._client.send_request, self._seat.seat_config.workspace
        return VerbCaller(send_request, read_file, host_id.run, host_id, request.turn, directory, cwd, workspace)


def _to_failure(error: Exception) -> Failure:
    message = replace_surrogates(str(error)) or repr(error)
    return Failure(error.kind, message, error.retry_at) if isinstance(error, TurnError) else Failure("unknown", message)
