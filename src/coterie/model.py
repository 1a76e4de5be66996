"""How a user describes a model, and the one seam that every kind of model stands behind."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, field_validator

from .errors import nearest
from .jsonvalue import encode, plain
from .messages import Message
from .spec import FieldError, Spec
from .usage import Usage
from .vendors import VENDORS, Api

DEFAULT_MAX_TOKENS = 4096
LONGEST_WAIT = 120.0  # seconds; a server that asks for more is not waited for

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
            raise ValueError(f"{provider!r:.60} is not known. {nearest(provider, VENDORS)}")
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


def size_of(request: Request) -> int:
    """In bytes."""
    texts = [request.system]
    for message in request.messages:
        texts += message.text, *(message.opaque or ())[1:]
        texts += (f"{each.id}{each.name}{each.arguments}" for each in message.calls)
        texts += (f"{each.id}{each.text}" for each in message.results)
    schemas = [each for each in (*request.tools, request.output) if each]
    return sum(len(text.encode()) for text in texts) + sum(len(encode(each)) for each in schemas)


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    cut: bool = False  # ended by the token cap
    paused: bool = False  # the server wants it sent back, to go on with it


OnText = Callable[[str], None]


class Provider(ABC):
    """Something that answers requests."""

    label: str  # identifies the model in request hashes and traces, so it holds no key or address
    settings: Mapping[str, Any] = {}
    max_tokens: int | None = None  # the user's cap for this model
    default_max_tokens: int = DEFAULT_MAX_TOKENS
    least_output = 1  # the lowest cap that it takes
    tool_tokens = 0  # the most that its server adds to a prompt to explain tools
    retries = 0
    is_real = False  # so `forbid_real_calls` stops it
    fallback: Provider | None = None

    def adapt(self, request: Request) -> Request:
        """An agent's request, with this model's own settings where the agent has none."""
        if not (self.settings or self.max_tokens):
            return request
        settings = {**self.settings, **request.settings}
        return replace(request, settings=settings, max_tokens=request.max_tokens or self.max_tokens)

    def window(self) -> int | None:
        """How many tokens of prompt and reply it holds, if that is known."""
        return None

    def warnings(self, request: Request) -> list[str]:
        """How this request may not do what its author expects."""
        return []

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Waits until a request may be sent, and is held until it is over."""
        return nullcontext()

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
