"""What `coterie diff` and `coterie apply` share."""

from __future__ import annotations

from typing import Annotated

import typer

from coterie._cli.output import print_message
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._store import RunSummary, Store
from coterie._store.open import find_run, read_events
from coterie._trace.formatting import one_line
from coterie._types.record import RunRecord
from coterie._workspace.changes import StoredCopy, load_copies
from coterie._workspace.diff import FileDiff

_WARNING_WIDTH = 400

WorkspaceOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="If the run has several, the name of one's folder.")
]


async def read_copies(
    store: Store, run: str, name: str | None, *, any_prefix: bool
) -> tuple[RunSummary, list[StoredCopy]]:
    """Return a run and its workspaces, or the one of this name, and print the run's warnings.

    Raises:
        ConfigError: If there is no such workspace.
    """
    summary = await find_run(store, run, any_prefix=any_prefix)
    record = RunRecord(await read_events(store, summary.id))
    copies = await load_copies(store, record)
    if not copies:
        raise ConfigError(f"Run {summary.id} has not used a workspace.")
    chosen = [copy for copy in copies if name in (None, copy.name)]
    if name and not chosen:
        hint = did_you_mean(name, [copy.name for copy in copies])
        raise ConfigError(f"Run {summary.id} has no workspace {name!r}. {hint}")
    for warning in record.warnings:
        if warning.kind != "estimated":  # That one is about money, and not about the work.
            print_message(f"Warning from the run: {one_line(str(warning), _WARNING_WIDTH)}")
    return summary, chosen


def describe_diff(diff: FileDiff) -> str:
    """Return a line such as "changed  src/tax.py  +3 -1"."""
    path = diff.path if diff.path.isprintable() else repr(diff.path)
    return f"{diff.what:8} {path}  +{diff.lines_marked('+')} -{diff.lines_marked('-')}"
