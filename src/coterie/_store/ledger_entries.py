"""What the ledger of spend records of an event.

The ledger outlives the runs, so an entry holds only names and amounts, and no text of any prompt or reply.
"""

from __future__ import annotations

import json
from operator import add
from typing import NamedTuple

from coterie._foundation.usage import Usage
from coterie._types.accounts import day_of
from coterie._types.events import Billed, Reserved, RunStarted


class Spender(NamedTuple):
    """The labels of the run that spent something. Each is "" if the run has none, and `tags` is JSON."""

    team: str = ""
    owner: str = ""
    account: str = ""
    tags: str = ""

    @classmethod
    def of(cls, started: RunStarted) -> Spender:
        tags = json.dumps(started.tags, sort_keys=True) if started.tags else ""
        return cls(started.origin.get("title", started.team), started.owner, started.account, tags)


class Amounts(NamedTuple):
    """What some calls used and saved. Users see these names in `coterie usage --json`."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0
    estimated_calls: int = 0
    estimated_tokens: int = 0
    estimated_cost: float = 0.0
    cached_tokens: int = 0
    saved_by_cache: float = 0.0
    reused_calls: int = 0
    saved_by_reuse: float = 0.0

    @classmethod
    def of(cls, usage: Usage, saved_by_cache: float = 0.0) -> Amounts:
        """Return the amounts of a usage that was paid for."""
        cost = usage.cost or 0.0
        spent = (usage.calls, usage.input_tokens, usage.output_tokens, cost)
        unpriced_calls = usage.calls if usage.cost is None else 0
        estimated = (usage.calls, usage.tokens, cost) if usage.estimated else (0, 0, 0.0)
        return cls(*spent, unpriced_calls, *estimated, usage.cached_tokens, saved_by_cache)

    @property
    def is_unpriced(self) -> bool:
        """Whether nothing is known of the cost, which would otherwise look like nothing."""
        return self.unpriced_calls > 0 and not self.cost

    def plus(self, other: Amounts) -> Amounts:
        return Amounts(*map(add, self, other))


class Entry(NamedTuple):
    """Amounts, with the UTC day and the names that they are filed under."""

    day: int
    agent: str
    model: str
    spender: Spender
    amounts: Amounts


def entry_for(event: Billed | Reserved, spender: Spender) -> Entry | None:
    """Return an event's entry, or None if it used nothing. A reservation's is for a call that was lost."""
    usage = event.usage
    if not (usage.calls or usage.tokens or usage.cost):
        return None
    day = day_of(event.at)
    if event.type == "charged":
        return Entry(day, event.agent, "", spender, Amounts.of(usage))
    if event.type != "reply":
        return Entry(day, event.agent, event.model, spender, Amounts.of(usage))
    if event.reused:
        amounts = Amounts(reused_calls=usage.calls, saved_by_reuse=usage.cost or 0.0)
    else:
        amounts = Amounts.of(usage, event.saved_by_cache)
    return Entry(day, event.request.agent, event.model, spender, amounts)
