"""coterie answer"""

from __future__ import annotations

import asyncio
from typing import Annotated

import typer

from coterie._cli.resume import continuation
from coterie._cli.shared import JsonOption, QuietOption, RunName, StoreOption, say, with_runner
from coterie._cli.teams import read_input
from coterie._cli.watching import watch
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import dumps
from coterie._runtime import Runner
from coterie._store.open import find_run
from coterie._store.store import LOOK_EVERY
from coterie._trace.data import run_result
from coterie._types.answers import find_question, read_answer
from coterie._types.events import Event, Question
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run


def answer(
    run: RunName,
    first: Annotated[str, typer.Argument(metavar="[QUESTION]", help="Its id; needed if several wait.")],
    second: Annotated[
        str | None, typer.Argument(metavar="VALUE", help="The answer, or - to read it from standard input.")
    ] = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Answer a run's question. A run that this command line began goes on."""
    name, value = (None, first) if second is None else (first, second)
    if value.startswith("--"):
        raise ConfigError(
            f"There is no option {value:.40}. If that is the answer, give it on standard input."
        )
    value = read_input(value)

    async def deliver(runner: Runner) -> tuple[list[Event], dict[str, str] | None]:
        """The run's events, and the answers with which to continue it here, if that is ours to do."""
        opened = runner.store
        listing = await find_run(opened, run)
        events = await opened.read(listing.id)
        question = _question(
            events, name, value, {each.question for each in await opened.read_inbox(listing.id)}
        )
        ours = bool(start_of(events).origin.get("cli")) and not RunRecord(events).placement
        if ours and listing.status != "running":
            return events, {question.id: value}
        await runner.answer(listing.id, question, value)
        if listing.status == "running":  # it may pause just before it looks
            await asyncio.sleep(3 * LOOK_EVERY)
            paused = (await find_run(opened, listing.id)).status != "running"
            if (
                ours
                and paused
                and question.id in {each.question for each in await opened.read_inbox(listing.id)}
            ):
                return events, {}
        return await opened.read(listing.id), None

    events, given = with_runner(store, deliver)
    if given is not None:
        return watch(continuation(events, None, answers=given), store=store, json=json, quiet=quiet)
    now = Run(RunRecord(events))
    later = " It is used when the program that began the run continues it." if now.status == "waiting" else ""
    say(f"The answer is recorded.{' A worker will go on with it.' if RunRecord(events).placement else later}")
    if json:
        print(dumps(run_result(now)))
    return None


def _question(events: list[Event], name: str | None, value: str, answered: set[str | None]) -> Question:
    waiting = [each for each in Run(RunRecord(events)).questions if each.id not in answered]
    if any(each.id == value for each in waiting) and name is None:
        raise ConfigError(f"{value} is a question's id. Give the answer after it.")
    question = find_question(name, waiting)
    read_answer(question, value)
    return question
