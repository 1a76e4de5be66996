"""Checking the models of a search, before any is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._providers import ProviderRegistry
from coterie._runtime import check_run_options
from coterie._team.member import CheckScope, Member
from coterie._tuning.trials import unpriced_error
from coterie._types.model import ModelChoice

MAX_MODELS = 12


def checked_models(
    providers: ProviderRegistry,
    team: Member[Any],
    choices: Sequence[ModelChoice],
    default: ModelChoice | None,
    values: Mapping[str, Any] | None,
) -> dict[str, ModelChoice]:
    """Return the models to try by name. Raise `ConfigError` if any, or the team's, lacks a key or price."""
    if not 0 < len(choices) <= MAX_MODELS or not all(choices):
        raise ConfigError(f"models names from 1 to {MAX_MODELS} models to try, not {len(choices)}.")
    for choice in choices:
        check_run_options(team, choice, None)
    scope = CheckScope(values or (), default)
    scope.check(team)
    for each in [*(used for used, _ in scope.models), *choices]:
        provider = providers.provider(each)
        if provider.cost(Usage(1, 1, 1), provider.settings) is None:
            raise unpriced_error(provider.label)
        providers.check(provider)

    by_name = {
        choice if isinstance(choice, str) else providers.provider(choice).label: choice for choice in choices
    }
    if len(by_name) < len(choices):
        raise ConfigError(
            "Two of the models have the same name. List each once, or name them under a team file's `models`."
        )
    return by_name
