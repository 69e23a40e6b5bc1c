"""opencode's retries of a failed model call. It sleeps for any Retry-After, and sends nothing over ACP meanwhile."""

import asyncio
import time
from contextlib import suppress

from heroes.drivers.acp.dialects.opencode_server import SERVER_ERRORS, OpencodeServer
from heroes.drivers.acp.dialects.standard import ProviderFailure
from heroes.drivers.activity_reporter import classify_agent_error
from heroes.drivers.agent_process import JsonMessage, run_in_daemon_thread

MAX_TOTAL_DELAY_SECONDS = 60.0  # per model call
_MAX_ATTEMPTS = 10
_POLL_INTERVAL_SECONDS = 0.5


class OpencodeRetryMonitor:
    """Follows the retries of one prompt."""

    def __init__(self, server: OpencodeServer) -> None:
        self.latest_failure: ProviderFailure | None = None
        self._server = server
        self._attempt, self._total_delay_seconds = 0, 0.0

    async def wait_for_excessive_delay(self) -> ProviderFailure:
        while True:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            with suppress(*SERVER_ERRORS):  # the prompt's own request reports an exit
                request = run_in_daemon_thread(lambda: self._server.request_json("/session/status"))
                for status in (await asyncio.wrap_future(request)).values():
                    if status["type"] == "retry" and (failure := self._track_retry(status)):
                        return failure

    def _track_retry(self, status: JsonMessage) -> ProviderFailure | None:
        """Return the failure if the retries of its model call exceed a limit."""
        retry_at = status["next"] / 1000
        if self.latest_failure and self.latest_failure.retry_at == retry_at:
            return None
        if status["attempt"] <= self._attempt:  # another model call
            self._total_delay_seconds = 0.0
        self._attempt, delay_seconds = status["attempt"], retry_at - time.time()
        self._total_delay_seconds += delay_seconds
        # The HTTP status is not given. Where the text names no cause, a long Retry-After implies a limit.
        kind = classify_agent_error("opencode", status["message"]).kind
        is_limit = kind == "rate_limit" or (kind != "provider_unavailable" and delay_seconds > MAX_TOTAL_DELAY_SECONDS)
        self.latest_failure = ProviderFailure(status["message"], 429 if is_limit else 503, retry_at)
        is_excessive = self._total_delay_seconds > MAX_TOTAL_DELAY_SECONDS or self._attempt > _MAX_ATTEMPTS
        return self.latest_failure if is_excessive else None
