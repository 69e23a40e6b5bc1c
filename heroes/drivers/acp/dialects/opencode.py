"""The dialect of opencode.

Over ACP it reports only a turn's last model call, and no retries. Both are read from its loopback server, for which
quest also sets a password.
"""

import json
import re
import secrets
from dataclasses import replace

from acp import schema

from heroes.drivers.acp.dialects.opencode_permissions import OpencodePermissions
from heroes.drivers.acp.dialects.opencode_retries import OpencodeRetryMonitor
from heroes.drivers.acp.dialects.opencode_server import SERVER_ERRORS, OpencodeServer
from heroes.drivers.acp.dialects.standard import AcpDialect, ProviderFailure
from heroes.drivers.agent_process import JsonMessage
from heroes.drivers.base import AgentAction, DriverConfig, DriverListener, TurnError

_PASSWORD_VARIABLE = "OPENCODE_SERVER_PASSWORD"
_CONFIG_OVERRIDES = {
    "experimental": {"continue_loop_on_deny": True},
    "agent": {"title": {"disable": True}},  # a title costs a model call that it never counts
}


class OpencodeDialect(AcpDialect):
    sends_write_notifications = True
    sends_arguments_separately = True
    retry_pattern = re.compile(r'message="stream error".* small=false .*error\.error="(?:\w+: )?([^"]*)')

    # These are set when the session opens.
    _server: OpencodeServer
    _permissions: OpencodePermissions
    _session_id: str
    _usage_totals: tuple[int, float]

    def __init__(self, config: DriverConfig, listener: DriverListener) -> None:
        super().__init__(config, listener)
        self._password = config.env.get(_PASSWORD_VARIABLE) or secrets.token_urlsafe()
        self._retry_monitor: OpencodeRetryMonitor | None = None

    def build_arguments(self) -> list[str]:
        return ["--print-logs", "--log-level=ERROR"]

    def build_environment(self) -> dict[str, str]:
        return {"OPENCODE_CONFIG_CONTENT": json.dumps(_CONFIG_OVERRIDES), _PASSWORD_VARIABLE: self._password}

    def on_session_opened(self, pid: int, session_id: str, is_resumed: bool, mode: str | None) -> None:
        username = self._config.env.get("OPENCODE_SERVER_USERNAME", "opencode")
        try:
            self._server = server = OpencodeServer(pid, f"{username}:{self._password}")
            self._permissions = OpencodePermissions(server, session_id, mode, self._config.writable_directories)
            self._session_id, self._usage_totals = session_id, server.read_usage_totals(session_id)
        except SERVER_ERRORS as error:  # it would run every command without approval
            name = self._config.agent.name
            raise TurnError(f"{name} could not be configured through its loopback server: {error!r}") from error

    def refine_action(self, action: AgentAction, call: schema.ToolCallUpdate) -> AgentAction:
        # It asks about a read only if a rule names the file, as its own rule for `.env` does.
        has_edit_rule = action.kind == "edit" and any(map(self._permissions.has_edit_rule, action.paths))
        return replace(action, needs_user=action.kind == "read" or has_edit_rule)

    async def wait_for_stall(self) -> ProviderFailure:
        self._retry_monitor = OpencodeRetryMonitor(self._server)
        return await self._retry_monitor.wait_for_excessive_delay()

    def parse_error(self, message: str, code: int) -> ProviderFailure:
        failure = self._retry_monitor.latest_failure if self._retry_monitor else None
        if failure and failure.message in message:  # it has used all its attempts
            return ProviderFailure(message, failure.code)
        return super().parse_error(message, code)

    def on_usage_updated(self, tokens: int, cost: float | None) -> None:
        """The server's totals include this usage."""

    def on_tool_call_started(self) -> None:
        self._record_usage_delta()

    def on_turn_ended(self, usage: JsonMessage) -> None:
        self._record_usage_delta()

    def _record_usage_delta(self) -> None:
        previous_tokens, previous_cost = self._usage_totals
        try:
            tokens, cost = self._usage_totals = self._server.read_usage_totals(self._session_id)
        except SERVER_ERRORS as error:  # the next read includes this usage
            self._listener.log_message(f"[opencode] Its token count could not be read: {error!r}\n")
            return
        if tokens > previous_tokens or cost > previous_cost:
            self._listener.record_usage(max(0, tokens - previous_tokens), max(0.0, cost - previous_cost))
