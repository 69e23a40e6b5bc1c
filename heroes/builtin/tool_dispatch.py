"""Execution of one turn's tool calls, with logging and loop detection."""

import functools
import json
from collections.abc import Callable
from types import MethodType
from typing import Any

from pydantic_ai import Tool, ToolFailed

from bus.errors import QuestError
from bus.text import replace_surrogates
from heroes.builtin.authorization import ToolAuthorizer
from heroes.builtin.bench import MAX_RESULT_CHARACTERS, Bench, Proposal
from heroes.builtin.tools import load_tools
from heroes.drivers.activity_reporter import ActivityReporter
from heroes.drivers.base import AgentAction, DriverListener

_WARNING_REPEATS, _MAX_REPEATS = 2, 5
_REPEAT_WARNING = "\n[You have already made this call, with this result. Do something else, or check in.]"


class ToolCallDispatcher:
    def __init__(self, bench: Bench, listener: DriverListener, reporter: ActivityReporter) -> None:
        self._agent, self._reporter = bench.driver_config.agent, reporter
        self._authorizer = ToolAuthorizer(bench, listener)
        self._call_hashes: set[int] = set()
        self._repeat_count = 0  # consecutive calls whose arguments and result match an earlier call
        functions = load_tools(bench.tool_config)
        self.tools = [self._build_tool(name, MethodType(function, bench)) for name, function in functions.items()]

    def _build_tool(self, name: str, propose: Callable[..., Proposal]) -> Tool[Any]:
        @functools.wraps(propose)
        def call_tool(**arguments: Any) -> str:
            return self._execute_call(name, arguments, functools.partial(propose, **arguments))

        call_tool.__annotations__ = call_tool.__annotations__ | {"return": str}
        return Tool(call_tool, name=name, takes_ctx=False, sequential=True, strict=False)

    def _execute_call(self, name: str, arguments: dict[str, Any], propose: Callable[[], Proposal]) -> str:
        arguments_json = json.dumps(arguments, ensure_ascii=False, default=str)
        if name == "shell":
            self._reporter.log_tool_call(AgentAction("shell", name, arguments["command"]))
        else:  # the transcript omits the content of a write
            detail = str(arguments["path"]) if name == "repo_writer" else arguments_json
            self._reporter.log_tool_call(AgentAction("other", name, detail))
        try:
            failed, result = False, self._authorizer.authorize_and_execute(name, propose)
        except QuestError as error:
            failed, result = True, str(error)
        except Exception as error:  # such as a full disk, or a bug in a plugin tool
            failed, result = True, f"{type(error).__name__}: {error}"
        if len(result) > MAX_RESULT_CHARACTERS:
            result = f"{result[:MAX_RESULT_CHARACTERS]}\n[Truncated from {len(result):,} characters.]"
        self._reporter.log_tool_output(result)
        result = replace_surrogates(result) + self._detect_loop(name, hash((name, arguments_json, result)))
        if failed:
            raise ToolFailed(result)
        return result

    def _detect_loop(self, name: str, call_hash: int) -> str:
        """Return the warning to append to the result, if any. Raises QuestError to end the turn."""
        self._repeat_count = self._repeat_count + 1 if call_hash in self._call_hashes else 0
        self._call_hashes.add(call_hash)
        if self._repeat_count > _MAX_REPEATS:
            raise QuestError(f"{self._agent.name} is in a loop, repeating its calls of {name} with the same results")
        return _REPEAT_WARNING if self._repeat_count >= _WARNING_REPEATS else ""
