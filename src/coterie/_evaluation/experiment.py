"""`Experiment`: setting up the arms of a comparison, and running and scoring them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from coterie._batch.api import progress_callback
from coterie._batch.results import RowResult
from coterie._batch.rows import RowRunner, changed_team_warning
from coterie._batch.state import BatchState, slug
from coterie._evaluation import baselines, recipes
from coterie._evaluation.baselines import ONE_AGENT
from coterie._evaluation.cases import ArmRun, Case, usage_of
from coterie._evaluation.judge import Judge, judge_agent
from coterie._evaluation.scorers import Scorer
from coterie._foundation.concurrency import for_each_limited
from coterie._foundation.errors import ConfigError
from coterie._runtime import Recipe
from coterie._team.member import Member
from coterie._teamfile import TeamFile
from coterie._types.model import ModelChoice

# An arm's id is part of the ids of its stored runs, so these cannot change. No team is given one of them.
_ONE_AGENT_ID = "one"
_JUDGE_ID = "judge"
_VOTE_ID = re.compile(r"vote(?P<samples>\d+)")

# Under a budget, spend is measured on a tenth of the cases, within these bounds.
_MIN_PILOT_CASES = 3
_MAX_PILOT_CASES = 30

_MIN_VOTE_SAMPLES = 2


class _Job(NamedTuple):
    """A run that is still to be made."""

    case: Case
    arm: str
    repeat: int


class Experiment:
    """The arms of a comparison and their runs. Call `add_baseline_and_judge`, and then `run`.

    The runs go case by case, and not arm by arm, so that a budget leaves every arm with the same cases.

    Attributes:
        batch: The batch that holds the runs of every arm, and those of the judge.
        teams: The user's teams, by name.
        cases: The rows that each arm runs on. They collect the runs and their scores.
        scorer: How an answer is scored.
        arms: What runs each arm, by the arm's name. The teams come first, and then the baselines.
        judge: What marks the answers, if the scorer is the judge.
        teams_without_vote: The teams that spent too little for a vote to match their spend.
    """

    def __init__(
        self,
        batch: BatchState,
        teams: Mapping[str, Member[Any]],
        cases: Sequence[Case],
        scorer: Scorer,
        concurrency: int,
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
    ) -> None:
        self.batch = batch
        self.teams = teams
        self.cases = cases
        self.scorer = scorer
        self.arms: dict[str, RowRunner] = {}
        self.judge: Judge | None = None
        self.teams_without_vote: list[str] = []
        self._concurrency = concurrency
        self._model = model
        self._values = values
        self._runs_made = 0

        taken_ids = {_ONE_AGENT_ID, _JUDGE_ID}
        for name, team in teams.items():
            arm_id = slug(name)
            while arm_id in taken_ids or _VOTE_ID.fullmatch(arm_id):
                arm_id += "_"
            taken_ids.add(arm_id)
            self._add_arm(name, arm_id, team, Recipe(team, []))

    def finished_cases(self) -> list[Case]:
        """Return the cases on which every arm has a score. Only these are compared."""
        return [case for case in self.cases if case.is_finished_by_all(self.arms)]

    # Setting up.

    async def add_baseline_and_judge(
        self,
        baseline: str | Member[Any] | None,
        wants_baselines: bool,
        judge_model: ModelChoice | None,
        rubric: str | None,
    ) -> None:
        """Add the one agent and the judge, if wanted. By default, both use the first team's model."""
        teams = list(self.teams.values())
        first_team = teams[0]
        users_agent = None
        if baseline is not None:
            users_agent, recipe = _users_baseline(teams, baseline)
        wants_solo_agent = wants_baselines and not users_agent

        observed_model = None
        needs_model = wants_solo_agent or self.scorer.is_judge
        if needs_model and not baselines.agents_of(first_team):
            observed_model = await self._observe_model()
        value_names = list(self._values or ())
        solo_agent = baselines.solo_agent(first_team, self.scorer, observed_model, value_names)

        if users_agent:
            self._add_arm(ONE_AGENT, _ONE_AGENT_ID, users_agent, recipe)
        elif wants_solo_agent:
            recipe = recipes.for_solo_agent(first_team, self.scorer, observed_model, value_names)
            self._add_arm(ONE_AGENT, _ONE_AGENT_ID, solo_agent, recipe)

        if self.scorer.is_judge:
            self._add_judge(first_team, judge_model or baselines.agents_of(solo_agent)[0].model, rubric)

    async def _observe_model(self) -> ModelChoice | None:
        """Return the model that the first team calls most on the first case.

        A team that is written as a function shows its agents only by running. The run is not wasted, since
        the comparison needs it anyway.
        """
        case = self.cases[0]
        first_arm = next(iter(self.arms.values()))
        result = await first_arm.run(case.input, case.task, case.keys[0])
        if result.row.id is None:
            return None

        runner = self.batch.runner
        events = await runner.store.read(result.row.id)
        calls_by_model = Counter(event.model for event in events if event.type == "reply")
        if not calls_by_model:
            return None
        [(label, _)] = calls_by_model.most_common(1)
        return runner.providers(first_arm.team).choice_for(label)

    def _add_arm(
        self, name: str, arm_id: str, team: Member[Any], recipe: Recipe, reusable_arms: Sequence[str] = ()
    ) -> None:
        if name in self.arms:
            raise ConfigError(f"Two arms are both called {name!r}. Rename one.")
        self.arms[name] = RowRunner(
            self.batch,
            team,
            self._model,
            self._values,
            arm_id=arm_id,
            is_scored=True,
            reusable_arms=reusable_arms,
            recipe=recipe,
            change_warning=changed_team_warning(name, recipes.likely_cause_of_change(recipe)),
        )

    def _add_judge(self, team: Member[Any], model: ModelChoice | None, rubric: str | None) -> None:
        row_runner = RowRunner(
            self.batch,
            judge_agent(team, model),
            self._model,
            values=None,
            arm_id=_JUDGE_ID,
            recipe=recipes.for_judge(team, model),
        )
        self.judge = Judge(row_runner, rubric)

    def _add_votes(self) -> None:
        """For each team, add a vote of the one agent that spends what the team has spent so far."""
        measured = self.finished_cases()
        if not measured:
            return
        one_agent = self.arms[ONE_AGENT]
        for team_name in self.teams:
            samples = baselines.samples_to_match(usage_of(team_name, measured), usage_of(ONE_AGENT, measured))
            name = f"vote of {samples}"
            if samples < _MIN_VOTE_SAMPLES:
                self.teams_without_vote.append(team_name)
            elif name not in self.arms:
                vote = baselines.vote_of(one_agent.team, samples, self.scorer)
                recipe = recipes.for_vote(one_agent.recipe, self.scorer, samples)
                # A vote of another size has cast some of the same ballots.
                self._add_arm(name, f"vote{samples}", vote, recipe, reusable_arms=self._stored_votes())

    def _stored_votes(self) -> list[str]:
        """Return the ids of the votes that earlier calls have run, with the largest vote first."""
        samples_by_id = {}
        for arm_id in self.batch.stored_arms:
            match = _VOTE_ID.fullmatch(arm_id)
            if match:
                samples_by_id[arm_id] = int(match["samples"])
        return sorted(samples_by_id, key=lambda arm_id: samples_by_id[arm_id], reverse=True)

    # Running.

    async def run(self) -> None:
        """Run and score every arm on every case. The votes join once the other arms' spend is known."""
        for arm in self.arms.values():
            await arm.check_workers()
        if ONE_AGENT in self.arms:
            # Progress allows for one vote, though there may turn out to be several, or none.
            await self._run_cases(self._pilot_cases(), expected_arms=len(self.arms) + 1)
            self._add_votes()
        await self._run_cases(self.cases, expected_arms=len(self.arms))

    def _pilot_cases(self) -> Sequence[Case]:
        """Return the cases on which spend is measured: under a budget only a few, to leave room for votes."""
        if not self.batch.budget:
            return self.cases
        tenth = len(self.cases) // 10
        count = min(max(tenth, _MIN_PILOT_CASES), _MAX_PILOT_CASES)
        return self.cases[:count]

    async def _run_cases(self, cases: Sequence[Case], expected_arms: int) -> None:
        report_progress = progress_callback.get()
        total_runs = expected_arms * len(self.cases) * len(cases[0].repeats)

        async def run_job(job: _Job) -> None:
            case, arm, repeat = job
            result = await self.arms[arm].run(case.input, case.task, case.keys[repeat])
            score = await self._score(case, result)
            case.runs[arm, repeat] = ArmRun(arm, result, score)
            self._runs_made += 1
            report_progress(self.batch, self._runs_made, total_runs)

        report_progress(self.batch, self._runs_made, total_runs)
        await for_each_limited(self._remaining_jobs(cases), run_job, self._concurrency)

    def _remaining_jobs(self, cases: Sequence[Case]) -> Iterator[_Job]:
        for case in cases:
            for repeat in case.repeats:
                for arm in self.arms:
                    if (arm, repeat) not in case.runs:
                        yield _Job(case, arm, repeat)

    async def _score(self, case: Case, result: RowResult) -> float | None:
        """Return a run's score, or None if the run says nothing yet about its arm."""
        row = result.row
        if result.outage:
            return None
        if row.status == "failed":
            return 0.0
        if row.status != "done":
            return None
        if self.judge:
            return await self.judge.score(case.task, row.output, case.expected)
        return await self.scorer.score(row.output, case.expected, f"row {case.number}")


def _users_baseline(teams: Sequence[Member[Any]], baseline: str | Member[Any]) -> tuple[Member[Any], Recipe]:
    """Return the one agent that the user gave or named, and how a worker makes it."""
    if isinstance(baseline, str):
        team = baselines.team_with_agent(teams, baseline)
        return baselines.named_agent(team, baseline), recipes.for_named_agent(team, baseline)
    if isinstance(baseline, TeamFile):
        return baseline, Recipe(baseline, [])
    return baselines.with_defaults_of(teams[0], baseline), Recipe(baseline, [])
