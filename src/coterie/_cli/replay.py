"""coterie replay"""

from __future__ import annotations

import asyncio
from pathlib import Path

import typer

from coterie._cli.shared import (
    PAUSED,
    JsonOption,
    RunName,
    StoreOption,
    TeamOption,
    answers,
    print_output,
    say,
    with_runner,
)
from coterie._cli.status import count
from coterie._cli.teams import team_as_it_is, team_as_it_was
from coterie._foundation.jsonvalue import dumps
from coterie._store.open import read_run
from coterie._trace.data import run_result
from coterie._types.record import start_of


def replay(
    run: RunName, team: TeamOption = None, json: JsonOption = False, store: StoreOption = None
) -> None:
    """Check, offline and for free, that the team as it is now still does what a run recorded."""
    _, events = asyncio.run(read_run(store, run))
    started = start_of(events)
    if not team and "file" in started.origin and not Path(started.origin["file"]).exists():
        say(f"{started.origin['file']} is gone, so its stored copy is used.")
        member = team_as_it_was(started)
    else:
        member, _ = team_as_it_is(started, team)
    replayed = with_runner(store, lambda runner: runner.replay(member, started.id))
    if json:
        print(dumps(run_result(replayed)), file=answers(), flush=True)
    elif replayed.status == "done":
        print_output(replayed.output)
    calls = count(len({event.path for event in events if event.type == "reply"}), "model call")
    so_far = (
        "" if replayed.status == "done" else f", as far as it goes: it is {replayed.status.replace('_', ' ')}"
    )
    say(f"The team matches run {replayed.id}{so_far}. Replayed {calls} and bought none.")
    if replayed.status != "done":
        raise typer.Exit(PAUSED)
