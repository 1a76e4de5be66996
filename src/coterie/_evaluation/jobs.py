"""`JobRunner`: making and scoring the runs of a comparison, and trying again those that may now end."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from coterie._batch.api import progress_callback
from coterie._batch.state import BatchState, row_keys
from coterie._evaluation.arm_runner import ArmRunner
from coterie._evaluation.cases import ArmRun, Case
from coterie._evaluation.judge import Judge
from coterie._evaluation.scorers import Scorer
from coterie._evaluation.shown_task import has_shown, hidden_task_error
from coterie._foundation.concurrency import for_each_limited
from coterie._foundation.errors import ConfigError
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._trace.data import question_text
from coterie._types.record import RunRecord

# In one call, a run that lost a reply on its way is tried again at most this many times.
_MAX_RETRIES = 5


class _Job(NamedTuple):
    """A run that is still to be made."""

    case: Case
    arm: str
    repeat: int


class JobRunner:
    """Fills in the runs of a comparison's cases. The `Experiment` sets its attributes as it adds arms.

    Attributes:
        judge: What marks the answers, if the scorer is the judge.
        shielded_arms: The baselines that are shown no more of a task than the team is. Nor is the judge.
        preparer: Makes the task that they are given, if the team declares how it is made.
        watched_team: The team whose first run on each case must show its models all that they are given.
    """

    def __init__(
        self,
        batch: BatchState,
        cases: Sequence[Case],
        arms: Mapping[str, ArmRunner],
        scorer: Scorer,
        concurrency: int,
    ) -> None:
        self.judge: Judge | None = None
        self.shielded_arms: set[str] = set()
        self.preparer: ArmRunner | None = None
        self.watched_team: str | None = None
        self._batch = batch
        self._cases = cases
        self._arms = arms
        self._scorer = scorer
        self._concurrency = concurrency
        self._runs_made = 0
        self._runs_expected = 0
        self._refusal: ConfigError | None = None
        # A case's lock, by its position, is held while it is found out what others may be shown of its task.
        self._locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, cases: Sequence[Case], expected_arms: int) -> None:
        """Make the runs that these cases lack. `expected_arms` is for the report of progress.

        Raises:
            ConfigError: If the scorer fails, or the watched team has hidden part of a task.
        """
        self._runs_expected = expected_arms * len(self._cases) * len(self._cases[0].repeats)
        self.report_progress()
        await self._run_missing(cases)
        await self._retry_cut_runs(cases)
        await self._continue_waiting_runs(cases)

    async def _run_missing(self, cases: Sequence[Case]) -> None:
        await for_each_limited(self._missing_jobs(cases), self._run_job, self._concurrency)
        # The refusal has waited for the calls under way, so that none of them is paid for and lost.
        if self._refusal:
            raise self._refusal

    def _missing_jobs(self, cases: Sequence[Case]) -> Iterator[_Job]:
        # The watched team's job must take a case's lock before any job that waits for what it finds.
        arms = sorted(self._arms, key=lambda arm: arm != self.watched_team)
        for case in cases:
            for repeat in case.repeats:
                for arm in arms:
                    if self._refusal:
                        return
                    if (arm, repeat) not in case.runs:
                        yield _Job(case, arm, repeat)

    def report_progress(self) -> None:
        """Tell a command how many runs have been made."""
        progress_callback.get()(self._batch, self._runs_made, self._runs_expected)

    # One run.

    async def _run_job(self, job: _Job) -> None:
        case, arm, repeat = job
        runner = self._arms[arm]
        run: ArmRun | None
        if arm in self.shielded_arms:
            run = await self._run_shielded(job)
        elif arm == self.watched_team and repeat == 0:
            run = await self._run_watched(case, runner)
        else:
            run = await runner.measure(await runner.run(case, case.task, case.keys[repeat]))
        if run is None:
            return

        score = await self._score(case, run)
        case.runs[arm, repeat] = run.scored(score)
        await self._batch.notes.add(run.row, case.keys[repeat], runner.arm_id, score)
        self._runs_made += 1
        self.report_progress()

    async def _score(self, case: Case, run: ArmRun) -> float | None:
        """Return a run's score, or None if the run says nothing yet about its arm."""
        row = run.row
        if run.outage:
            return None
        if row.status == "failed":
            return 0.0
        if row.status != "done":
            return None
        if not self.judge:
            return await self._scorer.score(
                row.output, case.expected, f"row {case.number}", run.record, case.input
            )
        if not await self._may_show_task(case):
            return None
        return await self.judge.score(_shown_task(case), row.output, case)

    # What the baselines and the judge are shown.

    async def _run_watched(self, case: Case, runner: ArmRunner) -> ArmRun:
        """Make the watched team's first run on a case, and find from it whether the team hides anything."""
        async with self._locks[case.position]:
            result = await runner.run(case, case.task, case.keys[0])
            run = await runner.measure(result)
            await self._prepare(case)
            case.is_task_shown = _has_shown_task(case, run, result.record)
        if case.is_task_shown is False and not self._refusal:
            self._refusal = hidden_task_error(runner.name, case.number, run.row.error)
        return run

    async def _run_shielded(self, job: _Job) -> ArmRun | None:
        """Run a baseline on what it may be shown of a case. Return None if that is not known yet."""
        case, arm, repeat = job
        if not await self._may_show_task(case):
            return None
        runner = self._arms[arm]
        preparation = case.preparation
        if preparation is None:
            return await runner.measure(await runner.run(case, case.task, case.keys[repeat]))
        if preparation.row.status == "failed":
            # The baseline would have begun with the same stages, so it fails as the team does.
            return replace(preparation, arm=arm)

        # An edit to the preparation gives another task, and that needs a run with another id.
        task = preparation.row.output
        [key] = row_keys([[task, case.keys[repeat]]], None)
        run = await runner.measure(await runner.run(case, task, key))
        return replace(run, spending=preparation.spending + run.spending)

    async def _may_show_task(self, case: Case) -> bool:
        """Wait until it is known what others may be shown of a case, and return whether there is anything."""
        async with self._locks[case.position]:
            await self._prepare(case)
        if case.preparation and not case.preparation.has_ended:
            return False
        return self.watched_team is None or bool(case.is_task_shown)

    async def _prepare(self, case: Case) -> None:
        if self.preparer and case.preparation is None:
            result = await self.preparer.run(case, case.task, case.keys[0])
            case.preparation = (await self.preparer.measure(result)).scored(None)

    # Trying again.

    async def _retry_cut_runs(self, cases: Sequence[Case]) -> None:
        """Try again the runs that lost a reply on its way, for as long as that mends any.

        A reply that is cut off can use up a member's budget, so that the call gets none of its usual retries.
        Other outages have had theirs, and are left for the same command again.
        """
        has_any_answer = any(run.row.status == "done" for case in cases for run in case.runs.values())
        if not has_any_answer:
            return
        cut_runs = _count_cut_runs(cases)
        for _ in range(_MAX_RETRIES):
            if not cut_runs or not self._batch.can_start_runs:
                return
            await self._run_again(case for case in cases if _count_cut_runs([case]))
            cut_before = cut_runs
            cut_runs = _count_cut_runs(cases)
            if cut_runs >= cut_before:
                return

    async def _continue_waiting_runs(self, cases: Sequence[Case]) -> None:
        """Continue the runs that wait for an approval, for as long as another run on their case settles it.

        A person answers one of them. The others may have been continued before that one had made the call.
        """
        asked_before: set[tuple[str | None, str]] = set()
        while self._batch.can_start_runs:
            waiting = [case for case in cases if _approvals_of(case) - asked_before]
            if not waiting:
                return
            for case in waiting:
                asked_before |= _approvals_of(case)
                await self._pass_on_refusals(case)
            await self._run_again(waiting)

    async def _pass_on_refusals(self, case: Case) -> None:
        """Refuse in every run on a case the calls that a person has refused in one of them."""
        refusals = {text: reason for run in case.all_runs for text, reason in run.refusals.items()}
        for run in case.all_runs:
            for question in run.row.questions:
                reason = refusals.get(question_text(question))
                if reason is not None:
                    with suppress(ConfigError):  # The person has answered this one too.
                        await self._batch.engine.answer(str(run.row.id), question, f"no: {reason}")

    async def _run_again(self, cases: Iterable[Case]) -> None:
        """Take up again the runs on these cases that have no score."""
        cases = list(cases)
        for case in cases:
            unscored = [key for key, run in case.runs.items() if run.score is None]
            for key in unscored:
                del case.runs[key]
            self._runs_made -= len(unscored)
            if case.preparation and not case.preparation.has_ended:
                case.preparation = None
        await self._run_missing(cases)


def _shown_task(case: Case) -> Any:
    """Return the task as the team's preparation leaves it, or "" if that failed."""
    if case.preparation is None:
        return case.task
    if case.preparation.row.status != "done":
        return ""
    return case.preparation.row.output


def _has_shown_task(case: Case, run: ArmRun, record: RunRecord | None) -> bool | None:
    """Return whether a team's run has shown its models all that others would get, or None if it yet may."""
    if record and DEFAULTS_BY_NUMBER[record.started.defaults].shows_task_to_all:
        return True
    # Until the run has ended, it may yet call a model that it trusts with less.
    if not run.has_ended:
        return None
    task = _shown_task(case)
    return task == "" or (record is not None and has_shown(record, task))


def _count_cut_runs(cases: Iterable[Case]) -> int:
    """Return how many runs were lost after being charged for an attempt that gave no reply."""
    runs = (run for case in cases for run in case.all_runs)
    return sum(1 for run in runs if run.outage and run.spending.left_out.tokens)


def _approvals_of(case: Case) -> set[tuple[str | None, str]]:
    """Return the run's id and the question's for each approval that a run on a case waits for."""
    return {
        (run.row.id, question.id)
        for run in case.all_runs
        for question in run.row.questions
        if question.kind == "approval"
    }
