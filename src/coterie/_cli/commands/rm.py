"""`coterie rm`: delete runs from a store."""

from __future__ import annotations

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated

import typer

from coterie._cli.completion import complete_run_name
from coterie._cli.options import DryRunOption, QuietOption, StoreOption
from coterie._cli.output import format_count, format_status, print_message, print_output
from coterie._cli.stages import require_store, run_in_stages
from coterie._foundation.errors import ConfigError
from coterie._operations.progress import OnProgress
from coterie._operations.removal import (
    DEFAULT_STATUS,
    Pruning,
    check_removable,
    plan_pruning,
    prune,
    remove_runs,
)
from coterie._store import Store, open_store
from coterie._store.open import find_run


def rm(
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN...]",
            help="Ids, the starts of random ids, or 'last'.",
            autocompletion=complete_run_name,
        ),
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            metavar="AGE", help="Remove the runs whose last event is older, such as 30d, or a date."
        ),
    ] = None,
    status: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="A,B,...", help="Which old runs to remove: done, others, or all."),
    ] = None,
    dry_run: DryRunOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Delete runs, by name or by age, and free their space.

    With --older-than, only the runs that are done are removed, unless --status names others. What the runs
    spent stays in `coterie usage`.
    """
    if bool(runs) == (older_than is not None):
        raise ConfigError("Give either the runs to remove, or --older-than.")
    if status and runs:
        raise ConfigError("--status goes with --older-than.")

    async def remove(on_progress: OnProgress) -> None:
        async with open_store(store, create=False) as opened:
            if older_than is None:
                await _remove_named(opened, runs or [], dry_run=dry_run)
                return
            plan = await plan_pruning(opened, older_than, status or DEFAULT_STATUS)
            await require_store(opened)
            await _remove_old(opened, plan, on_progress, dry_run=dry_run)

    run_in_stages(remove, quiet=quiet)


async def _remove_named(store: Store, names: list[str], *, dry_run: bool) -> None:
    """Remove all of these runs or none of them."""
    ids = list(dict.fromkeys([(await find_run(store, name)).id for name in names]))
    await check_removable(store, ids)
    if dry_run:
        print_message(f"Would remove {', '.join(ids)}.")
        return
    await remove_runs(store, ids)
    print_message(f"Removed {', '.join(ids)}.")


async def _remove_old(store: Store, plan: Pruning, on_progress: OnProgress, *, dry_run: bool) -> None:
    count = len(plan.statuses)
    age = f"from before {datetime.fromtimestamp(plan.before, UTC):%Y-%m-%d %H:%M} UTC"
    if count:
        verb = "Would remove" if dry_run else "Removing"
        print_message(
            f"{verb} {format_count(count, 'run')} {age}: {_by_status(Counter(plan.statuses.values()))}."
        )
    else:
        print_message(f"There are no runs to remove {age}.")
    if plan.spared:
        print_message(f"These older runs stay, unless --status names them: {_by_status(plan.spared)}.")
    if plan.needed:
        print_message(f"Unfinished reruns still need {format_count(plan.needed, 'older run')}.")
    if dry_run:
        if count:
            print_output("\n".join(plan.statuses))
        return

    removed = await prune(store, plan, on_progress)
    if len(removed) < count:
        print_message(f"Kept {count - len(removed):,} of them, which a process or a batch is using.")
    if count:
        print_message(f"Removed {format_count(len(removed), 'run')}.")


def _by_status(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {format_status(status)}" for status, count in counts.most_common())
