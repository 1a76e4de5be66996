"""Turning a finished experiment into a `Comparison`: each arm's figures, the tests, and the notes."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from statistics import fmean, median

from coterie._evaluation import verdict
from coterie._evaluation.cases import ArmRun, Case, runs_of, usage_of
from coterie._evaluation.experiment import Experiment
from coterie._evaluation.judge import JUDGE_NAME
from coterie._evaluation.notes import lost_runs_of, notes_on, reuse_note
from coterie._evaluation.results import Arm, ArmQuestion, ArmWarning, Comparison, Pair
from coterie._evaluation.significance import Interval, compare_pairs, confidence_interval, find_winner
from coterie._foundation.usage import Usage, all_priced, amount_spent
from coterie._trace.data import question_text


def summarize(experiment: Experiment) -> Comparison:
    """Return what an experiment shows, over the cases that every arm finished."""
    cases = experiment.finished_cases()
    lost_runs = lost_runs_of(experiment)

    usage_by_arm = {name: usage_of(name, cases) for name in experiment.arms}
    in_dollars = all_priced(usage_by_arm.values())
    arms = [_measure_arm(name, cases, usage, in_dollars) for name, usage in usage_by_arm.items()]
    pairs = _test_pairs(arms, cases)
    winner = None if lost_runs else find_winner(pairs)
    reused, reused_from = _count_reused(cases)

    total_rows = len(experiment.cases)
    if lost_runs or not cases:
        finding = ""
    elif any(arm.score for arm in arms):
        finding = verdict.describe_scores(arms, pairs, winner, experiment.teams.keys())
    else:
        finding = verdict.describe_all_zero(cases, arms, experiment.scorer)
    finding = verdict.with_doubts(finding, arms, reused, reused_from)

    notes = list(notes_on(experiment, lost_runs))
    dropped = total_rows - len(cases)
    if dropped:
        notes.append(f"{dropped:,} of {total_rows:,} rows are unfinished, and left out of every arm alike.")
    if reused_from:
        notes.append(reuse_note(reused, reused_from))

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
        reused=reused,
        reused_from=reused_from,
        warnings=_warnings(experiment),
        questions=_questions(experiment.cases),
    )


# Figures.


def _measure_arm(name: str, cases: Sequence[Case], usage: Usage, in_dollars: bool) -> Arm:
    runs = runs_of(name, cases)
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
        warned=sum(run.has_doubtful_answer for run in runs),
    )


def _median_seconds(runs: Sequence[ArmRun]) -> float | None:
    durations = [run.seconds for run in runs if run.seconds is not None]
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


# What the runs have to say.


def _count_reused(cases: Sequence[Case]) -> tuple[int, datetime | None]:
    """Return on how many cases some arm has an answer from an earlier call, and the time of the oldest."""
    times = []
    for case in cases:
        old_times = [run.reused_from for run in case.runs.values() if run.reused_from is not None]
        if old_times:
            times.append(min(old_times))
    if not times:
        return 0, None
    return len(times), datetime.fromtimestamp(min(times)).astimezone()


def _warnings(experiment: Experiment) -> list[ArmWarning]:
    owned_rows = [(run.arm, run.row) for case in experiment.cases for run in case.all_runs]
    owned_rows += [(JUDGE_NAME, result.row) for result in experiment.judge_results()]
    warnings = []
    for owner, row in owned_rows:
        for warning in row.warnings:
            warnings.append(
                ArmWarning(owner, row.number, str(row.id), warning.path, warning.kind, warning.text)
            )
    return sorted(warnings, key=lambda warning: warning.row)


def _questions(cases: Sequence[Case]) -> list[ArmQuestion]:
    """Return the questions that wait. One approval serves every run on its row, so it is listed once."""
    questions = []
    for case in cases:
        listed_approvals = set()
        for run in case.all_runs:
            for question in run.row.questions:
                text = question_text(question)
                if question.kind == "approval":
                    if text in listed_approvals:
                        continue
                    listed_approvals.add(text)
                questions.append(ArmQuestion(run.arm, case.number, str(run.row.id), question.id, text))
    return questions
