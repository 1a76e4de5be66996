"""The tables of a run's page: spending, decisions, shared state, messages, and what a rerun changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._journal import divergence
from coterie._trace.story import Moment, running_time
from coterie._types.budget import format_amount, require_budget
from coterie._types.events import Event
from coterie._types.record import RunRecord
from coterie._types.run import Run

MAX_ROWS = 200


def caps(run: Run[Any], events: Sequence[Event]) -> Iterator[tuple[str, float]]:
    """Each cap in words, and the share of it that is used."""
    budget, usage = RunRecord(events).settings.budget, run.usage
    used = {
        "dollars": usage.cost or 0.0,
        "tokens": usage.tokens,
        "calls": usage.calls,
        "seconds": round(running_time(events), 1),
    }
    for unit, cap in require_budget(budget).model_dump(exclude_none=True).items() if budget else ():
        spent = format_amount(unit, round(used[unit], 6))
        yield (
            f"{spent if unit == 'seconds' else spent.split()[0]} of {format_amount(unit, cap)}",
            min(used[unit] / cap, 1) if cap else 1,
        )


def noted(moments: Sequence[Moment], *, kind: str = "", holding: str = "") -> list[Moment]:
    """Notes of one kind, or with a list under one name. Team code may write notes of any shape."""
    notes = [each for each in moments if each.event.type == "note"]
    if kind:
        return [each for each in notes if each.event.kind == kind and "by" in each.event.data]
    return [each for each in notes if isinstance(each.event.data.get(holding), list)]


def tally(note: Moment) -> list[tuple[str | None, int, str]]:
    """Each answer, its ballots, and who cast them. None is an abstention."""
    voters: dict[str | None, list[str]] = {}
    for ballot in note.event.data["ballots"]:
        member, answer = (
            (ballot.get("member"), ballot.get("answer")) if isinstance(ballot, dict) else ("", ballot)
        )
        voters.setdefault(None if answer is None else as_text(answer), []).append(str(member or ""))
    rows = [
        (
            answer,
            len(names),
            ", ".join(
                f"{name} \u00d7{times}" if times > 1 else name
                for name, times in Counter(names).items()
                if name
            ),
        )
        for answer, names in voters.items()
    ]
    return sorted(rows, key=lambda row: (row[0] is None, -row[1]))[:20]


def value_of(note: Moment) -> str:
    data = note.event.data
    return as_text(data["value"]) if "value" in data else note.event.text


@dataclass(frozen=True, slots=True)
class Change:
    how: str  # "reused", "changed", "run again", "new" or "dropped"
    now: Moment | None
    before: Moment | None

    @property
    def path(self) -> str:
        return (self.now or self.before).path  # type: ignore[union-attr]

    @property
    def diff(self) -> str:
        """Of the requests, or of a step's arguments."""
        if not (self.how == "changed" and self.now and self.before):
            return ""
        before, now = (
            divergence.request_lines(each.event.model, each.event.request)
            if each.kind == "reply"
            else [each.given]
            for each in (self.before, self.now)
        )
        return divergence.diff(before, now).partition("+++ now\n")[2]


def changes(moments: Sequence[Moment], parent: Sequence[Moment]) -> list[Change]:
    now, before = (
        {each.path: each for each in some if each.kind in ("reply", "step")} for some in (moments, parent)
    )
    found = []
    for path, moment in now.items():
        old = before.get(path)
        how = "new" if old is None else "run again" if old.event.hash == moment.event.hash else "changed"
        found.append(Change("reused" if moment.is_reused else how, moment, old))
    return found + [Change("dropped", None, old) for path, old in before.items() if path not in now]
