"""The ACP library's transport, over the pipes of an agent's process."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from heroes.drivers.acp.dialects.standard import AcpDialect
from heroes.drivers.activity_reporter import ActivityReporter
from heroes.drivers.agent_process import AgentProcess, JsonMessage
from heroes.drivers.base import DriverConfig


class AcpTransport:
    """Starts the agent, and passes its messages from the reader thread to an event loop."""

    def __init__(self, config: DriverConfig, dialect: AcpDialect, reporter: ActivityReporter) -> None:
        self.turn_usage: JsonMessage = {}  # of the latest turn; the library's models drop it
        self._queue: asyncio.Queue[JsonMessage | None] = asyncio.Queue()
        self._dialect, self._reporter = dialect, reporter
        config = replace(config, env={**dialect.build_environment(), **config.env})
        self.loop = asyncio.new_event_loop()
        self.agent_process = AgentProcess(
            config, dialect.build_arguments(), self._enqueue_message, self._handle_text, dialect.ignored_line_pattern
        )
        self.agent_process.exit_future.add_done_callback(lambda _: self._enqueue_message(None))

    def _enqueue_message(self, message: JsonMessage | None) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self._queue.put_nowait, message)

    def _handle_text(self, line: str) -> None:
        if self._dialect.retry_pattern and (match := self._dialect.retry_pattern.search(line)):
            self._reporter.report_error(match[1])
        else:
            self._reporter.log_notice(line)

    async def send(self, message: JsonMessage) -> None:
        self.agent_process.send_message(message)

    async def receive(self) -> JsonMessage | None:
        message = await self._queue.get()
        match message:
            case {"result": {"stopReason": _, "usage": dict(usage)}}:
                self.turn_usage = usage
        return message

    async def close(self) -> None:
        pass
