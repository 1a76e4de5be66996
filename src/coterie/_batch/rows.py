"""One row as one run."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from coterie._batch.state import BatchState
from coterie._foundation.errors import ConfigError, CoterieError, Diverged, StoreError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.usage import Usage
from coterie._runtime import HostOptions, Recipe, RunRequest, StopReason, stop_reason
from coterie._team.member import Member, T, defaults_of, title_of
from coterie._team.task import typed_task
from coterie._types.events import Event, Failure, Question, RunStarted, Status
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of

CHANGED = (
    "{team} or its model has changed since some rows were run{why}. Those are rerun, paying for what changed."
)
_NOTHING = Usage()


@dataclass(slots=True)
class Row(Generic[T]):
    """A row and how its run stands. `id` is None if no run was begun, and `output` unless it is "done".

    `number` is the row's own in its sheet or file.
    """

    input: dict[str, Any]
    id: str | None = None
    status: Status = "out_of_budget"
    output: T | None = None
    error: str | None = None
    questions: tuple[Question, ...] = ()
    usage: Usage = _NOTHING
    _worth: Usage = field(default=_NOTHING, repr=False)  # with the calls that it reused
    _seconds: float | None = field(default=None, repr=False)  # None if it reused any
    _is_marred: bool = field(default=False, repr=False)  # it is done, though a model could not be reached
    _outage: str | None = field(default=None, repr=False)  # what failed or marred it, if not the team
    number: int = 0


class RowRunner:
    """A team within a batch. Raises `ConfigError` for what would fail every row."""

    def __init__(
        self,
        book: BatchState,
        team: Member[Any],
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
        *,
        arm: str = "",
        keep: bool = False,
        strict: bool = True,
        kin: Sequence[str] = (),
        source: tuple[Member[Any], list[Any]] | None = None,
        warning: str | None = None,
    ) -> None:
        self.team, self.changed = team, 0
        self._warning = warning or CHANGED.format(team=title_of(team), why="")
        self._book, self._model, self._values, self._keep = book, model, values, keep
        self.source = Recipe(*source) if source else Recipe(team, [])
        self._since = time.time()
        self._kin = kin  # other arms, whose runs a new row may reuse
        self._prefix = f"{book.name}.{arm}." if arm else f"{book.name}."
        self._budget = defaults_of(team).budget
        self.catalog = book.runner.providers(team)
        self._host = HostOptions(
            origin={"batch": book.name},
            on_event=self._listen,
            account=book.account,
            # A second try at an answer of the team's own would flatter an arm of a comparison.
            keep_own_failure=bool(arm and strict),
            recipe=self.source,
        )
        book.runner.check_team(self._order("", None), book.account)

    async def check(self) -> None:
        await self._book.runner.check_workers(self.source.source)

    async def run(self, input: dict[str, Any], task: Any, key: str) -> Row:
        """Begin its run, continue it or read it. If the team has changed since, it is a rerun."""
        book, first = self._book, self._prefix + key
        if not as_text(task).strip():
            return Row(input, status="failed", error="The task is empty.")
        version = book.versions.get(first, 0)
        if not version and book.needs:
            return Row(input)
        try:
            task = typed_task(self.team, task)
            if not version:
                related = [name for arm in self._kin if (name := f"{book.name}.{arm}.{key}") in book.versions]
                book.versions[first] = 1
                reuse = _id(related[0], book.versions[related[0]]) if related else None
                return _row(input, await self._conduct(self._order(task, first, reuse)))
            id = await self._kept(first, version) if self._keep else _id(first, version)
            try:
                row = _row(input, await self._conduct(self._order(task, id)))
                if book.needs or not (row._is_marred and self._host.keep_own_failure):
                    return row
            except Diverged as error:
                if self._keep and error.run and error.run.status == "done":
                    return _row(input, error.run)
                if book.needs:
                    return Row(input)
                self.changed += 1
                book.warn(self._warning)
            book.versions[first] = version + 1
            return _row(input, await self._conduct(self._order(task, _id(first, version + 1), id)))
        except StoreError:
            raise
        except CoterieError as error:
            row = _row(input, error.run) if error.run else Row(input)
            row.status, row.error = "failed", str(Failure.of(error))
            return row

    async def _kept(self, first: str, version: int) -> str:
        """The newest of a row's runs that is done, or else its newest."""
        ids = [_id(first, number) for number in range(version, 0, -1)]
        found = (
            await self._book.store.list_runs(prefix=first, status="done", limit=10**9) if version > 1 else []
        )
        return next((id for id in ids if any(each.id == id for each in found)), ids[0])

    def _order(self, task: Any, id: str | None, reuse: str | None = None) -> RunRequest:
        return RunRequest(
            self.team,
            task,
            model=self._model,
            id=id,
            values=self._values,
            budget=self._budget,
            reuse=reuse,
        )

    async def _conduct(self, order: RunRequest) -> Run[Any]:
        """Once the batch's time is up, a run is only read, and one that is under way is stopped."""
        book, id = self._book, str(order.id)
        if (left := book.time_left) is None or left > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    return await book.runner.run(order, self._host)
            if book.runner.is_remote:
                with suppress(ConfigError):  # it has just ended, or never began
                    await book.runner.cancel(id)
        events = await book.store.read(id)
        run = Run(RunRecord(events)) if events else Run(RunRecord([RunStarted(0, id, "", "", "")]))
        if run.status == "done":
            return await book.runner.run(order, replace(self._host, on_event=None))
        record_of(run).status = "out_of_budget" if run.status in ("running", "cancelled") else run.status
        return run

    def _listen(self, event: Event) -> None:
        if event.type == "abandoned" or (event.type == "reply" and not event.reused):
            self._book.pay(event.usage)
        elif event.type == "note" and event.kind == "warning":
            self._book.warn(event.text)
        elif event.type == "run_ended":
            self._book.worked += event.at >= self._since
            if stop_reason(event) is StopReason.SHARED_BUDGET and not self._book.stopped:
                self._book.stopped = f"{event.needs} To go on, give a larger total, such as '{event.enough}'."


def _id(first: str, version: int) -> str:
    return f"{first}.v{version}" if version > 1 else first


def _row(input: dict[str, Any], run: Run[Any]) -> Row:
    output = record_of(run).output if run.status == "done" else None
    worth = run.usage + record_of(run).reused_usage if record_of(run).reused_calls else run.usage
    seconds = None if record_of(run).reused_calls else record_of(run).running_seconds
    marred = run.status == "done" and bool(record_of(run).unreachable)
    row = Row(
        input, run.id, run.status, output, run.error, (*run.questions,), run.usage, worth, seconds, marred
    )
    row._outage = _outage(run)
    return row


def _outage(run: Run[Any]) -> str | None:
    """The error of a model that could not be reached or of a setting, if the run's outcome rests on one."""
    record = record_of(run)
    errors = record.unreachable
    if record.status == "failed":
        if record.ended and record.ended.error and record.ended.error.kind == "ConfigError":
            return record.error
        errors = {path: error for path, error in errors.items() if path in record.blame}
    elif record.status != "done":
        return None
    return str(list(errors.values())[-1]) if errors else None
