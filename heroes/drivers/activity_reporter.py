"""Formats an agent's activity and classifies its errors, in the same way for every vendor."""

import re
from typing import NamedTuple

from bus.failures import FailureKind
from bus.text import replace_surrogates, to_single_line
from heroes.drivers.base import AgentAction, DriverListener, PermissionDecision, TurnError

MAX_ERROR_CHARACTERS = 500
_MAX_EXCERPT_LINES = 20
_MAX_EXCERPT_CHARACTERS = 2000

type ErrorCode = int | str | None  # an HTTP status, or a protocol's own code


class _ErrorRule(NamedTuple):
    kind: FailureKind
    summary: str
    codes: tuple[ErrorCode, ...]
    pattern: str  # some agents forward only the text of their server's error, without its status


# The strings among the codes are Codex's. -32000 is ACP's "authentication required".
# 500 is not listed, since Gemini CLI gives that code to any error without a status.
_ERROR_RULES = (
    _ErrorRule(
        "conversation_busy",
        "cannot resume its conversation, which is open in another program; close it there",
        (),
        r"already has an active writer",
    ),
    _ErrorRule(
        "authentication",
        "is not logged in, or its login has expired",
        (401, -32000, "unauthorized"),
        r"\b401\b|unauthori[sz]ed|authenticat|api.key|not logged in|log ?in (?:again|required)",
    ),
    _ErrorRule(
        "rate_limit",
        "has hit a rate or usage limit",
        (429, "rateLimitExceeded", "usageLimitExceeded"),
        r"\b429\b|rate.?limit|too many requests|quota|usage.?limit",
    ),
    _ErrorRule(
        "model_unavailable",
        "cannot use the model that it was given",
        (404, "modelNotFound"),
        r"\bmodels?\b.*(?:not.found|not exist|not supported)|unknown model|entity was not found",
    ),
    _ErrorRule(
        "billing",
        "has a billing problem",
        (402, *(f"{scope}SpendLimitExceeded" for scope in ("apiKey", "project", "organization", "gateway"))),
        r"credit balance|payment required|spend.?limit",
    ),
    _ErrorRule(
        "context_overflow",
        "has exceeded its model's context window",
        ("contextWindowExceeded", "max_tokens"),  # the second is an ACP stop reason
        r"prompt is too long|maximum context length|input token count.*exceeds",
    ),
    _ErrorRule(
        "conversation_rejected",
        "had its conversation rejected",
        (400, 413, "badRequest"),
        r"(?:API error:|status|\"code\":) ?(?:400|413)\b|invalid_request_error|INVALID_ARGUMENT|invalid image"
        r"|no (?:conversation|rollout|previous sessions) found|invalid session identifier|session.{0,40}not.?found",
    ),
    _ErrorRule(
        "provider_unavailable",
        "got a server error from its provider",
        (502, 503, 504, 529, "serverOverloaded", "internalServerError"),
        r"overloaded|service unavailable|internal server error|(?:API error:|status) 5\d\d\b",
    ),
)


def classify_agent_error(agent_name: str, message: str, code: ErrorCode = None) -> TurnError:
    """Return an error that names the cause and quotes `message`. A known `code` takes precedence over the text."""
    excerpt = replace_surrogates(to_single_line(message, MAX_ERROR_CHARACTERS))
    rules = [rule for rule in _ERROR_RULES if code in rule.codes]
    rules += (rule for rule in _ERROR_RULES if re.search(rule.pattern, excerpt, re.IGNORECASE))
    rules.sort(key=lambda rule: rule.kind == "conversation_rejected")  # providers answer 400 for other causes too
    if rules:
        return TurnError(f"{agent_name} {rules[0].summary}: {excerpt}", rules[0].kind)
    return TurnError(f"{agent_name} failed: {excerpt}", "agent_error")


def _truncate_to_excerpt(text: str) -> str:
    excerpt = "\n".join(text[:_MAX_EXCERPT_CHARACTERS].splitlines()[:_MAX_EXCERPT_LINES])
    return excerpt if len(excerpt) >= len(text) else f"{excerpt}\n… ({len(text):,} characters in all)"


class ActivityReporter:
    def __init__(self, agent_name: str, listener: DriverListener) -> None:
        self._agent_name, self._listener = agent_name, listener
        self.is_starting = False  # during startup, a printed line may be an interactive prompt that blocks the agent

    def log_notice(self, text: str) -> None:
        self._log_entry(f"[{self._agent_name}] {text}")
        if self.is_starting:
            self.report_activity(f"starting: {text}")

    def report_activity(self, text: str) -> None:
        self._listener.report_activity(replace_surrogates(to_single_line(text)))

    def log_agent_text(self, text: str) -> None:
        if text := text.strip():
            self._log_entry(text)
            self.report_activity(text)

    def log_tool_call(self, action: AgentAction) -> None:
        target = ", ".join(action.paths) or action.detail
        line = f"$ {action.detail}" if action.kind == "shell" else f"{action.tool} {target}"
        self._log_entry(_truncate_to_excerpt(line.strip()))
        self.report_activity(line)

    def log_tool_output(self, output: str) -> None:
        if output := output.strip():
            self._log_entry("\n".join(f"  {line}" for line in _truncate_to_excerpt(output).splitlines()))

    def authorize_action(self, action: AgentAction) -> PermissionDecision:
        decision = self._listener.authorize_action(action)
        if not decision.allowed:
            self.log_notice(f"Denied {action.tool}. {decision.reason}".strip())
        return decision

    def report_error(self, message: str, code: ErrorCode = None, retry_at: float | None = None) -> TurnError:
        """Log and report an error. The caller raises the result, unless the agent is retrying."""
        error = classify_agent_error(self._agent_name, message, code)
        error.retry_at = retry_at
        self._log_entry(str(error))
        self._listener.report_error(str(error))
        return error

    def _log_entry(self, text: str) -> None:
        self._listener.log_message(f"{replace_surrogates(text)}\n")
