"""`coterie worker`: make this process one of a cluster's workers."""

from __future__ import annotations

import asyncio
import logging
from typing import Annotated

import typer

from coterie._cli.options import MakeDepsOption, StoreOption, TeamsArgument
from coterie._cli.output import print_logged_warnings, print_message
from coterie._cli.teams import load_make_deps, load_team
from coterie._foundation.extras import require_extra


def worker(
    teams: TeamsArgument,
    temporal: Annotated[str, typer.Option(metavar="ADDRESS", help="Temporal's HOST:PORT.")],
    concurrency: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="The most runs of each team at once.")
    ] = 50,
    make_deps: MakeDepsOption = None,
    store: StoreOption = None,
) -> None:
    """Do the runs of these teams that are submitted to a cluster."""
    require_extra("cluster", "A worker", "temporalio")
    from coterie._cluster.worker import run_worker
    from coterie._evaluation.recipes import build_from_recipe
    from coterie._runtime import named_teams

    print_logged_warnings()
    # Temporal's own warnings repeat each retry, with a traceback.
    logging.getLogger("temporalio").setLevel(logging.ERROR)

    members = [load_team(team).member for team in teams]
    teams_by_name = named_teams(members, None, None)
    deps_maker = load_make_deps(make_deps)
    asyncio.run(
        run_worker(teams_by_name, build_from_recipe, temporal, store, concurrency, print_message, deps_maker)
    )
