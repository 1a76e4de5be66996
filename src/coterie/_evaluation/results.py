"""What a comparison found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from coterie._batch.rows import Row
from coterie._foundation.usage import Usage, all_priced, amount_spent

if TYPE_CHECKING:
    from coterie._evaluation.inference import Pair


@dataclass(slots=True)
class Case:
    """One row of the data, with each arm's runs on it and their scores. None is a run without a score."""

    position: int  # in the table
    number: int  # in the file
    input: dict[str, Any]
    task: Any
    expected: Any
    keys: list[str] = field(default_factory=list)  # one for each repeat
    runs: dict[tuple[str, int], tuple[Row, float | None]] = field(default_factory=dict)

    def of(self, arm: str) -> list[tuple[Row, float]]:
        """Empty unless every repeat has a score."""
        found = [self.runs.get((arm, repeat), (None, None)) for repeat in range(len(self.keys))]
        scored = [(row, score) for row, score in found if row and score is not None]
        return scored if len(scored) == len(found) else []

    def score(self, arm: str) -> float:
        return fmean(score for _, score in self.of(arm))


@dataclass(frozen=True, slots=True)
class Arm:
    """One team or baseline. `score`, `low` and `high` run from 0 to 1.

    `cost` (dollars, or None if unknown) and `tokens` are totals, and `failed` counts runs. `latency` is the
    median seconds of a run. `per_right` is the spend for each right answer, in the comparison's `unit`.
    """

    name: str
    rows: int
    score: float
    low: float
    high: float
    cost: float | None
    tokens: int
    failed: int
    latency: float | None
    per_run: float
    per_right: float | None


@dataclass(frozen=True, slots=True)
class Comparison:
    """The `arms`, a test for each of their `pairs`, the `winner` if the data name one, and the `verdict`.

    `dropped` rows were left out of every arm alike, and `notes` say why. `lost` runs met an outage or a bad
    key, and while there are any there is no winner. `usage` is all that was spent.
    """

    id: str
    arms: list[Arm]
    pairs: list[Pair]
    winner: str | None
    verdict: str
    unit: str  # "dollars" or "tokens"
    dropped: int
    notes: list[str]
    usage: Usage
    lost: int = 0

    def __repr__(self) -> str:
        return f"<Comparison {self.id}: {self.verdict}>"


def worth(cases: Sequence[Case], arm: str) -> Usage:
    return sum((row._worth for case in cases for row, _ in case.of(arm)), Usage())


def measure(cases: Sequence[Case], names: Sequence[str]) -> tuple[list[Arm], str]:
    from coterie._evaluation.inference import interval

    usages = {name: worth(cases, name) for name in names}
    dollars, arms = all_priced(usages.values()), []
    for name, usage in usages.items():
        runs, scores = [run for case in cases for run in case.of(name)], [case.score(name) for case in cases]
        times = [row._seconds for row, _ in runs if row._seconds is not None]
        spent, right = amount_spent(usage, dollars), sum(score for _, score in runs)
        arms.append(
            Arm(
                *(name, len(cases), fmean(scores) if scores else 0.0),
                *(interval(scores) if scores else (0.0, 1.0)),
                cost=usage.cost,
                tokens=usage.tokens,
                failed=sum(row.status == "failed" for row, _ in runs),
                latency=round(median(times), 3) if times else None,
                per_run=spent / max(len(runs), 1),
                per_right=spent / right if right else None,
            )
        )
    return arms, "dollars" if dollars else "tokens"
