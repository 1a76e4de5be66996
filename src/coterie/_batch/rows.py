"""`RowRunner`: starting, continuing or repeating the run of one row."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from coterie._batch.results import Row, RowResult
from coterie._batch.state import BatchState, versioned_id
from coterie._foundation.errors import ConfigError, CoterieError, Diverged, StoreError
from coterie._foundation.jsonvalue import as_text
from coterie._runtime import HostOptions, Recipe, RunRequest, StopReason, stop_reason
from coterie._team.member import Member, defaults_of, title_of
from coterie._team.task import typed_task
from coterie._types.events import Event, Failure
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord
from coterie._types.run import record_of


def changed_team_warning(team_name: str, likely_cause: str | None = None) -> str:
    """Return the warning that rows are being run again because their team has changed."""
    aside = f" ({likely_cause})" if likely_cause else ""
    return (
        f"{team_name} or its model has changed since some rows were run{aside}. "
        "Those are rerun, paying for what changed."
    )


class _PendingRow(NamedTuple):
    """A row that is about to be run: its cells, its task as the team takes it, and its first run's id."""

    cells: dict[str, Any]
    task: Any
    first_id: str


class RowRunner:
    """Runs one team on the rows of a batch.

    Args:
        batch: The batch that the runs belong to.
        team: The team to run.
        model: The default model of each run.
        values: The values that fill the team's templates.
        keep_finished: Whether a finished row is kept though the team has changed since.
        arm_id: In a comparison, what tells this team's runs from those of the other arms.
        is_scored: Whether a comparison scores the runs. If so, a failure of the team's own is final, since a
            second try would flatter the team, and an answer that was given despite an outage is not final.
        reusable_arms: The ids of arms whose calls a new run may reuse, in order of preference.
        recipe: How a cluster's workers make the team, if it is not one that they serve.
        change_warning: What to log, in place of the usual warning, if the team has changed.

    Attributes:
        changed_rows: How many rows were run again because the team had changed.

    Raises:
        ConfigError: For whatever would fail every row.
    """

    def __init__(
        self,
        batch: BatchState,
        team: Member[Any],
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
        *,
        keep_finished: bool = False,
        arm_id: str | None = None,
        is_scored: bool = False,
        reusable_arms: Sequence[str] = (),
        recipe: Recipe | None = None,
        change_warning: str | None = None,
    ) -> None:
        self.team = team
        self.recipe = recipe or Recipe(team, [])
        self.changed_rows = 0
        self._batch = batch
        self._model = model
        self._values = values
        self._keep_finished = keep_finished
        self._arm_id = arm_id
        self._is_scored = is_scored
        self._reusable_arms = reusable_arms
        self._change_warning = change_warning or changed_team_warning(title_of(team))
        self._run_budget = defaults_of(team).budget
        self._created_at = time.time()
        self._host = HostOptions(
            origin={"batch": batch.name},
            on_event=self._on_event,
            account=batch.account,
            keep_own_failure=is_scored,
            recipe=self.recipe,
        )
        batch.runner.check_team(self._request(task="", id=None), batch.account)

    async def check_workers(self) -> None:
        """On a cluster, raise `ConfigError` unless some worker can make the team."""
        await self._batch.runner.check_workers(self.recipe.source)

    async def run(self, cells: dict[str, Any], task: Any, key: str) -> RowResult:
        """Take a row as far as it can go, and return its result. A row that is done buys nothing.

        Raises:
            StoreError: If the store fails. Any other error is the row's own, and is in its result.
        """
        if not as_text(task).strip():
            return RowResult(Row(cells, status="failed", error="The task is empty."))

        first_id = self._batch.first_run_id(self._arm_id, key)
        is_new = first_id not in self._batch.newest_versions
        if is_new and self._batch.needs:
            return _left_unrun(cells)

        try:
            row = _PendingRow(cells, typed_task(self.team, task), first_id)
            if is_new:
                return await self._start_version(row, 1, reuse=self._run_in_reusable_arm(key))
            return await self._continue(row)
        except StoreError:
            raise
        except CoterieError as error:
            return _failed(cells, error)

    async def _start_version(self, row: _PendingRow, version: int, reuse: str | None) -> RowResult:
        """Start a new run of a row, which takes whatever calls it can from the run `reuse`."""
        self._batch.newest_versions[row.first_id] = version
        return await self._run_until_deadline(row, versioned_id(row.first_id, version), reuse)

    async def _continue(self, row: _PendingRow) -> RowResult:
        """Continue or read a row's earlier run. If that run will not do, start another that reuses it."""
        version = self._batch.newest_versions[row.first_id]
        earlier_id = await self._run_to_continue(row.first_id, version)
        try:
            result = await self._run_until_deadline(row, earlier_id)
        except Diverged as error:
            # The team does not make the calls that the run recorded, so the team has changed.
            if self._keep_finished and error.run and error.run.status == "done":
                return RowResult.from_record(row.cells, record_of(error.run))
            if self._batch.needs:
                return _left_unrun(row.cells)
            self.changed_rows += 1
            self._batch.warn_once(self._change_warning)
        else:
            deserves_another_try = self._is_scored and result.is_done_despite_outage
            if not deserves_another_try or self._batch.needs:
                return result
        return await self._start_version(row, version + 1, reuse=earlier_id)

    async def _run_to_continue(self, first_id: str, newest_version: int) -> str:
        """Return the id of a row's newest run. If finished rows are kept, prefer the newest that is done."""
        if self._keep_finished and newest_version > 1:
            store = self._batch.runner.store
            done_runs = await store.list_runs(prefix=first_id, status="done")
            done_ids = {summary.id for summary in done_runs}
            for version in range(newest_version, 0, -1):
                run_id = versioned_id(first_id, version)
                if run_id in done_ids:
                    return run_id
        return versioned_id(first_id, newest_version)

    def _run_in_reusable_arm(self, key: str) -> str | None:
        """Return the id of the same row's newest run in the first reusable arm that has one."""
        for arm_id in self._reusable_arms:
            first_id = self._batch.first_run_id(arm_id, key)
            if first_id in self._batch.newest_versions:
                return versioned_id(first_id, self._batch.newest_versions[first_id])
        return None

    async def _run_until_deadline(self, row: _PendingRow, id: str, reuse: str | None = None) -> RowResult:
        """Start or continue a run, and stop it when the batch's time is up. After that, only read it."""
        runner = self._batch.runner
        request = self._request(row.task, id, reuse)
        if self._batch.is_out_of_time:
            return await self._read_after_deadline(row, id, request)
        try:
            async with asyncio.timeout(self._batch.seconds_left):
                run = await runner.run(request, self._host)
        except TimeoutError:
            pass
        else:
            return RowResult.from_record(row.cells, record_of(run))

        if runner.is_remote:
            with suppress(ConfigError):  # The run has just ended, or it never began.
                await runner.cancel(id)
        return await self._read_after_deadline(row, id, request)

    async def _read_after_deadline(self, row: _PendingRow, id: str, request: RunRequest) -> RowResult:
        """Return a row's result as its run stands in the store, buying nothing."""
        runner = self._batch.runner
        events = await runner.store.read(id)
        if not events:
            return RowResult(Row(row.cells, id=id, status="out_of_budget"))

        record = RunRecord(events)
        if record.status == "done":
            # Running a finished run gives its output the team's own type, and shows if the team has changed.
            run = await runner.run(request, self._host._replace(on_event=None))
            return RowResult.from_record(row.cells, record_of(run))

        result = RowResult.from_record(row.cells, record)
        if record.status in ("running", "cancelled"):
            # The run has no record of the batch's deadline, which is what stopped it.
            result.row.status = "out_of_budget"
        return result

    def _request(self, task: Any, id: str | None, reuse: str | None = None) -> RunRequest:
        return RunRequest(
            self.team,
            task,
            model=self._model,
            id=id,
            values=self._values,
            budget=self._run_budget,
            reuse=reuse,
        )

    def _on_event(self, event: Event) -> None:
        """Keep the batch's totals up to date with an event of one of its runs."""
        batch = self._batch
        if event.type == "abandoned" or (event.type == "reply" and not event.reused):
            batch.add_usage(event.usage)
        elif event.type == "note" and event.kind == "warning":
            batch.warn_once(event.text)
        elif event.type == "run_ended":
            if event.at >= self._created_at:
                batch.worked += 1
            if stop_reason(event) is StopReason.SHARED_BUDGET and not batch.reported_shortfall:
                advice = f"To go on, give a larger total, such as '{event.enough}'."
                batch.reported_shortfall = f"{event.needs} {advice}"


def _left_unrun(cells: dict[str, Any]) -> RowResult:
    """Return the result of a row for which the batch's budget allows no run."""
    return RowResult(Row(cells, status="out_of_budget"))


def _failed(cells: dict[str, Any], error: CoterieError) -> RowResult:
    """Return the result of a row that raised an error, with whatever its run had done by then."""
    message = str(Failure.of(error))
    if error.run is None:
        return RowResult(Row(cells, status="failed", error=message))
    result = RowResult.from_record(cells, record_of(error.run))
    result.row.status = "failed"
    result.row.error = message
    return result
