"""The conversation with an ACP agent: opening a session, and prompting in it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, cast

import acp
from acp import schema
from pydantic import ValidationError

from heroes.drivers.acp.client import AcpClient
from heroes.drivers.acp.dialects import create_dialect
from heroes.drivers.acp.dialects.standard import AcpDialect
from heroes.drivers.acp.transport import AcpTransport
from heroes.drivers.agent_process import AgentProcess
from heroes.drivers.base import DriverConfig, DriverListener, TurnError
from heroes.drivers.persistent import PersistentDriver

_MAX_PROMPTS_AFTER_DENIAL = 3
_CANCEL_TIMEOUT_SECONDS = 10
_STOP_REASON_MESSAGES = {
    "max_tokens": "its context is full",
    "max_turn_requests": "it reached its limit of steps in one turn",
    "refusal": "the model refused to continue",
    "cancelled": "it cancelled the turn",
}


class AcpDriver(PersistentDriver):
    """The event loop runs only inside `run_turn`. These attributes are replaced for each new process."""

    _dialect: AcpDialect
    _client: AcpClient
    _connection: acp.core.ClientSideConnection

    def __init__(self, config: DriverConfig, listener: DriverListener) -> None:
        super().__init__(config, listener)
        self._transport: AcpTransport | None = None

    def close(self) -> None:
        super().close()
        if self._transport:
            self._transport.loop.run_until_complete(self._connection.close())
            self._transport.loop.close()
            self._transport = None

    def _spawn_process(self, session_id: str | None) -> AgentProcess:
        self.close()
        self._dialect = create_dialect(self._config, self._listener)
        self._client = AcpClient(self._dialect, self._reporter)
        transport = self._transport = AcpTransport(self._config, self._dialect, self._reporter)

        async def connect_agent() -> None:
            self._connection = acp.connect_to_agent(cast(acp.Client, self._client), transport)

        self._run_request(connect_agent())
        return transport.agent_process

    def _open_session(self, process: AgentProcess, session_id: str | None) -> None:
        handshake = self._run_request(self._connection.initialize(acp.PROTOCOL_VERSION))
        capabilities = handshake.agent_capabilities or schema.AgentCapabilities()
        cwd, is_resumed, directories = str(self._config.workspace), session_id is not None, None
        if capabilities.session_capabilities and capabilities.session_capabilities.additional_directories:
            directories = [str(directory) for directory in self._config.writable_directories]
        if session_id is None:
            new_session = self._run_request(self._connection.new_session(cwd=cwd, additional_directories=directories))
            session_id, options = new_session.session_id, new_session.config_options
        elif capabilities.load_session:
            request = self._connection.load_session(cwd=cwd, session_id=session_id, additional_directories=directories)
            options = self._run_request(request).config_options
        else:
            raise TurnError(f"{self._config.agent.name} cannot load conversations.", "conversation_rejected")
        if (model := self._config.agent.model) and not self._dialect.has_model_argument:
            option = next((option for option in options or () if option.category == "model"), None)
            if option is None:
                raise self._reporter.report_error(f"it offers no choice of model, so {model} cannot be set", 404)
            self._run_request(
                self._connection.set_config_option(config_id=option.id, session_id=session_id, value=model)
            )
        mode = next((str(option.current_value) for option in options or () if option.category == "mode"), None)
        self._dialect.on_session_opened(process.pid, session_id, is_resumed, mode)
        self._save_session(session_id)

    def _run_prompt(self, process: AgentProcess, prompt: str) -> None:
        stop_reason = self._send_prompt(prompt)
        for _ in range(_MAX_PROMPTS_AFTER_DENIAL):
            if (denial_reason := self._client.denial_reason) is None:
                break
            stop_reason = self._send_prompt(f"That action was denied. {denial_reason}\nContinue without it.")
        if stop_reason != "end_turn":
            raise self._reporter.report_error(_STOP_REASON_MESSAGES[stop_reason], stop_reason)

    def _send_prompt(self, text: str) -> str:
        assert self._transport
        assert self._session_id
        self._transport.turn_usage = {}
        self._client.is_reporting_updates, self._client.denial_reason = True, None
        try:
            return self._run_request(self._prompt_until_stall(self._session_id, text)).stop_reason
        finally:
            self._dialect.on_turn_ended(self._transport.turn_usage)

    async def _prompt_until_stall(self, session_id: str, text: str) -> schema.PromptResponse:
        """Cancel the prompt if the agent waits for its provider, so that the coordinator does the waiting."""
        assert self._transport
        block = schema.TextContentBlock(type="text", text=text)
        response = asyncio.create_task(self._connection.prompt(session_id=session_id, prompt=[block]))
        stall = asyncio.create_task(self._dialect.wait_for_stall())
        try:
            await asyncio.wait([response, stall], return_when=asyncio.FIRST_COMPLETED)
            if response.done():
                return response.result()
            await self._connection.cancel(session_id=session_id)
            if not (await asyncio.wait([response], timeout=_CANCEL_TIMEOUT_SECONDS))[0]:
                self._transport.agent_process.close()
            self._client.flush_text()
            raise self._reporter.report_error(*stall.result())
        finally:
            response.cancel()
            stall.cancel()
            await asyncio.gather(response, stall, return_exceptions=True)

    def _run_request[T](self, request: Coroutine[Any, Any, T]) -> T:
        assert self._transport
        try:
            try:
                return self._transport.loop.run_until_complete(request)
            finally:
                self._client.flush_text()  # before an error is reported, since new activity would clear it
        except acp.RequestError as error:
            details = error.data.get("details", "") if isinstance(error.data, dict) else ""
            failure = self._dialect.parse_error(f"{error} {details}", error.code)  # an HTTP status, for Gemini
            raise self._reporter.report_error(*failure) from error
        except ValidationError as error:
            raise self._reporter.report_error(f"its reply does not follow the protocol: {error}") from error
        except ConnectionError as error:
            self._transport.agent_process.close()
            raise TurnError(self._transport.agent_process.exit_future.result()) from error
