"""`coterie replay`: check a team against a recorded run."""

from __future__ import annotations

import asyncio
from typing import Any

import typer

from coterie._cli.errors import ExitCode
from coterie._cli.options import JsonOption, RunArgument, StoreOption, TeamOption
from coterie._cli.output import format_count, format_status, print_json, print_message, print_output
from coterie._cli.teams import load_current_team, load_recorded_team, start_as_changed, team_file_of
from coterie._runtime import Engine
from coterie._store.open import read_run
from coterie._team.member import Member
from coterie._trace.data import run_result
from coterie._types.events import RunStarted
from coterie._types.run import Run, record_of


def replay(
    run: RunArgument, team: TeamOption = None, json: JsonOption = False, store: StoreOption = None
) -> None:
    """Check, offline and for free, that the team as it is now still does what a run recorded."""
    summary, events = asyncio.run(read_run(store, run))
    member = _load_team(start_as_changed(events), override=team)
    replayed = asyncio.run(_replay(member, summary.id, store))

    if json:
        print_json(run_result(replayed))
    elif replayed.status == "done":
        print_output(replayed.output)
    print_message(_describe_match(replayed))
    for warning in replayed.warnings:
        print_message(f"Warning: {warning}")
    if replayed.status != "done":
        raise typer.Exit(ExitCode.PAUSED)


def _load_team(started: RunStarted, override: str | None) -> Member[Any]:
    path = team_file_of(started)
    if not override and path and not path.exists():
        print_message(f"{path} is gone, so its stored copy is used.")
        return load_recorded_team(started)
    return load_current_team(started, override).member


async def _replay(team: Member[Any], run_id: str, store: str | None) -> Run[Any]:
    async with Engine(store, create_store=False) as engine:
        return await engine.replay(team, run_id)


def _describe_match(run: Run[Any]) -> str:
    verdict = f"The team matches run {run.id}"
    if run.status != "done":
        verdict += f", as far as it goes: it is {format_status(run.status)}"
    # A call that was tried again has several replies at one path.
    call_paths = {event.path for event in record_of(run).events if event.type == "reply"}
    return f"{verdict}. Replayed {format_count(len(call_paths), 'model call')} and bought none."
