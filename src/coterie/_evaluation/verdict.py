"""A comparison in plain words."""

from __future__ import annotations

from collections.abc import Sequence

from coterie._evaluation.inference import GAP, Pair
from coterie._evaluation.results import Arm, Case
from coterie._evaluation.scorers import Scorer, instead_of
from coterie._foundation.jsonvalue import as_text


def qualified(sentence: str, finished: int, rows: int, lost: int) -> str:
    """A verdict is read on its own, so it opens with what it does not cover."""
    if finished == rows:
        return sentence
    opening = f"Incomplete: {finished:,} of {rows:,} rows were finished by every arm"
    if lost:
        return (
            f"{opening}. An outage or a bad key took {lost:,} run{'s' * (lost > 1)}, which says nothing of "
            "any arm, so no winner is named. Once the model can be reached, run the same command again."
        )
    return f"{opening}. On those: {sentence}" if finished else f"{opening}, so nothing can be compared."


def nothing_right(cases: Sequence[Case], arms: Sequence[Arm], scorer: Scorer) -> str:
    """When every arm scores zero, the scorer is a likelier cause than the arms."""
    runs = [(case, row) for case in cases for arm in arms for row, _ in case.of(arm.name)]
    done = [(case, row.output) for case, row in runs if row.status == "done"]
    if not done:
        return "Every run failed, so there is no answer to score."
    case, output = done[0]
    expected = f" where {_quoted(case.expected)} was expected" if case.expected != "" else ""
    advice = instead_of(scorer, [(output, case.expected) for case, output in done])
    return (
        f"Nothing matched: every answer scored 0 by the scorer {scorer.name}. "
        f"Row {case.number} was answered {_quoted(output)}{expected}. {advice}"
    )


def _quoted(value: object) -> str:
    """Of a long answer, mostly its end, which is where the conclusion is."""
    text = " ".join(as_text(value).split())
    return f'"{text}"' if len(text) <= 120 else f'"{text[:30]} ... {text[-85:]}"'


def verdict(arms: Sequence[Arm], pairs: Sequence[Pair], winner: str | None, focus: Sequence[str]) -> str:
    """`focus` is the two arms that the user most wants told apart: the best team, and one agent."""
    by_name = {arm.name: arm for arm in arms}
    best, *others = sorted(arms, key=lambda arm: sum(pair.behind == arm.name for pair in pairs))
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
    opening = f"{best.name} beat {' and '.join(beaten)}" if beaten else ""
    if round(pair.gap, 9) >= GAP:
        lead = f"is {100 * pair.gap:.3g} points ahead of {pair.behind}, but that could be chance"
        finding = f"{opening}, and {lead}" if beaten else f"{pair.ahead} {lead}"
        more = "more rows would tell"
    else:
        between = f"difference shown between {first.name} and {second.name}"
        finding = f"{opening}, but no {between}" if beaten else f"No {between}"
        more = f"a gap of {100 * GAP:.0f} points would most likely have shown"
    if pair.rows_needed > best.rows:
        more = f"about {pair.rows_needed:,} rows would detect {100 * GAP:.0f} points"
    return f"{finding}; {first.name} {_cost(first, second)}; {more}."


def _cost(arm: Arm, other: Arm) -> str:
    if not (arm.per_run and other.per_run):
        return "cost more" if arm.per_run else "made no model call"
    ratio = arm.per_run / other.per_run
    return f"cost {ratio:.{1 if ratio >= 0.95 else 2}f} times as much"
