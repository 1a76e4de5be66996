"""A comparison's figures as text, the same on a terminal and on a page."""

from __future__ import annotations

from ..trace.terminal import dollars, duration
from .results import Comparison

ARMS = "arm", "rows", "score", "95% interval", "failed", "cost", "tokens", "latency", "per right answer"
PAIRS = "pair", "points", "corrected p", "shown"


def arm_rows(found: Comparison) -> list[tuple[str, ...]]:
    def spend(amount: float | None) -> str:
        return (
            "" if amount is None else dollars(amount) if found.unit == "dollars" else f"{amount:,.0f} tokens"
        )

    return [
        (
            *(arm.name, f"{arm.rows:,}", f"{arm.score:.1%}", f"{arm.low:.0%} to {arm.high:.0%}"),
            *(f"{arm.failed:,}", dollars(arm.cost), f"{arm.tokens:,}"),
            *("" if arm.latency is None else duration(arm.latency), spend(arm.per_right)),
        )
        for arm in found.arms
    ]


def pair_rows(found: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            *(f"{pair.ahead} over {pair.behind}", f"{100 * pair.gap:+.1f}"),
            *("< 0.001" if pair.p < 0.001 else f"{pair.p:.3f}", "yes" if pair.differs else "no"),
        )
        for pair in found.pairs
    ]
