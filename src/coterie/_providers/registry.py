"""Turn a user's choice of model into the provider that answers for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.usage import Usage
from coterie._providers.own import OwnProvider, OwnWrapper
from coterie._providers.recorded import Absent, model_to_json
from coterie._providers.remote import RemoteProvider
from coterie._providers.transport.http import ConnectionPool
from coterie._types.bound_provider import NO_SETTINGS, BoundProvider
from coterie._types.model import Model, ModelChoice
from coterie._types.own_provider import Wrapper, own_name
from coterie._types.provider import OnText, Reply, Request
from coterie._types.vendors import VENDORS

if TYPE_CHECKING:
    from coterie._providers.recorder import Recorder

PREFIXES = ("local", *VENDORS)
MAX_FALLBACKS = 5
_OTHER_PREFIXES = {
    "google": "gemini",
    "vertex_ai": "vertex",
    "together_ai": "together",
    "x-ai": "xai",
    "mistralai": "mistral",
    "ollama_chat": "ollama",
    "hosted_vllm": "vllm",
    "lm_studio": "lmstudio",
}

# A provider that can price this usage can price any.
_SAMPLE_USAGE = Usage(calls=1, input_tokens=1, output_tokens=1)


def parse_model(text: str, named: Mapping[str, Model]) -> Model | str:
    """Read a model string, such as "openai:gpt-5" or "local".

    Args:
        text: The string.
        named: The models that a team file defines. Their names come before any prefix.

    Returns:
        A `Model`, or for a local model the name after "local:", which is empty for the default one.

    Raises:
        ConfigError: If the prefix is unknown, or the name is missing.
    """
    if text in named:
        return named[text]
    prefix, colon, name = text.partition(":")
    prefix = prefix.strip().lower()
    name = name.strip()
    if prefix == "local":
        return name
    if prefix not in PREFIXES:
        _refuse_other_spelling(text)
        message = f"Unknown model {text!r:.100}. {did_you_mean(prefix, [*named, *PREFIXES])}"
        if not colon and not named:
            message += " A model is written as 'local', or as in 'openai:NAME'."
        raise ConfigError(message)
    # llama.cpp serves one model, whatever it is called, so it alone needs no name.
    if not name and prefix != "llamacpp":
        raise ConfigError(f"The model {text!r} lacks a name. Write it as '{prefix}:NAME'.")
    return Model(provider=prefix, name=name or "default")


def _refuse_other_spelling(text: str) -> None:
    """Raise `ConfigError` for a model that is named as LiteLLM and OpenRouter do, such as "openai/gpt-4o"."""
    vendor, slash, name = text.strip().partition("/")
    prefix = _OTHER_PREFIXES.get(vendor.lower(), vendor.lower())
    if slash and prefix in VENDORS:
        raise ConfigError(
            f"Unknown model {text!r:.100}. Put a colon after the provider, as in {f'{prefix}:{name}'!r:.100}."
        )


class _Entry(NamedTuple):
    """A provider, and the choice that it was made for. Holding the choice stops its `id` being reused."""

    choice: ModelChoice
    provider: BoundProvider


class ProviderRegistry:
    """Makes each provider of a run once, and keeps what has been checked about it.

    Args:
        default: The model of an agent that names none.
        named: The models that a team file defines, by name.
        pool: The connections that the providers use. By default they have their own.
    """

    # How many `forbid_real_calls()` blocks are open in this process.
    real_calls_forbidden: ClassVar[int] = 0
    # While a `recording()` block is open in this process, this stands between runs and their models.
    recorder: ClassVar[Recorder | None] = None

    def __init__(self, default: str, named: Mapping[str, Model], pool: ConnectionPool | None = None) -> None:
        self._default = default
        self._named = named
        self._pool = pool or ConnectionPool()
        # A model string is its own key. Any other choice is filed under its `id`.
        self._entries: dict[str | int, _Entry] = {}
        self._checked: set[BoundProvider] = set()
        self._priced: set[BoundProvider] = set()

    @property
    def size(self) -> int:
        """How many choices of model it holds a provider for."""
        return len(self._entries)

    def provider(self, choice: ModelChoice | None) -> BoundProvider:
        """Return the provider for a choice of model. This needs no key or network, so replays use it too."""
        if choice is None or choice == "":
            choice = self._default
        key = choice if isinstance(choice, str) else id(choice)
        if key not in self._entries:
            self._entries[key] = _Entry(choice, self._create(choice))
        provider = self._entries[key].provider
        return self.recorder.wrap(provider) if self.recorder else provider

    def choice_for(self, label: str) -> ModelChoice | None:
        """Return the latest choice of model that led to a provider with this label."""
        for entry in reversed(self._entries.values()):
            if entry.provider.label == label:
                return entry.choice
        return None

    def check(self, provider: BoundProvider, *, priced: bool = False) -> None:
        """Raise `ConfigError` if the provider, or a fallback of it, cannot or may not be called.

        With `priced`, each of them must also have a known price.
        """
        if provider.fallback:
            self.check(provider.fallback, priced=priced)
        if priced:
            self.check_price(provider)
        if ProviderRegistry.real_calls_forbidden and provider.is_real:
            raise ConfigError(f"A call to {provider.label} was stopped by forbid_real_calls().")
        if provider not in self._checked:
            provider.check()
            self._checked.add(provider)

    def check_price(self, provider: BoundProvider) -> None:
        """Raise `ConfigError` if the provider cannot be held to a budget in dollars."""
        if provider not in self._priced:
            self.require_price(provider)
            self._priced.add(provider)

    @staticmethod
    def require_price(provider: BoundProvider, settings: Mapping[str, Any] = NO_SETTINGS) -> None:
        """Do as `check_price` does, for a provider that no registry keeps or for one request's settings."""
        if provider.cost(_SAMPLE_USAGE, {**provider.settings, **settings}) is None:
            tier = " at that service_tier or speed" if provider.cost(_SAMPLE_USAGE) is not None else ""
            raise ConfigError(
                f"A budget in dollars needs the price of {provider.label}{tier}, which is not known. Give "
                "the model a `price`, such as {input: 1.0, output: 4.0}, or cap tokens or calls instead."
            )

    async def close(self) -> None:
        """Close the connections of every provider that was made here."""
        await self._pool.close()

    def _create(self, choice: ModelChoice, fallback_depth: int = 0) -> BoundProvider:
        """Make the provider for a model, with its chain of fallbacks."""
        model = parse_model(choice, self._named) if isinstance(choice, str) else choice
        if isinstance(model, str):
            # This is imported here so that a program with no local model does not pay for it.
            from coterie._providers.local.provider import EmbeddedProvider

            return EmbeddedProvider(model, self._pool)
        if isinstance(model, Absent):
            return self._create_absent(model, fallback_depth)

        if fallback_depth > MAX_FALLBACKS:
            raise ConfigError(f"The fallbacks of {model.name} are circular, or over {MAX_FALLBACKS} deep.")
        fallback = None
        if model.fallback:
            fallback = self._create(model.fallback, fallback_depth + 1)
        if isinstance(model, Model):
            return RemoteProvider(model, self._pool, fallback=fallback, fallback_depth=fallback_depth)
        if isinstance(model, Wrapper):
            own_name(model)  # This refuses one that was given no model.
            return OwnWrapper(model, self._create(model.wrapped, fallback_depth), fallback)
        return OwnProvider(model, fallback)

    def _create_absent(self, absent: Absent, fallback_depth: int) -> BoundProvider:
        # A comparison may send a worker one of its team file's own models.
        for model in self._named.values():
            if model_to_json(model) == absent.record:
                return self._create(model, fallback_depth)
        return _AbsentProvider(absent.name, self._create(absent.model) if absent.model else None)


class _AbsentProvider(BoundProvider):
    """An `Absent` model within a run. `known` is the provider for any part of it that was recorded."""

    def __init__(self, name: str, known: BoundProvider | None) -> None:
        self.label = name
        if known:
            self.label = name or known.label
            self.settings = known.settings
            self.max_tokens = known.max_tokens

    def check(self) -> None:
        raise ConfigError(
            f"This run began on the model {self.label!r}, whose code, key or headers are not stored. Pass "
            "it as model= to go on."
        )

    def cost(self, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float:
        return 0.0  # It is refused for being absent, and not for lacking a price.

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        raise AssertionError("check() comes first")
