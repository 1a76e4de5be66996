"""Intervals and paired tests. A row is the unit: its repeats are averaged, and never count as rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats

ALPHA = 0.05
POWER = 0.8
GAP = 0.05  # the difference that a number of rows is worked out for
_LEAST_VARIANCE = 0.05  # of differences; arms that have agreed so far will not always


@dataclass(frozen=True, slots=True)
class Pair:
    """`ahead` scored `gap` more than `behind`. `p` is corrected for the number of pairs."""

    ahead: str
    behind: str
    gap: float
    p: float
    rows_needed: int  # to detect five points

    @property
    def differs(self) -> bool:
        return self.p < ALPHA


def interval(scores: Sequence[float]) -> tuple[float, float]:
    """Wilson's. Scores between 0 and 1 vary less than right or wrong do, and count as so many more rows."""
    values, rows = np.asarray(scores), len(scores)
    if np.isin(values, (0, 1)).all():
        found = stats.binomtest(int(values.sum()), rows).proportion_ci(1 - ALPHA, "wilson")
        return float(found.low), float(found.high)
    mean, variance = float(values.mean()), float(values.var(ddof=1)) if rows > 1 else 0.0
    count, z = float(rows), float(stats.norm.ppf(1 - ALPHA / 2))
    if variance > 1e-12:
        count, z = (
            max(count, rows * mean * (1 - mean) / variance),
            float(stats.t.ppf(1 - ALPHA / 2, rows - 1)),
        )
    centre, reach = (
        mean + z**2 / (2 * count),
        z * math.sqrt(mean * (1 - mean) / count + z**2 / (4 * count**2)),
    )
    return max((centre - reach) / (1 + z**2 / count), 0.0), min((centre + reach) / (1 + z**2 / count), 1.0)


def p_value(differences: np.ndarray) -> float:
    """McNemar's exact test where every difference is of one size, and otherwise a paired t-test."""
    apart = differences[np.abs(differences) > 1e-9]
    if not len(apart):
        return 1.0
    if np.ptp(np.abs(apart)) < 1e-9:
        return float(stats.binomtest(int((apart > 0).sum()), len(apart)).pvalue)
    # With few rows, a t-test can claim more than tossing a coin for each would allow.
    return max(float(stats.ttest_1samp(differences, 0).pvalue), 2.0 ** (1 - len(apart)))


def pairs_of(scores: Mapping[str, Sequence[float]]) -> list[Pair]:
    """Every two arms, the surest difference first, with Holm's correction."""
    ranked = sorted(scores, key=lambda name: -math.fsum(scores[name]))
    apart = {(a, b): np.subtract(scores[a], scores[b]) for a, b in combinations(ranked, 2)}
    raw = {pair: p_value(differences) for pair, differences in apart.items()}
    pairs, corrected = [], 0.0
    for place, pair in enumerate(sorted(raw, key=raw.__getitem__)):
        corrected = min(max(corrected, raw[pair] * (len(raw) - place)), 1.0)
        z = stats.norm.ppf(1 - ALPHA / len(raw) / 2) + stats.norm.ppf(POWER)
        needed = z**2 * max(float(apart[pair].var()), _LEAST_VARIANCE) / GAP**2
        pairs.append(Pair(*pair, float(apart[pair].mean()), corrected, int(float(f"{needed:.2g}"))))
    return pairs


def winner_of(pairs: Sequence[Pair]) -> str | None:
    """The arm that is shown to be better than every other."""
    leaders = {pair.ahead for pair in pairs} - {pair.behind for pair in pairs}
    return next((name for name in leaders if all(pair.differs for pair in pairs if pair.ahead == name)), None)
