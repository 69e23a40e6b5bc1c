"""Running turns with an agent: one persistent conversation, or a new one for a level that requires it."""

from contextlib import closing

from heroes.drivers.base import DIRECTORY_VARIABLES
from heroes.host.agent_conversation import AgentConversation
from heroes.host.seat_context import SeatContext, TurnContext


class AgentTurnRunner:
    def __init__(self, seat: SeatContext) -> None:
        self._seat = seat
        # A running agent's environment cannot change, so these variables name symlinks that each turn retargets.
        self._symlinks = {name: seat.host_directory / name.lower() for name in DIRECTORY_VARIABLES}
        self._conversation: AgentConversation | None = None

    def run_turn(self, turn: TurnContext) -> None:
        confinement, variables = self._seat.create_confinement(turn), turn.build_environment()
        if turn.turn_request.new_conversation or confinement:
            with closing(AgentConversation(self._seat, variables, confinement, is_persistent=False)) as conversation:
                conversation.run_turn(turn)
            return
        if self._conversation is None:
            symlink_variables = {name: str(symlink) for name, symlink in self._symlinks.items()}
            self._conversation = AgentConversation(self._seat, symlink_variables, None, is_persistent=True)
        try:
            for name, symlink in self._symlinks.items():
                symlink.symlink_to(variables[name])
            self._conversation.run_turn(turn)
        finally:
            for symlink in self._symlinks.values():
                symlink.unlink(missing_ok=True)
