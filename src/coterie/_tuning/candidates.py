"""What may take one agent's place, and how that would have done on a row, given single answers to it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from coterie._foundation.usage import Usage
from coterie._patterns.vote_count import VoteCount
from coterie._types.budget import Budget

# This stands for the model that the agent has.
OWN = ""
_MAX_SAMPLES_IN_A_GATE = 4
_MAX_MODELS_IN_A_GATE = 3
_VOTE_SIZES = (3, 5)


class Answer(NamedTuple):
    """One run of the team on a row, with some model in the agent's place.

    Attributes:
        key: What the answer counts as in a cascade or a vote, or None if it is blank or the run failed.
        cost: The dollars that a further sample would cost again.
        shared_cost: The dollars for the stages before the agent, which all the samples share.
        requests: A hash of the run's requests. Two names for one model give the same.
        usage: What a further sample would use again.
        shared_usage: What the stages before the agent used.
    """

    key: str | None
    score: float
    cost: float
    shared_cost: float = 0.0
    requests: str = ""
    usage: Usage = Usage()
    shared_usage: Usage = Usage()


# It is given a model and the number of the sample.
Ask = Callable[[str, int], Awaitable[Answer]]


class Outcome(NamedTuple):
    score: float
    cost: float
    usage: Usage = Usage()

    def fits(self, cap: Budget) -> bool:
        used = ((self.cost, cap.dollars), (self.usage.calls, cap.calls), (self.usage.tokens, cap.tokens))
        return all(most is None or amount <= most for amount, most in used)


class Candidate(NamedTuple):
    """One model, a cascade that escalates to the agent's own, or a vote. A model may be listed again."""

    kind: Literal["model", "cascade", "vote"]
    models: tuple[str, ...]

    async def outcome(self, ask: Ask) -> Outcome:
        """Ask for the answers that the pattern itself would, and no others."""
        if self.kind == "vote":
            answers, final = await self._vote(ask)
        elif self.kind == "cascade":
            answers, final = await self._cascade(ask)
        else:
            final = await ask(self.models[0], 0)
            answers = [final]
        return Outcome(
            final.score,
            answers[0].shared_cost + sum(answer.cost for answer in answers),
            sum((answer.usage for answer in answers), answers[0].shared_usage),
        )

    def _samples(self) -> Iterator[tuple[str, int]]:
        for place, model in enumerate(self.models):
            yield model, self.models[:place].count(model)

    async def _cascade(self, ask: Ask) -> tuple[list[Answer], Answer]:
        answers: list[Answer] = []
        for sample in self._samples():
            answers.append(await ask(*sample))
            if answers[-1].key is None or answers[-1].key != answers[0].key:
                answers.append(await ask(OWN, 0))
                return answers, answers[-1]
        return answers, answers[0]

    async def _vote(self, ask: Ask) -> tuple[list[Answer], Answer]:
        answers: list[Answer] = []
        count = VoteCount()
        for sample in self._samples():
            answers.append(await ask(*sample))
            count.add(answers[-1].key)
            if count.is_decided(len(self.models) - len(answers)):
                break
        if count.leader is None:
            return answers, answers[0]._replace(score=0.0)
        return answers, answers[count.ballots.index(count.leader)]


UNCHANGED = Candidate("model", (OWN,))


def cascades(costs: Mapping[str, float], own_cost: float) -> list[Candidate]:
    """Return the cascades whose first members together cost less than the agent's own model."""
    models = sorted(costs, key=costs.__getitem__)
    gates = [(model,) * samples for model in models for samples in range(1, _MAX_SAMPLES_IN_A_GATE + 1)]
    gates += [gate for size in range(2, _MAX_MODELS_IN_A_GATE + 1) for gate in combinations(models, size)]
    return [Candidate("cascade", gate) for gate in gates if sum(costs[model] for model in gate) < own_cost]


def votes(best_first: Sequence[str]) -> list[Candidate]:
    """Return votes of one model, and of three. A tie goes to the first, which has scored best so far."""
    ballots = [(model,) * size for model in best_first for size in _VOTE_SIZES]
    return [Candidate("vote", each) for each in [*ballots, *combinations(best_first, min(_VOTE_SIZES))]]
