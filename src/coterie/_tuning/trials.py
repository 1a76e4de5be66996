"""`Trials`: the runs that a search makes. Each is made once, and reuses its row's earlier calls."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

from coterie._batch.rows import RowRunner
from coterie._batch.state import BatchState
from coterie._evaluation.arm_runner import ArmRunner
from coterie._evaluation.cases import ArmRun, Case
from coterie._evaluation.judge import Judge
from coterie._evaluation.scorers import Scorer
from coterie._evaluation.shown_task import may_hide_more, preparation_of
from coterie._evaluation.spending import standing_outcomes
from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.usage import Usage
from coterie._patterns.vote_count import key_of_answer
from coterie._store.defaults import CURRENT_DEFAULTS
from coterie._team.member import Member
from coterie._tuning.candidates import Answer
from coterie._tuning.models import Models, unpriced_error
from coterie._types.bound_provider import BoundProvider
from coterie._types.model import ModelChoice
from coterie._types.paths import is_under
from coterie._types.record import RunRecord

# The name of the model that each changed agent has, by the agent's name.
Setup = Mapping[str, str]

_ARM_HASH_LENGTH = 8


class Unscored(Exception):
    """A run has no score, for the budget, an outage, a question or an interruption. The search must wait."""


class _Trial(NamedTuple):
    """A scored run. `uses` has what its calls and tools used by their path, and `cost` is its dollars."""

    run: ArmRun
    cost: float
    uses: dict[str, Usage]
    agents: dict[str, str]  # By path.
    requests: str


class Trials:
    """Runs the user's team on rows, with other models for some of its agents.

    Attributes:
        judge: What marks the answers, if the scorer is the judge.
        unscored: The runs that stopped the search.
        on_run: Is called each time that a run has been scored.
    """

    def __init__(
        self,
        batch: BatchState,
        team: Member[Any],
        models: Models,
        scorer: Scorer,
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
    ) -> None:
        self.judge: Judge | None = None
        self.unscored: list[ArmRun] = []
        self.on_run: Callable[[], None] = lambda: None
        self._batch = batch
        self._team = team
        self._models = models
        self._scorer = scorer
        self._model = model
        self._values = values
        self._hides_task = bool(preparation_of(team)) or may_hide_more(team)
        self._running = 0
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._runners: dict[str, RowRunner] = {}
        self._trials: dict[tuple[int, str], _Trial] = {}
        self._latest_runs: dict[int, str | None] = {}  # By the case's position.

    @property
    def runs(self) -> list[ArmRun]:
        return [trial.run for trial in self._trials.values()]

    @property
    def count(self) -> int:
        return len(self._trials)

    async def run(self, case: Case, setup: Setup) -> ArmRun:
        return (await self._trial(case, setup, "", 0)).run

    async def answer(self, case: Case, setup: Setup, agent: str, sample: int, by: str | None) -> Answer:
        """Return a run as the answer of one agent. Further samples share the stages before it.

        Calls for one case must be made one at a time. Raises `Unscored`.
        """
        trial = await self._trial(case, setup, agent, sample)
        paths = [path for path, name in trial.agents.items() if name == agent]
        own = shared = Usage()
        for path, usage in trial.uses.items():
            if any(is_under(path, top) for top in paths):
                own += usage
            else:
                shared += usage
        shared_cost = shared.cost or 0.0
        row = trial.run.row
        key = key_of_answer(row.output, by, CURRENT_DEFAULTS) if row.status == "done" else None
        requests = trial.requests if paths else ""
        return Answer(
            key, trial.run.score or 0.0, trial.cost - shared_cost, shared_cost, requests, own, shared
        )

    def agents_by_cost(self) -> list[str]:
        """Return the agents that the runs so far have paid for, the dearest first."""
        costs: dict[str, float] = defaultdict(float)
        for trial in self._trials.values():
            for path, usage in trial.uses.items():
                costs[trial.agents.get(path.rpartition("/")[0], "")] += usage.cost or 0.0
        # These two are the names of the summarisers that agents and patterns make for themselves.
        return sorted(costs.keys() - {"", "compact", "brief"}, key=lambda name: (-costs[name], name))

    async def _trial(self, case: Case, setup: Setup, agent: str, sample: int) -> _Trial:
        arm = (
            "team"
            if not setup and not sample
            else sha256(encode_json([sorted(setup.items()), sample])).hexdigest()[:_ARM_HASH_LENGTH]
        )
        if (case.position, arm) in self._trials:
            return self._trials[case.position, arm]
        reuse = self._latest_runs.get(case.position)
        fork = None
        if sample:
            first = await self._trial(case, setup, agent, 0)
            reuse = first.run.row.id
            fork = next(
                (
                    path
                    for path, name in first.agents.items()
                    if name == agent and any(is_under(each, path) for each in first.uses)
                ),
                None,
            )
            if fork is None:  # The run failed before it came to the agent, and would again.
                return first
        if not self.unscored:
            self._running += 1
            self._is_idle.clear()
            try:
                await self._make(case, setup, arm, reuse, fork)
            finally:
                self._running -= 1
                if not self._running:
                    self._is_idle.set()
        if (case.position, arm) not in self._trials:
            # Raising would cancel the runs under way, whose calls would then be paid for and lost.
            await self._is_idle.wait()
            raise Unscored
        return self._trials[case.position, arm]

    async def _make(self, case: Case, setup: Setup, arm: str, reuse: str | None, fork: str | None) -> None:
        runner = self._runner_for(arm, setup)
        result = await runner.run(
            case.input, case.task, case.keys[0], trial=case.id_in(self._batch.name), reuse=reuse, fork=fork
        )
        result.row.number = case.number
        name = ", ".join(f"{name} on {model}" for name, model in setup.items()) or "the team"
        run = await ArmRunner(name, self._batch, runner).measure(result)
        run = run.scored(await self._score(case, run))
        await self._batch.notes.add(run.row, case.keys[0], arm, run.score)
        if run.score is None or result.record is None:
            self.unscored.append(run)
            return
        if not fork:
            self._latest_runs[case.position] = run.row.id
        self._trials[case.position, arm] = _read_trial(run, result.record, self._models.by_label)
        self.on_run()

    def _runner_for(self, arm: str, setup: Setup) -> RowRunner:
        if arm not in self._runners:
            overrides = {agent: {"model": self._models.by_name[model]} for agent, model in setup.items()}
            self._runners[arm] = RowRunner(
                self._batch,
                self._team,
                self._model,
                self._values,
                arm_id=arm,
                is_scored=True,
                overrides=overrides,
            )
        return self._runners[arm]

    async def _score(self, case: Case, run: ArmRun) -> float | None:
        if not run.has_ended:
            return None
        if run.row.status == "failed":
            return 0.0
        if self.judge:
            return await self.judge.score("" if self._hides_task else case.task, run.row.output, case)
        return await self._scorer.score(
            run.row.output, case.expected, f"row {case.number}", run.record, case.input
        )


def _read_trial(run: ArmRun, record: RunRecord, providers: Mapping[str, BoundProvider]) -> _Trial:
    """Replies from an earlier try are priced anew, since the user may have corrected a price."""
    total = run.spending.answers.cost or 0.0
    uses = {}
    hashes = []
    for outcome in standing_outcomes(record.events):
        if outcome.type == "reply":
            if outcome.usage.cost is None and outcome.reply:
                raise unpriced_error(outcome.model)
            cost = paid = outcome.usage.cost or 0.0
            provider = providers.get(outcome.model)
            if run.reused_from and provider and provider.has_own_price and not outcome.usage.estimated:
                cost = provider.cost(outcome.usage) or 0.0
            total += cost - paid
            uses[outcome.path] = replace(outcome.usage, cost=cost)
            hashes.append(outcome.hash)
        elif outcome.type == "step_ended" and outcome.price:
            uses[outcome.path] = Usage(cost=outcome.price)
    agents = {
        event.path: event.name
        for event in record.events
        if event.type == "member_started" and event.kind == "agent"
    }
    return _Trial(run, total, uses, agents, "".join(sorted(hashes)))
