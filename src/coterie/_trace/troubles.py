"""What went wrong in a run, or nearly did. Every view puts this first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from coterie._foundation.usage import all_priced, amount_spent
from coterie._trace.terminal import format_dollars, one_line
from coterie._types.events import CANCELLED, Event
from coterie._types.run import Run

MAX_SHOWN = 12
REPEATS = 3  # equal calls of one tool by one member
_NAMES = {"tool_error": "tool error", "error": "failed"}
_GRAVEST = "failed", "budget", "limit", "cut", "repeat", "retry"


@dataclass(slots=True)
class Trouble:
    kind: str
    path: str
    text: str
    position: int  # of its first event
    times: int = 1

    def __str__(self) -> str:
        where = f" at {one_line(self.path, 200)}" if self.path else ""
        return f"{one_line(self.kind, 40)}{where}{f' ({self.times:,} times)' * (self.times > 1)}: {self.text}"


def troubles(events: Sequence[Event]) -> list[Trouble]:
    """The gravest kinds first. Those that differ only in their figures count as one."""
    found: dict[tuple[str, str], Trouble] = {}
    for position, kind, path, text in _each(events):
        text = one_line(text, 400)
        alike = kind, "".join([mark for mark in text if not mark.isdigit()])
        if alike in found:
            found[alike].times += 1
        else:
            found[alike] = Trouble(kind, path, text, position)
    ranked = sorted(found.values(), key=lambda each: (*_GRAVEST, each.kind).index(each.kind))
    if rest := ranked[MAX_SHOWN:]:
        ranked[MAX_SHOWN:] = [
            Trouble("more", "", f"{len(rest):,} others are marked below.", rest[0].position)
        ]
    return ranked


def _each(events: Sequence[Event]) -> Iterator[tuple[int, str, str, str]]:
    calls, errors, stopped = Counter[tuple[str, str]](), set[str](), False
    for position, event in enumerate(events):
        if event.type == "note" and event.is_warning:
            yield position, _NAMES.get(event.kind, event.kind), _owner(event.path), event.text
        elif event.type == "abandoned" and event.reason != CANCELLED:
            yield position, "retry", event.path, event.reason
        elif event.type == "untrusted":
            yield position, "untrusted", _owner(event.path), event.text
        elif event.type == "step_started":
            calls[key := (_owner(event.path), event.hash)] += 1
            if calls[key] == REPEATS and event.arguments:
                yield position, "repeat", key[0], f"It keeps calling {event.name} with the same arguments."
        elif event.type == "member_ended" and event.error and event.error.kind != "CancelledError":
            text = str(event.error).removeprefix(f"{event.path}: ")
            if str(event.error) not in errors:  # else it is only passing up through its parents
                yield position, "failed", event.path, text
            errors.add(str(event.error))
        elif event.type == "run_resumed":
            if not stopped and not getattr(events[position - 1], "placed", None):
                yield position, "crash", "", "Its process died, and the run was resumed."
            stopped = False
        elif event.type == "run_ended":
            stopped = True
            if event.status == "out_of_budget":
                yield position, "budget", "", event.needs or "It ran out."
            elif event.error and not errors:
                yield position, "failed", "", str(event.error)


def _owner(path: str) -> str:
    return path.rpartition("/")[0]


def spends(run: Run[Any]) -> dict[str, float]:
    """By agent, the most first: in dollars, or in tokens where any call was free or unpriced."""
    priced = all_priced(run.usage_by_agent.values())
    amounts = {agent: amount_spent(usage, priced) for agent, usage in run.usage_by_agent.items()}
    return dict(sorted(amounts.items(), key=lambda item: -item[1]))


def top_spender(run: Run[Any]) -> str:
    """Empty unless there are agents to tell apart."""
    amounts = spends(run)
    if len(amounts) < 2 or not (total := sum(amounts.values())):
        return ""
    agent, amount = next(iter(amounts.items()))
    shown = f"{amount:,} tokens" if isinstance(amount, int) else format_dollars(amount)
    return f"{one_line(agent, 100)} spent most: {shown}, {amount / total:.0%} of the run."
