"""`Model`: how a user describes a model on a server."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    SecretStr,
    WithJsonSchema,
    field_serializer,
    field_validator,
    model_validator,
)

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import Spec
from coterie._types.media import Input, read_inputs
from coterie._types.own_provider import Provider
from coterie._types.price import Price, read_price
from coterie._types.secret import OrFunction, Secret, read_api_key, read_headers, read_key_command
from coterie._types.settings import check_settings, describe_wrong_number
from coterie._types.vendors import VENDORS, Api

# Mixed case is refused, since that is what a pasted key looks like.
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*|[a-z_]+")

Settings = Annotated[dict[str, Any], AfterValidator(check_settings)]


class Model(Spec):
    """A model on a server of your choice, with its key, price and limits.

    A string such as "ollama:qwen3" is enough where the vendor's defaults serve. Pass a `Model` in its place
    to change any of them.

    Args:
        name: The model's name on the server.
        provider: A model prefix, such as "ollama", whose address, key and protocol are the defaults.
        api: The protocol: "openai-chat", "openai-responses" or "anthropic".
        base_url: The server's address.
        region: For "bedrock" and "vertex", the cloud's region. By default the environment gives it.
        project: For "vertex", the Google Cloud project. By default the environment gives it.
        api_key_env: The name of the environment variable that holds the key.
        api_key: The key, or a function, sync or async, that returns it. A function is asked for each
            attempt, and once more if the server refuses its answer.
        api_key_command: A command that prints the key, as a text or a list of words. No shell reads it.
        headers: Further headers for every request. Each value may be a function, and so may the whole.
        price: Dollars for a million tokens, such as `{"input": 1.0, "output": 4.0}`. See `Price`.
        max_tokens: The cap on a reply's tokens, for agents that set none.
        context_window: How many tokens of prompt and reply the model can hold.
        inputs: What it takes, of "text", "image" and "pdf". This is known for the large vendors' models, and
            any other takes only text by default.
        settings: Further fields for every request, such as `{"temperature": 0}`.
        fallback: The model to use when this one fails, as a string, a `Model` or a `Provider`.
        retries: How often a failed request is sent again.
        concurrency: The most requests to have open at once on its server.
        requests_per_minute: The most requests to send to its server in a minute.
        connect_timeout: The seconds to wait for a connection.
        idle_timeout: The seconds to wait for the next piece of a reply.
        cache: Whether to pay to write prompts to the vendor's cache, where later calls are likely to gain.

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
    region: str | None = Field(default=None, description="The region, for bedrock and vertex.")
    project: str | None = Field(default=None, description="The Google Cloud project, for vertex.")
    api_key_env: str | None = Field(
        default=None, description="The variable that holds the key. No other key is sent to `base_url`."
    )
    api_key: OrFunction[str] | SecretStr | Secret | None = Field(
        default=None, description="The key, or a function that returns it. It is for Python alone."
    )
    api_key_command: str | Sequence[str] | Secret | None = Field(
        default=None, description="A command that prints the key. It is run again when the key expires."
    )
    headers: OrFunction[Mapping[str, OrFunction[str] | SecretStr]] | Secret | None = Field(
        default=None, description="Further headers for every request. Their values are never stored."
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
    inputs: Sequence[Input] | None = Field(
        default=None, description="What it takes, of text, image and pdf, where that is not known."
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
    cache: bool = Field(default=True, description="Whether to pay to write prompts to a vendor's cache.")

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
        if not isinstance(fallback, str | Model | Provider | None):
            raise ValueError("should be a model string, a Model or a Provider.")
        return fallback

    @field_validator("price", mode="plain", json_schema_input_type=Price)
    @classmethod
    def _check_price(cls, price: Any) -> Price | None:
        return read_price(price)

    @field_validator("inputs", mode="before")
    @classmethod
    def _check_inputs(cls, inputs: Any) -> Any:
        return read_inputs(inputs)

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

    @field_validator("api_key", mode="plain", json_schema_input_type=str)
    @classmethod
    def _check_api_key(cls, key: Any) -> Secret | None:
        return read_api_key(key)

    @field_validator("api_key_command", mode="plain", json_schema_input_type=str | list[str])
    @classmethod
    def _check_api_key_command(cls, command: Any) -> Secret | None:
        return read_key_command(command)

    @field_validator("headers", mode="plain", json_schema_input_type=dict[str, str])
    @classmethod
    def _check_headers(cls, headers: Any) -> Secret | None:
        return read_headers(headers)

    @field_serializer("api_key", "api_key_command", "headers", when_used="json-unless-none")
    def _hide_secret(self, secret: Secret) -> str:
        return repr(secret)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        keys = [name for name in ("api_key_env", "api_key", "api_key_command") if getattr(self, name)]
        if len(keys) > 1:
            raise ValueError(f"give only one of {' and '.join(keys)}.")
        if self.region and self.provider not in ("bedrock", "vertex"):
            raise ValueError("region is only for the providers bedrock and vertex.")
        if self.project and self.provider != "vertex":
            raise ValueError("project is only for the provider vertex.")
        return self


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
    if not is_http_url(url):
        raise ValueError("should be an address such as http://127.0.0.1:8000/v1.")
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        raise ValueError("may not hold a password or a query. Name a key with api_key_env.")
    return url.rstrip("/")


def is_http_url(url: str) -> bool:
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
    raise ValueError(
        f"should be a string such as 'local', a Model or a Provider, not {type(value).__name__}."
    )


# This is the type of a spec's `model` field.
ModelField = Annotated[
    ModelChoice | None, PlainValidator(check_model_choice), WithJsonSchema({"type": "string"})
]
