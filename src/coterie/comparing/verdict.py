"""A comparison in one plain sentence."""

from __future__ import annotations

from collections.abc import Sequence

from .inference import GAP, Pair
from .results import Arm


def verdict(arms: Sequence[Arm], pairs: Sequence[Pair], winner: str | None, focus: Sequence[str]) -> str:
    """`focus` is the two arms that the user most wants told apart: the best team, and one agent."""
    by_name = {arm.name: arm for arm in arms}
    best, *others = sorted(arms, key=lambda arm: sum(pair.behind == arm.name for pair in pairs))
    if not best.rows:
        return "No row was finished by every arm, so nothing can be compared."
    if not others:
        return f"{best.name} scored {best.score:.0%}, with nothing to compare it with."
    if winner:
        gap = f"{100 * (best.score - others[0].score):.3g} points"
        rest = "".join(
            f", and {_cost(best, by_name[name])} as {name}"
            for name in focus[1:]
            if name not in (winner, others[0].name)
        )
        return f"{winner} wins, {gap} ahead of {others[0].name}; {winner} {_cost(best, others[0])}{rest}."
    beaten = [pair.behind for pair in pairs if pair.ahead == best.name and pair.differs]
    open = [pair for pair in pairs if not pair.differs]
    pair = next((each for each in open if not beaten and {each.ahead, each.behind} == {*focus}), None)
    pair = pair or min((each for each in open if each.ahead == best.name), key=lambda each: each.gap)
    first, second = (arm for arm in arms if arm.name in (pair.ahead, pair.behind))
    opening = f"{best.name} beat {' and '.join(beaten)}, but no" if beaten else "No"
    more = (
        f"about {pair.rows_needed:,} rows would detect {100 * GAP:.0f} points"
        if pair.rows_needed > best.rows
        else f"a gap of {100 * GAP:.0f} points would most likely have shown"
    )
    return (
        f"{opening} difference shown between {first.name} and {second.name}; "
        f"{first.name} {_cost(first, second)}; {more}."
    )


def _cost(arm: Arm, other: Arm) -> str:
    if not (arm.per_run and other.per_run):
        return "cost more" if arm.per_run else "made no model call"
    ratio = arm.per_run / other.per_run
    return f"cost {ratio:.{1 if ratio >= 0.95 else 2}f} times as much"
