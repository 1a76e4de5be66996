"""Choosing what takes one agent's place. All meet the same rows, and the hopeless drop out early."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import NormalDist
from typing import Literal, NamedTuple

from coterie._foundation.concurrency import for_each_limited
from coterie._tuning.candidates import OWN, UNCHANGED, Answer, Candidate, Outcome, cascades, votes
from coterie._tuning.paired import Z_TO_PASS, Tally
from coterie._types.budget import Budget

# The candidates are looked at after these shares of the rows. None is ever accepted before the last.
_LOOKS = (1 / 8, 1 / 4, 1 / 2, 1)
_Z_TO_DROP = -1.28
# A change is worth making if it leaves at most this share of the agent's cost.
_WORTHWHILE_COST = 0.9
# A model that costs this many times the agent's own on so many rows is tried no further for a saving.
_HOPELESS_COST = 2.0
_TASTE_ROWS = 5
_CHANCE_OF_A_FALSE_GAIN = 0.05


class Goal(NamedTuple):
    """What is sought. `margin` is the difference in the mean score that does not matter, such as 0.02."""

    kind: Literal["cost", "accuracy"]
    margin: float


@dataclass(slots=True)
class Entrant:
    """A candidate, with its outcome on each of the first rows, and the reference's on all of them."""

    candidate: Candidate
    reference: Sequence[Outcome]
    outcomes: list[Outcome] = field(default_factory=list)
    is_over_cap: bool = False

    @property
    def tally(self) -> Tally:
        return self.against(self.reference)

    def against(self, others: Sequence[Outcome]) -> Tally:
        return Tally.of(
            [each.score for each in self.outcomes], [each.score for each in others[: len(self.outcomes)]]
        )

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.outcomes)

    @property
    def cost_ratio(self) -> float:
        reference_cost = sum(each.cost for each in self.reference[: len(self.outcomes)])
        return self.cost / reference_cost if reference_cost else 1.0

    def is_as_good(self, margin: float) -> bool:
        is_finished = len(self.outcomes) == len(self.reference) and not self.is_over_cap
        return is_finished and self.tally.z(-margin) >= Z_TO_PASS


