"""From what a user calls a model to something that answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.usage import Usage
from coterie._providers.remote import RemoteProvider
from coterie._providers.transport.network import Connections
from coterie._types.model import Model, ModelChoice
from coterie._types.provider import OnText, Provider, Reply, Request
from coterie._types.vendors import VENDORS

PREFIXES = ("local", *VENDORS)
MAX_FALLBACKS = 5


def parse_model(text: str, named: Mapping[str, Model]) -> Model | str:
    """A model string as a `Model`, or as the name of a local model. Raises `ConfigError`."""
    if text in named:
        return named[text]
    prefix, colon, name = (part.strip() for part in text.partition(":"))
    prefix = prefix.lower()
    if prefix == "local":
        return name
    if prefix not in PREFIXES:
        hint = did_you_mean(prefix, [*named, *PREFIXES])
        form = "" if colon or named else " A model is written as 'local', or as in 'openai:NAME'."
        raise ConfigError(f"Unknown model {text!r:.100}. {hint}{form}")
    if not name and prefix != "llamacpp":  # which serves one model, whatever it is called
        raise ConfigError(f"The model {text!r} lacks a name. Write it as '{prefix}:NAME'.")
    return Model(provider=prefix, name=name or "default")


class ProviderRegistry:
    """The providers of one run."""

    real_calls_forbidden: ClassVar[int] = 0

    def __init__(self, default: str, named: Mapping[str, Model]) -> None:
        self._default = default
        self._named = named
        self._connections = Connections()
        self._providers: dict[object, tuple[ModelChoice, Provider]] = {}
        self._checked: set[Provider] = set()
        self._priced: set[Provider] = set()

    def provider(self, choice: ModelChoice | None) -> Provider:
        """Needs no key and no network, so it serves replays too."""
        if isinstance(choice, Provider):
            self._providers[id(choice)] = choice, choice
            return choice
        choice = choice or self._default
        key = choice if isinstance(choice, str) else id(choice)
        if key not in self._providers:
            self._providers[key] = choice, self._make(choice)  # holding the choice keeps its id its own
        return self._providers[key][1]

    def choice_for(self, label: str) -> ModelChoice | None:
        """What was asked for where a model of this label answered."""
        return next(
            (choice for choice, made in reversed(self._providers.values()) if made.label == label), None
        )

    def _make(self, choice: str | Model, depth: int = 0) -> Provider:
        model = parse_model(choice, self._named) if isinstance(choice, str) else choice
        if not isinstance(model, Model):
            from coterie._providers.local.provider import EmbeddedProvider

            return EmbeddedProvider(model, self._connections)
        if depth > MAX_FALLBACKS:
            raise ConfigError(f"The fallbacks of {model.name} are circular, or over {MAX_FALLBACKS} deep.")
        return RemoteProvider(
            model, self._connections, model.fallback and self._make(model.fallback, depth + 1), depth
        )

    def check_price(self, provider: Provider) -> None:
        """Raise `ConfigError` if the provider cannot be held to a budget in dollars."""
        if provider not in self._priced and provider.cost(Usage(1, 1, 1)) is None:
            raise ConfigError(
                f"A budget in dollars needs the price of {provider.label}, which is not known. Give the "
                "model a `price`, such as {input: 1.0, output: 4.0}, or cap tokens or calls instead."
            )
        self._priced.add(provider)

    def check(self, provider: Provider, *, priced: bool = False) -> None:
        """Raise `ConfigError` if the provider cannot or may not be called."""
        if provider.fallback:
            self.check(provider.fallback, priced=priced)
        if priced:
            self.check_price(provider)
        if ProviderRegistry.real_calls_forbidden and provider.is_real:
            raise ConfigError(f"A call to {provider.label} was stopped by forbid_real_calls().")
        if provider not in self._checked:
            provider.check()
            self._checked.add(provider)

    async def close(self) -> None:
        await self._connections.close()


def model_to_json(choice: ModelChoice | None) -> Any:
    """A choice of model as JSON, so that its run can be continued without naming it again."""
    if isinstance(choice, Model):
        return choice.model_dump(mode="json", exclude_defaults=True)
    return {"label": choice.label} if isinstance(choice, Provider) else choice


def model_from_json(record: Any) -> ModelChoice | None:
    if not isinstance(record, dict):
        return record if isinstance(record, str) else None
    return _Absent(record["label"]) if "label" in record else Model(**record)


class _Absent(Provider):
    """Stands for a model that was an object in another process. Its recorded replies still match."""

    def __init__(self, label: str) -> None:
        self.label = label

    def check(self) -> None:
        raise ConfigError(f"This run began on the model {self.label!r}. Pass it as model= to go on.")

    async def reply(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        raise AssertionError("check() comes first")
