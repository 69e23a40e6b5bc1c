"""The caller of a verb: a hero during its turn, or the user."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from bus import limits
from bus.errors import QuestError, UsageError
from bus.messages import AdoptQuestline, HostId, Reply, Request
from bus.text import TEXT_ENCODING
from bus.wire import generate_idempotency_key

type FileReader = Callable[[str], bytes]  # reads a path, or stdin for "-", with the caller's own permissions


class RequestSender(Protocol):
    def __call__[R: Reply](self, request: Request[R]) -> R: ...


@dataclass
class VerbCaller:
    send_request: RequestSender
    read_file: FileReader
    run_id: str | None  # None for the user, when no quest is in progress
    host_id: HostId | None = None  # None for the user
    turn_id: int = 0
    attempt_directory: str | None = None
    cwd: str = "."
    workspace: str = "."

    def require_host_id(self) -> HostId:
        if self.host_id is None:
            raise UsageError("Only a hero can do this, in its turn.")
        return self.host_id

    def require_run_id(self) -> str:
        if self.run_id is None:
            raise QuestError("No quest is in progress. Begin one with `quest start`.")
        return self.run_id

    def start_questline(self, questline: str) -> str:
        request = AdoptQuestline(self.require_host_id(), self.turn_id, generate_idempotency_key(), questline)
        return self.send_request(request).text

    def read_text(self, path: str) -> str:
        content = self.read_file(path)
        if len(content) > limits.MAX_TEXT_BYTES:
            raise UsageError(f"{path} is over the limit of {limits.MAX_TEXT_BYTES // limits.MB} MB.")
        try:
            return content.decode(TEXT_ENCODING)
        except UnicodeError:
            raise UsageError(f"{path} is not UTF-8 text.") from None
