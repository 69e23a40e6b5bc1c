"""One conversation with an agent: its driver, its approval requests, and its replacement if it is rejected."""

import os
from dataclasses import replace
from pathlib import Path

from bus.failures import FailureKind
from bus.model_providers import find_api_key, find_setup_problem
from bus.system.project import get_config_home
from bus.text import to_single_line
from heroes import prompts
from heroes.auto_approval import is_auto_approved, split_simple_command
from heroes.drivers.base import AgentAction, AgentDriver, DriverConfig, PermissionDecision, TurnError
from heroes.host.seat_context import SeatContext, TurnContext
lazy from heroes.builtin.bench import Bench
lazy from heroes.builtin.driver import BuiltinDriver
lazy from heroes.drivers.acp.driver import AcpDriver
lazy from heroes.drivers.claude import ClaudeDriver
lazy from heroes.drivers.codex import CodexDriver
lazy from heroes.sandbox import Confinement, authorize_confined_action, confine_agent
lazy from heroes.sandbox.command_sandbox import find_command_sandbox_problem

_CONVERSATION_FAILURES = ("context_overflow", "conversation_rejected")
_MAX_RECAP_BYTES = 6000


class AgentConversation:
    """Owns a driver, and is its `DriverListener`. A later host resumes the conversation only if `is_persistent`."""

    def __init__(
        self, seat: SeatContext, variables: dict[str, str], confinement: Confinement | None, *, is_persistent: bool
    ) -> None:
        self._client = client = seat.coordinator_client
        self.log_message, self._has_reported_usage, self._has_compacted = client.log_message, False, False
        self.report_activity, self.report_error = client.report_activity, client.report_error
        self._confinement, self._is_persistent, self._is_introduced = confinement, is_persistent, False
        artifacts_directory = seat.run_paths.artifacts if is_persistent else Path(variables["CRYSTL_STAGE_DIR"])
        self._config = DriverConfig(
            seat.agent,
            seat.workspace,
            os.environ | variables | {"PWD": str(seat.workspace)},
            seat.toolkit_directory,
            writable_directories=(seat.fifo_directory, seat.inputs_directory, artifacts_directory),
            session_id=seat.seat_config.session if is_persistent else None,
        )
        self._seat, self._session_id = seat, self._config.session_id
        self._turn: TurnContext | None = None
        # A later host that has no conversation to resume has taken the seat over from another agent.
        self._needs_recap = is_persistent and self._session_id is None and client.host_id.generation > 1
        self._driver = self._create_driver()

    def run_turn(self, turn: TurnContext) -> None:
        self._turn, request, has_earlier_turns = turn, turn.turn_request, self._session_id is not None
        try:
            self._send_turn_prompt(turn)
        except TurnError as error:
            has_checked_in = request.assignment and not self._client.is_check_in_missing(request)
            if has_checked_in or not self._should_replace_conversation(error, has_earlier_turns=has_earlier_turns):
                raise
            self._retry_in_new_conversation(turn, error)
        if self._client.is_check_in_missing(request):
            self._driver.run_turn(prompts.build_check_in_reminder(request))

    def close(self) -> None:
        self._driver.close()

    def record_usage(self, tokens: int, cost: float | None = 0.0) -> None:
        self._has_reported_usage = True
        self._client.record_usage(tokens, cost)

    def save_session(self, session_id: str) -> None:
        self._session_id = session_id
        if self._is_persistent:
            self._client.save_session(session_id)

    def build_restatement(self) -> str:
        self._has_compacted = True
        return prompts.build_restatement(self._turn.build_prompt() if self._turn else "")

    def authorize_action(self, action: AgentAction) -> PermissionDecision:
        if self._confinement:
            return authorize_confined_action(action, self._confinement)
        return PermissionDecision(True) if is_auto_approved(action, self._config) else self.request_approval(action)

    def request_approval(self, action: AgentAction) -> PermissionDecision:
        directory = self._config.workspace / (action.directory or "")
        notes = [f"Directory: {to_single_line(str(directory), 4096)}"] if directory != self._config.workspace else []
        notes += ["It runs outside the sandbox."] if action.leaves_sandbox else []
        words = split_simple_command(action.detail) if action.kind == "shell" else ()
        reason = to_single_line(action.reason, 500)
        return self._client.request_approval(action.tool, action.detail, "\n".join(notes), reason, words)

    def _send_turn_prompt(self, turn: TurnContext) -> None:
        prompt = turn.build_prompt(include_introduction=not self._is_introduced)
        if not self._driver.can_read_schemas:
            prompt += prompts.format_gate_schemas(turn.turn_request)
        if self._needs_recap and (tail := self._client.read_transcript_tail(_MAX_RECAP_BYTES)):
            prompt = f"{prompt}\n{prompts.build_recap(tail)}"
        self._is_introduced = self._has_compacted = False  # a failed turn may not have delivered the introduction
        self._driver.run_turn(prompt)
        self._is_introduced, self._needs_recap = not self._has_compacted, False

    def _should_replace_conversation(self, error: TurnError, *, has_earlier_turns: bool) -> bool:
        """The built-in agent shortens its own history. A first request that is rejected would only be repeated."""
        if error.kind not in _CONVERSATION_FAILURES or self._config.agent.driver == "builtin":
            return False
        return has_earlier_turns or self._has_reported_usage

    def _retry_in_new_conversation(self, turn: TurnContext, error: TurnError) -> None:
        old_session_id = self._session_id
        self.log_message(f"quest: a new conversation replaces {old_session_id}. {error}")
        self._restart_driver(None)
        try:
            self._send_turn_prompt(turn)
        except TurnError as second_error:
            if old_session_id and second_error.kind == error.kind:  # so the old conversation was not the cause
                self.save_session(old_session_id)
                self._restart_driver(old_session_id)
            raise

    def _restart_driver(self, session_id: str | None) -> None:
        self._driver.close()
        self._config = replace(self._config, session_id=session_id)
        self._session_id, self._needs_recap, self._is_introduced = session_id, session_id is None, False
        self._driver = self._create_driver()

    def _create_builtin_driver(self, seat: SeatContext) -> AgentDriver:
        """The built-in agent runs in this process, and confines its own tools."""
        if problem := find_setup_problem(seat.agent, self._config.env):  # before `BuiltinDriver` imports its extra
            raise TurnError(problem, _classify_setup_problem(self._config))
        bench = Bench(self._config, self._confinement, (*seat.project.list_private_directories(), get_config_home()))
        history_path = seat.host_directory.parent / "conversation.json" if self._is_persistent else None
        return BuiltinDriver(bench, self, history_path)

    def _create_driver(self) -> AgentDriver:
        """The drivers are lazy imports, so that a host loads only the one that it uses."""
        if self._config.agent.driver == "builtin":
            return self._create_builtin_driver(self._seat)
        config = confine_agent(self._config, self._confinement) if self._confinement else self._config
        if config.agent.driver == "claude":
            has_sandbox = not config.is_sandboxed and find_command_sandbox_problem(config.env) is None
            return ClaudeDriver(replace(config, has_command_sandbox=has_sandbox), self)
        if config.agent.driver == "codex":
            return CodexDriver(config, self)
        return AcpDriver(config, self)


def _classify_setup_problem(config: DriverConfig) -> FailureKind:
    service = config.agent.service
    if service is None or not config.agent.model:
        return "model_unavailable"
    needs_key = service.key_variables and not service.base_url
    return "authentication" if needs_key and not find_api_key(service, config.env) else "agent_error"
