"""How a user describes a model, and the one seam that every kind of model stands behind."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, field_validator

from .jsonvalue import plain
from .messages import Message
from .spec import FieldError, Spec
from .usage import Usage

DEFAULT_MAX_TOKENS = 4096

# Request fields that Coterie fills in itself, and what to set in their place.
_RESERVED = {
    "model": "model",
    "messages": "prompt or examples",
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
    return plain(dict(sorted(settings.items())))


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

    api: Literal["openai-chat"] = Field(default="openai-chat", description="The protocol that it speaks.")
    name: str = Field(min_length=1, description="The model's name on that server.")
    base_url: str | None = Field(default=None, description="The server; by default the vendor's own.")
    api_key_env: str | None = Field(
        default=None, description="The variable that holds the key. No other key is sent to `base_url`."
    )
    price: Price | Mapping[str, float] | None = Field(default=None, description="Dollars a million tokens.")
    max_tokens: int | None = Field(
        default=None, gt=0, description="The reply cap for agents that set none; default 4096."
    )
    settings: Settings = Field(default={}, description="Request fields for every call, such as temperature.")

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
        return None if url is None else server_address(url)

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        # The value is not echoed: the likeliest mistake is to have pasted the key itself.
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
            raise ValueError("should be the name of an environment variable, such as LAB_KEY, not a key.")
        return name


def server_address(url: str) -> str:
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


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a model is asked, in no provider's terms."""

    agent: str
    system: str
    messages: Sequence[Message]
    tools: tuple[ToolSchema, ...] = ()
    # Tools stay listed when their use is off: providers tie caches and signed reasoning to the list.
    tools_off: bool = False
    output: dict[str, Any] | None = None
    max_tokens: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    cut: bool = False  # ended by the token cap


OnText = Callable[[str], None]


class Provider(ABC):
    """Something that answers requests."""

    label: str  # identifies the model in request hashes and traces, so it holds no key or address
    settings: Mapping[str, Any] = {}
    max_tokens: int | None = None  # the user's cap for this model
    default_max_tokens: int = DEFAULT_MAX_TOKENS

    def check(self) -> None:  # noqa: B027
        """Raise `ConfigError` if no call could work, as when a key is missing. Quick and offline."""

    async def prepare(self) -> None:  # noqa: B027
        """Get ready for a call. The time that this takes is not the call's."""

    def cost(self, usage: Usage) -> float | None:
        """Dollars for one call, or None if the price is unknown."""
        return None

    @abstractmethod
    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        """One whole reply and its usage, if reported, passing text on as it comes. Raises `ModelError`."""


ModelChoice = str | Model | Provider


def model_choice(value: Any) -> ModelChoice | None:
    if value is None or isinstance(value, str | Model | Provider):
        return value
    raise ValueError(f"should be a string such as 'local', or a Model, not {type(value).__name__}.")


ModelField = Annotated[ModelChoice | None, PlainValidator(model_choice), WithJsonSchema({"type": "string"})]
