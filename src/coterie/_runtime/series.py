"""What the runs of one batch, server or worker share: a store, connections, and one budget over them all."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from coterie._providers import ProviderRegistry
from coterie._runtime.past import blamed
from coterie._runtime.purse import Purse
from coterie._store import Store
from coterie._team.member import Member
from coterie._types.events import Event, RunResumed, RunStarted
from coterie._types.run import Run

if TYPE_CHECKING:
    from coterie._runtime.order import Order
    from coterie._runtime.stage import Listener


class Placer(Protocol):
    """Has runs done somewhere else."""

    async def check(self, team: Member[Any]) -> None:
        """Raise `ConfigError` if nothing there would run this team."""

    async def place(self, order: Order, listener: Listener | None) -> Run[Any]: ...


class Series(NamedTuple):
    store: Store
    purse: Purse
    catalog: ProviderRegistry
    default_model: str | None  # None on a worker, which takes each run as it is recorded
    retries_all: bool = True  # else only what failed through no fault of the team
    draining: asyncio.Event | None = None  # once set, its runs begin nothing more

    def as_of_now(self, events: Sequence[Event]) -> None:
        """A run on its own goes on with the model that it recorded. A row goes on with its batch's."""
        for event in events if self.default_model else ():
            if isinstance(event, RunStarted | RunResumed):
                event.model = None
            if isinstance(event, RunStarted):
                event.default_model = str(self.default_model)

    def accepts_failure(self, events: Sequence[Event]) -> bool:
        last = events[-1]
        return (
            not self.retries_all
            and last.type == "run_ended"
            and last.status == "failed"
            and not is_accident(events)
        )


def unanswered(events: Sequence[Event]) -> set[str]:
    """The paths of the calls for which, at the last try, no model could be reached."""
    errors = {each.path: each.error for each in events if each.type == "reply"}
    return {path for path, error in errors.items() if error and error.kind == "ModelError"}


def is_accident(events: Sequence[Event]) -> bool:
    """Whether a run failed by an outage, a setting or a function, and not by what a model said."""
    last = events[-1]
    if last.type == "run_ended" and last.error and last.error.kind == "ConfigError":
        return True
    steps = {each.path for each in events if each.type == "step_ended" and each.error}
    return not (unanswered(events) | steps).isdisjoint(blamed(events))
