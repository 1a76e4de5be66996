"""`Model` and `Price`: how a user describes a model on a server, and what it costs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, field_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import FieldError, Spec
from coterie._types.provider import Provider
from coterie._types.settings import check_settings, describe_wrong_number
from coterie._types.vendors import VENDORS, Api

# Mixed case is refused, since that is what a pasted key looks like.
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*|[a-z_]+")

Settings = Annotated[dict[str, Any], AfterValidator(check_settings)]


class Price(Spec):
    """What a model costs, in dollars for a million tokens.

    Give it to `Model` as a mapping with these keys. `Model.price` then holds a `Price`.

    Args:
        input: The price of input tokens.
        output: The price of output tokens, including reasoning.
        cached: The price of input that is read from the provider's cache. By default it is `input`.
        cache_write: The price of input that is written to that cache. By default it is `input`.

    Raises:
        ConfigError: If `input` or `output` is missing, or a price is negative.

    Example:
        ```python
        from coterie import Model

        model = Model(provider="vllm", name="qwen3", price={"input": 0.2, "output": 0.8})
        print(model.price)
        ```
    """

    input: float = Field(ge=0, description="The price of input tokens.")
    output: float = Field(ge=0, description="The price of output tokens, including reasoning.")
    cached: float | None = Field(
        default=None, ge=0, description="The price of input read from a cache. By default it is `input`."
    )
    cache_write: float | None = Field(
        default=None, ge=0, description="The price of input written to a cache. By default it is `input`."
    )


class Model(Spec):
    """A model on a server of your choice, with its key, price and limits.

    A string such as "ollama:qwen3" is enough where the vendor's defaults serve. Pass a `Model` in its place
    to change any of them.

    Args:
        name: The model's name on the server.
        provider: A model prefix, such as "ollama", whose address, key and protocol are the defaults.
        api: The protocol: "openai-chat", "openai-responses" or "anthropic".
        base_url: The server's address.
        api_key_env: The name of the environment variable that holds the key.
        price: Dollars for a million tokens, such as `{"input": 1.0, "output": 4.0}`. See `Price`.
        max_tokens: The cap on a reply's tokens, for agents that set none.
        context_window: How many tokens of prompt and reply the model can hold.
        settings: Further fields for every request, such as `{"temperature": 0}`.
        fallback: The model to use when this one fails, as a string or a `Model`.
        retries: How often a failed request is sent again.
        concurrency: The most requests to have open at once on its server.
        requests_per_minute: The most requests to send to its server in a minute.
        connect_timeout: The seconds to wait for a connection.
        idle_timeout: The seconds to wait for the next piece of a reply.
        cache: Whether to ask Anthropic to cache prompts.

    Raises:
        ConfigError: If a field is unknown, missing or invalid.

    Example:
        ```python
        from coterie import Agent, Model

        lab_model = Model(
            name="qwen3",
            base_url="http://127.0.0.1:8000/v1",
            api_key_env="LAB_KEY",
            settings={"temperature": 0},
        )
        poet = Agent("poet", "Answer in one line.", model=lab_model)
        ```
    """

    provider: str | None = Field(
        default=None, description="A model prefix, such as ollama, whose defaults to use."
    )
    api: Api | None = Field(
        default=None, description="The protocol. By default it is the provider's, or else openai-chat."
    )
    name: str = Field(min_length=1, description="The model's name on the server.")
    base_url: str | None = Field(
        default=None, description="The server's address. By default it is the vendor's own."
    )
    api_key_env: str | None = Field(
        default=None, description="The variable that holds the key. No other key is sent to `base_url`."
    )
    price: Price | Mapping[str, float] | None = Field(
        default=None, description="The price, in dollars for a million tokens."
    )
    max_tokens: int | None = Field(
        default=None, gt=0, description="The cap on a reply, for agents that set none. By default it is 4096."
    )
    context_window: int | None = Field(
        default=None, gt=0, description="The tokens that the model can hold. By default, the vendor's figure."
    )
    settings: Settings = Field(default={}, description="Request fields for every call, such as temperature.")
    fallback: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        default=None, description="The model to use when this one fails: a string or a Model."
    )
    retries: int | None = Field(
        default=None, ge=0, description="How often to retry a request. By default 7, or 2 with a fallback."
    )
    concurrency: int | None = Field(
        default=None, gt=0, description="The most requests at once to its server. By default it is 1,000."
    )
    requests_per_minute: float | None = Field(
        default=None, gt=0, description="The most requests to send to its server in a minute."
    )
    connect_timeout: float = Field(default=10, gt=0, description="The seconds to wait for a connection.")
    idle_timeout: float = Field(
        default=600, gt=0, description="The seconds to wait for the next piece of a reply."
    )
    cache: bool = Field(default=True, description="Whether to ask Anthropic to cache prompts.")

    @field_validator("provider")
    @classmethod
    def _check_provider(cls, provider: str | None) -> str | None:
        if provider is None:
            return None
        if provider.lower() not in VENDORS:
            raise ValueError(f"{provider!r:.60} is not known. {did_you_mean(provider, VENDORS)}")
        return provider.lower()

    @field_validator("fallback")
    @classmethod
    def _check_fallback(cls, fallback: Any) -> Any:
        if isinstance(fallback, dict):
            return Model(**fallback)
        if not isinstance(fallback, str | Model | None):
            raise ValueError("should be a model string or a Model.")
        return fallback

    @field_validator("price", mode="plain", json_schema_input_type=Price)
    @classmethod
    def _check_price(cls, price: Any) -> Price | None:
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
    def _check_base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        return check_base_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _check_api_key_env(cls, name: str | None) -> str | None:
        # The value is not echoed: the likeliest mistake is to have pasted the key itself.
        if name is not None and not _VARIABLE_NAME.fullmatch(name):
            raise ValueError("should be the name of an environment variable, such as LAB_KEY, not a key.")
        return name


def refuse_wrong_numbers(model: object) -> None:
    """Raise `ConfigError` if a `Model`, or a fallback of it, has a setting that is a mistyped number."""
    while isinstance(model, Model):
        problem = describe_wrong_number(model.settings)
        if problem:
            raise ConfigError(f"Model {model.name!r}: settings: {problem}")
        model = model.fallback


def check_base_url(url: str) -> str:
    """Return a server's address without a trailing slash.

    Raise ValueError if it cannot be a base URL. The message does not repeat it, since it may hold a password.
    """
    url = url.strip()
    if not _is_http_url(url):
        raise ValueError("should be an address such as http://127.0.0.1:8000/v1.")
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        raise ValueError("may not hold a password or a query. Name a key with api_key_env.")
    return url.rstrip("/")


def _is_http_url(url: str) -> bool:
    if not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # The host or the port is malformed.
        return False


# Users may pass any of these as `model=`.
ModelChoice = str | Model | Provider


def check_model_choice(value: Any) -> ModelChoice | None:
    """Return the value of a `model=` argument as it is, or raise ValueError if it is of the wrong type."""
    if value is None or isinstance(value, str | Model | Provider):
        return value
    raise ValueError(f"should be a string such as 'local', or a Model, not {type(value).__name__}.")


# This is the type of a spec's `model` field.
ModelField = Annotated[
    ModelChoice | None, PlainValidator(check_model_choice), WithJsonSchema({"type": "string"})
]
