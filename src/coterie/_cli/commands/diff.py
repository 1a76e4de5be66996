"""`coterie diff`: show what a run has changed in its workspaces."""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated

import typer

from coterie._cli.options import RunArgument, StoreOption
from coterie._cli.output import print_message
from coterie._cli.workspaces import WorkspaceOption, describe_diff, read_copies
from coterie._foundation.terminal import escape_for_terminal
from coterie._store import open_store
from coterie._trace.formatting import make_console
from coterie._workspace.diff import FileDiff, file_diffs

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def diff(
    run: RunArgument,
    stat: Annotated[
        bool, typer.Option("--stat", help="List only the files, with their counts of lines.")
    ] = False,
    workspace: WorkspaceOption = None,
    store: StoreOption = None,
) -> None:
    """Show what a run has changed in its workspace."""
    diffs_by_name = asyncio.run(_read_diffs(run, workspace, store))
    for name, diffs in diffs_by_name.items():
        if len(diffs_by_name) > 1:
            print(escape_for_terminal(f"# The workspace {name!r}"))
        for each in diffs:
            if stat:
                print(escape_for_terminal(describe_diff(each)))
            else:
                _print_diff(each)
    if not any(diffs_by_name.values()):
        print_message("The run has changed no file.")


async def _read_diffs(run: str, workspace: str | None, store_name: str | None) -> dict[str, list[FileDiff]]:
    async with open_store(store_name, create=False) as store:
        _, copies = await read_copies(store, run, workspace, any_prefix=True)
        return {copy.name: await file_diffs(store, copy.changes) for copy in copies}


def _print_diff(diff: FileDiff) -> None:
    if not sys.stdout.isatty():  # A patch must have the files' own bytes.
        sys.stdout.flush()
        sys.stdout.buffer.write("".join([*diff.header, *diff.lines]).encode())
        return
    console = make_console(sys.stdout)
    console.out(escape_for_terminal("".join(diff.header)), style="bold", end="", highlight=False)
    for line in diff.lines:
        text = escape_for_terminal(line.replace("\r\n", "\n"))
        console.out(text, style=_COLOURS.get(line[0]), end="", highlight=False)
