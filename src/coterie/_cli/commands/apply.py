"""`coterie apply`: write a run's changes to the user's folder."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from coterie._cli.options import RunArgument, StoreOption
from coterie._cli.output import format_count, print_message
from coterie._cli.workspaces import WorkspaceOption, read_copies
from coterie._foundation.errors import ConfigError
from coterie._store import open_store
from coterie._workspace.applying import Plan, plan_changes, write_changes

_TO_HELP = "Another copy of the project to change, or a new folder, which gets all of the run's files."


def apply(
    run: RunArgument,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help=_TO_HELP)] = None,
    skip_ignored: Annotated[
        bool, typer.Option("--skip-ignored", help="Leave out new files that git ignores.")
    ] = False,
    workspace: WorkspaceOption = None,
    store: StoreOption = None,
) -> None:
    """Write a run's changes to your folder, unless you have changed the same files."""
    plans = asyncio.run(_plan(run, to, workspace, store, skip_ignored))
    write_changes(plans)
    for plan in plans:
        if plan.skipped:
            print_message(f"Left out {format_count(plan.skipped, 'new file')} that git ignores.")
        if plan.changes:
            print_message(f"Changed {format_count(len(plan.changes), 'file')} in {plan.folder}.")
        else:
            print_message(f"There is nothing to change in {plan.folder}.")


async def _plan(
    run: str, to: Path | None, workspace: str | None, store_name: str | None, skip_ignored: bool
) -> list[Plan]:
    async with open_store(store_name, create=False) as store:
        summary, copies = await read_copies(store, run, workspace, any_prefix=False)
        if to and len(copies) > 1:
            names = ", ".join(copy.name for copy in copies)
            raise ConfigError(f"The run has several workspaces: {names}. Choose one with --workspace.")
        if to:
            return [
                await plan_changes(store, copies[0], to.expanduser().resolve(), skip_ignored=skip_ignored)
            ]
        if summary.status != "done":
            raise ConfigError(
                f"Run {summary.id} is {summary.status.replace('_', ' ')}, so its work may be half done. To "
                "take its files all the same, name the folder with --to."
            )
        with_folder = [copy for copy in copies if copy.folder]
        if not with_folder:
            raise ConfigError("The run's workspace began empty. Name a folder for its files with --to.")
        return [
            await plan_changes(store, copy, Path(copy.folder), skip_ignored=skip_ignored)
            for copy in with_folder
        ]
