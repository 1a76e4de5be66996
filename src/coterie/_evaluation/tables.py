"""A comparison's two tables as cells of text, which are the same on a terminal and in a report."""

from __future__ import annotations

import math

from coterie._evaluation.results import Arm, Comparison, Pair
from coterie._trace.formatting import format_dollars, format_duration

# The headings of the two tables.
ARM_HEADINGS = (
    "arm",
    "rows",
    "score",
    "95% interval",
    "failed",
    "cost",
    "tokens",
    "latency",
    "per right answer",
)
PAIR_HEADINGS = ("pair", "points", "corrected p", "shown")

LEGEND = (
    'An "arm" is one of the things compared; "corrected p" is how often luck alone would give so large a '
    'gap, allowing for the number of pairs; a gap is "shown" when that is under 0.05.'
)

_MIN_SIGNIFICANT_DIGITS = 3
_MAX_SIGNIFICANT_DIGITS = 6
_SMALLEST_SHOWN_P = 0.001


def arm_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    """Return a row for each arm, with a cell for each of `ARM_HEADINGS`."""
    spends = _spends_per_right_answer(comparison)
    return [_arm_row(arm, spend) for arm, spend in zip(comparison.arms, spends, strict=True)]


def _arm_row(arm: Arm, spend_per_right_answer: str) -> tuple[str, ...]:
    latency = "" if arm.latency is None else format_duration(arm.latency)
    return (
        arm.name,
        f"{arm.rows:,}",
        f"{arm.score:.1%}",
        f"{arm.low:.0%} to {arm.high:.0%}",
        f"{arm.failed:,}",
        format_dollars(arm.cost),
        f"{arm.tokens:,}",
        latency,
        spend_per_right_answer,
    )


def _spends_per_right_answer(comparison: Comparison) -> list[str]:
    """Format each arm's spend with the fewest digits that tell the most arms apart."""
    best: list[str] = []
    for digits in range(_MIN_SIGNIFICANT_DIGITS, _MAX_SIGNIFICANT_DIGITS + 1):
        texts = [_format_spend(arm.per_right, comparison.unit, digits) for arm in comparison.arms]
        if len(set(texts)) > len(set(best)):
            best = texts
    return best


def _format_spend(amount: float | None, unit: str, significant_digits: int) -> str:
    if amount is None:
        return ""
    decimals = 0
    if amount:
        decimals = significant_digits - 1 - math.floor(math.log10(amount))
    if unit == "dollars":
        return f"${amount:,.{max(decimals, 2)}f}"
    return f"{amount:,.{max(decimals, 0)}f} tokens"


def pair_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    """Return a row for each pair of arms, with a cell for each of `PAIR_HEADINGS`."""
    return [_pair_row(pair) for pair in comparison.pairs]


def _pair_row(pair: Pair) -> tuple[str, ...]:
    shown = "yes" if pair.differs else "no"
    return (f"{pair.ahead} over {pair.behind}", f"{100 * pair.gap:+.1f}", _format_p(pair.p), shown)


def _format_p(p: float) -> str:
    if p < _SMALLEST_SHOWN_P:
        return f"< {_SMALLEST_SHOWN_P}"
    return f"{p:.3f}"
