"""A comparison's notes: all that a reader should know before trusting its figures, and what to do next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from coterie._batch.results import describe_reuse
from coterie._evaluation.cases import ArmRun, runs_of, total_spending
from coterie._evaluation.experiment import Experiment
from coterie._evaluation.judge import JUDGE_NAME
from coterie._foundation.usage import Usage
from coterie._tables.doubts import name_rows
from coterie._trace.formatting import format_dollars


class LostRun(NamedTuple):
    """A run that met an outage. It says nothing of any arm, and the same call again retries it."""

    owner: str
    outage: str


def lost_runs_of(experiment: Experiment) -> list[LostRun]:
    lost_runs = []
    # An arm whose every request is rejected has a bad setting, and that says nothing of it either.
    working = {run.arm for case in experiment.cases for run in case.all_runs if run.row.status == "done"}
    for case in experiment.cases:
        for run in case.all_runs:
            outage = run.outage or (None if run.arm in working else run.rejection)
            if outage:
                lost_runs.append(LostRun(f"{run.arm} on row {case.number}", outage))
    marks = experiment.judge_results()
    is_judge_working = any(result.row.status == "done" for result in marks)
    for result in marks:
        if result.outage and not (result.is_rejected and is_judge_working):
            lost_runs.append(LostRun(JUDGE_NAME, result.outage))
    return lost_runs


def reuse_note(rows: int, oldest: datetime) -> str:
    """Return the note that some answers are old ones, with the way to get new ones."""
    return (
        f"{describe_reuse(rows, oldest)} A model may answer differently now. To buy fresh answers, give the "
        f"comparison a new id, such as --id {datetime.now():%Y-%m-%d-%H%M}."
    )


def notes_on(experiment: Experiment, lost_runs: Sequence[LostRun]) -> Iterator[str]:
    """Yield the notes on an experiment's arms, on their spending, and on what is unfinished."""
    for team in experiment.teams_without_vote:
        yield (
            f"{team} spent about as much as one agent or less, so it is not also compared with "
            "asking one agent several times and taking the commonest answer."
        )

    runs = [run for case in experiment.cases for run in case.all_runs if not run.outage]
    for arm in experiment.arms:
        failed = [run for run in runs if run.arm == arm and run.row.status == "failed"]
        rejected = [run for run in failed if run.rejection]
        if rejected and not lost_runs:
            rows = name_rows(sorted({run.row.number for run in rejected}))
            yield f"{rows} of {arm} scored 0, since the provider rejected the request: " + str(
                rejected[0].rejection
            )
        errors = [run.row.error for run in failed if not run.rejection]
        if errors:
            yield f"{arm} failed {len(errors):,} of its runs, which score 0. The first: {errors[0]}"

    yield from _spending_notes(experiment)
    if lost_runs:
        yield f"The first run that was lost is that of {lost_runs[0].owner}: {lost_runs[0].outage}"
    yield from _unfinished_notes(experiment, runs)

    marks = [result.row for result in experiment.judge_results() if result.is_rejected or not result.outage]
    errors = [mark.error for mark in marks if mark.status == "failed"]
    if errors:
        yield f"The judge failed on {len(errors):,} answers. The first: {errors[0]}"


def _spending_notes(experiment: Experiment) -> Iterator[str]:
    """Yield how the arms' costs differ from what was charged for them."""
    cases = experiment.finished_cases()
    spending_by_arm = {arm: total_spending(runs_of(arm, cases)) for arm in experiment.arms}

    left_out = [
        f"{_describe_attempts(spending.left_out)} of {arm}"
        for arm, spending in spending_by_arm.items()
        if spending.left_out.calls
    ]
    if left_out:
        yield (
            "The costs leave out attempts that were lost or abandoned, which a budget still counts: "
            f"{'; '.join(left_out)}."
        )

    guessed = [
        f"{spending.guessed_calls:,} of {arm}"
        for arm, spending in spending_by_arm.items()
        if spending.guessed_calls
    ]
    if guessed:
        yield (
            "A server reported no usage for some calls, so their cost is judged by the length of their text, "
            f"without any hidden reasoning: {'; '.join(guessed)}."
        )


def _describe_attempts(usage: Usage) -> str:
    attempts = "1 attempt" if usage.calls == 1 else f"{usage.calls:,} attempts"
    if not usage.tokens:
        return attempts
    amount = format_dollars(usage.cost) if usage.cost else f"{usage.tokens:,} tokens"
    if usage.estimated:
        return f"{attempts} (estimated at {amount})"
    return f"{attempts} ({amount})"


def _unfinished_notes(experiment: Experiment, runs: Sequence[ArmRun]) -> Iterator[str]:
    batch = experiment.batch
    statuses = Counter(run.row.status for run in runs)
    if batch.needs:
        yield f"Out of budget: {batch.needs}"
    elif statuses["out_of_budget"]:
        yield f"{statuses['out_of_budget']:,} runs reached their own cap, so their rows are left out."

    if batch.is_interrupted:
        yield "Interrupted. What was recorded is kept, and the same command again continues."

    waiting_rows = {run.row.number for run in runs if run.row.status == "waiting"}
    if waiting_rows:
        rows = "1 row waits" if len(waiting_rows) == 1 else f"{len(waiting_rows):,} rows wait"
        yield (
            f"{rows} for a person. Answer each question with `coterie answer`, and then run the same command "
            "again. An answer about a tool call holds for the same call in every arm, and the call is made "
            "at most once."
        )
