"""The base of the drivers for long-lived agents: one process at a time, and one conversation across restarts."""

from abc import ABC, abstractmethod

from heroes.drivers.activity_reporter import ActivityReporter, classify_agent_error
from heroes.drivers.agent_process import AgentProcess
from heroes.drivers.base import DriverConfig, DriverListener, TurnError


class PersistentDriver(ABC):
    can_read_schemas = True

    def __init__(self, config: DriverConfig, listener: DriverListener) -> None:
        self._config, self._listener, self._session_id = config, listener, config.session_id
        self._reporter = ActivityReporter(config.agent.name, listener)
        self._process: AgentProcess | None = None
        self._has_failed_resume = False

    @abstractmethod
    def _spawn_process(self, session_id: str | None) -> AgentProcess: ...

    @abstractmethod
    def _open_session(self, process: AgentProcess, session_id: str | None) -> None:
        """Complete the handshake, and resume `session_id` or start a new conversation."""

    @abstractmethod
    def _run_prompt(self, process: AgentProcess, prompt: str) -> None:
        """Send `prompt`, and wait for the end of the turn."""

    def run_turn(self, prompt: str) -> None:
        if not (self._process and self._process.is_alive):
            self.close()
            self._reporter.report_activity("starting")
            self._reporter.is_starting = True
            self._process = self._start_agent()
            self._reporter.is_starting = False
        self._reporter.report_activity("thinking")
        self._run_prompt(self._process, prompt)

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _start_agent(self) -> AgentProcess:
        process = self._process = self._spawn_process(self._session_id)
        try:
            with process.guard_startup():
                self._open_session(process, self._session_id)
        except TurnError as error:
            if self._session_id and error.kind == "agent_error":
                # An agent that has lost the conversation may only print that, and exit.
                error.kind = classify_agent_error(self._config.agent.name, str(error)).kind
                if self._has_failed_resume and error.kind == "agent_error":
                    error.kind = "conversation_rejected"
                self._has_failed_resume = True
            raise
        self._has_failed_resume = False
        return process

    def _save_session(self, session_id: str) -> None:
        if session_id != self._session_id:
            self._session_id = session_id
            self._listener.save_session(session_id)
