"""coterie check"""

from __future__ import annotations

from ..errors import ConfigError
from ..member import Scope
from ..runtime.session import default_model, make_catalog
from ..trace.terminal import safe
from .shared import ModelOption, SetOption, Team, read_values, say
from .teams import open_team


def check(team: Team, model: ModelOption = None, values: SetOption = None) -> None:
    """Look for mistakes in a team, without calling a model or running its code."""
    member, _ = open_team(team, execute=False)
    scope = Scope(read_values(values) or {}, model)
    scope.check(member)
    catalog = make_catalog(member, default_model())
    providers = list(dict.fromkeys(catalog.provider(choice) for choice in scope.models))
    for provider in providers:
        try:
            catalog.check(provider)
        except ConfigError as error:  # the file may be meant for a machine that has the key
            say(f"Warning: {error}")
    print(safe(f"{team} is valid."))
    if providers:
        print(safe(f"Models: {', '.join(dict.fromkeys(provider.label for provider in providers))}"))
