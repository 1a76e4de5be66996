"""Counting answers."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Annotated, Any

from pydantic import WithJsonSchema

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.numbers import normalized_number

CONFIDENCE = 0.95

# A team file knows from this marker that the field may name Python.
COUNT_BY = WithJsonSchema({"x-coterie": "by"})
By = Annotated[str | Callable[[Any], Any], COUNT_BY]


def key_of(answer: Any, by: str | Callable[[Any], Any] | None) -> str | None:
    """What an answer counts as, or None if it abstains."""
    if isinstance(answer, Exception):
        return None
    try:
        value = to_jsonable(by(answer) if callable(by) else answer)
    except (ValueError, LookupError):  # an answer that cannot be read
        return None
    if by == "number" and not (isinstance(value, dict) and "number" in value):
        return normalized_number(as_text(value))
    if isinstance(by, str) and value is not None:
        if not isinstance(value, dict) or by not in value:
            hint = did_you_mean(by, value) if isinstance(value, dict) else "Give the members a typed output."
            raise ConfigError(f"by: the answers have no field {by!r}. {hint}")
        value = value[by]
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    return None if value is None else " ".join(text.casefold().split()) or None


class VoteCount:
    """Ballots in member order. A tie goes to the answer that was seen first."""

    def __init__(self, ballots: Sequence[tuple[Hashable, float]]) -> None:
        self.weights: dict[Hashable, float] = {}
        self.counts: dict[Hashable, int] = {}
        for key, weight in ballots:
            if key is not None:
                self.weights[key] = round(self.weights.get(key, 0) + weight, 9)
                self.counts[key] = self.counts.get(key, 0) + 1
        self.leader = max(self.weights, key=self.weights.__getitem__, default=None)

    @property
    def is_tied(self) -> bool:
        return list(self.weights.values()).count(self.weights.get(self.leader, 0)) > 1

    def is_decided(self, left: float) -> bool:
        """Whether ballots of this weight in all could not change the winner."""
        if self.leader is None:
            return False
        rivals = [key for key in self.weights if key != self.leader]
        best_cases = (
            VoteCount([*self.weights.items(), (rival, left)]).leader for rival in [*rivals, object()]
        )
        return all(winner == self.leader for winner in best_cases)

    def is_confident(self) -> bool:
        """By the Beta posterior over the top two counts, which is a binomial sum."""
        first = self.counts.get(self.leader, 0)
        ballots = (
            first + max((count for key, count in self.counts.items() if key != self.leader), default=0) + 1
        )
        return bool(sum(math.comb(ballots, k) for k in range(first + 1)) / 2**ballots >= CONFIDENCE)
