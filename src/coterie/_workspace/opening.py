"""The step with which a run's copy of a folder begins."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from itertools import chain, count
from pathlib import Path

from typing_extensions import TypedDict

from coterie._foundation.errors import ConfigError, StoreError
from coterie._store import Store
from coterie._team.step_resources import current_resources, current_step
from coterie._types.builtin_steps import builtin_step
from coterie._types.copies import CopyRecord
from coterie._types.events import StepEnded
from coterie._types.tool import tool
from coterie._workspace.applied import take_applied
from coterie._workspace.changes import changes_between
from coterie._workspace.source import take_snapshot
from coterie._workspace.tree import Tree, is_same, load_tree, parents_of

_MAX_NAMED = 5


class Opened(TypedDict):
    """A new copy, the store's path, which it leaves out, and what the user should know about it."""

    name: str
    record: CopyRecord
    store: str
    warnings: list[str]


@tool(name="open_workspace", idempotent=True)
@builtin_step("open workspace 1")
async def open_workspace(folder: Path | None, prefix: str, earlier_copies: dict[str, CopyRecord]) -> Opened:
    """Record a folder's files. `earlier_copies` are those that a chat's last turn left, by name."""
    name = _name_for(folder, prefix, earlier_copies)
    earlier = earlier_copies.get(name)
    resources = current_resources.get()
    step = current_step.get()
    assert resources and step and step.files
    store = resources.store
    snapshot = await asyncio.to_thread(take_snapshot, folder, store_path(store))
    warnings = []
    if snapshot.with_keys:
        warnings.append(f"The workspace leaves out {_listed(snapshot.with_keys)}, for holding a key.")
    tree = snapshot.tree
    if (
        earlier
        and earlier["base"] != earlier["tree"]
        and not take_applied(earlier["folder"], earlier["base"], earlier["tree"])
    ):
        tree = await _with_earlier_changes(store, snapshot.tree, earlier, warnings)
    step.files.blobs = snapshot.contents | snapshot.tree.blobs | tree.blobs
    record = CopyRecord(folder=str(folder or ""), base=snapshot.tree.id, tree=tree.id)
    return Opened(name=name, record=record, store=store_path(store), warnings=warnings)


def _name_for(folder: Path | None, prefix: str, earlier: dict[str, CopyRecord]) -> str:
    """Return the name of a chat's copy of this folder, or else one that none of its copies has."""
    for name, record in earlier.items():
        if folder and record["folder"] == str(folder):
            return name
    name = prefix + (folder.name if folder else "workspace")
    other = earlier[name]["folder"] if name in earlier else None
    has_moved = folder and other and not Path(other).is_dir()
    return name if has_moved or (other == "" and not folder) else free_name(name, earlier)


def free_name(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}-{number}" for number in count(2))
    return next(each for each in chain([name], numbered) if each not in taken)


def store_path(store: Store) -> str:
    return "" if store.is_shared else store.name


def change_since(folder: Path | None, outcome: StepEnded) -> str | None:
    """Return what has changed since a folder was opened with this outcome, if anything has."""
    if folder is None:
        return None
    try:
        is_unchanged = not outcome.error and (
            take_snapshot(folder, outcome.result["store"]).tree.id == outcome.result["record"]["base"]
        )
    except ConfigError:
        is_unchanged = False
    return None if is_unchanged else f"the files in the folder {folder.name} have changed"


async def _with_earlier_changes(store: Store, now: Tree, earlier: CopyRecord, warnings: list[str]) -> Tree:
    """Add the changes that have not been applied. Where the user has edited the same file, theirs stands."""
    try:
        base = await load_tree(store, earlier["base"])
        changed = await load_tree(store, earlier["tree"])
    except StoreError:
        warnings.append(
            "The files of the chat's earlier turns are not in this store, so it begins without them."
        )
        return now
    entries = dict(now.entries)
    overruled = []
    # Removals come first, since a file may take the place of a folder.
    for path, before, after in sorted(changes_between(base, changed), key=lambda change: bool(change.after)):
        present = entries.get(path)
        if present and present.kind == "folder":
            present = None
        if is_same(present, after):
            continue
        is_blocked = any(
            parent in entries and entries[parent].kind != "folder" for parent in parents_of(path)
        )
        is_blocked = is_blocked or (
            present is None and any(other.startswith(f"{path}/") for other in entries)
        )
        if is_blocked or not is_same(present, before):
            overruled.append(path)
        elif after:
            entries[path] = after
        else:
            del entries[path]
    if overruled:
        warnings.append(
            f"An earlier turn changed {_listed(overruled)}, and so did you. This turn begins from your "
            "version."
        )
    return now.followed_by(entries)


def _listed(paths: list[str]) -> str:
    others = len(paths) - _MAX_NAMED
    return ", ".join(paths[:_MAX_NAMED]) + (f" and {others:,} more" if others > 0 else "")
