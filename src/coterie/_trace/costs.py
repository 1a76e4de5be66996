"""What a run's agents spent, and how much is used of each cap that the run is under."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coterie._foundation.usage import Usage, amount_spent
from coterie._store.accounts import Balance, batch_of
from coterie._trace.formatting import format_dollars, one_line
from coterie._trace.summary import running_time
from coterie._types.budget import format_amount, require_budget
from coterie._types.events import Billed, Event
from coterie._types.paths import parent_path
from coterie._types.record import RunRecord

_NEARLY_SPENT_SHARE = 0.9
_MAX_MEMBER_CAPS = 20


class AgentCost(NamedTuple):
    """What one agent used, and its share of the run's spending, from 0 to 1."""

    agent: str
    usage: Usage
    share: float


class CapUse(NamedTuple):
    """How much of one cap is used: in words, such as "1 of 4 calls", and as a share from 0 to 1."""

    holder: str
    label: str
    share: float

    @property
    def is_nearly_spent(self) -> bool:
        return self.share > _NEARLY_SPENT_SHARE


def agent_costs(record: RunRecord) -> list[AgentCost]:
    """Return every agent, the one that spent most first: in dollars if any were spent, or else in tokens."""
    usages = record.usage_by_agent
    in_dollars = any(usage.cost for usage in usages.values())
    total = sum(amount_spent(usage, in_dollars) for usage in usages.values()) or 1
    costs = [
        AgentCost(agent, usage, amount_spent(usage, in_dollars) / total) for agent, usage in usages.items()
    ]
    return sorted(costs, key=lambda cost: (-cost.share, -cost.usage.tokens))


def describe_top_spender(record: RunRecord) -> str:
    """Return a sentence that names the agent that spent most, or "" if none did."""
    costs = agent_costs(record)
    if len(costs) < 2 or costs[0].share == costs[1].share:
        return ""
    agent, usage, share = costs[0]
    name = one_line(agent, 200)
    if not usage.cost:
        return f"{name} used the most tokens: {usage.tokens:,}, {share:.0%} of the run."
    whole = "what has a price" if record.usage.cost is None else "the run"
    return f"{name} spent most: {format_dollars(usage.cost)}, {share:.0%} of {whole}."


def caps_of_run(record: RunRecord, batch: Balance | None, account: Balance | None) -> list[CapUse]:
    """Return the use of the run's own caps, of its members', and of those that it shares with other runs."""
    caps: list[CapUse] = []
    if record.latest_start.budget:
        caps += cap_uses("Budget", record.latest_start.budget, record.usage, running_time(record.events))
    caps += _member_caps(record.events)
    if batch:
        caps += shared_cap_uses(f"Batch {batch_of(record.started)}", batch)
    if account:
        caps += shared_cap_uses(f"Account {record.started.account}", account)
    return caps


def shared_cap_uses(holder: str, balance: Balance) -> list[CapUse]:
    """Return the use of a batch's caps or of an account's, in the present period."""
    if not balance.caps:
        return []
    period = ""
    if balance.period:
        period = " today (UTC)" if balance.period.per == "day" else " this month (UTC)"
    return [use._replace(label=use.label + period) for use in cap_uses(holder, balance.caps, balance.spent)]


def cap_uses(holder: str, budget: str, usage: Usage, seconds: float | None = None) -> Iterator[CapUse]:
    used = {"dollars": usage.cost or 0.0, "tokens": usage.tokens, "calls": usage.calls, "seconds": seconds}
    for unit, cap in require_budget(budget).model_dump(exclude_none=True).items():
        amount = used[unit]
        if amount is None:
            yield CapUse(holder, f"at most {format_amount(unit, cap)}", 0)
            continue
        # "1 of 4 calls" names its unit once. Two times may have different units, as in "5 s of 2 min".
        if unit == "seconds":
            amount_text = format_amount(unit, round(amount, 1))
        else:
            amount_text = format_amount(unit, round(amount, 6)).split()[0]
        yield CapUse(
            holder, f"{amount_text} of {format_amount(unit, cap)}", min(amount / cap, 1) if cap else 1
        )


def _member_caps(events: Sequence[Event]) -> list[CapUse]:
    """Return the caps of single uses of members, the fullest first. Reused calls count against these."""
    budgets = {
        event.path: event.budget for event in events if event.type == "member_started" and event.budget
    }
    if not budgets:
        return []
    usages = dict.fromkeys(budgets, Usage())
    for event in events:
        if isinstance(event, Billed):
            path = event.path
            while path := parent_path(path):
                if path in usages:
                    usages[path] += event.usage
    caps = [
        use for path, budget in budgets.items() for use in cap_uses(f"Member {path}", budget, usages[path])
    ]
    return sorted(caps, key=lambda use: -use.share)[:_MAX_MEMBER_CAPS]
