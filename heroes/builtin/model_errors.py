"""Classification of the exceptions that end a turn."""

import time

from pydantic_ai import exceptions as errors

from bus.errors import QuestError
from bus.failures import FailureKind
from bus.specs import Agent
from bus.system.project import get_config_home
from bus.text import replace_surrogates, to_single_line
from heroes.drivers.activity_reporter import MAX_ERROR_CHARACTERS
from heroes.drivers.base import TurnError

_SERVER_ERROR = "got an error from its model's server"
_CLASSIFICATIONS: dict[type[Exception], tuple[FailureKind, str]] = {  # the first matching class applies
    errors.ModelAuthenticationError: ("authentication", "had its key refused"),
    errors.ModelQuotaExceededError: ("billing", "has used up its quota"),
    errors.ModelRateLimitError: ("rate_limit", "has hit a rate limit"),
    errors.ModelNotFoundError: ("model_unavailable", "cannot use the model that it was given"),
    errors.ModelContextWindowExceededError: ("context_overflow", "has a prompt too long for its model"),
    errors.ModelConnectionError: ("provider_unavailable", "cannot reach its model's server"),
    errors.ModelServerError: ("provider_unavailable", _SERVER_ERROR),
    errors.ModelUnavailableError: ("provider_unavailable", _SERVER_ERROR),
    errors.ModelHTTPError: ("agent_error", _SERVER_ERROR),
    errors.OutputTokenLimitExceeded: ("agent_error", "had its response truncated; raise `model.max_tokens`"),
    errors.ToolRetriesExceeded: ("agent_error", "kept making malformed tool calls"),
    errors.UsageLimitExceeded: ("agent_error", "called its model too often in one turn"),
    errors.AgentRunError: ("agent_error", "got a response that it cannot use"),
    Exception: ("agent_error", "failed"),
}


def to_turn_error(agent: Agent, error: BaseException) -> TurnError:
    if isinstance(error, QuestError):
        return TurnError(str(error))
    kind, summary = next(value for error_type, value in _CLASSIFICATIONS.items() if isinstance(error, error_type))
    base_url = agent.service and agent.service.base_url
    if kind == "authentication" and base_url:
        summary += f" (a key is sent only to a `base_url` in {get_config_home() / 'config.json'})"
    model = f"{agent.model} at {base_url}" if base_url else agent.model
    message = f"{agent.name} ({model}) {summary}: {to_single_line(extract_server_message(error), MAX_ERROR_CHARACTERS)}"
    retry_after = getattr(error, "retry_after", None)
    return TurnError(replace_surrogates(message), kind, None if retry_after is None else time.time() + retry_after)


def extract_server_message(error: BaseException) -> str:
    match getattr(error, "body", None):
        case {"error": {"message": str(message)}} | {"message": str(message)}:
            return message
    return str(getattr(error, "message", error)).partition(" Consider ")[0] or repr(error)
