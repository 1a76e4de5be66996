"""`coterie backup`: write a store to one file."""

from __future__ import annotations

from typing import Annotated

import typer
from rich.filesize import decimal

from coterie._cli.options import QuietOption, StoreOption
from coterie._cli.output import format_count, print_message
from coterie._cli.stages import run_in_stages
from coterie._operations.backup import back_up, backup_path
from coterie._operations.backup_file import Header
from coterie._operations.progress import OnProgress
from coterie._store import open_store


def backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A new file, or a backup to replace.")],
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Write the whole store to one file, while its runs go on."""
    path = backup_path(file)

    async def write(on_progress: OnProgress) -> Header:
        async with open_store(store, create=False) as opened:
            return await back_up(opened, path, on_progress)

    header = run_in_stages(write, quiet=quiet)
    runs = format_count(header.count("runs"), "run")
    memories = format_count(header.count("memories"), "memory", "memories")
    print_message(f"Backed up {runs} and {memories} to {path} ({decimal(path.stat().st_size)}).")
