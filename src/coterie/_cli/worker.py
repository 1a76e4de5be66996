"""coterie worker"""

from __future__ import annotations

import asyncio
import logging
from typing import Annotated

import typer

from coterie._batch.api import named_teams
from coterie._cli.progress import BatchProgress
from coterie._cli.shared import StoreOption, say
from coterie._cli.teams import Teams, open_team
from coterie._evaluation.recipes import build_from_recipe
from coterie._foundation.extras import require_extra


def worker(
    teams: Teams,
    temporal: Annotated[str, typer.Option(metavar="ADDRESS", help="Temporal's HOST:PORT.")],
    concurrency: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="The most runs of each team at once.")
    ] = 50,
    store: StoreOption = None,
) -> None:
    """Do the runs of these teams that are submitted to a cluster."""
    require_extra("cluster", "A worker", "temporalio")
    from coterie._cluster.worker import run_worker

    logging.getLogger("coterie").addHandler(BatchProgress(quiet=True))
    logging.getLogger("temporalio").setLevel(logging.ERROR)  # it repeats each retry, with a traceback
    named = named_teams([open_team(team)[0] for team in teams], None, None)
    asyncio.run(run_worker(named, build_from_recipe, temporal, store, concurrency, say))
