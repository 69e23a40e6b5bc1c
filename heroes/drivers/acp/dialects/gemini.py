"""The dialect of Gemini CLI."""

import re
import time
from dataclasses import replace
from pathlib import Path

import msgspec
from acp import schema

from heroes.drivers.acp.dialects.gemini_recording import GeminiRecording
from heroes.drivers.acp.dialects.standard import AcpDialect, ProviderFailure
from heroes.drivers.agent_process import JsonMessage
from heroes.drivers.base import AgentAction, DriverConfig

# Greedy, so that a directory whose name contains the delimiter is never shown truncated.
_COMMAND_CONTEXT = re.compile(r"\[in (.*)\](?: \((.*)\))?|\[current working directory .*?\](?: \((.*)\))?", re.DOTALL)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNIT_SECONDS)})")
_RESET_DELAY = re.compile(rf"(?i:resets?|retry|try again) (?:after|in) ((?:{_DURATION_PART.pattern}[a-z]*,? ?)+)")


class GeminiDialect(AcpDialect):
    has_model_argument = True
    is_title_command = True
    # It buffers stderr until it exits, so retries are read from its debug log, whose other lines are dropped.
    ignored_line_pattern = re.compile(r"\[\S+Z\] \[\w+\] (?!Attempt \d+ failed)|[\s}]")
    retry_pattern = re.compile(r"\[WARN\] (Attempt \d+ failed.*Retrying.*)")

    _recording: GeminiRecording  # set when the session opens
    _unpriced_tokens = 0  # reported over ACP, and not yet found in the recording

    def build_arguments(self) -> list[str]:
        model = [f"--model={self._config.agent.model}"] if self._config.agent.model else []
        return [*model, *(f"--include-directories={directory}" for directory in self._config.writable_directories)]

    def build_environment(self) -> dict[str, str]:
        trust_variables = {"GEMINI_CLI_TRUST_WORKSPACE": "true"} if _has_inherited_trust(self._config) else {}
        return {"GEMINI_DEBUG_LOG_FILE": "/dev/stderr", **trust_variables}

    def on_session_opened(self, pid: int, session_id: str, is_resumed: bool, mode: str | None) -> None:
        self._recording = GeminiRecording(_get_gemini_directory(self._config), session_id)

    def refine_action(self, action: AgentAction, call: schema.ToolCallUpdate) -> AgentAction:
        """A command's directory and description are only in the text of its call."""
        match action.kind, call.content:
            case "shell", [schema.ContentToolCallContent(content=schema.TextContentBlock(text=text)), *_]:
                if context := _COMMAND_CONTEXT.fullmatch(text.removesuffix(" [background]")):
                    directory = self.resolve_directory(context[1] or "")
                    return replace(action, directory=directory, reason=context[2] or context[3] or "")
                return replace(action, reason=text)
        return action

    def parse_error(self, message: str, code: int) -> ProviderFailure:
        """ACP drops the error's `retryDelay`, so only its prose has the reset time."""
        if not (delay := _RESET_DELAY.search(message)):
            return ProviderFailure(message, code)
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_PART.findall(delay[1]))
        return ProviderFailure(message, code, time.time() + seconds)

    def on_usage_updated(self, tokens: int, cost: float | None) -> None:
        self._listener.record_usage(tokens)  # one update per model call, with that call's input plus output
        self._unpriced_tokens += tokens

    def on_tool_call_started(self) -> None:
        self._record_costs()

    def on_turn_ended(self, usage: JsonMessage) -> None:
        if tokens := usage.get("thoughtTokens"):
            self._listener.record_usage(tokens)
        self._record_costs()
        if self._unpriced_tokens > 0:
            self._listener.record_usage(0, None)
        self._unpriced_tokens = 0

    def _record_costs(self) -> None:
        """Each call is priced separately, since the rate depends on its model and on the size of its input."""
        for call in self._recording.read_new_calls():
            self._unpriced_tokens -= call.tokens.input + call.tokens.output
            self._listener.record_usage(0, call.compute_cost())


def _get_gemini_directory(config: DriverConfig) -> Path:
    return Path(config.env.get("GEMINI_CLI_HOME") or config.env.get("HOME") or Path.home(), ".gemini")


def _has_inherited_trust(config: DriverConfig) -> bool:
    """Whether the workspace is a worktree of a checkout that Gemini trusts. It ignores GEMINI.md in untrusted paths."""
    try:
        rules_path = _get_gemini_directory(config) / "trustedFolders.json"
        rules = msgspec.json.decode(rules_path.read_bytes(), type=dict[str, str])
        checkout = Path(config.env["QUEST_CHECKOUT"])
    except KeyError, OSError, msgspec.DecodeError:
        return False

    def find_rule(directory: Path) -> str | None:
        for path, rule in sorted(rules.items(), key=lambda item: -len(item[0])):
            rule_root = Path(path).parent if rule == "TRUST_PARENT" else Path(path)
            if directory.resolve().is_relative_to(rule_root.resolve()):
                return rule
        return None

    return find_rule(config.workspace) is None and find_rule(checkout) in ("TRUST_FOLDER", "TRUST_PARENT")
