"""Tango's score test of whether one team is within a margin of another, on the same rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

# A one-sided test at 5% asks for this much.
Z_TO_PASS = 1.645
_BISECTIONS = 40


class Tally(NamedTuple):
    """How a team did against another. A part of a score counts as that part of a row, which is cautious."""

    rows: int
    won: float
    lost: float

    @classmethod
    def of(cls, scores: Sequence[float], others: Sequence[float]) -> Tally:
        differences = [score - other for score, other in zip(scores, others, strict=True)]
        return cls(
            len(differences),
            sum(each for each in differences if each > 0),
            -sum(each for each in differences if each < 0),
        )

    @property
    def difference(self) -> float:
        return (self.won - self.lost) / self.rows

    def z(self, difference: float) -> float:
        """Return how many standard errors the rows put the true difference above this one."""
        rows, won, lost = self
        b = (2 * rows - won + lost) * difference - won - lost
        share_lost = (math.sqrt(max(b**2 + 8 * rows * lost * difference * (1 - difference), 0)) - b) / (
            4 * rows
        )
        variance = rows * (2 * share_lost + difference * (1 - difference))
        return (won - lost - rows * difference) / math.sqrt(variance) if variance > 0 else 0.0

    def interval(self) -> tuple[float, float]:
        """Return the 90% interval of the difference."""
        return self._bound(-1.0), self._bound(1.0)

    def _bound(self, outside: float) -> float:
        inside = self.difference
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            if abs(self.z(middle)) <= Z_TO_PASS:
                inside = middle
            else:
                outside = middle
        return inside


def rows_needed(margin: float) -> int:
    """Return the fewest rows that can show a team to be within a margin, which is if it differs on none."""
    return math.ceil(Z_TO_PASS**2 * (1 - margin) / margin)


def smallest_margin(rows: int) -> float:
    return Z_TO_PASS**2 / (rows + Z_TO_PASS**2)
