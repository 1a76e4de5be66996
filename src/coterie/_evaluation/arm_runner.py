"""`ArmRunner`: running one arm on a case, and reading from its run all that a comparison needs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from coterie._batch.results import RowResult
from coterie._batch.rows import RowRunner
from coterie._batch.state import BatchState
from coterie._evaluation.cases import ArmRun, Case
from coterie._evaluation.spending import Purchase, purchases_of, spending_of
from coterie._trace.data import question_text
from coterie._types.answers import Denied, verdict_from_json
from coterie._types.record import RunRecord


class ArmRunner:
    """Runs a team or a baseline, or the stages that prepare a team's task.

    Attributes:
        name: What the reader of the comparison knows it as.
        arm_id: What the ids of its runs know it as.
        team: The member that it runs.
        recipe: How a cluster's workers make that member.
    """

    def __init__(self, name: str, batch: BatchState, row_runner: RowRunner) -> None:
        self.name = name
        self.arm_id = row_runner.arm_id or ""
        self.team = row_runner.team
        self.recipe = row_runner.recipe
        self._batch = batch
        self._row_runner = row_runner
        self._created_at = time.time()

    async def check_workers(self) -> None:
        """On a cluster, raise `ConfigError` unless some worker can make the member."""
        await self._row_runner.check_workers()

    async def has_changed(self, cases: Sequence[Case]) -> bool:
        """Return whether the member is not as it was in some finished run. This buys nothing."""
        for case in cases:
            if await self._row_runner.is_outdated(case.input, case.task, case.keys[0]):
                return True
        return False

    async def run(self, case: Case, task: Any, key: str) -> RowResult:
        """Take one run on a case as far as it can go."""
        # Every arm and repeat has the same trial, so that the case's side effects happen once.
        trial = case.id_in(self._batch.name)
        result = await self._row_runner.run(case.input, task, key, trial=trial)
        result.row.number = case.number
        return result

    async def measure(self, result: RowResult) -> ArmRun:
        """Return a run without its score."""
        record = result.record
        if record is None:
            return ArmRun(self.name, result.row)

        engine = self._batch.engine
        purchases = await purchases_of(record, engine.store)
        old_times = [purchase.reply.at for purchase in purchases if self._is_old(purchase)]
        if result.reused_from is not None:
            old_times.append(result.reused_from)
        return ArmRun(
            arm=self.name,
            row=result.row,
            outage=None if result.is_rejected else result.outage,
            rejection=result.outage if result.is_rejected else None,
            record=record,
            spending=spending_of(record, purchases, engine.providers(self.team)),
            seconds=None if record.reused_calls else record.running_seconds,
            reused_from=min(old_times, default=None),
            refusals=_refusals_in(record),
        )

    def _is_old(self, purchase: Purchase) -> bool:
        """The time alone would not do, since a worker's clock may be behind this process's."""
        return purchase.run_id in self._batch.history.stored and purchase.reply.at < self._created_at


def _refusals_in(record: RunRecord) -> dict[str, str]:
    """Return the reason given for each call that a person did not allow, by the text of its question."""
    refusals = {}
    for id, answer in record.answers.items():
        question = record.asked[id]
        if question.kind != "approval":
            continue
        verdict = verdict_from_json(answer)
        if isinstance(verdict, Denied):
            refusals[question_text(question)] = verdict.feedback
    return refusals
