"""`Experiment`: setting up the arms of a comparison, and deciding which cases they run on first."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from coterie._batch.names import slug
from coterie._batch.results import RowResult
from coterie._batch.rows import RowRunner, changed_team_warning
from coterie._batch.state import BatchState
from coterie._evaluation import baselines, recipes
from coterie._evaluation.arm_runner import ArmRunner
from coterie._evaluation.baselines import ONE_AGENT
from coterie._evaluation.cases import Case, total_spending, usage_of
from coterie._evaluation.jobs import JobRunner
from coterie._evaluation.judge import Judge, judge_agent
from coterie._evaluation.members import agents_of
from coterie._evaluation.scorers import Scorer
from coterie._evaluation.shown_task import may_hide_more, preparation_of
from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._runtime import Recipe
from coterie._team.member import Member
from coterie._teamfile import TeamFile
from coterie._types.model import ModelChoice

# An arm's id is part of the ids of its stored runs, so these cannot change. No team is given one of them.
_ONE_AGENT_ID = "one"
_JUDGE_ID = "judge"
_VOTE_ID = re.compile(r"vote(?P<samples>\d+)")
# A team may have this one, and then keeps it.
_PREPARER_ID = "task"

# Under a budget, spend is measured on a tenth of the cases, within these bounds.
_MIN_PILOT_CASES = 3
_MAX_PILOT_CASES = 30

_MIN_VOTE_SAMPLES = 2


class Experiment:
    """The arms of a comparison and their runs. Call `add_baseline_and_judge`, and then `run`.

    The runs go case by case, and not arm by arm, so that a budget leaves every arm with the same cases.

    Attributes:
        batch: The batch that holds the runs of every arm, and those of the judge.
        teams: The user's teams, by name.
        cases: The rows that each arm runs on. They collect the runs and their scores.
        scorer: How an answer is scored.
        arms: What runs each arm, by the arm's name. The teams come first, and then the baselines.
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
        self.arms: dict[str, ArmRunner] = {}
        self.teams_without_vote: list[str] = []
        self._model = model
        self._values = values
        self._jobs = JobRunner(batch, cases, self.arms, scorer, concurrency)

        self._taken_ids = {_ONE_AGENT_ID, _JUDGE_ID}
        for name, team in teams.items():
            self._add_arm(name, self._take_id(slug(name)), team, Recipe(team, []))

    def judge_results(self) -> list[RowResult]:
        """Return the result of each of the judge's runs. There are none unless the scorer is the judge."""
        if self._jobs.judge is None:
            return []
        return list(self._jobs.judge.results.values())

    def finished_cases(self) -> list[Case]:
        """Return the cases on which every arm has a score. Only these are compared."""
        runs = [run for case in self.cases for run in case.all_runs]
        rejected = {run.arm for run in runs if run.rejection}
        if rejected - {run.arm for run in runs if run.row.status == "done"}:
            return []  # An arm with a bad setting has no scores.
        return [case for case in self.cases if case.is_finished_by_all(self.arms)]

    # Setting up.

    async def add_baseline_and_judge(
        self,
        baseline: str | Member[Any] | None,
        wants_baselines: bool,
        judge_model: ModelChoice | None,
        rubric: str | None,
        keep_task: bool,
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
        if needs_model and not baselines.reveals_its_model(first_team):
            observed_model = await self._observe_model()
        value_names = list(self._values or ())
        solo_agent = baselines.solo_agent(first_team, self.scorer, observed_model, value_names)

        if users_agent:
            self._add_arm(ONE_AGENT, _ONE_AGENT_ID, users_agent, recipe)
        elif wants_solo_agent:
            recipe = recipes.for_solo_agent(first_team, self.scorer, observed_model, value_names)
            self._add_arm(ONE_AGENT, _ONE_AGENT_ID, solo_agent, recipe)

        if self.scorer.is_judge:
            self._add_judge(first_team, judge_model or agents_of(solo_agent)[0].model, rubric)
        if self._jobs.shielded_arms or self.scorer.is_judge:
            self._show_no_more_than(self._team_stood_in_for(baseline), keep_task)

    def _team_stood_in_for(self, baseline: str | Member[Any] | None) -> str:
        """Return the name of the team that has the baseline, if it is a named agent, or else of the first."""
        if not isinstance(baseline, str):
            return next(iter(self.teams))
        team = baselines.team_with_agent(list(self.teams.values()), baseline)
        return next(name for name, each in self.teams.items() if each is team)

    def _show_no_more_than(self, team_name: str, keep_task: bool) -> None:
        """Keep from the baselines and the judge what this team keeps from its models.

        With `keep_task`, that is only what the team's preparation removes.
        """
        team = self.teams[team_name]
        if preparation_of(team):
            self._jobs.preparer = self._runner_for(
                f"the opening of {team_name}",
                self._take_id(_PREPARER_ID),
                baselines.task_preparer(team),
                recipes.for_task_preparer(team),
            )
        if may_hide_more(team) and not keep_task:
            self._jobs.watched_team = team_name

    async def _observe_model(self) -> ModelChoice | None:
        """Return the model that the first team calls most on the first case.

        A team that is written as a function shows its agents only by running. The run is not wasted, since
        the comparison needs it anyway.
        """
        self._jobs.report_progress()  # A command can stop politely only once it has heard of the batch.
        case = self.cases[0]
        first_arm = next(iter(self.arms.values()))
        result = await first_arm.run(case, case.task, case.keys[0])
        if result.record is None:
            return None

        events = result.record.events
        calls_by_model = Counter(event.model for event in events if event.type == "reply")
        if not calls_by_model:
            return None
        [(label, _)] = calls_by_model.most_common(1)
        return self.batch.engine.providers(first_arm.team).choice_for(label)

    def _take_id(self, wanted: str) -> str:
        arm_id = wanted
        while arm_id in self._taken_ids or _VOTE_ID.fullmatch(arm_id):
            arm_id += "_"
        self._taken_ids.add(arm_id)
        return arm_id

    def _add_arm(self, name: str, arm_id: str, team: Member[Any], recipe: Recipe) -> None:
        if name in self.arms:
            raise ConfigError(f"Two arms are both called {name!r}. Rename one.")
        self.arms[name] = self._runner_for(name, arm_id, team, recipe)
        # A baseline that prepares its task in its own way needs the row as it is.
        if name not in self.teams and not preparation_of(team):
            self._jobs.shielded_arms.add(name)

    def _runner_for(self, name: str, arm_id: str, team: Member[Any], recipe: Recipe) -> ArmRunner:
        is_vote = _VOTE_ID.fullmatch(arm_id) is not None
        row_runner = RowRunner(
            self.batch,
            team,
            self._model,
            self._values,
            arm_id=arm_id,
            is_scored=True,
            # A vote of another size has cast some of the same ballots.
            reusable_arms=self._stored_votes() if is_vote else (),
            recipe=recipe,
            # Each ballot stands for a run of the one agent, so the ballots share their tool calls as runs do.
            origin={"samples": True} if is_vote else None,
            change_warning=changed_team_warning(name, recipes.likely_cause_of_change(recipe)),
        )
        return ArmRunner(name, self.batch, row_runner)

    def _add_judge(self, team: Member[Any], model: ModelChoice | None, rubric: str | None) -> None:
        row_runner = RowRunner(
            self.batch,
            judge_agent(team, model),
            self._model,
            values=None,
            arm_id=_JUDGE_ID,
            recipe=recipes.for_judge(team, model),
        )
        self._jobs.judge = Judge(row_runner, rubric)

    def _add_votes(self) -> None:
        """For each team, add a vote of the one agent that spends what the team has spent so far."""
        measured = self.finished_cases()
        if not measured:
            return
        one_agent = self.arms[ONE_AGENT]
        one_agent_usage = usage_of(ONE_AGENT, measured)
        shared_usage = Usage()
        if ONE_AGENT in self._jobs.shielded_arms:
            shared_usage = total_spending(case.preparation for case in measured if case.preparation).answers
        for team_name in self.teams:
            samples = baselines.samples_to_match(usage_of(team_name, measured), one_agent_usage, shared_usage)
            name = f"vote of {samples}"
            if samples < _MIN_VOTE_SAMPLES:
                self.teams_without_vote.append(team_name)
            elif name not in self.arms:
                vote = baselines.vote_of(one_agent.team, samples, self.scorer)
                recipe = recipes.for_vote(one_agent.recipe, self.scorer, samples)
                self._add_arm(name, f"vote{samples}", vote, recipe)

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
            await self._measure_spend()
            self._add_votes()
        await self._jobs.run(self.cases, expected_arms=len(self.arms))

    async def _measure_spend(self) -> None:
        """Run the teams and the one agent on enough cases to tell how large each vote must be."""
        # Progress allows for one vote, though there may turn out to be several, or none.
        expected_arms = len(self.arms) + 1
        pilot_cases = self._pilot_cases()
        await self._jobs.run(pilot_cases, expected_arms)
        if not self.finished_cases():
            await self._jobs.run(self.cases[len(pilot_cases) :], expected_arms)

    def _pilot_cases(self) -> Sequence[Case]:
        """Return the cases on which spend is measured: under a budget only a few, to leave room for votes."""
        if not self.batch.budget:
            return self.cases
        tenth = len(self.cases) // 10
        count = min(max(tenth, _MIN_PILOT_CASES), _MAX_PILOT_CASES)
        return self.cases[:count]


def _users_baseline(teams: Sequence[Member[Any]], baseline: str | Member[Any]) -> tuple[Member[Any], Recipe]:
    """Return the one agent that the user gave or named, and how a worker makes it."""
    if isinstance(baseline, str):
        team = baselines.team_with_agent(teams, baseline)
        return baselines.named_agent(team, baseline), recipes.for_named_agent(team, baseline)
    if isinstance(baseline, TeamFile):
        return baseline, Recipe(baseline, [])
    return baselines.with_defaults_of(teams[0], baseline), Recipe(baseline, [])
