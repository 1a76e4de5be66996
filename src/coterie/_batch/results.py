"""What a batch returns, and how a row's result is read from its run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Generic

from coterie._foundation.usage import Usage
from coterie._team.member import T
from coterie._types.budget import Budget
from coterie._types.events import Question, Status
from coterie._types.record import RunRecord
from coterie._types.warnings import RunWarning

_NO_USAGE = Usage()
_REJECTIONS = (400, 413, 422, 451)


@dataclass(slots=True)
class Row(Generic[T]):
    """One row of a batch's data, and how its run stands.

    Attributes:
        input: The row's cells, by column.
        id: The id of the row's run, or None if no run was begun.
        status: The run's status. A row that the budget left unrun is "out_of_budget", and one that an
            interruption did is "cancelled".
        output: The team's answer, or None unless `status` is "done".
        error: Why the row failed, or None if it did not.
        questions: The questions that wait for an answer.
        usage: What the run has paid for.
        number: The row's number in its sheet or file, by which a person would look it up.
        warnings: The ways in which the output is less than was asked for.
        reused: Whether the row was finished before this call, so that its output is an earlier one.

    Example:
        ```python
        import asyncio

        from coterie import Agent, batch

        data = [{"text": "Good morning"}, {"text": ""}]
        result = asyncio.run(batch(Agent("translator", "Translate into French."), data, task="text"))
        for row in result.rows:
            print(row.number, row.status, row.output or row.error)
        ```
    """

    input: dict[str, Any]
    id: str | None = None
    status: Status = "out_of_budget"
    output: T | None = None
    error: str | None = None
    questions: tuple[Question, ...] = ()
    usage: Usage = _NO_USAGE
    number: int = 0
    warnings: tuple[RunWarning, ...] = ()
    reused: bool = False


@dataclass(frozen=True, slots=True)
class Batch(Generic[T]):
    """The result of `batch`.

    Attributes:
        id: The batch's name in its store. A call with the same id continues it.
        rows: A `Row` for each row of the data, in the same order.
        usage: What every run of the batch has used, in this call or an earlier one. That includes
            runs that have been removed. It has calls, tokens and cost. Cached tokens are in each row's.
        needs: Why the batch's budget or its account left some rows unfinished, or None if neither did.
        changed: How many rows were run again because the team had changed.
        reused: How many rows were finished before this call, and were only read.
        reused_from: When the oldest of those finished, or None if there are none.
        budget: The batch's caps, from this call or an earlier one, or None if it has none.
        earlier_out: The copy that was kept of the file at `out`, if that had finished rows which the new one
            lacks.

    Example:
        ```python
        import asyncio

        from coterie import Agent, batch

        data = [{"topic": "rain"}, {"topic": "snow"}]
        result = asyncio.run(batch(Agent("poet"), data, task="topic", budget="10 calls"))
        if result.needs:
            print(result.needs)
        print(result.id, result.usage.calls)
        ```
    """

    id: str
    rows: list[Row[T]]
    usage: Usage
    needs: str | None
    changed: int
    reused: int = 0
    reused_from: datetime | None = None
    budget: Budget | None = None
    earlier_out: Path | None = None

    def __repr__(self) -> str:
        done = sum(row.status == "done" for row in self.rows)
        summary = f"Batch {self.id}, {done} of {len(self.rows)} rows done"
        if self.reused_from:
            summary += f", {self.reused} reused from {self.reused_from:%Y-%m-%d %H:%M} or later"
        return f"<{summary}>"


@dataclass(frozen=True, slots=True)
class RowResult:
    """A `Row`, with what a comparison must also know of its run to treat the arms fairly.

    Attributes:
        row: What users see.
        outage: The error of a model that could not be reached, or of a setting, if the run's outcome rests on
            one. Such an outcome says nothing about the team, even if the run is done.
        is_rejected: Whether that error is a provider's rejection of the request itself, which no retry mends.
        reused_from: When the run ended, if that was before the batch was opened.
        record: The run, for a comparison. A batch does not keep it, since it holds every event.
    """

    row: Row
    outage: str | None = None
    is_rejected: bool = False
    reused_from: float | None = None
    record: RunRecord | None = None

    @classmethod
    def from_record(cls, cells: dict[str, Any], record: RunRecord) -> RowResult:
        """Return the result of the row with these cells, as its run stands."""
        row: Row = Row(
            cells,
            id=record.id,
            status=record.status,
            output=record.attachments.restore(record.output) if record.status == "done" else None,
            error=record.error,
            questions=tuple(record.questions),
            usage=record.usage,
            warnings=tuple(record.warnings),
        )
        return cls(row, outage=_find_outage(record), is_rejected=_is_rejected(record))

    @property
    def is_done_despite_outage(self) -> bool:
        """Whether the team answered without a model that it called, as a vote does that loses a ballot."""
        return self.row.status == "done" and self.outage is not None and not self.is_rejected


def count_reused(results: Iterable[RowResult]) -> tuple[int, datetime | None]:
    """Return how many of these runs had ended before their batch was opened, and when the first did."""
    times = [result.reused_from for result in results if result.reused_from is not None]
    if not times:
        return 0, None
    return len(times), datetime.fromtimestamp(min(times)).astimezone()


def describe_reuse(count: int, oldest: datetime | None, noun: str = "row") -> str:
    """Return a sentence that says how many results are old ones, and how old."""
    if oldest is None:
        return f"No {noun} was reused."
    if count == 1:
        return f"1 {noun} was reused, from {oldest:%Y-%m-%d %H:%M}."
    return f"{count:,} {noun}s were reused, the oldest from {oldest:%Y-%m-%d %H:%M}."


def _find_outage(record: RunRecord) -> str | None:
    """Return the latest error that a finished run's outcome rests on and that is not the team's fault."""
    if record.status == "done":
        errors = list(record.unreachable.values())
    elif record.status == "failed":
        if record.config_error:
            return record.error
        errors = [error for path, error in record.unreachable.items() if path in record.blame]
    else:
        return None
    if not errors:
        return None
    return str(errors[-1])


def _is_rejected(record: RunRecord) -> bool:
    if not record.unreachable or record.config_error:
        return False
    statuses = {event.path: event.status for event in record.events if event.type == "reply"}
    return all(statuses[path] in _REJECTIONS for path in record.unreachable)
