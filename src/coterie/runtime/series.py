"""What the runs of one batch share: a store, connections, and one budget over them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..budget import Budget, Limit
from ..events import Event, RunResumed, RunStarted
from ..models import Catalog
from ..store import Store
from ..usage import Usage
from .ledger import Hold, Ledger, Shortfall
from .past import blamed


@dataclass(slots=True)
class Purse:
    """A cap over many runs. A call reserves here after it has in its own run."""

    budget: Budget | None
    ledger: Ledger = field(default_factory=lambda: Ledger(counts_rejections=True))
    shortfall: Shortfall | None = None
    """The first, after which no further run should be begun."""

    @property
    def limits(self) -> tuple[Limit, ...]:
        return (("", self.budget),) if self.budget else ()

    async def reserve(self, own: Hold) -> Hold:
        need = replace(own.need, most=own.output, least=min(own.need.least, own.output))
        try:
            hold = await self.ledger.reserve(self.limits, need)
        except Shortfall as shortfall:
            raise self.run_short(shortfall) from None
        hold.within = own
        return hold

    def run_short(self, shortfall: Shortfall) -> Shortfall:
        self.shortfall = self.shortfall or shortfall
        return shortfall

    def charge(self, usage: Usage) -> None:
        self.ledger.charge("", usage, False)


@dataclass(frozen=True, slots=True)
class Series:
    store: Store
    purse: Purse
    catalog: Catalog
    default_model: str
    retries_all: bool = True  # else only what failed through no fault of the team

    def as_of_now(self, events: Sequence[Event]) -> None:
        """A run on its own goes on with the model that it recorded. A row goes on with its batch's."""
        for event in events:
            if isinstance(event, RunStarted | RunResumed):
                event.model = None
            if isinstance(event, RunStarted):
                event.default_model = self.default_model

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
