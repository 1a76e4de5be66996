"""Checking the models of a search, before any is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._providers import ProviderRegistry
from coterie._runtime import check_run_options
from coterie._team.member import CheckScope, Member
from coterie._types.bound_provider import BoundProvider
from coterie._types.model import ModelChoice

MAX_MODELS = 12
_SAMPLE_USAGE = Usage(1, 1000, 100)


class Models(NamedTuple):
    """The models to try by name, and the providers of those and of the team's own by label."""

    by_name: Mapping[str, ModelChoice]
    by_label: Mapping[str, BoundProvider]


def checked_models(
    providers: ProviderRegistry,
    team: Member[Any],
    choices: Sequence[ModelChoice],
    default: ModelChoice | None,
    values: Mapping[str, Any] | None,
) -> Models:
    """Raise `ConfigError` if a model, or one of the team's, lacks a key or a price, or passes for another."""
    if not 0 < len(choices) <= MAX_MODELS or not all(choices):
        raise ConfigError(f"models names from 1 to {MAX_MODELS} models to try, not {len(choices)}.")
    for choice in choices:
        check_run_options(team, choice, None)
    scope = CheckScope(values or (), default)
    scope.check(team)
    by_label: dict[str, BoundProvider] = {}
    for each in [*(used for used, _ in scope.models), *choices]:
        provider = providers.provider(each)
        if provider.cost(_SAMPLE_USAGE, provider.settings) is None:
            raise unpriced_error(provider.label)
        providers.check(provider)
        if _terms_of(by_label.setdefault(provider.label, provider)) != _terms_of(provider):
            raise ConfigError(
                f"{provider.label} is here at two addresses or two prices. A reply is known by its model's "
                "name, so one's answers would be taken for the other's. Keep one of them, and try the other "
                "with `coterie eval`."
            )

    by_name = {
        choice if isinstance(choice, str) else providers.provider(choice).label: choice for choice in choices
    }
    if len(by_name) < len(choices):
        raise ConfigError(
            "Two of the models have the same name. List each once, or name them under a team file's `models`."
        )
    return Models(by_name, by_label)


def _terms_of(provider: BoundProvider) -> tuple[str, float | None]:
    """Return where a model is served, and what it charges."""
    return provider.server_name({}), provider.cost(_SAMPLE_USAGE)


def unpriced_error(label: str) -> ConfigError:
    return ConfigError(
        f"Tuning weighs costs, and the price of {label} is not known. Describe it under `models` in the "
        "team file, or as a Model, with a `price` such as {input: 1.0, output: 4.0}, in dollars for a "
        "million tokens."
    )
