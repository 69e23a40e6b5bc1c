"""The default dialect, which relies only on the protocol."""

import asyncio
import os
import re
from typing import NamedTuple

from acp import schema

from heroes.drivers.agent_process import STACK_FRAME_PATTERN, JsonMessage
from heroes.drivers.base import AgentAction, DriverConfig, DriverListener


class ProviderFailure(NamedTuple):
    message: str
    code: int  # an HTTP status, or a JSON-RPC error code
    retry_at: float | None = None


class AcpDialect:
    """One instance serves one process of the agent."""

    has_model_argument = False
    sends_write_notifications = False  # it sends fs/write_text_file for files that it then writes itself
    sends_arguments_separately = False  # a request omits arguments, which come in the update that starts the call
    is_title_command = False  # a shell call that has no arguments has its exact command as its title
    ignored_line_pattern = STACK_FRAME_PATTERN  # lines of output that are dropped
    retry_pattern: re.Pattern[str] | None = None  # captures a failed model call from a line of stderr

    def __init__(self, config: DriverConfig, listener: DriverListener) -> None:
        self._config, self._listener = config, listener
        self._total_cost: float | None = None

    def build_arguments(self) -> list[str]:
        return []

    def build_environment(self) -> dict[str, str]:
        """Return defaults, which the user's own variables override."""
        return {}

    def on_session_opened(self, pid: int, session_id: str, is_resumed: bool, mode: str | None) -> None:
        self._total_cost = None if is_resumed else 0.0

    def resolve_directory(self, directory: str) -> str | None:
        """Return the real path of a command's `directory`, or None if that is the workspace."""
        path = os.path.realpath(self._config.workspace / directory.replace("\0", ""))
        return None if path == os.path.realpath(self._config.workspace) else path

    def refine_action(self, action: AgentAction, call: schema.ToolCallUpdate) -> AgentAction:
        """Add to `action` what only this agent's conventions say about `call`."""
        return action

    async def wait_for_stall(self) -> ProviderFailure:
        """Runs during each prompt, which is cancelled if this returns."""
        return await asyncio.Future[ProviderFailure]()

    def parse_error(self, message: str, code: int) -> ProviderFailure:
        return ProviderFailure(message, code)

    def on_usage_updated(self, tokens: int, cost: float | None) -> None:
        """`cost` is cumulative for the conversation, so the first value after a resume is only a baseline."""
        if cost is not None:
            if self._total_cost is not None and cost > self._total_cost:
                self._listener.record_usage(0, cost - self._total_cost)
            self._total_cost = cost

    def on_tool_call_started(self) -> None:
        """A tool call follows a model call, whose usage may need to be recorded."""

    def on_turn_ended(self, usage: JsonMessage) -> None:
        if tokens := usage.get("totalTokens"):
            self._listener.record_usage(tokens)
