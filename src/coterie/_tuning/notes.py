"""What a reader of a search should know beside its verdict, and why one has stopped."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from coterie._batch.state import BatchState
from coterie._evaluation.cases import ArmRun
from coterie._evaluation.results import ArmQuestion
from coterie._tables.doubts import name_rows
from coterie._team.member import Member
from coterie._trace.data import question_text
from coterie._tuning.race import Goal
from coterie._tuning.results import Tuning, describe_plan
from coterie._tuning.search import Search, Tried
from coterie._tuning.trials import Trials


def notes_on(
    trials: Trials, search: Search, goal: Goal, chosen: Tried | None, *, has_answerer: bool
) -> list[str]:
    notes = []
    failed: dict[str, list[ArmRun]] = defaultdict(list)
    for run in trials.runs:
        if run.row.status == "failed":
            failed[run.arm].append(run)
    for name, runs in failed.items():
        rows = name_rows(sorted({run.row.number for run in runs}))
        notes.append(f"{rows} failed with {name}, and scored 0. The first: {runs[0].row.error}")
    reused = sum(run.row.reused for run in trials.runs)
    if reused:
        notes.append(
            f"{reused:,} runs are from an earlier try at this search. For fresh answers, give it a new id."
        )
    if not has_answerer:
        notes.append(
            "Only each agent's model was searched. A cascade or a vote needs a last stage that is one "
            "agent, which the team file describes if one is written, and which has no memory and no tool "
            "that acts."
        )
    if any(entrant.is_over_cap for _, entrant in search.tried):
        notes.append("Some cascades or votes were dropped, since they would pass the team's own budget.")
    cost_to_beat = chosen.entrant.cost_ratio if chosen else 1.0
    for plan, entrant in search.tried if goal.kind == "cost" else ():
        is_close = len(entrant.outcomes) == len(search.reference) and entrant.tally.difference >= -goal.margin
        if (
            plan.candidate.kind == "model"
            and is_close
            and entrant.cost_ratio < cost_to_beat
            and not entrant.is_as_good(goal.margin)
        ):
            notes.append(
                f"With {describe_plan(plan)}, it scored {100 * entrant.tally.difference:+.1f} points at "
                f"{entrant.cost_ratio:.0%} of "
                "the cost. That may be as good, but it would take more rows to show it."
            )
    return notes


def unfinished(batch: BatchState, team: Member[Any], trials: Trials) -> Tuning:
    """Return the result of a search that some runs without a score have stopped."""
    marks = trials.judge.results.values() if trials.judge else ()
    outages = [each.outage for each in [*trials.unscored, *marks] if each.outage]
    errors = [each.row.error for each in [*trials.unscored, *marks] if each.row.error]
    questions = [
        ArmQuestion(run.arm, run.row.number, str(run.row.id), question.id, question_text(question))
        for run in trials.unscored
        for question in run.row.questions
    ]
    if batch.is_interrupted:
        reason = "it was interrupted."
    elif batch.needs:
        reason = f"it is out of budget: {batch.needs}"
    elif outages or errors:
        reason = f"a run was lost: {(outages or errors)[0]}"
    elif questions:
        reason = "a run waits for a person."
    else:
        reason = "a run has reached the team's own cap."
    verdict = (
        f"The search is unfinished, since {reason} The same command continues it, and buys nothing twice."
    )
    lost = len(outages or errors)
    return Tuning(
        batch.name,
        team,
        verdict,
        batch.spent,
        finished=False,
        points=None,
        low=None,
        high=None,
        questions=questions,
        lost=lost,
    )
