"""`Evaluation`, and the decision whether a team has passed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from coterie._evaluation.results import ALPHA, ArmQuestion, Comparison
from coterie._foundation.usage import Usage

# Below this, a difference between scores is only the rounding error of floats.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, slots=True)
class ChangedCase:
    """A case whose score is not what it was in the saved result.

    Attributes:
        row: Its number in the data file.
        task: Its task.
        before: Its saved score.
        after: Its score now.
        output_before: Its saved output.
        output: Its output now, or None if the run failed.
        run: The id of its run, for `coterie show`.
    """

    row: int
    task: Any
    before: float
    after: float
    output_before: Any
    output: Any
    run: str


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        id: The evaluation's name in its store.
        passed: Whether every case was scored, and the team met `fail_under` and `against`.
        verdict: The score, and why it passed or did not, in words.
        score: The mean score, from 0 to 1.
        low: The lower end of its 95% interval.
        high: The upper end.
        rows: How many cases were scored.
        unfinished: How many were not, for an outage, the budget or a question. The same call continues those.
        lost: How many runs an outage took.
        p: With `against`, the chance of doing so much worse by luck alone.
        worse: With `against`, the cases that now score less.
        better: With `against`, those that now score more.
        notes: What else a reader should know.
        questions: The questions that wait for a person.
        usage: What the evaluation has used.
    """

    id: str
    passed: bool
    verdict: str
    score: float
    low: float
    high: float
    rows: int
    unfinished: int
    lost: int
    p: float | None
    worse: list[ChangedCase]
    better: list[ChangedCase]
    notes: list[str]
    questions: list[ArmQuestion]
    usage: Usage

    def __repr__(self) -> str:
        return f"<Evaluation {self.id}: {self.verdict}>"


def chance_of_doing_worse(differences: Sequence[float]) -> float:
    """Return the p-value of a one-sided paired test, given how much each case's score has risen."""
    from coterie._evaluation.significance import paired_p_value  # It needs an extra.

    return paired_p_value(differences) / 2 if sum(differences) < -_NEGLIGIBLE else 1.0


def decide(
    scores: Comparison, notes: list[str], fail_under: float | None, changes: Sequence[ChangedCase] | None
) -> Evaluation:
    """`scores` has one arm. `changes` has every case that the saved result has too, if there is one."""
    [arm] = scores.arms
    worse = [case for case in changes or () if case.after < case.before - _NEGLIGIBLE]
    better = [case for case in changes or () if case.after > case.before + _NEGLIGIBLE]
    p = None if changes is None else chance_of_doing_worse([case.after - case.before for case in changes])
    is_complete = not (scores.dropped or scores.lost)
    is_too_low = fail_under is not None and arm.score < fail_under - _NEGLIGIBLE
    is_worse = p is not None and p <= ALPHA
    passed = is_complete and not is_too_low and not is_worse

    sentences = [
        f"{arm.name} scored {arm.score:.1%} on {arm.rows:,} cases (95% interval {arm.low:.0%} to "
        f"{arm.high:.0%})."
    ]
    if fail_under is not None:
        sentences.append(
            f"That is {'under' if is_too_low else 'at least'} the {fail_under * 100:g}% that it must reach."
        )
    if changes is not None:
        counts = f"Against the saved result, {len(worse):,} got worse and {len(better):,} got better"
        if len(worse) > len(better) or is_worse:
            counts += (
                f", which is {'more than chance would give' if is_worse else 'within chance'} (p = {p:.2g})"
            )
        sentences.insert(0 if is_worse else len(sentences), f"{counts}.")  # A failure's reason comes first.
    if fail_under is not None or changes is not None:
        sentences.insert(0, "Passed." if passed else "Failed.")
    if not is_complete:
        total = arm.rows + scores.dropped
        sentences = [
            f"Incomplete: {scores.dropped or total:,} of {total:,} cases have no score yet. The same "
            "command continues."
        ]
    return Evaluation(
        id=scores.id,
        passed=passed,
        verdict=" ".join(sentences),
        score=arm.score,
        low=arm.low,
        high=arm.high,
        rows=arm.rows,
        unfinished=scores.dropped,
        lost=scores.lost,
        p=p,
        worse=worse,
        better=better,
        notes=notes,
        questions=scores.questions,
        usage=scores.usage,
    )
