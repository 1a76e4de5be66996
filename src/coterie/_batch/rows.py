"""`RowRunner`: starting, continuing or repeating the run of one row."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

from coterie._batch.results import Row, RowResult
from coterie._batch.state import BatchState
from coterie._documents.content_parts import with_inline_files
from coterie._foundation.errors import ConfigError, CoterieError, Diverged, StoreError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.references import AttachmentTable, current_attachments, using_attachments
from coterie._runtime import (
    HostOptions,
    Recipe,
    RunRequest,
    StopReason,
    check_row_owner,
    is_conversation_for,
    stop_reason,
)
from coterie._team.member import Member, defaults_of, title_of
from coterie._team.overrides import Overrides
from coterie._team.task import typed_task
from coterie._types.events import Event, Failure, Status
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord
from coterie._types.run import record_of
from coterie._types.warnings import RunWarning


def changed_team_warning(team_name: str, likely_cause: str | None = None) -> str:
    """Return the warning that rows are being run again because their team has changed."""
    aside = f" ({likely_cause})" if likely_cause else ""
    return (
        f"{team_name} or its model has changed since some rows were run{aside}. "
        "Those are rerun, paying for what changed."
    )


class OnChange(Enum):
    """What becomes of a row whose earlier run will not do, because of an edit or because it was removed."""

    RERUN = auto()
    """It is run again."""
    RERUN_IF_HARMLESS = auto()
    """It is run again, unless it has had a side effect."""
    KEEP = auto()
    """If it is finished it stays as it is, and otherwise it is run again if that is harmless."""


class Repeat(NamedTuple):
    """A side effect that a row could repeat: the step that had it, and why the row would run again."""

    step: str
    cause: str


_REMOVED = "Its run has been removed."
_OTHER_TASK = "Its task, its file or the values have changed."
_KEPT_FROM_OTHER_TASK = RunWarning(
    "", "warning", "It is the kept result of an earlier task or file of this row."
)


class _PendingRow(NamedTuple):
    """A row that is about to be run.

    Attributes:
        cells: The row's cells, by column.
        task: Its task, as the team takes it.
        key: Its key.
        first_id: The id of its first run.
        former_ids: The ids of the first runs that it may have had under another task or other values.
        trial: In a comparison, the name that all the runs on the row share.
        reuse: A run whose calls its first run may reuse.
        fork: A path in that run whose calls are to be bought again.
    """

    cells: dict[str, Any]
    task: Any
    key: str
    first_id: str
    former_ids: list[str]
    trial: str = ""
    reuse: str | None = None
    fork: str | None = None


class RowRunner:
    """Runs one team on the rows of a batch.

    Args:
        batch: The batch that the runs belong to.
        team: The team to run.
        model: The default model of each run.
        values: The values that fill the team's templates.
        on_change: What becomes of a row whose earlier run will not do.
        arm_id: In a comparison, what tells this team's runs from those of the other arms.
        is_scored: Whether a comparison scores the runs. If so, a failure of the team's own is final, since a
            second try would flatter the team, and an answer that was given despite an outage is not final.
        reusable_arms: The ids of arms whose calls a new run may reuse, in order of preference.
        recipe: How a cluster's workers make the team, if it is not one that they serve.
        origin: Where the team came from, to be stored with each run.
        change_warning: What to log, in place of the usual warning, if the team has changed.
        values_of: Returns the values that a row adds, given its cells. Given None, it returns any row's.
        overrides: The overrides of each run.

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
        on_change: OnChange = OnChange.RERUN,
        arm_id: str | None = None,
        is_scored: bool = False,
        reusable_arms: Sequence[str] = (),
        recipe: Recipe | None = None,
        origin: Mapping[str, Any] | None = None,
        change_warning: str | None = None,
        values_of: Callable[[Mapping[str, Any] | None], Mapping[str, Any]] | None = None,
        overrides: Overrides | None = None,
    ) -> None:
        self._overrides = overrides
        self.team = team
        self.recipe = recipe or Recipe(team, [])
        self.changed_rows = 0
        self._batch = batch
        self._model = model
        self._values = values
        self._values_of = values_of
        self._history = batch.history
        self._on_change = on_change
        self.arm_id = arm_id
        self._is_scored = is_scored
        self._reusable_arms = reusable_arms
        self._change_warning = change_warning or changed_team_warning(title_of(team))
        self._run_budget = defaults_of(team).budget
        self._created_at = time.time()
        # The finished rows that `find_repeat` has read, by key, so that none is replayed twice.
        self._finished: dict[str, RowResult] = {}
        self._host = HostOptions(
            origin={**(origin or {}), "batch": batch.name},
            listener=self._on_event,
            batch_cap=batch.batch_cap,
            keep_own_failure=is_scored,
            check_steps=True,
            changes=batch.changes,
            may_repeat=on_change is OnChange.RERUN and arm_id is None,
            draining=batch.stopper.drain,
            recipe=self.recipe,
            make_deps=batch.options.make_deps,
        )
        batch.engine.check_team(
            self._request(None, task="", id=None),
            self._host,
            batch.account_caps,
        )

    async def check_workers(self) -> None:
        """On a cluster, raise `ConfigError` unless some worker can make the team."""
        await self._batch.engine.check_workers(self.recipe.source)

    # Looking at a row before anything is bought.

    async def find_repeat(self, cells: dict[str, Any], task: Any, key: str) -> Repeat | None:
        """Return the side effect that a change would make a row repeat. This writes and buys nothing."""
        try:
            with _attachments_of(cells):
                row = self._pending_row(cells, task, key)
                cause = await self._find_change(row)
        except StoreError:
            raise
        except CoterieError:
            return None  # The row fails in the same way when its turn comes.
        if cause is None:
            return None
        step = await self._side_effect(row)
        return Repeat(step, cause) if step else None

    async def is_outdated(self, cells: dict[str, Any], task: Any, key: str) -> bool:
        """Return whether a row has a finished run that the team would now do otherwise."""
        id = self._history.newest_done_run(self._batch.first_run_id(self.arm_id, key))
        if id:
            try:
                with _attachments_of(cells):
                    await self._read(self._pending_row(cells, task, key), id)
            except Diverged:
                return True
        return False

    async def _find_change(self, row: _PendingRow) -> str | None:
        """Return why a row would need a new run, unless it has had none."""
        if self._history.was_removed(row.first_id):
            return _REMOVED
        id = self._history.newest_run(row.first_id)
        if id is None:
            return _OTHER_TASK if row.former_ids else None
        if not self._history.was_done(id):
            if not await self._side_effect(row):
                return None
            change = await self._batch.engine.find_change(self._request(row.cells, row.task, id), self._host)
            return _describe(change) if change else None
        try:
            self._finished[row.key] = await self._read(row, id)
        except Diverged as change:
            return _describe(change)
        return None

    # Running a row.

    async def run(
        self,
        cells: dict[str, Any],
        task: Any,
        key: str,
        *,
        trial: str = "",
        reuse: str | None = None,
        fork: str | None = None,
    ) -> RowResult:
        """Take a row as far as it can go, and return its result. A row that is done buys nothing.

        `_PendingRow` explains the last three arguments.

        Raises:
            StoreError: If the store fails. Any other error is the row's own, and is in its result.
        """
        if key in self._finished:
            return self._finished.pop(key)
        try:
            with _attachments_of(cells):
                return await self._run(
                    self._pending_row(cells, task, key)._replace(trial=trial, reuse=reuse, fork=fork)
                )
        except StoreError:
            raise
        except (CoterieError, TimeoutError) as error:
            return self.failed(cells, error)

    def _pending_row(self, cells: dict[str, Any], task: Any, key: str) -> _PendingRow:
        if not as_text(task).strip():
            raise ConfigError("The task is empty.")
        batch = self._batch
        former_ids = [batch.first_run_id(self.arm_id, former) for former in batch.former_keys.get(key, ())]
        first_id = batch.first_run_id(self.arm_id, key)
        if not is_conversation_for(self.team, task):
            task = typed_task(self.team, task)
        return _PendingRow(cells, task, key, first_id, former_ids)

    async def _run(self, row: _PendingRow) -> RowResult:
        if self._on_change is OnChange.KEEP:
            done_id = self._history.newest_done_run(row.first_id)
            if done_id:
                return await self._keep(row, done_id)

        earlier_id = self._history.newest_run(row.first_id)
        if self._history.was_removed(row.first_id):
            return await self._start(row, earlier_id, cause=_REMOVED)
        if earlier_id is None:
            return await self._start(row, row.reuse or self._run_in_reusable_arm(row.key), cause=_OTHER_TASK)

        # Keeping a row that has had a side effect means going on from its steps as they were recorded.
        keeps_steps = self._on_change is OnChange.KEEP and await self._side_effect(row)
        try:
            result = await self._drive(row, earlier_id, check_steps=not keeps_steps)
        except Diverged as change:
            return await self._start(row, earlier_id, cause=_describe(change), has_team_changed=True)
        if self._is_scored and result.is_done_despite_outage and self._batch.can_start_runs:
            return await self._drive(row, self._history.next_run_id(row.first_id), reuse=earlier_id)
        return result

    async def _start(
        self, row: _PendingRow, reuse: str | None, *, cause: str, has_team_changed: bool = False
    ) -> RowResult:
        """Start a new run of a row, which takes whatever calls it can from the run `reuse`.

        `cause` says why any earlier run of the row will not do.
        """
        if self._on_change is not OnChange.RERUN:
            step = await self._side_effect(row)
            if step:
                return await self._hold_back(row, Repeat(step, cause))
        if not self._batch.can_start_runs:
            return RowResult(Row(row.cells, status=self._stopped_status))
        if has_team_changed:
            self.changed_rows += 1
            self._batch.warn_once(self._change_warning)
        return await self._drive(row, self._history.next_run_id(row.first_id), reuse=reuse)

    async def _hold_back(self, row: _PendingRow, repeat: Repeat) -> RowResult:
        """Return the result of a row that may not be run again."""
        if self._on_change is OnChange.KEEP:
            for former_id in row.former_ids:
                done_id = self._history.newest_done_run(former_id)
                if done_id:
                    kept = self._result(row.cells, RunRecord(await self._batch.engine.store.read(done_id)))
                    kept.row.warnings += (_KEPT_FROM_OTHER_TASK,)
                    return kept
        error = (
            f"It has already run {repeat.step}, so it is run again only with --rerun (rerun=True in Python). "
            f"{repeat.cause}"
        )
        return RowResult(
            Row(row.cells, id=self._history.newest_run(row.first_id), status="failed", error=error)
        )

    async def _keep(self, row: _PendingRow, id: str) -> RowResult:
        """Return a finished run's result, whether or not the team has changed."""
        try:
            return await self._read(row, id, check_steps=False)
        except Diverged as change:
            assert change.run
            return self._result(row.cells, record_of(change.run))

    async def _side_effect(self, row: _PendingRow) -> str | None:
        return await self._history.side_effect([row.first_id, *row.former_ids])

    def _run_in_reusable_arm(self, key: str) -> str | None:
        """Return the id of the same row's newest run in the first reusable arm that has one."""
        for arm_id in self._reusable_arms:
            id = self._history.newest_run(self._batch.first_run_id(arm_id, key))
            if id:
                return id
        return None

    async def _drive(
        self, row: _PendingRow, id: str, *, reuse: str | None = None, check_steps: bool = True
    ) -> RowResult:
        """Start or continue a run, until it stops or the batch does. Once the batch has, only read it."""
        batch = self._batch
        engine = batch.engine
        if self._history.was_done(id) or batch.stopper.drain.is_set():
            return await self._read(row, id, check_steps=check_steps)

        await batch.check_lock()
        await batch.save_labels()
        await batch.notes.begin()
        host = self._host._replace(check_steps=check_steps, trial=row.trial, on_stored=batch.observers.feed())
        async with batch.stopper.cutoff():
            try:
                fork = row.fork if reuse == row.reuse else None
                run = await engine.run(self._request(row.cells, row.task, id, reuse, fork), host)
            except ConfigError as error:
                if error.code == "not_owner" and error.run is None:
                    self._history.note_foreign(id)  # Another arm must not reuse it.
                raise
            return self._result(row.cells, record_of(run))

        if engine.is_remote and not batch.is_interrupted:
            with suppress(ConfigError):  # The run has just ended, or it never began.
                await engine.cancel(id)
        return await self._read(row, id, check_steps=check_steps)

    async def _read(self, row: _PendingRow, id: str, *, check_steps: bool = True) -> RowResult:
        """Return a row's result as its run stands in the store. Raise `Diverged` if it is out of date."""
        engine = self._batch.engine
        if not self._history.was_done(id):
            events = await engine.store.read(id)
            if not events:  # The batch stopped before the run was stored.
                return RowResult(Row(row.cells, status=self._stopped_status))
            record = RunRecord(events)
            check_row_owner(record.started, self._batch.options.owner)
            if record.status != "done":
                return self._result(row.cells, record)

        # Running a finished run gives its output the team's own type, and shows if the team has changed.
        host = self._host._replace(listener=None, check_steps=check_steps)
        run = await engine.run(self._request(row.cells, row.task, id), host)
        return self._result(row.cells, record_of(run))

    # What a run means for its row.

    def _result(self, cells: dict[str, Any], record: RunRecord) -> RowResult:
        result = RowResult.from_record(cells, record)
        if self.arm_id:
            result = replace(result, record=record)
        batch = self._batch
        goes_on_elsewhere = record.status == "running" and batch.engine.is_remote and batch.is_interrupted
        if (
            record.status in ("running", "cancelled")
            and batch.stopper.drain.is_set()
            and not goes_on_elsewhere
        ):
            # The run has no record of why its batch stopped.
            result.row.status = self._stopped_status
        if record.ended and self._was_settled(record):
            result.row.reused = True
            return replace(result, reused_from=record.ended.at)
        return result

    def _was_settled(self, record: RunRecord) -> bool:
        """Return whether a run had its final outcome before the batch was opened."""
        stored = self._history.stored.get(record.id)
        if stored is None or stored.status != record.status:
            return False
        return self._host.is_settled(record) and record.latest_start.at <= stored.updated

    def failed(self, cells: dict[str, Any], error: Exception) -> RowResult:
        """Return the result of a row that raised an error, with whatever its run had done by then."""
        result = RowResult(Row(cells))
        if isinstance(error, CoterieError) and error.run:
            result = self._result(cells, record_of(error.run))
        result.row.status = "failed"
        result.row.error = str(Failure.of(error))
        return result

    @property
    def _stopped_status(self) -> Status:
        """The status of a row that the batch did not let finish."""
        return "cancelled" if self._batch.is_interrupted else "out_of_budget"

    def _request(
        self,
        cells: Mapping[str, Any] | None,
        task: Any,
        id: str | None,
        reuse: str | None = None,
        fork: str | None = None,
    ) -> RunRequest:
        options = self._batch.options
        values = self._values
        own_values = self._values_of(cells) if self._values_of else None
        if own_values:
            values = {**(values or {}), **own_values}
        return RunRequest(
            self.team,
            task,
            model=self._model,
            id=id,
            values=values,
            budget=self._run_budget,
            overrides=self._overrides,
            reuse=reuse,
            fork=fork,
            owner=options.owner,
            account=options.account,
            tags=options.tags,
            deps=options.deps,
        )

    def _on_event(self, event: Event) -> None:
        """Keep the batch's totals up to date with an event of one of its runs."""
        batch = self._batch
        if (
            event.type == "abandoned"
            or event.type == "embedded"
            or event.type == "charged"
            or (event.type == "reply" and not event.reused)
        ):
            batch.add_usage(event.usage)
        elif event.type == "note" and event.kind == "warning" and not self.arm_id:
            batch.warn_once(event.text)
        elif event.type == "run_ended":
            if event.at >= self._created_at:
                batch.worked += 1
            if stop_reason(event) is StopReason.SHARED_BUDGET and not batch.reported_shortfall:
                advice = f"To go on, give a larger total, such as '{event.enough}'."
                batch.reported_shortfall = f"{event.needs} {advice}"
            elif stop_reason(event) is StopReason.ACCOUNT_BUDGET and not batch.reported_shortfall:
                batch.reported_shortfall = event.needs


@contextmanager
def _attachments_of(cells: Mapping[str, Any]) -> Iterator[None]:
    """Make the attachments in a row's cells known, since a template has kept only their references."""
    with using_attachments(AttachmentTable(outer=current_attachments.get())):
        to_jsonable([with_inline_files(cell) for cell in cells.values()])
        yield


def _describe(change: Diverged) -> str:
    """Return how a team has changed, without the advice that is meant for a single run."""
    return str(change).partition("If the team was changed on purpose")[0].strip()
