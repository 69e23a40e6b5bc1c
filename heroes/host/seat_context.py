"""A seat's directories, and their preparation for each turn."""

import os
from dataclasses import dataclass
from pathlib import Path

from bus.messages import SeatConfig, TurnRequest
from bus.system.project import Project
from heroes.host.coordinator_client import HostCoordinatorClient
from heroes.inputs import copy_inputs
from heroes.prompts import build_turn_prompt
lazy from heroes.sandbox import Confinement


@dataclass(slots=True)
class TurnContext:
    """A prepared turn. Its paths are strings, since building a Path costs more than the rest of a fast turn."""

    seat_config: SeatConfig
    turn_request: TurnRequest
    attempt_directory: str
    inputs_directory: str

    def build_environment(self) -> dict[str, str]:
        assignment = self.turn_request.assignment
        return {
            "QUEST_LEVEL": str(self.turn_request.level),
            "QUEST_ATTEMPT": str(assignment.attempt if assignment else 1),
            "QUEST_TURN": "level" if assignment else "mail",
            "QUEST_TURN_ID": str(self.turn_request.turn),
            "CRYSTL_STAGE_DIR": self.attempt_directory,
            "QUEST_INPUTS": self.inputs_directory,
        }

    def build_prompt(self, *, include_introduction: bool = True) -> str:
        config, request = self.seat_config, self.turn_request
        return build_turn_prompt(config, request, self.inputs_directory, include_introduction=include_introduction)


class SeatContext:
    def __init__(self, project: Project, client: HostCoordinatorClient, config: SeatConfig) -> None:
        self.project, self.coordinator_client, self.seat_config = project, client, config
        self.agent, self.workspace = config.seat.hero.agent, Path(config.workspace)
        self.run_paths = project.get_run_paths(client.host_id.run)
        self.host_directory = self.run_paths.get_host_directory(client.host_id.seat, client.host_id.generation)
        self.toolkit_directory, self.fifo_directory = self.host_directory / "bin", self.host_directory / "calls"
        self.inputs_directory = self.host_directory / "inputs"
        self._empty_inputs_directory = str(self.inputs_directory / "none")
        os.makedirs(self._empty_inputs_directory, mode=0o555)

    def prepare_turn(self, request: TurnRequest) -> TurnContext:
        assignment = request.assignment
        attempt_directory = assignment.directory if assignment else str(self.fifo_directory / f"mail-{request.turn}")
        try:
            os.mkdir(attempt_directory)
        except OSError:  # the coordinator has usually created the parent
            os.makedirs(attempt_directory, exist_ok=True)
        inputs_directory = self._empty_inputs_directory
        if assignment and assignment.inputs:
            inputs_directory = str(self.inputs_directory / str(request.turn))
            copy_inputs(assignment.inputs, Path(inputs_directory))
        return TurnContext(self.seat_config, request, attempt_directory, inputs_directory)

    def finalize_turn(self) -> None:
        """A remote seat uploads the turn's files here. The coordinator reads a local seat's directly."""

    def create_confinement(self, turn: TurnContext) -> Confinement | None:
        if turn.turn_request.capabilities is None:
            return None
        scratch_directory = self.host_directory / f"scratch-{turn.turn_request.turn}"
        scratch_directory.mkdir()
        # A hero in a worktree may still run a script from the project root.
        project_paths = () if self.workspace == self.project.root else (self.project.root,)
        return Confinement(
            turn.turn_request.capabilities,
            self.workspace,
            writable_paths=(Path(turn.attempt_directory), self.fifo_directory),
            readable_paths=(self.toolkit_directory, Path(turn.inputs_directory), *project_paths),
            hidden_paths=self.project.list_private_directories(),
            scratch_directory=scratch_directory,
        )
