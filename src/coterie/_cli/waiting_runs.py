"""`coterie check --waiting`: whether a team, as it is today, can go on with its unfinished runs."""

from __future__ import annotations

import asyncio
from collections import Counter
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

import typer

from coterie._cli.errors import ExitCode
from coterie._cli.output import format_count, format_status, print_message, print_output
from coterie._cli.teams import LoadedTeam, is_from_command_line, load_team, start_as_changed
from coterie._foundation.errors import ConfigError
from coterie._foundation.terminal import escape_for_terminal
from coterie._runtime import Engine, Verdict
from coterie._store import RunSummary, Store
from coterie._store.batches import Batches
from coterie._store.damage import RunDamaged
from coterie._store.defaults import CURRENT_DEFAULTS, DEFAULTS_BY_NUMBER
from coterie._store.records import UNFINISHED_STATUSES
from coterie._team.member import Member, defaults_of, name_of
from coterie._trace.continuing import format_command
from coterie._trace.formatting import one_line
from coterie._types.events import RunStarted
from coterie._types.record import start_of

_WORDS = {
    Verdict.RESUMES: "would resume",
    Verdict.NEEDS_ALLOW_CHANGES: "needs --allow-changes",
    Verdict.CANNOT_GO_ON: "cannot go on",
}
_REASON_WIDTH = 600


def check_waiting_runs(team_name: str, model: str | None, store_name: str | None) -> None:
    """Print a verdict on each unfinished run of a team. End the command with 1 if any cannot go on."""
    verdicts = asyncio.run(_check_all(team_name, model, store_name))
    if verdicts[Verdict.CANNOT_GO_ON]:
        raise typer.Exit(ExitCode.FAILED)


async def _check_all(team_name: str, model: str | None, store_name: str | None) -> Counter[Verdict]:
    @cache
    def team_for(defaults: int) -> LoadedTeam:
        # A file is read under the defaults that a run began with, as `resume` reads it.
        return load_team(team_name, defaults=DEFAULTS_BY_NUMBER[defaults])

    team = team_for(CURRENT_DEFAULTS.number)
    verdicts = Counter[Verdict]()
    advice: dict[str, None] = {}
    of_other_teams = 0
    async with Engine(store_name, create_store=False) as engine:
        await _refuse_unused_store(engine.store)
        for run in await _unfinished_runs(engine.store):
            try:
                events = await engine.store.read(run.id)
            except RunDamaged as error:
                print_message(f"Warning: {error}")  # No team could go on with it, so it holds up no deploy.
                continue
            if not events or await _was_replaced(engine.store, start_of(events)):
                continue
            started = start_as_changed(events)
            if not _is_run_of(team, started):
                of_other_teams += 1
                continue
            check = await engine.check_resume(team_for(started.defaults).member, run.id, model)
            verdicts[check.verdict] += 1
            if check.verdict is Verdict.NEEDS_ALLOW_CHANGES:
                advice[_how_to_go_on(started, store_name)] = None
            line = f"{run.id} ({format_status(run.status)}): {_WORDS[check.verdict]}."
            print_output(escape_for_terminal(f"{line} {one_line(check.reason, _REASON_WIDTH)}".rstrip()))

        summary = (
            f"{team_name} has {format_count(verdicts.total(), 'unfinished run')} in {engine.store.name}."
        )
    if of_other_teams:
        summary += f" Other teams have {of_other_teams:,}, which this does not check."
    print_message("\n".join([summary, *advice]))
    return verdicts


async def _refuse_unused_store(store: Store) -> None:
    """A mistyped store would have no unfinished runs, and so would let any deploy pass."""
    if not await store.submit(store.database.stored_format):
        raise ConfigError(
            f"There is no store at {store.name}, so no run was checked. Name the application's store with "
            "--store or COTERIE_STORE."
        )


def _how_to_go_on(started: RunStarted, store_name: str | None) -> str:
    has_a_file = "python" in started.origin or "file" in started.origin
    if has_a_file and (is_from_command_line(started) or "served" in started.origin or started.batch):
        return f"To go on with one: {format_command('resume', 'RUN', '--allow-changes', store=store_name)}"
    return "To go on with one that a Python program began, have it pass allow_changes=True to resume or run."


async def _unfinished_runs(store: Store) -> list[RunSummary]:
    """Return the runs that are neither done nor given up, oldest first."""
    runs: dict[str, RunSummary] = {}  # A run may change its status between two of these lists.
    for status in (*UNFINISHED_STATUSES, "crashed"):
        if status != "cancelled":
            runs |= {run.id: run for run in await store.list_runs(status=status)}
    return sorted(runs.values(), key=lambda run: run.started)


async def _was_replaced(store: Store, started: RunStarted) -> bool:
    """Return whether a run is of a batch's row that has a newer one, and so will never be continued."""
    if not started.batch:
        return False
    try:
        await store.submit(Batches(store.database).refuse_if_replaced, started.id, started.owner or None)
    except ConfigError:
        return True
    return False


def _is_run_of(team: LoadedTeam, started: RunStarted) -> bool:
    """A deploy often has a folder of its own, so files are compared by their names alone."""
    recorded = started.origin.get("python") or started.origin.get("file")
    sources = [team.origin.get("python"), defaults_of(team.member).origin.get("file")]
    if recorded:
        return _file_name(recorded) in [_file_name(source) for source in sources if source]
    return _has_name_of(team.member, started)


def _has_name_of(team: Member[Any], started: RunStarted) -> bool:
    """A program's team records only its name. So does a comparison's baseline, which may borrow one."""
    is_from_a_file = "file" in defaults_of(team).origin
    return not is_from_a_file and not started.trial and started.team == name_of(team)


def _file_name(source: str) -> str:
    return PureWindowsPath(source).name  # This takes either kind of slash.
