"""What the built-in agent needs to reach its model. Checking it imports no model library."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple

from bus.specs import Agent, ModelService, Provider
from bus.system.project import get_config_home


class ProviderInfo(NamedTuple):
    package: str
    key_variables: tuple[str, ...] = ()
    base_url_variable: str = ""


_OPENAI = ProviderInfo("openai", ("OPENAI_API_KEY",), "OPENAI_BASE_URL")
PROVIDERS: dict[Provider, ProviderInfo] = {
    "google": ProviderInfo("google.genai", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "GOOGLE_GEMINI_BASE_URL"),
    "anthropic": ProviderInfo("anthropic", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"),
    "openai": _OPENAI,
    "openai-responses": _OPENAI,
    "openai-compatible": ProviderInfo("openai"),
}


def find_setup_problem(agent: Agent, env: Mapping[str, str]) -> str | None:
    """Return what must be installed or set before `agent` can be used, or None."""
    service = agent.service
    if service is None or not agent.model:
        return (
            f"The agent '{agent.name}' has no model. Set `model.provider` and `model.name` "
            "in .crystl/config.json, or `model.base_url` and `model.name` for a server of your own."
        )
    if not all(map(_is_installed, ("pydantic_ai", PROVIDERS[service.provider].package))):
        return f"The agent '{agent.name}' is not installed. Install quest with its extra, as 'quest[agent]'."
    if service.key_variables and not service.base_url and not find_api_key(service, env):
        return (
            f"The agent '{agent.name}' has no key for {service.provider}. Set {' or '.join(service.key_variables)}, "
            f"or put `api_key` beside `provider` in `model` of {get_config_home() / 'config.json'}."
        )
    return None


def find_api_key(service: ModelService, env: Mapping[str, str]) -> str | None:
    keys = (_read_configured_key(service.key_path), *(env.get(name, "") for name in service.key_variables))
    return next(filter(None, map(str.strip, keys)), None)


def _read_configured_key(key_path: tuple[str, ...]) -> str:
    if not key_path:
        return ""
    try:
        value = json.loads((get_config_home() / "config.json").read_bytes())
        for key in key_path:
            value = value[key]
    except OSError, ValueError, LookupError, TypeError:  # the file has been edited since the run started
        return ""
    return value if isinstance(value, str) else ""


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package is missing
        return False
