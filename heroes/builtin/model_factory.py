"""Building the pydantic-ai model for an agent's settings."""

from collections.abc import Mapping

import httpx2
import pydantic_ai
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings
lazy from pydantic_ai.models.anthropic import AnthropicModel
lazy from pydantic_ai.models.google import GoogleModel
lazy from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
lazy from pydantic_ai.providers.anthropic import AnthropicProvider
lazy from pydantic_ai.providers.google import GoogleProvider
lazy from pydantic_ai.providers.openai import OpenAIProvider
lazy from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from bus.model_providers import PROVIDERS, find_api_key
from bus.specs import Agent

pydantic_ai.BANNER_ENABLED = False  # the banner makes a network request to check for updates

_HTTP_TIMEOUT = httpx2.Timeout(600, connect=10)
_PLACEHOLDER_KEY = "none"  # without a key, each SDK would read one from the environment
_ANONYMOUS_HEADERS = ("accept", "anthropic-beta", "anthropic-version", "content-", "host", "user-agent")


def build_model(agent: Agent, env: Mapping[str, str]) -> Model:
    """`agent` must have passed `find_setup_problem`. Retries are left to `RetryingModel`."""
    name, service = agent.model, agent.service
    assert name
    assert service
    key = find_api_key(service, env)
    url = service.base_url or env.get(PROVIDERS[service.provider].base_url_variable) or None
    client = httpx2.AsyncClient(timeout=_HTTP_TIMEOUT, event_hooks={"request": [] if key else [_strip_headers]})
    key = key or _PLACEHOLDER_KEY
    settings = ModelSettings(max_retries=0)
    if service.temperature is not None:
        settings["temperature"] = service.temperature
    if service.max_tokens:
        settings["max_tokens"] = service.max_tokens

    if service.provider == "google":
        google = GoogleProvider(api_key=key, base_url=url, http_client=client)
        return GoogleModel(name, provider=google, settings=settings)
    if service.provider == "anthropic":
        anthropic = AnthropicProvider(api_key=key, base_url=url, http_client=client)
        return AnthropicModel(name, provider=anthropic, settings=settings | ModelSettings(cache=True))
    if url is None or service.provider == "openai-responses":
        openai = OpenAIProvider(api_key=key, base_url=url, http_client=client)
        return OpenAIResponsesModel(name, provider=openai, settings=settings)
    compatible = OpenAICompatibleProvider(service.provider, api_key=key, base_url=url, http_client=client)
    return OpenAIChatModel(name, provider=compatible, settings=settings)


async def _strip_headers(request: httpx2.Request) -> None:
    """The SDKs also build headers from environment variables, such as ANTHROPIC_CUSTOM_HEADERS."""
    for name in list(request.headers):
        if not name.startswith(_ANONYMOUS_HEADERS):
            del request.headers[name]
