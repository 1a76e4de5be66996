"""`Search`: going through a team's agents, and measuring what was chosen on the rows that were set aside."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import NamedTuple

from coterie._evaluation.cases import Case
from coterie._foundation.concurrency import for_each_limited
from coterie._foundation.errors import ConfigError
from coterie._tuning.candidates import OWN, UNCHANGED, Answer, Ask, Candidate, Outcome
from coterie._tuning.race import Entrant, Goal, Race
from coterie._tuning.trials import Setup, Trials
from coterie._types.budget import Budget


class Answerer(NamedTuple):
    """The agent whose output is the team's, and what its answers are compared by, as a cascade's `by`.

    `caps` are the budgets of the team file and the pipelines that it stands in.
    """

    name: str
    by: str | None
    caps: Sequence[Budget]


class Plan(NamedTuple):
    """A changed team: other models for some agents, and then a candidate in the place of one."""

    setup: Setup
    agent: str
    candidate: Candidate

    @property
    def models(self) -> Setup:
        """The agents that only have another model."""
        if self.candidate.kind == "model" and self.candidate != UNCHANGED:
            return {**self.setup, self.agent: self.candidate.models[0]}
        return self.setup

    @property
    def is_changed(self) -> bool:
        return bool(self.setup) or self.candidate != UNCHANGED


NO_CHANGE = Plan({}, "", UNCHANGED)


class Tried(NamedTuple):
    plan: Plan
    entrant: Entrant


class Search:
    """One search. Its methods raise `Unscored` once the runs under way have ended.

    Attributes:
        reference: The outcome of the user's team on each row that steers the choice.
        tried: Every team that has been tried.
        share_done: Roughly how much of the search has been done, from 0 to 1.
    """

    def __init__(self, trials: Trials, goal: Goal, answerer: Answerer | None, concurrency: int) -> None:
        self.reference: list[Outcome] = []
        self.tried: list[Tried] = []
        self.share_done = 0.0
        self._trials = trials
        self._goal = goal
        self._answerer = answerer
        self._concurrency = concurrency

    async def choose(self, cases: Sequence[Case], models: Sequence[str]) -> Tried | None:
        """Return the team to use in place of the user's, if any. Each race builds on the last's winner."""
        self.reference = await self.measure(NO_CHANGE, cases, share=0.15)
        if not any(outcome.score for outcome in self.reference):
            first = await self._trials.run(cases[0], {})
            raise ConfigError(
                f"The team scores 0 on every row, so any other would be as good. On row {cases[0].number} "
                "it gave "
                f"{first.row.error or first.row.output!r:.200}, where {cases[0].expected!r:.80} is expected."
            )
        # The agent that answers comes last, since a cascade in its place is built on the stages before it.
        agents = sorted(self._trials.agents_by_cost(), key=self._is_answerer)
        chosen: Tried | None = None
        for agent in agents:
            setup: Setup = chosen.plan.models if chosen else {}
            winner = await self._race(cases, models, setup, agent, share=0.75 / len(agents))
            if winner.candidate != UNCHANGED:
                chosen = Tried(Plan(setup, agent, winner.candidate), winner)
        return chosen

    async def measure(self, plan: Plan, cases: Sequence[Case], share: float) -> list[Outcome]:
        """Return a team's outcome on each of some rows. `share` is how much of the search that is."""
        outcomes: dict[int, Outcome] = {}

        async def work_on(case: Case) -> None:
            outcomes[case.position] = await plan.candidate.outcome(self._asker(case, plan.setup, plan.agent))
            self.share_done += share / len(cases)

        await for_each_limited(cases, work_on, self._concurrency)
        return [outcomes[case.position] for case in cases]

    async def _race(
        self, cases: Sequence[Case], models: Sequence[str], setup: Setup, agent: str, share: float
    ) -> Entrant:
        def note_row() -> None:
            self.share_done += share / len(cases)

        race = Race(
            lambda row, model, sample: self._asker(cases[row], setup, agent)(model, sample),
            self.reference,
            self._goal,
            may_combine=self._is_answerer(agent),
            concurrency=self._concurrency,
            caps=self._answerer.caps if self._answerer else (),
            on_row=note_row,
        )
        winner = await race.run(models)
        self.tried += [Tried(Plan(setup, agent, entrant.candidate), entrant) for entrant in race.entrants]
        return winner

    def _asker(self, case: Case, setup: Setup, agent: str) -> Ask:
        by = self._answerer.by if self._answerer and self._is_answerer(agent) else None

        def ask(model: str, sample: int) -> Awaitable[Answer]:
            changed = setup if model == OWN else {**setup, agent: model}
            return self._trials.answer(case, changed, agent, sample, by)

        return ask

    def _is_answerer(self, agent: str) -> bool:
        return self._answerer is not None and self._answerer.name == agent
