"""coterie check"""

from __future__ import annotations

import math

from coterie._cli.shared import ModelOption, SetOption, Team, read_values, say
from coterie._cli.teams import open_team
from coterie._foundation.errors import ConfigError
from coterie._foundation.terminal import escape_for_terminal
from coterie._runtime import Runner
from coterie._team.member import CheckScope, max_calls


def check(team: Team, model: ModelOption = None, values: SetOption = None) -> None:
    """Look for mistakes in a team, without calling a model or running its code."""
    member, _ = open_team(team, execute=False)
    scope = CheckScope(read_values(values) or {}, model)
    scope.check(member)
    catalog = Runner().providers(member)
    providers = [catalog.provider(choice) for choice, _ in scope.models]
    for provider, (_, priced) in zip(providers, scope.models, strict=True):
        if priced:
            catalog.check_price(provider)
    for provider in dict.fromkeys(providers):
        try:
            catalog.check(provider)
        except ConfigError as error:  # the file may be meant for a machine that has the key
            say(f"Warning: {error}")
    print(escape_for_terminal(f"{team} is valid."))
    if providers:
        print(
            escape_for_terminal(
                f"Models: {', '.join(dict.fromkeys(provider.label for provider in providers))}"
            )
        )
    most = max_calls(member)
    print(
        f"Model calls: at most {most:,.0f}, if every answer is unfit and is asked for twice more."
        if most < math.inf
        else "Model calls: no bound, since code or a model decides how many. A budget sets one."
    )