class Race:
    """One race. `entrants` has every candidate that was tried, once it has been run.

    Args:
        ask: Returns the answer to a row, by its index, from a model and the number of its sample.
        reference: The outcome of the user's team on each row.
        goal: What is sought.
        may_combine: Whether cascades and votes may take the agent's place.
        concurrency: The most rows that are worked on at once.
        caps: The team's own budgets, within which a cascade or a vote must stay on every row.
        on_row: Is called each time that all the candidates are done with a row.
    """

    def __init__(
        self,
        ask: Callable[[int, str, int], Awaitable[Answer]],
        reference: Sequence[Outcome],
        goal: Goal,
        *,
        may_combine: bool,
        concurrency: int,
        caps: Sequence[Budget] = (),
        on_row: Callable[[], None] = lambda: None,
    ) -> None:
        self._ask = ask
        self._caps = caps
        self._reference = reference
        self._goal = goal
        self._may_combine = may_combine
        self._concurrency = concurrency
        self._on_row = on_row
        self._unchanged = Entrant(UNCHANGED, reference)
        self.entrants: list[Entrant] = []

    async def run(self, models: Sequence[str]) -> Entrant:
        """Return the winner, which is `UNCHANGED` unless another is shown to be worth it."""
        looks = [max(round(len(self._reference) * share), 1) for share in _LOOKS]
        running = await self._enter(models, looks[0])
        waiting: list[Entrant] = []
        for rows in looks:
            singles = [each for each in running if each.candidate.kind == "model"]
            await self._advance([self._unchanged, *singles], rows, self._on_row)
            running, waiting = self._split_off_needless([*running, *waiting], singles)
            await self._advance([self._unchanged, *running], rows)
            running = [each for each in running if not each.is_over_cap]
            if rows < len(self._reference):
                running = await self._survivors(running)
        self.entrants = [each for each in self.entrants if each.outcomes]
        return await self._cheapest(running) if self._goal.kind == "cost" else self._best(running)

    async def _enter(self, models: Sequence[str], rows: int) -> list[Entrant]:
        """Try each model alone on the first rows, which shows its cost, and then add combinations."""
        singles = [Entrant(Candidate("model", (model,)), self._reference) for model in models]
        taste = min(_TASTE_ROWS, rows)
        await self._advance([self._unchanged, *singles], taste)
        requests = (await self._ask(0, OWN, 0)).requests
        singles = [
            each
            for each in singles
            if not requests or (await self._ask(0, each.candidate.models[0], 0)).requests != requests
        ]
        self.entrants += singles
        if self._goal.kind == "cost":
            singles = [each for each in singles if each.cost <= _HOPELESS_COST * self._unchanged.cost]
        await self._advance([self._unchanged, *singles], rows)

        combined: list[Candidate] = []
        if self._may_combine and self._goal.kind == "cost":
            costs = {
                each.candidate.models[0]: await self._own_cost(each.candidate.models[0], rows)
                for each in singles
            }
            combined = cascades(costs, await self._own_cost(OWN, rows))
        elif self._may_combine:
            ranked = sorted([self._unchanged, *singles], key=lambda each: -each.tally.difference)
            combined = votes([each.candidate.models[0] for each in ranked])
        others = [Entrant(candidate, self._reference) for candidate in combined]
        self.entrants += others
        return singles + others

    def _split_off_needless(
        self, entrants: list[Entrant], singles: list[Entrant]
    ) -> tuple[list[Entrant], list[Entrant]]:
        """A cascade waits while one of its models has lost no row alone, since that is cheaper."""
        flawless = {each.candidate.models[0] for each in singles if not each.tally.lost}
        needed: list[Entrant] = []
        needless: list[Entrant] = []
        for entrant in entrants:
            kind, models = entrant.candidate
            (needless if kind == "cascade" and flawless.intersection(models) else needed).append(entrant)
        return needed, needless

    async def _own_cost(self, model: str, rows: int) -> float:
        return sum([(await self._ask(row, model, 0)).cost for row in range(rows)])

    async def _advance(
        self, entrants: Sequence[Entrant], rows: int, on_row: Callable[[], None] = lambda: None
    ) -> None:
        """Bring each entrant up to this many rows."""
        found: dict[tuple[int, int], Outcome] = {}

        async def work_on(row: int) -> None:
            for number, entrant in enumerate(entrants):
                if row >= len(entrant.outcomes):
                    found[number, row] = await entrant.candidate.outcome(partial(self._ask, row))
            on_row()

        first_row = min(len(entrant.outcomes) for entrant in entrants)
        await for_each_limited(range(first_row, rows), work_on, self._concurrency)
        for number, entrant in enumerate(entrants):
            entrant.outcomes += [found[number, row] for row in range(len(entrant.outcomes), rows)]
            if entrant.candidate.kind != "model":
                entrant.is_over_cap = not all(
                    each.fits(cap) for each in entrant.outcomes for cap in self._caps
                )

    async def _survivors(self, running: list[Entrant]) -> list[Entrant]:
        margin = self._goal.margin
        if self._goal.kind == "cost":
            most = await self._worthwhile_cost()
            hopeful = [each for each in running if each.tally.z(-margin) >= _Z_TO_DROP and each.cost < most]
            return [each for each in hopeful if not await self._only_repeats_itself(each)]
        leader = max([self._unchanged, *running], key=lambda each: each.tally.difference)
        return [each for each in running if each.against(leader.outcomes).z(0) >= _Z_TO_DROP]

    async def _only_repeats_itself(self, entrant: Entrant) -> bool:
        """Asking a model again is no check if it has always given the same answer, even a wrong one."""
        model, *others = entrant.candidate.models
        if set(others) != {model}:
            return False
        has_erred = False
        for row in range(len(entrant.outcomes)):
            first = await self._ask(row, model, 0)
            for sample in range(1, len(others) + 1) if first.key is not None else ():
                if (await self._ask(row, model, sample)).key != first.key:
                    return False
                has_erred = has_erred or first.score < 1
        return has_erred

    async def _worthwhile_cost(self) -> float:
        """Return the most that a candidate may have cost so far. It must save a tenth of the agent's part."""
        own_cost = await self._own_cost(OWN, len(self._unchanged.outcomes))
        return self._unchanged.cost - (1 - _WORTHWHILE_COST) * own_cost

    async def _cheapest(self, finishers: list[Entrant]) -> Entrant:
        most = await self._worthwhile_cost()
        passed = [each for each in finishers if each.is_as_good(self._goal.margin) and each.cost < most]
        return min(passed, key=lambda each: each.cost, default=self._unchanged)

    def _best(self, finishers: list[Entrant]) -> Entrant:
        """Among so many, one would often lead by luck, so the test allows for their number."""
        z_to_pass = NormalDist().inv_cdf(1 - _CHANCE_OF_A_FALSE_GAIN / max(len(self.entrants), 1))
        better = [each for each in finishers if each.against(self._unchanged.outcomes).z(0) >= z_to_pass]
        top = max((each.tally.difference for each in better), default=0.0)
        near_top = [each for each in better if each.tally.difference >= top - self._goal.margin]
        return min(near_top, key=lambda each: each.cost, default=self._unchanged)
