"""`coterie restore`: fill an empty store from a backup."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated

import typer

from coterie._cli.options import QuietOption, StoreOption
from coterie._cli.output import format_count, print_message
from coterie._cli.stages import run_in_stages
from coterie._operations import restore as restoring
from coterie._operations.backup import backup_path
from coterie._operations.backup_file import Header
from coterie._operations.progress import OnProgress
from coterie._store import open_store


def restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file that `coterie backup` wrote.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check that the backup is whole.")] = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Fill an empty store from a backup of any kind of store.

    A run that was unfinished may have gone on since, so it asks before each side effect.
    """
    path = backup_path(file)

    async def check_and_restore(on_progress: OnProgress) -> None:
        header = await restoring.check_backup(path, on_progress)
        if dry_run:
            print_message(f"The backup is whole. It holds {_describe(header)}.")
            return
        async with open_store(store) as opened:
            restored = await restoring.restore(opened, path, on_progress)
            print_message(f"The store {opened.name} now holds {_describe(restored.header)}.")
        if restored.unfinished:
            print_message(
                f"{format_count(restored.unfinished, 'run')} had not finished by then, and may have gone on "
                "since. Each will ask before a side effect."
            )

    run_in_stages(check_and_restore, quiet=quiet)


def _describe(header: Header) -> str:
    runs = format_count(header.count("runs"), "run")
    memories = format_count(header.count("memories"), "memory", "memories")
    return f"{runs} and {memories}, as of {datetime.fromtimestamp(header.taken, UTC):%Y-%m-%d %H:%M} UTC"
