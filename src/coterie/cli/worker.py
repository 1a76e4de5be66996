"""coterie worker"""

from __future__ import annotations

import asyncio
import logging
from typing import Annotated

import typer

from ..batching.api import named_teams
from ..comparing.recipes import made_from
from ..errors import require_extra
from .progress import Meter
from .shared import StoreOption, say
from .teams import Teams, open_team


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
    from ..cluster.worker import work

    logging.getLogger("coterie").addHandler(Meter(quiet=True))
    logging.getLogger("temporalio").setLevel(logging.ERROR)  # it repeats each retry, with a traceback
    named = named_teams([open_team(team)[0] for team in teams], None, None)
    asyncio.run(work(named, made_from, temporal, store, concurrency, say))
