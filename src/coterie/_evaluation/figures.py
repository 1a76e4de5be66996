"""A comparison's figures as text, the same on a terminal and on a page."""

from __future__ import annotations

import math

from coterie._evaluation.results import Comparison
from coterie._trace.terminal import format_dollars, format_duration

ARMS = "arm", "rows", "score", "95% interval", "failed", "cost", "tokens", "latency", "per right answer"
PAIRS = "pair", "points", "corrected p", "shown"
KEY = (
    'An "arm" is one of the things compared; "corrected p" is how often luck alone would give so large a '
    'gap, allowing for the number of pairs; a gap is "shown" when that is under 0.05.'
)


def arm_rows(found: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            *(arm.name, f"{arm.rows:,}", f"{arm.score:.1%}", f"{arm.low:.0%} to {arm.high:.0%}"),
            *(f"{arm.failed:,}", format_dollars(arm.cost), f"{arm.tokens:,}"),
            *("" if arm.latency is None else format_duration(arm.latency), per_right),
        )
        for arm, per_right in zip(found.arms, _per_right(found), strict=True)
    ]


def _per_right(found: Comparison) -> list[str]:
    """To three significant digits, or as many more as it takes to tell the arms apart."""

    def spend(amount: float | None, digits: int) -> str:
        if amount is None:
            return ""
        places = digits - 1 - math.floor(math.log10(amount)) if amount else 0
        if found.unit == "dollars":
            return f"${amount:,.{max(places, 2)}f}"
        return f"{amount:,.{max(places, 0)}f} tokens"

    tries = [[spend(arm.per_right, digits) for arm in found.arms] for digits in range(3, 7)]
    return max(tries, key=lambda texts: len({*texts}))


def pair_rows(found: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            *(f"{pair.ahead} over {pair.behind}", f"{100 * pair.gap:+.1f}"),
            *("< 0.001" if pair.p < 0.001 else f"{pair.p:.3f}", "yes" if pair.differs else "no"),
        )
        for pair in found.pairs
    ]
