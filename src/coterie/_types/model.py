"""`Model`: how a user describes a model on a server."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, field_validator

from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import FieldError, Spec
from coterie._types.provider import Provider
from coterie._types.vendors import VENDORS, Api

# Request fields that Coterie fills in itself, and what to set in their place.
_RESERVED = {
    "model": "model",
    "messages": "prompt or examples",
    "input": "prompt",
    "system": "instructions",
    "instructions": "instructions",
    "tools": "tools",
    "tool_choice": "must_call",
    "response_format": "output",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "n": "several runs of the agent",
    "stream": "coterie.stream",
    "stream_options": "coterie.stream",
    "api_key": "api_key_env",
}


def _check_settings(settings: dict[str, Any]) -> Any:
    for name in sorted(settings.keys() & _RESERVED.keys()):
        raise ValueError(f"{name!r} cannot be a setting. Use {_RESERVED[name]} outside of settings.")
    return to_jsonable(dict(sorted(settings.items())))


Settings = Annotated[dict[str, Any], AfterValidator(_check_settings)]


class Price(Spec):
    """Dollars for a million tokens."""

    input: float = Field(ge=0, description="Input.")
    output: float = Field(ge=0, description="Output, reasoning included.")
    cached: float | None = Field(default=None, ge=0, description="Input read from a cache; default `input`.")
    cache_write: float | None = Field(
        default=None, ge=0, description="Input written to a cache; default `input`."
    )


class Model(Spec):
    """A model on a server of your choice. Raises `ConfigError` for a mistake in a field."""

    provider: str | None = Field(
        default=None, description="A model prefix, such as ollama, for its defaults."
    )
    api: Api | None = Field(
        default=None, description="The protocol; by default the provider's, or openai-chat."
    )
    name: str = Field(min_length=1, description="The model's name on that server.")
    base_url: str | None = Field(default=None, description="The server; by default the vendor's own.")
    api_key_env: str | None = Field(
        default=None, description="The variable that holds the key. No other key is sent to `base_url`."
    )
    price: Price | Mapping[str, float] | None = Field(default=None, description="Dollars a million tokens.")
    max_tokens: int | None = Field(
        default=None, gt=0, description="The reply cap for agents that set none; default 4096."
    )
    context_window: int | None = Field(
        default=None, gt=0, description="In tokens; by default the vendor's figure."
    )
    settings: Settings = Field(default={}, description="Request fields for every call, such as temperature.")
    fallback: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        default=None, description="The model to use when this one fails: a string or a Model."
    )
    retries: int | None = Field(
        default=None, ge=0, description="Of a failed request; 7, or 2 with a fallback."
    )
    concurrency: int | None = Field(
        default=None, gt=0, description="The most requests at once to its server; default 1,000."
    )
    requests_per_minute: float | None = Field(default=None, gt=0, description="The most to its server.")
    connect_timeout: float = Field(default=10, gt=0, description="Seconds to wait for a connection.")
    idle_timeout: float = Field(
        default=600, gt=0, description="Seconds to wait for the next piece of a reply."
    )
    cache: bool = Field(default=True, description="Whether to ask Anthropic to cache prompts.")

    @field_validator("provider")
    @classmethod
    def _check_provider(cls, provider: str | None) -> str | None:
        if provider is not None and provider.lower() not in VENDORS:
            raise ValueError(f"{provider!r:.60} is not known. {did_you_mean(provider, VENDORS)}")
        return provider and provider.lower()

    @field_validator("fallback")
    @classmethod
    def _check_fallback(cls, fallback: Any) -> Any:
        if not isinstance(fallback, str | Model | dict | None):
            raise ValueError("should be a model string or a Model.")
        return Model(**fallback) if isinstance(fallback, dict) else fallback

    @field_validator("price", mode="plain", json_schema_input_type=Price)
    @classmethod
    def _read_price(cls, price: Any) -> Price | None:
        if price is None or isinstance(price, Price):
            return price
        if not isinstance(price, Mapping):
            raise ValueError("should give dollars a million tokens, as in {input: 1.0, output: 4.0}.")
        try:
            return Price(**price)
        except FieldError as error:
            raise ValueError(error.cause) from None

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        return None if url is None else check_base_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        # The value is not echoed: the likeliest mistake is to have pasted the key itself.
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
            raise ValueError("should be the name of an environment variable, such as LAB_KEY, not a key.")
        return name


def check_base_url(url: str) -> str:
    """`url` without a trailing slash. Raises ValueError, without echoing it, if it cannot be a base URL."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ValueError("should be an address such as http://127.0.0.1:8000/v1.")
    if parts.username or parts.password or parts.query:
        raise ValueError("may not hold a password or a query. Name a key with api_key_env.")
    return url.rstrip("/")


ModelChoice = str | Model | Provider


def check_model_choice(value: Any) -> ModelChoice | None:
    if value is None or isinstance(value, str | Model | Provider):
        return value
    raise ValueError(f"should be a string such as 'local', or a Model, not {type(value).__name__}.")


ModelField = Annotated[
    ModelChoice | None, PlainValidator(check_model_choice), WithJsonSchema({"type": "string"})
]
