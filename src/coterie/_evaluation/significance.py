"""Confidence intervals, and paired tests of whether two arms differ.

Each function takes one score for each row. A row's repeats have been averaged, and never count as more rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import stats

from coterie._evaluation.results import ALPHA, Pair

GAP_TO_DETECT = 0.05
"""The difference between two scores for which `Pair.rows_needed` is worked out."""

POWER = 0.8
"""The chance that so many rows detect that difference."""

# Arms that have agreed on every row so far will not always agree, so their differences vary at least so much.
_MIN_VARIANCE_OF_DIFFERENCES = 0.05

# Below these, a variance or a difference is only the rounding error of floats.
_NEGLIGIBLE_VARIANCE = 1e-12
_NEGLIGIBLE_DIFFERENCE = 1e-9


class Interval(NamedTuple):
    low: float
    high: float


def confidence_interval(scores: Sequence[float]) -> Interval:
    """Return Wilson's 95% interval for the mean score.

    Scores between 0 and 1 vary less than scores of right or wrong do, so they count as that many more rows.
    """
    values = np.asarray(scores)
    rows = len(scores)
    if np.isin(values, (0, 1)).all():
        interval = stats.binomtest(int(values.sum()), rows).proportion_ci(1 - ALPHA, "wilson")
        return Interval(float(interval.low), float(interval.high))

    mean = float(values.mean())
    variance = float(values.var(ddof=1)) if rows > 1 else 0.0
    if variance <= _NEGLIGIBLE_VARIANCE:
        return _wilson_interval(mean, rows, z=float(stats.norm.ppf(1 - ALPHA / 2)))
    effective_rows = max(rows, rows * mean * (1 - mean) / variance)
    return _wilson_interval(mean, effective_rows, z=float(stats.t.ppf(1 - ALPHA / 2, rows - 1)))


def _wilson_interval(mean: float, rows: float, z: float) -> Interval:
    """Apply Wilson's formula, which SciPy offers only for whole numbers of rows and of right answers."""
    centre = mean + z**2 / (2 * rows)
    margin = z * math.sqrt(mean * (1 - mean) / rows + z**2 / (4 * rows**2))
    scale = 1 + z**2 / rows
    low = (centre - margin) / scale
    high = (centre + margin) / scale
    return Interval(max(low, 0.0), min(high, 1.0))


def compare_pairs(scores_by_arm: Mapping[str, Sequence[float]]) -> list[Pair]:
    """Test every two arms, with Holm's correction. Return the pairs with the surest difference first."""
    best_first = sorted(scores_by_arm, key=lambda arm: -math.fsum(scores_by_arm[arm]))
    tests = []
    for ahead, behind in combinations(best_first, 2):
        differences = np.subtract(scores_by_arm[ahead], scores_by_arm[behind])
        tests.append(_PairedTest(ahead, behind, differences, paired_p_value(differences)))
    tests.sort(key=lambda test: test.uncorrected_p)

    pairs = []
    corrected_p = 0.0
    for rank, test in enumerate(tests):
        # Holm multiplies each p by the number of tests that are left, and never lets the result fall.
        tests_left = len(tests) - rank
        corrected_p = min(max(corrected_p, test.uncorrected_p * tests_left), 1.0)
        gap = float(test.differences.mean())
        rows_needed = _rows_needed(test.differences, len(tests))
        pairs.append(Pair(test.ahead, test.behind, gap, corrected_p, rows_needed))
    return pairs


class _PairedTest(NamedTuple):
    ahead: str
    behind: str
    differences: np.ndarray
    uncorrected_p: float


def paired_p_value(score_differences: Sequence[float] | np.ndarray) -> float:
    """Use McNemar's exact test if every difference is of one size, and otherwise a paired t-test."""
    differences = np.asarray(score_differences)
    disagreements = differences[np.abs(differences) > _NEGLIGIBLE_DIFFERENCE]
    if len(disagreements) == 0:
        return 1.0
    if np.ptp(np.abs(disagreements)) < _NEGLIGIBLE_DIFFERENCE:
        wins = int((disagreements > 0).sum())
        return float(stats.binomtest(wins, len(disagreements)).pvalue)

    t_test_p = float(stats.ttest_1samp(differences, 0).pvalue)
    # With few rows, a t-test can claim more than tossing a coin for each would allow.
    smallest_coin_toss_p = 2.0 ** (1 - len(disagreements))
    return max(t_test_p, smallest_coin_toss_p)


def _rows_needed(differences: np.ndarray, pair_count: int) -> int:
    """Return how many rows would detect `GAP_TO_DETECT`, to two significant digits."""
    z = stats.norm.ppf(1 - ALPHA / pair_count / 2) + stats.norm.ppf(POWER)
    variance = max(float(differences.var()), _MIN_VARIANCE_OF_DIFFERENCES)
    rows = z**2 * variance / GAP_TO_DETECT**2
    return int(float(f"{rows:.2g}"))


def find_winner(pairs: Sequence[Pair]) -> str | None:
    """Return the arm that is shown to be better than every other, if there is one."""
    never_behind = {pair.ahead for pair in pairs} - {pair.behind for pair in pairs}
    for arm in never_behind:
        if all(pair.differs for pair in pairs if pair.ahead == arm):
            return arm
    return None
