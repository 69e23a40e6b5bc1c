"""Model requests, with retries of transient errors and usage reporting."""

import random
from contextlib import suppress
from typing import Any

from pydantic_ai.capabilities import TRANSIENT_MODEL_ERRORS
from pydantic_ai.exceptions import ModelAPIError, ModelContextWindowExceededError, ModelRateLimitError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from bus.specs import Agent
from heroes.builtin.model_errors import extract_server_message, to_turn_error
from heroes.drivers.activity_reporter import ActivityReporter
from heroes.drivers.base import DriverListener

_MAX_RATE_LIMIT_ATTEMPTS = 7  # the delay doubles from 1 s, so the attempts outlast a per-minute limit
_MAX_ATTEMPTS = 3
_MAX_DELAY_SECONDS = 120


class RetryingModel(WrapperModel):
    def __init__(self, model: Model, agent: Agent, listener: DriverListener) -> None:
        super().__init__(model)
        self._agent, self._listener, self._reporter = agent, listener, ActivityReporter(agent.name, listener)

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        is_transient = retry_if_exception_type(TRANSIENT_MODEL_ERRORS)
        retrying = AsyncRetrying(
            retry=is_transient, wait=_get_delay, stop=_should_stop, before_sleep=self._report_retry, reraise=True
        )
        try:
            response: ModelResponse = await retrying(super().request, *args, **kwargs)
        except ModelAPIError as error:
            if error.provider_error_type == "exceed_context_size_error":  # llama.cpp's, unknown to pydantic-ai
                raise ModelContextWindowExceededError(self.model_name, extract_server_message(error)) from error
            raise
        cost: float | None = None
        with suppress(LookupError, ValueError):  # the model has no known price
            cost = float(response.cost().total_price)
        self._listener.record_usage(response.usage.total_tokens, cost)
        self._reporter.log_agent_text(response.text or "")
        return response

    def _report_retry(self, state: RetryCallState) -> None:
        message = f"{to_turn_error(self._agent, _get_error(state))} (retrying in {state.upcoming_sleep:.0f} s)"
        self._listener.log_message(message)
        self._listener.report_error(message)


def _get_error(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None
    return error


def _get_delay(state: RetryCallState) -> float:
    retry_after: float | None = getattr(_get_error(state), "retry_after", None)
    return 2.0 ** (state.attempt_number - 1) * random.uniform(1, 1.25) if retry_after is None else retry_after


def _should_stop(state: RetryCallState) -> bool:
    max_attempts = _MAX_RATE_LIMIT_ATTEMPTS if isinstance(_get_error(state), ModelRateLimitError) else _MAX_ATTEMPTS
    return state.attempt_number >= max_attempts or state.upcoming_sleep > _MAX_DELAY_SECONDS
