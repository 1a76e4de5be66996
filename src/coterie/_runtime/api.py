"""The ways to run a team from Python."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from typing import Any, TypedDict, TypeVar, Unpack, overload

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._runtime.blocking import block_on
from coterie._runtime.order import Order
from coterie._runtime.prompting import Prompter, is_attended
from coterie._runtime.replaying import recorded_task, replay_events
from coterie._runtime.session import conduct
from coterie._store.open import StoreName, read_run
from coterie._team.member import AsyncMember, Member, check_member
from coterie._types.budget import Budget
from coterie._types.events import Event
from coterie._types.messages import History
from coterie._types.model import ModelChoice
from coterie._types.run import Run

T = TypeVar("T")

_MAX_UNREAD = 10_000


class Options(TypedDict, total=False):
    model: ModelChoice | None
    store: StoreName
    id: str | None
    values: Mapping[str, Any] | None
    history: History | None
    budget: Budget | str | None
    answers: Mapping[str, Any] | None
    reuse: str | None
    fork: str | None
    chat: str | None


def _order(team: Member[Any], task: Any, options: Options) -> Order:
    for name in sorted(options.keys() - Options.__annotations__):
        raise ConfigError(f"There is no option {name!r}. {did_you_mean(name, Options.__annotations__)}")
    return Order(team, task, **options)


@overload
async def run(team: AsyncMember[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
@overload
async def run(team: Member[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
async def run(team: Member[Any], task: Any, **options: Unpack[Options]) -> Run[Any]:
    """Run a team on a task, recording everything that it pays for.

    `model` serves the agents that have none of their own; else the team file's, COTERIE_MODEL, or "local".
    `store` is a file or ":memory:"; else COTERIE_STORE, or `.coterie/runs.db`. `id` names the run: the same
    id again continues it, or returns it if it is done. `values` fills templates. `history` is the
    conversation so far, and `chat` names a conversation that is kept for you. `budget` caps the run's total;
    past it the run pauses. `answers` answers its questions, by id. `reuse` makes this a rerun of another
    run, and `fork` is a path from which nothing is reused.

    Raises a `CoterieError`, whose `run` holds the work so far.
    """
    return await conduct(_order(team, task, options))


@overload
def run_sync(team: AsyncMember[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
@overload
def run_sync(team: Member[T], task: Any, **options: Unpack[Options]) -> Run[T]: ...
def run_sync(team: Member[Any], task: Any, **options: Unpack[Options]) -> Run[Any]:
    """`run`, blocking. It also works inside a running event loop, as in Jupyter.

    In a terminal it asks the run's questions there and then, unless `answers` is given, even empty.
    """
    order = _order(team, task, options)
    if order.answers is None and is_attended() and threading.current_thread() is threading.main_thread():
        order.attendant = Prompter()
    return block_on(lambda: conduct(order))


@overload
async def replay(team: AsyncMember[T], id: str, *, store: StoreName = None) -> Run[T]: ...
@overload
async def replay(team: Member[T], id: str, *, store: StoreName = None) -> Run[T]: ...
async def replay(team: Member[Any], id: str, *, store: StoreName = None) -> Run[Any]:
    """Run a team against a recorded run: read-only, offline and free.

    Raises `Diverged` if the team now asks for or returns anything else, and the run's own error if it failed.
    """
    try:
        check_member(team)
    except ValueError as error:
        raise ConfigError(f"team: {error}") from None
    _, events = await read_run(store, id)
    return await replay_events(team, recorded_task(team, events), events, None)


async def stream(team: Member[Any], task: Any, **options: Unpack[Options]) -> AsyncGenerator[Event, None]:
    """`run`, as the events of every member at every depth. Tell them apart by `event.type`.

    The last is "run_ended", whose `run` is the `Run`; if that failed, its error is raised next. Closing the
    iterator early cancels the run.
    """
    events: asyncio.Queue[Event | None] = asyncio.Queue()

    def listen(event: Event) -> None:
        if event.type == "reply":  # the journal's own shares its messages with earlier ones
            event = replace(event, request=replace(event.request, messages=tuple(event.request.messages)))
        if event.type != "text" or events.qsize() < _MAX_UNREAD:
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
