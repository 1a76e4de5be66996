"""coterie resume"""

from __future__ import annotations

import asyncio
from typing import Any

from ..events import Event
from ..record import start_of
from ..runtime.order import Order
from ..runtime.replaying import recorded_task
from ..store.finding import read_run
from .shared import (
    BudgetOption,
    JsonOption,
    QuietOption,
    RunName,
    StoreOption,
    TeamOption,
    TemporalOption,
    TraceOption,
)
from .teams import team_as_it_was
from .watching import watch


def resume(
    run: RunName,
    budget: BudgetOption = None,
    team: TeamOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Continue a run, with its team file as it was."""
    _, events = asyncio.run(read_run(store, run, stop=1))
    watch(
        continuation(events, team, store=store, budget=budget),
        json=json,
        quiet=quiet,
        trace=trace,
        temporal=temporal,
    )


def continuation(events: list[Event], team: str | None, **options: Any) -> Order:
    started = start_of(events)
    member = team_as_it_was(started, team)
    return Order(member, recorded_task(member, events), id=started.id, **options)
