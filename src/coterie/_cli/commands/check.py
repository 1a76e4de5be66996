"""`coterie check`: validate a team, and say which models it uses and how many calls it can make."""

from __future__ import annotations

import asyncio
import math
from typing import Annotated, Any

import typer

from coterie._cli.errors import ExitCode
from coterie._cli.live_models import check_live_models, distinct_models
from coterie._cli.options import ModelOption, SetOption, StoreOption, TeamArgument, parse_values
from coterie._cli.output import print_logged_warnings, print_message
from coterie._cli.teams import load_team
from coterie._cli.waiting_runs import check_waiting_runs
from coterie._foundation.errors import ConfigError
from coterie._foundation.terminal import escape_for_terminal
from coterie._providers import ProviderRegistry
from coterie._runtime import Engine
from coterie._team.member import CheckScope, DeclaredMember, Member, max_calls

_WAITING_HELP = "Instead, say whether each unfinished run could go on with it. This loads its code."
_LIVE_HELP = "Instead, make three small calls to each model, to see what it can do. This loads its code."


def check(
    team: TeamArgument,
    model: ModelOption = None,
    values: SetOption = None,
    waiting: Annotated[bool, typer.Option("--waiting", help=_WAITING_HELP)] = False,
    live: Annotated[bool, typer.Option("--live", help=_LIVE_HELP)] = False,
    store: StoreOption = None,
) -> None:
    """Look for mistakes in a team, without calling a model or running its code."""
    if waiting and live:
        raise ConfigError("Give either --waiting or --live.")
    if waiting:
        if values:
            raise ConfigError(
                "--waiting checks each run with the values that it recorded, so it takes no --set."
            )
        check_waiting_runs(team, model, store)
        return

    member = load_team(team, execute=live).member
    scope = CheckScope(parse_values(values) or {}, model)
    scope.check(member)
    registry = Engine().providers(member)
    if live:
        _check_live(scope, registry, model, store)
        return
    labels = _check_models(scope, registry)

    print(escape_for_terminal(f"{team} is valid."))
    if labels:
        print(escape_for_terminal(f"Models: {', '.join(labels)}"))
    print(f"Model calls: {_describe_bound(member)}")


def _check_live(scope: CheckScope, registry: ProviderRegistry, model: str | None, store: str | None) -> None:
    choices = [choice for choice, _ in scope.models] or ([model] if model else [])
    providers = distinct_models(registry, choices)
    print_logged_warnings()
    if not asyncio.run(check_live_models(providers, registry, store)):
        raise typer.Exit(ExitCode.FAILED)


def _check_models(scope: CheckScope, registry: ProviderRegistry) -> list[str]:
    """Check the models that a scope has gathered, and return their labels, each once."""
    providers = [registry.provider(choice) for choice, _ in scope.models]
    for provider, (_, needs_price) in zip(providers, scope.models, strict=True):
        if needs_price:
            registry.check_price(provider)
    for provider in dict.fromkeys(providers):
        try:
            registry.check(provider)
        except ConfigError as error:
            # A missing key is only a warning, since the file may be meant for a machine that has it.
            print_message(f"Warning: {error}")
    return list(dict.fromkeys(provider.label for provider in providers))


def _describe_bound(team: Member[Any]) -> str:
    capped = max_calls(team)
    needed = _max_calls_without_budgets(team)
    if capped == math.inf:
        return "no bound, since code or a model decides how many. A budget sets one."
    if needed == math.inf:
        return f"at most {capped:,.0f}, because of its budget. Without that there is no bound."
    if capped < needed:
        return f"at most {capped:,.0f}, because of its budget. Without that it could make {needed:,.0f}."
    return f"at most {capped:,.0f}, if every answer is unfit and is asked for again."


def _max_calls_without_budgets(team: Member[Any]) -> float:
    known: dict[int, tuple[Any, float]] = {}  # Holding each member keeps its id from being used again.

    def count(member: Any) -> float:
        if not isinstance(member, DeclaredMember):
            return max_calls(member)
        if id(member) not in known:
            known[id(member)] = (member, member._max_calls(count))
        return known[id(member)][1]

    return count(team)
