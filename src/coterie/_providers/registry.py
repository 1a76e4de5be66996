"""Turn a user's choice of model into the provider that answers for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.usage import Usage
from coterie._providers.remote import RemoteProvider
from coterie._providers.transport.http import ConnectionPool
from coterie._types.model import Model, ModelChoice
from coterie._types.provider import OnText, Provider, Reply, Request
from coterie._types.vendors import VENDORS

PREFIXES = ("local", *VENDORS)
MAX_FALLBACKS = 5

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
        message = f"Unknown model {text!r:.100}. {did_you_mean(prefix, [*named, *PREFIXES])}"
        if not colon and not named:
            message += " A model is written as 'local', or as in 'openai:NAME'."
        raise ConfigError(message)
    # llama.cpp serves one model, whatever it is called, so it alone needs no name.
    if not name and prefix != "llamacpp":
        raise ConfigError(f"The model {text!r} lacks a name. Write it as '{prefix}:NAME'.")
    return Model(provider=prefix, name=name or "default")


class _Entry(NamedTuple):
    """A provider, and the choice that it was made for. Holding the choice stops its `id` being reused."""

    choice: ModelChoice
    provider: Provider


class ProviderRegistry:
    """Makes each provider of a run once, and keeps what has been checked about it.

    Args:
        default: The model of an agent that names none.
        named: The models that a team file defines, by name.
        pool: The connections that the providers use. By default they have their own.
    """

    # How many `forbid_real_calls()` blocks are open in this process.
    real_calls_forbidden: ClassVar[int] = 0

    def __init__(self, default: str, named: Mapping[str, Model], pool: ConnectionPool | None = None) -> None:
        self._default = default
        self._named = named
        self._pool = pool or ConnectionPool()
        # A model string is its own key. Any other choice is filed under its `id`.
        self._entries: dict[str | int, _Entry] = {}
        self._checked: set[Provider] = set()
        self._priced: set[Provider] = set()

    @property
    def size(self) -> int:
        """How many choices of model it holds a provider for."""
        return len(self._entries)

    def provider(self, choice: ModelChoice | None) -> Provider:
        """Return the provider for a choice of model. This needs no key or network, so replays use it too."""
        if isinstance(choice, Provider):
            self._entries[id(choice)] = _Entry(choice, choice)
            return choice
        choice = choice or self._default
        key = choice if isinstance(choice, str) else id(choice)
        if key not in self._entries:
            self._entries[key] = _Entry(choice, self._create(choice))
        return self._entries[key].provider

    def choice_for(self, label: str) -> ModelChoice | None:
        """Return the latest choice of model that led to a provider with this label."""
        for entry in reversed(self._entries.values()):
            if entry.provider.label == label:
                return entry.choice
        return None

    def check(self, provider: Provider, *, priced: bool = False) -> None:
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

    def check_price(self, provider: Provider) -> None:
        """Raise `ConfigError` if the provider cannot be held to a budget in dollars."""
        if provider not in self._priced:
            self.require_price(provider)
            self._priced.add(provider)

    @staticmethod
    def require_price(provider: Provider) -> None:
        """Do as `check_price` does, for a provider that no registry keeps."""
        if provider.cost(_SAMPLE_USAGE) is None:
            raise ConfigError(
                f"A budget in dollars needs the price of {provider.label}, which is not known. Give the "
                "model a `price`, such as {input: 1.0, output: 4.0}, or cap tokens or calls instead."
            )

    async def close(self) -> None:
        """Close the connections of every provider that was made here."""
        await self._pool.close()

    def _create(self, choice: str | Model, fallback_depth: int = 0) -> Provider:
        """Make the provider for a model, with its chain of fallbacks."""
        model = parse_model(choice, self._named) if isinstance(choice, str) else choice
        if isinstance(model, str):
            # This is imported here so that a program with no local model does not pay for it.
            from coterie._providers.local.provider import EmbeddedProvider

            return EmbeddedProvider(model, self._pool)

        if fallback_depth > MAX_FALLBACKS:
            raise ConfigError(f"The fallbacks of {model.name} are circular, or over {MAX_FALLBACKS} deep.")
        fallback = None
        if model.fallback:
            fallback = self._create(model.fallback, fallback_depth + 1)
        return RemoteProvider(model, self._pool, fallback=fallback, fallback_depth=fallback_depth)


def model_to_json(choice: ModelChoice | None) -> Any:
    """Return a choice of model as JSON, so that its run can be continued without naming it again."""
    if isinstance(choice, Model):
        return choice.model_dump(mode="json", exclude_defaults=True)
    if isinstance(choice, Provider):
        return {"label": choice.label}
    return choice


def model_from_json(record: Any) -> ModelChoice | None:
    """Return the choice of model that `model_to_json` wrote."""
    if isinstance(record, str):
        return record
    if not isinstance(record, dict):
        return None
    if "label" in record:
        return _UnavailableProvider(record["label"])
    return Model(**record)


class _UnavailableProvider(Provider):
    """Stands for a provider that was an object in another process.

    It has that provider's label, so the recorded replies still match. It cannot make a new call.
    """

    def __init__(self, label: str) -> None:
        self.label = label

    def check(self) -> None:
        raise ConfigError(f"This run began on the model {self.label!r}. Pass it as model= to go on.")

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        raise AssertionError("check() comes first")
