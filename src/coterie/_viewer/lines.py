"""A run as one line of a list: what tells it from the others, and why it stands as it does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from coterie._foundation.jsonvalue import as_text, to_json_text
from coterie._store import RunSummary, Store
from coterie._store.batch_notes import BatchNotes
from coterie._store.batches import RowRunId, parse_row_run_id
from coterie._store.chats import Chat, chat_of
from coterie._store.outlines import Outline, outlines_by_id
from coterie._store.questions import first_open_question, runs_that_ask
from coterie._store.search import searched_texts
from coterie._trace.formatting import distinct_lines, one_line
from coterie._viewer.reader import Reader

_TASK_WIDTH = 140
_REASON_WIDTH = 300
_MATCH_CONTEXT = 50


class Match(NamedTuple):
    """A word that was searched for, and the text around it."""

    before: str
    word: str
    after: str


class RunLine(NamedTuple):
    """A run in a list. `status` is "answered" for one that has all its answers, and has yet to go on."""

    run: RunSummary
    status: str
    task: str
    reason: str
    warnings: int
    row: RowRunId | None
    row_number: int | None
    chat: Chat | None
    match: Match | None


async def read_lines(
    reader: Reader, store: Store, runs: Sequence[RunSummary], search: str = ""
) -> list[RunLine]:
    database = store.database
    ids = [run.id for run in runs]
    outlines = await store.submit(outlines_by_id, database, ids)
    is_answered = await store.submit(runs_that_ask, database, ids)
    warnings = await reader.warnings.count(store, runs)
    runs = [run for run in runs if run.id in outlines]  # Any other has just been removed.
    tasks = distinct_lines([_task_of(run, outlines[run.id]) for run in runs], _TASK_WIDTH)

    lines = []
    for run, task in zip(runs, tasks, strict=True):
        outline = outlines[run.id]
        row = parse_row_run_id(run.id)
        status = "answered" if run.status == "waiting" and is_answered.get(run.id) else run.status
        reason = outline.reason
        if outline.is_damaged:
            reason = "Its record is damaged."
        elif run.status == "crashed":
            reason = "Its process is gone."
        elif not reason and is_answered.get(run.id) is False:
            reason = await store.submit(first_open_question, database, run.id)
        lines.append(
            RunLine(
                run,
                status,
                task,
                one_line(reason, _REASON_WIDTH),
                warnings[run.id],
                row,
                row_number=await store.submit(BatchNotes(database).number_of, row) if row else None,
                chat=None if row else chat_of(run.id, run.owner),
                match=_find_match(outline, search, task),
            )
        )
    return lines


def _task_of(run: RunSummary, outline: Outline) -> str:
    if outline.is_damaged:
        return run.task
    task = as_text(outline.task)
    return f"{task} {to_json_text(outline.values)}" if outline.values else task


def _find_match(outline: Outline, search: str, shown_task: str) -> Match | None:
    """Return where a run has one of the words of a search that its line does not show already."""
    words = [word for word in search.split() if word.casefold() not in shown_task.casefold()]
    if not words:
        return None
    pattern = re.compile("|".join(map(re.escape, words)), re.IGNORECASE)
    for text in searched_texts(outline):
        found = pattern.search(text)
        if found:
            before = text[max(found.start() - _MATCH_CONTEXT, 0) : found.start()]
            return Match(before, found[0], text[found.end() : found.end() + _MATCH_CONTEXT])
    return None
