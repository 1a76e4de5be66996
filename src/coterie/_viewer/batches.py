"""The list of batches and evaluations, and the page of each."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from coterie._http.guard import HTTPError
from coterie._store import RunSummary, Store
from coterie._store.accounts import Accounts
from coterie._store.batch_notes import BatchCall, BatchNotes, RowNote
from coterie._store.batches import RowRunId, parse_row_run_id
from coterie._store.questions import runs_that_ask
from coterie._trace.continuing import NextStep, batch_command
from coterie._trace.costs import shared_cap_uses
from coterie._trace.page import RunPage
from coterie._viewer.lines import read_lines
from coterie._viewer.reader import Reader, require_present_format, views_of
from coterie._viewer.responses import Paging, page, whole_number

BATCHES_PER_PAGE = 50
ROWS_PER_PAGE = 100
_NOT_BEGUN = "not_begun"
_NOT_IN_DATA = "no_longer_in_the_data"
# Rows can be filtered by this as by a status.
_WRONG = "wrong"


class Row(NamedTuple):
    """One row of a batch, or one arm's run on a row of an evaluation.

    Attributes:
        number: It is None for a run that the batch's latest call had no row for, such as a judge's.
        reason: Why it failed, if its run cannot say.
    """

    number: int | None
    arm: str
    status: str
    run: RunSummary | None = None
    reason: str = ""
    score: float | None = None

    def has(self, status: str) -> bool:
        if status == _WRONG:
            return self.score is not None and self.score < 1
        return status == self.status or (not status and self.status != _NOT_IN_DATA)


async def list_batches(reader: Reader, request: Request) -> Response:
    """Handle `GET /batches?page=N`."""
    paging = Paging.of(request, BATCHES_PER_PAGE)
    async with reader.open() as store:
        stored_format = await store.submit(store.database.stored_format)
        require_present_format(stored_format, "batches")
        notes = BatchNotes(store.database)
        batches = await store.submit(notes.list_batches, paging.limit, paging.skip) if stored_format else []
    return await page(
        request, "batches.html", batches=batches[: paging.size], page_links=paging.links(batches)
    )


async def show_batch(reader: Reader, request: Request) -> Response:
    """Handle `GET /batch?id=ID&status=STATUS&row=NUMBER&page=N`."""
    id = request.query_params.get("id", "")
    status = request.query_params.get("status", "")
    number = whole_number(request, "row") if request.query_params.get("row") else None
    paging = Paging.of(request, ROWS_PER_PAGE)
    async with reader.open() as store:
        call = await store.submit(BatchNotes(store.database).call, id)
        rows = await _read_rows(store, id, has_call=call is not None)
        if not rows and not call:
            raise HTTPError(404, "", "There is no such batch. Its runs may have been deleted or erased.")
        shown = paging.window([row for row in rows if row.has(status) and number in (None, row.number)])
        lines = await read_lines(reader, store, [row.run for row in shown[: paging.size] if row.run])
        balance = await store.submit(Accounts(store.database).balance, id)
        steps = await _next_steps(store, id, call, rows, balance.caps)

    counts = Counter(row.status for row in rows)
    wrong_count = sum(row.has(_WRONG) for row in rows)
    return await page(
        request,
        "batch.html",
        id=id,
        call=call,
        steps=steps,
        usage=balance.usage,
        caps=shared_cap_uses("Budget", balance),
        counts={
            "": sum(row.has("") for row in rows),
            **counts,
            **({_WRONG: wrong_count} if wrong_count else {}),
        },
        scores=_scores_by_arm(rows),
        has_arms=any(row.arm for row in rows),
        status=status,
        number=number,
        rows=shown[: paging.size],
        lines={line.run.id: line for line in lines},
        page_links=paging.links(shown),
    )


async def _next_steps(
    store: Store, id: str, call: BatchCall | None, rows: Sequence[Row], caps: str | None
) -> list[NextStep]:
    """Return what continues a batch. If money is what it lacks, a row that has met the cap knows how much."""
    if all(row.status in ("done", _NOT_IN_DATA) for row in rows):
        return []
    paused = [row.run for row in rows if row.run and row.status == "out_of_budget"]
    for view in await views_of(store, sorted(paused, key=lambda run: run.updated)[-1:]):
        if isinstance(view, RunPage):
            return view.next_steps
    if call and call.command:
        return [
            NextStep("To go on, buying no finished work twice", batch_command(id, call, store.name, caps))
        ]
    return [NextStep("The command or the call that began it continues it, and buys no finished work twice.")]


async def _read_rows(store: Store, id: str, *, has_call: bool) -> list[Row]:
    """Return a batch's rows in the order of their numbers, each as its newest run stands."""
    database = store.database
    notes = {(note.key, note.arm): note for note in await store.submit(BatchNotes(database).rows, id)}
    runs = _newest_runs(await store.list_runs(prefix=f"{id}."))
    waiting = [run.id for run in runs.values() if run.status == "waiting"]
    is_answered = await store.submit(runs_that_ask, database, waiting)

    rows = []
    for (key, arm), run in runs.items():
        note = notes.get((key, arm)) or notes.get((key, ""))
        status = "answered" if is_answered.get(run.id) else run.status
        if has_call and not note and not arm:
            status = _NOT_IN_DATA
        # A run that has gone on since its batch's call has overtaken a failure that was noted then.
        if note and note.reason and run.status != "failed" and run.updated <= note.at:
            rows.append(Row(note.number, arm, "failed", run, note.reason, note.score))
        else:
            rows.append(
                Row(note.number if note else None, arm, status, run, score=note.score if note else None)
            )

    keys_in_use = {key for key, _ in runs} | {key for key, arm in notes if arm}
    for (key, arm), note in notes.items():
        if (key, arm) not in runs and (arm or key not in keys_in_use):
            rows.append(_row_without_run(note))
    return sorted(rows, key=lambda row: (math.inf if row.number is None else row.number, row.arm))


def _newest_runs(runs: Sequence[RunSummary]) -> dict[tuple[str, str], RunSummary]:
    """Return the newest run of each row, by the row's key and its arm."""
    found: list[tuple[RowRunId, RunSummary]] = []
    for run in runs:
        parts = parse_row_run_id(run.id)
        if parts:
            found.append((parts, run))
    found.sort(key=lambda pair: pair[0].version)
    return {(parts.key, parts.arm or ""): run for parts, run in found}


def _row_without_run(note: RowNote) -> Row:
    if note.reason:
        return Row(note.number, note.arm, "failed", None, note.reason, note.score)
    reasons = {"out_of_budget": "The budget had no room for it.", "cancelled": "The batch was interrupted."}
    reason = reasons.get(note.status, "It has not begun, or its run has been removed.")
    return Row(note.number, note.arm, _NOT_BEGUN, None, reason, note.score)


def _scores_by_arm(rows: Sequence[Row]) -> dict[str, tuple[float, int]]:
    """Return each arm's mean score, and the number of runs that it is over."""
    scores = defaultdict(list)
    for row in rows:
        if row.score is not None:
            scores[row.arm].append(row.score)
    return {arm: (fmean(each), len(each)) for arm, each in scores.items()}
