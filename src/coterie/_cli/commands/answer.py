"""`coterie answer`: give a run the answer to one of its questions.

If the command line began the run and nobody is driving it, this command continues it with the answer.
Otherwise the answer goes to the run's inbox, where the process, program or worker that drives it will look.
"""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, NamedTuple

import typer

from coterie._cli.foreground import ForegroundRun
from coterie._cli.options import JsonOption, MakeDepsOption, QuietOption, RunArgument, StoreOption
from coterie._cli.output import print_message, write_json
from coterie._cli.teams import (
    is_from_command_line,
    load_recorded_team,
    read_argument,
    recorded_make_deps,
    start_as_changed,
)
from coterie._foundation.errors import ConfigError
from coterie._runtime import Engine
from coterie._store import Store
from coterie._store.open import find_run, read_events
from coterie._store.store import INBOX_POLL_INTERVAL
from coterie._trace.data import record_result
from coterie._types.answers import find_question, read_answer, refuse_if_withdrawn
from coterie._types.events import Question, RunStarted
from coterie._types.record import RunRecord

# A running run has this many seconds to take an answer from its inbox.
_PICKUP_TIME = 3 * INBOX_POLL_INTERVAL


class _ResumeHere(NamedTuple):
    """This command is to continue the run."""

    started: RunStarted
    answers: dict[str, str]
    """The answer by its question's id. This is empty if the answer is already in the inbox."""


class _LeftInInbox(NamedTuple):
    """The answer is stored, and another process continues the run."""

    record: RunRecord


def answer(
    run: RunArgument,
    first: Annotated[str, typer.Argument(metavar="[QUESTION]", help="Its id; needed if several wait.")],
    second: Annotated[
        str | None, typer.Argument(metavar="VALUE", help="The answer, or - to read it from standard input.")
    ] = None,
    make_deps: MakeDepsOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Answer a run's question. A run that this command line began goes on."""
    # The optional argument comes before the required one, which Typer cannot express.
    if second is None:
        question_id = None
        value = _read_value(first)
    else:
        question_id = first
        value = _read_value(second)

    outcome = asyncio.run(_deliver(store, run, question_id, value))
    if isinstance(outcome, _LeftInInbox):
        _print_receipt(outcome.record, json=json)
        return
    member = load_recorded_team(outcome.started)
    make_deps = make_deps or recorded_make_deps(outcome.started)
    foreground = ForegroundRun(store=store, json=json, quiet=quiet, make_deps=make_deps)
    result = foreground.resume(member, outcome.started.id, answers=outcome.answers)
    foreground.finish(result)


def _read_value(argument: str) -> str:
    # This command lets unknown options through for the sake of negative numbers, so a typo ends up here.
    if argument.startswith("--"):
        raise ConfigError(
            f"There is no option {argument:.40}. If that is the answer, give it on standard input."
        )
    return read_argument(argument)


async def _deliver(
    store_name: str | None, run_name: str, question_id: str | None, value: str
) -> _ResumeHere | _LeftInInbox:
    """Check an answer, and leave it in the run's inbox unless the run can be continued here at once."""
    async with Engine(store_name, create_store=False) as engine:
        store = engine.store
        summary = await find_run(store, run_name)
        record = RunRecord(await read_events(store, summary.id))
        refuse_if_withdrawn(record, question_id)
        answered = await _answered_in_inbox(store, record.id)
        waiting = [question for question in record.questions if question.id not in answered]
        question = _choose_question(waiting, question_id, value)

        is_running = summary.status == "running"
        may_resume_here = is_from_command_line(record.started) and not record.placement
        if may_resume_here and not is_running:
            return _ResumeHere(start_as_changed(record.events), answers={question.id: value})

        await engine.answer(record.id, question, value)
        if is_running:
            await asyncio.sleep(_PICKUP_TIME)
            if may_resume_here and await _stopped_without_answer(store, record.id, question):
                return _ResumeHere(start_as_changed(record.events), answers={})
        # The run may have moved on with the answer, so its state is read afresh.
        return _LeftInInbox(RunRecord(await read_events(store, record.id)))


def _choose_question(waiting: list[Question], question_id: str | None, value: str) -> Question:
    """Return the question that an answer is meant for, having checked that the answer fits it."""
    if question_id is None and any(question.id == value for question in waiting):
        raise ConfigError(f"{value} is a question's id. Give the answer after it.")
    question = find_question(question_id, waiting)
    read_answer(question, value)
    return question


async def _answered_in_inbox(store: Store, run_id: str) -> set[str | None]:
    """Return the ids of the questions whose answers the run has yet to take from its inbox."""
    return {message.question for message in await store.read_inbox(run_id)}


async def _stopped_without_answer(store: Store, run_id: str, question: Question) -> bool:
    """Return whether a run paused just before it would have found the answer in its inbox."""
    summary = await find_run(store, run_id)
    if summary.status == "running":
        return False
    return question.id in await _answered_in_inbox(store, run_id)


def _print_receipt(record: RunRecord, *, json: bool) -> None:
    message = "The answer is recorded."
    if record.placement:
        message += " A worker will go on with it."
    elif record.status == "waiting":
        message += " It is used when the program that began the run continues it."
    print_message(message)
    if json:
        write_json(record_result(record), sys.stdout)
