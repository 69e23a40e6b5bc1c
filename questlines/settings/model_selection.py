"""`model` and `agent_models`: selects the built-in agent's model, and the API key that it may be sent."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from bus.model_providers import PROVIDERS
from bus.specs import ModelService, Provider
from questlines.documents.field_types import CaseInsensitive, PositiveInteger, SingleLineText, StrippedText, is_http_url
from questlines.documents.validation import DocumentModel

SECRET_KEYS = ("api_key", "api_key_env")

_VENDORS: dict[str, Provider] = {"gemini": "google", "google": "google", "anthropic": "anthropic", "openai": "openai"}


def _validate_url(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("This is not an HTTP URL. Write it like http://localhost:8080/v1.")
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query:
        raise ValueError("This URL is stored with each run, so it cannot contain credentials or a query.")
    return url.rstrip("/")


def _resolve_provider_alias(name: Any) -> Any:
    return _VENDORS.get(name, name) if isinstance(name, str) else name


def _find_vendor(model_name: str) -> Provider | None:
    """Return the provider that the prefix of `model_name` names, as in `gemini/model`."""
    prefix, slash, _ = model_name.partition("/")
    return _VENDORS.get(prefix.lower()) if slash else None


ServiceUrl = Annotated[SingleLineText, AfterValidator(_validate_url)]


class ModelSettings(DocumentModel):
    provider: CaseInsensitive[Annotated[Provider, BeforeValidator(_resolve_provider_alias)]] | None = None
    name: SingleLineText | None = None
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: PositiveInteger | None = None
    base_url: ServiceUrl | None = None
    api_key: StrippedText = Field(default="", repr=False, exclude=True)
    api_key_env: StrippedText = Field(default="", exclude=True)

    @property
    def endpoint(self) -> tuple[Provider | None, str | None]:
        return self.provider, self.base_url

    def apply_overrides(self, overrides: Self) -> Self:
        """Return a copy with `overrides` applied. A change of provider resets `name` and `base_url`."""
        base_url = overrides.base_url or self.base_url
        vendor = None if base_url else _find_vendor(overrides.name or "")
        provider = overrides.provider or vendor or self.provider or ("openai-compatible" if base_url else None)
        resets = {"name": None, "base_url": None} if self.provider not in (None, provider) else {}
        return self.model_copy(update=resets | overrides.model_dump(exclude_none=True) | {"provider": provider})


def select_model(
    layers: Iterable[ModelSettings], user_entries: Mapping[tuple[str, ...], ModelSettings]
) -> tuple[str | None, ModelService | None]:
    """Merge `layers` into a model name and service. `user_entries` are from the user's file, by key path."""
    merged = reduce(ModelSettings.apply_overrides, layers, ModelSettings())
    if merged.provider is None or merged.name is None:
        return None, None
    base = ModelSettings().apply_overrides(user_entries[("model",)])
    # Only the user's file makes an endpoint trusted. A URL that only the project names gets no key.
    endpoints = {path: base.apply_overrides(entry).endpoint for path, entry in user_entries.items()}
    trusted = {path: entry for path, entry in user_entries.items() if endpoints[path] == merged.endpoint}
    default_variables = PROVIDERS[merged.provider].key_variables if trusted or not merged.base_url else ()
    key_path = next(((*path, "api_key") for path, entry in trusted.items() if entry.api_key), ())
    variables = next(((entry.api_key_env,) for entry in trusted.values() if entry.api_key_env), default_variables)
    service = ModelService(
        merged.provider,
        merged.base_url,
        merged.temperature,
        merged.max_tokens,
        key_path=key_path,
        key_variables=variables,
    )
    return _strip_vendor_prefix(merged.name, service), service


def _strip_vendor_prefix(name: str, service: ModelService) -> str:
    """A vendor's own API expects a name without the prefix. An OpenAI-compatible gateway needs the prefix."""
    vendor = _find_vendor(name)
    is_gateway = service.base_url and service.provider.startswith("openai")
    return name.partition("/")[2] if vendor and service.provider.startswith(vendor) and not is_gateway else name
