"""Turning a finished experiment into a `Comparison`: each arm's figures, the tests, and the notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

from coterie._batch.results import RowResult
from coterie._evaluation import verdict
from coterie._evaluation.cases import ArmRun, Case, usage_of
from coterie._evaluation.experiment import Experiment
from coterie._evaluation.results import Arm, Comparison, Pair
from coterie._evaluation.significance import Interval, compare_pairs, confidence_interval, find_winner
from coterie._foundation.usage import Usage, all_priced, amount_spent


class _LostRun(NamedTuple):
    """A run that met an outage. It says nothing of any arm, and the same call again retries it."""

    owner: str
    outage: str


def summarize(experiment: Experiment) -> Comparison:
    """Return what an experiment shows, over the cases that every arm finished."""
    cases = experiment.finished_cases()
    lost_runs = _lost_runs(experiment)

    usage_by_arm = {name: usage_of(name, cases) for name in experiment.arms}
    in_dollars = all_priced(usage_by_arm.values())
    arms = [_measure_arm(name, cases, usage, in_dollars) for name, usage in usage_by_arm.items()]
    pairs = _test_pairs(arms, cases)
    winner = None if lost_runs else find_winner(pairs)

    total_rows = len(experiment.cases)
    if lost_runs or not cases:
        finding = ""
    elif any(arm.score for arm in arms):
        finding = verdict.describe_scores(arms, pairs, winner, experiment.teams.keys())
    else:
        finding = verdict.describe_all_zero(cases, arms, experiment.scorer)

    notes = list(_notes(experiment, lost_runs))
    dropped = total_rows - len(cases)
    if dropped:
        notes.append(f"{dropped:,} of {total_rows:,} rows are unfinished, and left out of every arm alike.")

    return Comparison(
        id=experiment.batch.name,
        arms=arms,
        pairs=pairs,
        winner=winner,
        verdict=verdict.with_caveat(finding, len(cases), total_rows, len(lost_runs)),
        unit="dollars" if in_dollars else "tokens",
        dropped=dropped,
        notes=notes,
        usage=experiment.batch.spent,
        lost=len(lost_runs),
    )


# Figures.


def _measure_arm(name: str, cases: Sequence[Case], usage: Usage, in_dollars: bool) -> Arm:
    runs: list[ArmRun] = []
    for case in cases:
        runs += case.runs_of(name)

    if cases:
        scores = [case.score(name) for case in cases]
        mean_score = fmean(scores)
        interval = confidence_interval(scores)
    else:
        mean_score = 0.0
        interval = Interval(0.0, 1.0)

    spend = amount_spent(usage, in_dollars)
    right_answers = sum(run.score for run in runs if run.score is not None)
    return Arm(
        name=name,
        rows=len(cases),
        score=mean_score,
        low=interval.low,
        high=interval.high,
        cost=usage.cost,
        tokens=usage.tokens,
        failed=sum(run.row.status == "failed" for run in runs),
        latency=_median_seconds(runs),
        per_run=spend / max(len(runs), 1),
        per_right=spend / right_answers if right_answers else None,
    )


def _median_seconds(runs: Sequence[ArmRun]) -> float | None:
    durations = [run.result.seconds for run in runs if run.result.seconds is not None]
    if not durations:
        return None
    return round(median(durations), 3)


def _test_pairs(arms: Sequence[Arm], cases: Sequence[Case]) -> list[Pair]:
    if not cases:
        return []
    scores_by_arm = {}
    for arm in arms:
        scores_by_arm[arm.name] = [case.score(arm.name) for case in cases]
    return compare_pairs(scores_by_arm)


# Notes.


def _lost_runs(experiment: Experiment) -> list[_LostRun]:
    lost_runs = []
    for case in experiment.cases:
        for run in case.runs.values():
            if run.result.outage:
                lost_runs.append(_LostRun(f"{run.arm} on row {case.number}", run.result.outage))
    for result in _judge_results(experiment):
        if result.outage:
            lost_runs.append(_LostRun("the judge", result.outage))
    return lost_runs


def _judge_results(experiment: Experiment) -> list[RowResult]:
    if experiment.judge is None:
        return []
    return list(experiment.judge.results.values())


def _notes(experiment: Experiment, lost_runs: Sequence[_LostRun]) -> Iterator[str]:
    """Yield all that a reader should know before trusting the figures."""
    for team in experiment.teams_without_vote:
        yield (
            f"{team} spent about as much as one agent or less, so it is not also compared with "
            "asking one agent several times and taking the commonest answer."
        )

    runs: list[ArmRun] = []
    for case in experiment.cases:
        runs += [run for run in case.runs.values() if not run.result.outage]

    for arm in experiment.arms:
        errors = [run.row.error for run in runs if run.arm == arm and run.row.status == "failed"]
        if errors:
            yield f"{arm} failed {len(errors):,} of its runs, which score 0. The first: {errors[0]}"

    if lost_runs:
        yield f"The first run that was lost is that of {lost_runs[0].owner}: {lost_runs[0].outage}"

    statuses = Counter(run.row.status for run in runs)
    if experiment.batch.needs:
        yield f"Out of budget: {experiment.batch.needs}"
    elif statuses["out_of_budget"]:
        yield f"{statuses['out_of_budget']:,} runs reached their own cap, so their rows are left out."
    if statuses["waiting"]:
        yield f"{statuses['waiting']:,} runs wait for a person. See `coterie runs`, and answer them."

    marks = [result.row for result in _judge_results(experiment) if not result.outage]
    errors = [mark.error for mark in marks if mark.status == "failed"]
    if errors:
        yield f"The judge failed on {len(errors):,} answers. The first: {errors[0]}"
