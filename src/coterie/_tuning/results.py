"""What `tune` returns, and the words in which it says so."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

from coterie._evaluation.results import ArmQuestion
from coterie._foundation.usage import Usage
from coterie._team.member import Member
from coterie._trace.formatting import format_dollars
from coterie._tuning.candidates import OWN, Outcome
from coterie._tuning.paired import Z_TO_PASS, Tally
from coterie._tuning.race import Goal
from coterie._tuning.search import Plan, Search, Tried

YOUR_TEAM = "your team"


@dataclass(frozen=True, slots=True)
class Point:
    """A team that was tried, on the rows that steered the choice.

    Attributes:
        name: How it differs from yours.
        cost_ratio: What it cost, where yours cost 1. For the chosen team, the rows set aside count too.
        score: Your team's mean score, plus this one's difference from that on the same rows.
        rows: On how many rows it was tried. One that had no hope was dropped early.
        status: "yours", "chosen", "shown to be as good" or "not shown to be as good".
    """

    name: str
    cost_ratio: float
    score: float
    rows: int
    status: str


@dataclass(frozen=True, slots=True)
class Tuning:
    """The result of `tune`.

    Attributes:
        id: The search's name in its store.
        team: The team to use, which keeps the `model` that was given. It is yours if nothing has `changed`.
        verdict: What was found, in one sentence.
        finished: Whether the search came to its end. If not, the same call continues it.
        changed: Whether another team was chosen.
        change: How that differs from yours.
        cost_ratio: What it costs, where yours costs 1.
        cost_per_row: What it costs for a row, in dollars.
        points: How many points better it scored on the rows that were set aside, or None if there were none.
        low: The lower end of the 90% interval of `points`.
        high: The upper end.
        pays_back_after: After how many rows its saving has paid for the search, or None if it saves nothing.
        frontier: Each model alone, and each other team that nothing cheaper has beaten, the cheapest first.
        notes: What else a reader should know.
        questions: The questions that wait for a person.
        lost: How many runs an outage took.
        usage: What the search has used, in this call or an earlier one.
    """

    id: str
    team: Member[Any]
    verdict: str
    usage: Usage
    finished: bool = True
    changed: bool = False
    change: str = ""
    cost_ratio: float = 1.0
    cost_per_row: float | None = None
    points: float | None = 0.0
    low: float | None = 0.0
    high: float | None = 0.0
    pays_back_after: int | None = None
    frontier: list[Point] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    questions: list[ArmQuestion] = field(default_factory=list)
    lost: int = 0

    def __repr__(self) -> str:
        return f"<Tuning {self.id}: {self.verdict}>"


def describe_plan(plan: Plan) -> str:
    """Return a phrase such as "writer on mini", or "solver on mini twice, then as before if they differ"."""
    parts = [f"{agent} on {model}" for agent, model in plan.models.items()]
    kind, models = plan.candidate
    names = list(dict.fromkeys("its own model" if model == OWN else model for model in models))
    asked = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    if len(names) < len(models):
        asked += " twice" if len(models) == 2 else f" {len(models)} times"
    if kind == "cascade":
        doubt = "they differ" if len(models) > 1 else "it gives no answer"
        parts.append(f"{plan.agent} on {asked}, and on its own model if {doubt}")
    elif kind == "vote":
        parts.append(f"{plan.agent} as a vote of {asked}")
    return "; ".join(parts)


def frontier_of(search: Search, chosen: Tried | None, goal: Goal) -> list[Point]:
    rows = len(search.reference)
    own_score = fmean(outcome.score for outcome in search.reference)
    points = [(Point(YOUR_TEAM, 1.0, own_score, rows, "yours"), True)]
    for plan, entrant in search.tried:
        if entrant.is_over_cap:
            continue
        status = "shown to be as good" if entrant.is_as_good(goal.margin) else "not shown to be as good"
        is_chosen = chosen is not None and entrant is chosen.entrant
        score = min(max(own_score + entrant.tally.difference, 0.0), 1.0)
        point = Point(
            describe_plan(plan),
            entrant.cost_ratio,
            score,
            len(entrant.outcomes),
            "chosen" if is_chosen else status,
        )
        points.append((point, is_chosen or plan.candidate.kind == "model"))

    frontier = []
    best_score = -1.0
    for point, is_always_listed in sorted(points, key=lambda pair: (pair[0].cost_ratio, not pair[1])):
        is_unbeaten = point.rows == rows and point.score > best_score
        if is_unbeaten:
            best_score = point.score
        if is_unbeaten or is_always_listed:
            frontier.append(point)
    return frontier


def kept_verdict(goal: Goal, rows: int) -> str:
    if goal.kind == "cost":
        within = _points(goal.margin)
        return f"Keep your team: nothing cheaper was shown to be within {within} of it on {rows:,} rows."
    return f"Keep your team: no other was shown to be more accurate on {rows:,} rows."


def with_choice(
    tuning: Tuning, chosen: Tried, goal: Goal, set_aside: Sequence[Outcome], own_set_aside: Sequence[Outcome]
) -> Tuning:
    """Add the figures of a chosen team, given its outcomes and those of the user's on the rows set aside."""
    entrant = chosen.entrant
    cost = fmean(outcome.cost for outcome in [*entrant.outcomes, *set_aside])
    own_cost = fmean(outcome.cost for outcome in [*entrant.reference, *own_set_aside])
    ratio = cost / own_cost if own_cost else 1.0
    pays_back_after = math.ceil((tuning.usage.cost or 0.0) / (own_cost - cost)) if cost < own_cost else None

    change = describe_plan(chosen.plan)
    price = f"{ratio:.0%} of what yours does" if ratio < 1 else f"{ratio:.1f} times what yours does"
    shown = f"within {_points(goal.margin)} of it" if goal.kind == "cost" else "more accurate"
    rows = len(entrant.outcomes)
    verdict = f"With {change}, the team costs {price}, and was shown to be {shown} on {rows:,} rows."
    notes = []
    points = low = high = None
    if set_aside:
        tally = Tally.of(
            [outcome.score for outcome in set_aside], [outcome.score for outcome in own_set_aside]
        )
        points = 100 * tally.difference
        low, high = (100 * bound for bound in tally.interval())
        notes.append(
            f"On {tally.rows:,} rows that were set aside, it scored {points:+.1f} points against yours (90% "
            f"interval {low:+.1f} to {high:+.1f})."
        )
        if high < -100 * goal.margin:
            verdict = f"{verdict[:-1]}, but it did clearly worse on the rows set aside, so check it."
    costs = [outcome.cost for outcome in [*entrant.outcomes, *set_aside]]
    if cost:
        spread = Z_TO_PASS * stdev(costs) / math.sqrt(len(costs)) / cost
        notes.append(
            f"Expect to pay {format_dollars(1000 * cost)} for 1,000 rows, give or take {spread:.0%}."
        )
    if pays_back_after is not None:
        notes.append(f"Its saving pays for this search after about {pays_back_after:,} rows.")
    frontier = [
        replace(point, cost_ratio=ratio) if point.status == "chosen" else point for point in tuning.frontier
    ]
    return replace(
        tuning,
        frontier=sorted(frontier, key=lambda point: point.cost_ratio),
        verdict=verdict,
        changed=True,
        change=change,
        cost_ratio=ratio,
        cost_per_row=cost,
        points=points,
        low=low,
        high=high,
        pays_back_after=pays_back_after,
        notes=[*tuning.notes, *notes],
    )


def _points(margin: float) -> str:
    return f"{100 * margin:g} point{'' if margin == 0.01 else 's'}"


def table_rows(tuning: Tuning) -> list[list[str]]:
    """Return each point's cells. The score of a team that was dropped early is an estimate, and is marked."""
    all_rows = max((point.rows for point in tuning.frontier), default=0)
    rows = []
    for point in tuning.frontier:
        score = f"{point.score:.1%}" if point.rows == all_rows else f"~{point.score:.1%}"
        rows.append([point.name, f"{point.cost_ratio:.2f}", score, f"{point.rows:,}", point.status])
    return rows


HEADINGS = ("Team", "Cost", "Score", "Rows", "Finding")
