"""Comparing and counting answers, for votes and debates."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, is_dataclass
from typing import Annotated, Any

from pydantic import BaseModel, WithJsonSchema

from coterie._foundation.answer_text import answer_within, without_form
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.names import did_you_mean, fold_name
from coterie._foundation.numbers import normalized_number
from coterie._foundation.numbers_in_part import normalized_number_in_part
from coterie._store.defaults import Defaults
from coterie._team.context import Context, run_defaults

# With `stop="confident"`, a vote ends once its leader is this likely to be the more common answer.
CONFIDENCE = 0.95
# Sums of weights are rounded to this many places, so that 0.1 + 0.2 ties with 0.3.
_WEIGHT_PLACES = 9

# A team file knows from this marker that the field may name Python.
COUNT_BY = WithJsonSchema({"x-coterie": "by"})
# What answers are compared by: the name of a field, "number", or a function of the answer.
CountBy = Annotated[str | Callable[[Any], Any], COUNT_BY]


def answer_key(ctx: Context, answer: Any, by: CountBy | None) -> str | None:
    """Return the text that an answer counts as, or None if it abstains. Answers with equal keys agree."""
    return key_of_answer(answer, by, run_defaults(ctx))


def key_of_answer(answer: Any, by: CountBy | None, defaults: Defaults) -> str | None:
    if isinstance(answer, Exception):
        return None
    try:
        value = to_jsonable(by(answer) if callable(by) else answer)
    except (ValueError, LookupError):
        # An answer that cannot be read abstains.
        return None

    has_number_field = isinstance(value, dict) and "number" in value
    if by == "number" and not has_number_field:
        if defaults.reads_ballots_in_part:
            return normalized_number_in_part(as_text(value))
        return normalized_number(as_text(answer_within(value)))
    if isinstance(by, str) and value is not None:
        value = _read_field(value, by)
    if value is None:
        return None

    if isinstance(value, str) and not defaults.reads_ballots_in_part:
        value = without_form(value)
    has_class = isinstance(answer, BaseModel) or is_dataclass(answer)
    if by is None and has_class and not defaults.leaves_twins_untagged:
        # A whole answer includes its class, as `Approve` or `Reject`.
        value = {type(answer).__name__: value}
    if not isinstance(value, str):
        value = json.dumps(value, sort_keys=True, ensure_ascii=False)
    return fold_name(value, separators="") or None


def _read_field(answer: Any, name: str) -> Any:
    if not isinstance(answer, dict):
        hint = "Give the members a typed output."
    elif name not in answer:
        hint = did_you_mean(name, answer)
    else:
        return answer[name]
    raise ConfigError(f"by: the answers have no field {name!r}. {hint}")


@dataclass
class VoteCount:
    """The ballots so far. The answer with the most weight leads, and a tie goes to the one seen first."""

    # The key of each ballot in order, with None for an abstention.
    ballots: list[Hashable] = field(default_factory=list)
    # For each key, the total weight and the number of its ballots.
    weights: dict[Hashable, float] = field(default_factory=dict)
    counts: dict[Hashable, int] = field(default_factory=dict)
    # The weight of each ballot that never arrived, by its place in `ballots`. It might have been any answer.
    lost: dict[int, float] = field(default_factory=dict)

    def add(self, key: Hashable, weight: float = 1) -> None:
        """Count one ballot. A key of None abstains."""
        self.ballots.append(key)
        if key is not None:
            self.weights[key] = round(self.weights.get(key, 0) + weight, _WEIGHT_PLACES)
            self.counts[key] = self.counts.get(key, 0) + 1

    def add_lost(self, weight: float = 1) -> None:
        """Count a ballot that never arrived."""
        self.lost[len(self.ballots)] = weight
        self.ballots.append(None)

    def copy(self) -> VoteCount:
        """Return a count to which ballots can be added without changing this one."""
        return VoteCount(self.ballots.copy(), self.weights.copy(), self.counts.copy(), self.lost.copy())

    @property
    def leader(self) -> Hashable:
        """The key of the leading answer, or None if every ballot abstains."""
        return max(self.weights, key=lambda key: self.weights[key], default=None)

    @property
    def is_tied(self) -> bool:
        """Whether another answer has as much weight as the leader."""
        leading_weight = self.weights.get(self.leader, 0)
        return list(self.weights.values()).count(leading_weight) > 1

    def is_decided(self, remaining_weight: float) -> bool:
        """Return whether the leader would win even if all the remaining and lost weight went to one rival."""
        leader = self.leader
        if leader is None:
            return False
        rivals = [key for key in self.weights if key != leader]
        unseen_answer = object()
        # A lost ballot that came before the leader's first would have given a tie to its own answer.
        may_lose_ties = bool(self.lost) and min(self.lost) < self.ballots.index(leader)
        for rival in [*rivals, unseen_answer]:
            upset = self.copy()
            upset.add(rival, remaining_weight + sum(self.lost.values()))
            if upset.leader != leader or (may_lose_ties and upset.is_tied):
                return False
        return True

    def is_confident(self) -> bool:
        """Return whether the leader is very likely to be a more common answer than the runner-up.

        The chance comes from the Beta posterior over their two counts, which equals a binomial sum.
        """
        leader = self.leader
        leader_count = self.counts.get(leader, 0)
        rival_counts = [count for key, count in self.counts.items() if key != leader]
        trials = leader_count + max(rival_counts, default=0) + 1
        ways = sum(math.comb(trials, successes) for successes in range(leader_count + 1))
        chance: float = ways / 2**trials
        return chance >= CONFIDENCE
