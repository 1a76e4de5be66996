"""The ways to run a team from Python."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping
from typing import Any, TypedDict, TypeVar, Unpack, overload

from ..errors import ConfigError, nearest
from ..events import Event
from ..member import Awaited, Member
from ..messages import History
from ..model import ModelChoice
from ..record import Run
from ..store.opening import StoreName
from .blocking import block_on
from .order import Order
from .session import conduct

T = TypeVar("T")

_MOST_UNREAD = 10_000


class Options(TypedDict, total=False):
    model: ModelChoice | None
    store: StoreName
    id: str | None
    values: Mapping[str, Any] | None
    history: History | None


def _order(team: Member[Any], task: Any, options: Options) -> Order:
    for name in sorted(options.keys() - Options.__annotations__):
        raise ConfigError(f"There is no option {name!r}. {nearest(name, Options.__annotations__)}")
    return Order(team, task, **options)


@overload
async def run(team: Awaited[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
@overload
async def run(team: Member[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
async def run(team: Member[Any], task: Any, **options: Unpack[Options]) -> Run[Any]:
    """Run a team on a task, recording everything that it pays for.

    `model` serves the agents that have none of their own; else the team file's, COTERIE_MODEL, or "local".
    `store` is a file or ":memory:"; else COTERIE_STORE, or `.coterie/runs.db`. `id` names the run: the same
    id again continues it, or returns it if it is done. `values` fills templates. `history` is the
    conversation so far.

    Raises a `CoterieError`, whose `run` holds the work so far.
    """
    return await conduct(_order(team, task, options))


@overload
def run_sync(team: Awaited[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
@overload
def run_sync(team: Member[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
def run_sync(team: Member[Any], task: Any, **options: Unpack[Options]) -> Run[Any]:
    """`run`, blocking. It also works inside a running event loop, as in Jupyter."""
    order = _order(team, task, options)
    return block_on(lambda: conduct(order))


async def stream(team: Member[Any], task: Any, **options: Unpack[Options]) -> AsyncGenerator[Event, None]:
    """`run`, as the events of every member at every depth. Tell them apart by `event.type`.

    The last is "run_ended", whose `run` is the `Run`; if that failed, its error is raised next. Closing the
    iterator early cancels the run.
    """
    events: asyncio.Queue[Event | None] = asyncio.Queue()

    def listen(event: Event) -> None:
        if event.type != "text" or events.qsize() < _MOST_UNREAD:
            events.put_nowait(event)

    running = asyncio.create_task(conduct(_order(team, task, options), listen))
    running.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while event := await events.get():
            if event.type == "run_ended":
                await asyncio.wait([running])  # a reader who stops here finds the store let go of
            yield event
        running.result()
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
