"""Writing a run's changes to the user's folder: all of them, or none."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._store import Store
from coterie._workspace.applied import note_applied
from coterie._workspace.changes import Change, StoredCopy
from coterie._workspace.paths import resolve
from coterie._workspace.source import is_recordable, read_entry
from coterie._workspace.tree import Entry, Tree, is_same, load_contents, parents_of

_MAX_NAMED = 20
_READABLE = stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH
_EXECUTABLE = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH


class Plan(NamedTuple):
    """The changes that a folder does not have yet, with the bytes of their files before and after."""

    folder: Path
    changes: list[Change]
    old_contents: dict[str, bytes]
    new_contents: dict[str, bytes]
    copy: StoredCopy
    skipped: int


async def plan_changes(store: Store, copy: StoredCopy, folder: Path, *, skip_ignored: bool) -> Plan:
    """Return what is to be written to a folder. A new or empty one, unless it is its own, gets every file.

    Raises:
        ConfigError: If any change would harm what is there. The message names each.
    """
    is_own = str(folder) == copy.folder
    if not folder.is_dir() and (is_own or folder.exists()):
        raise ConfigError(f"There is no folder {folder}. To write the files to a new one, name it with --to.")
    original = copy.base
    if not is_own and not (folder.exists() and any(folder.iterdir())):
        copy = copy._replace(base=Tree({}))
    removed = {change.path for change in copy.changes if change.after is None}
    changes = []
    problems = []
    ignored = _new_and_ignored(folder, copy.changes)
    is_ignored_in_the_way = False
    for change in copy.changes:
        if skip_ignored and change.path in ignored:
            continue
        try:
            problem = _obstacle(folder, change.path, removed) if change.after else None
            present = _entry_at(folder, change.path)
        except OSError as error:
            problems.append(f"{change.path!r} cannot be read: {error.strerror}.")
            continue
        if not problem and is_same(present, change.after):
            continue
        problem = problem or _conflict(change, present) or _unsafe_link(change, copy.tree, original)
        if problem:
            problems.append(f"{change.path!r} {problem}.")
            is_ignored_in_the_way = is_ignored_in_the_way or change.path in ignored
        changes.append(change)
    if problems:
        others = len(problems) - _MAX_NAMED
        listed = "\n  ".join([*problems[:_MAX_NAMED], *([f"And {others:,} more."] if others > 0 else [])])
        advice = "To get the run's files beside yours, name a new folder with --to."
        if is_ignored_in_the_way:
            advice = "To leave out the new files that git ignores, such as a build's, pass --skip-ignored."
        elif not copy.base.entries:
            advice = "`coterie diff` shows the run's files."
        raise ConfigError(f"Nothing was written to {folder}.\n  {listed}\n{advice}")
    old = await load_contents(store, {change.path: change.before for change in changes if change.before})
    new = await load_contents(store, {change.path: change.after for change in changes if change.after})
    return Plan(folder, changes, old, new, copy, len(ignored) if skip_ignored else 0)


def _new_and_ignored(folder: Path, changes: Sequence[Change]) -> set[str]:
    """Return the paths of the new files that git would ignore in a folder, as it does a build's output."""
    new = [change.path for change in changes if change.before is None]
    if not (new and folder.is_dir() and any(folder.iterdir())):
        return set()
    require_extra("workspace", "Applying a run's changes", "pathspec")
    from coterie._workspace.ignoring import GitIgnore

    @cache
    def rules_in(path: Path) -> GitIgnore:
        return (GitIgnore.above(folder) if path == folder else rules_in(path.parent)).within(path)

    return {
        path for path in new if rules_in((folder / path).parent).covers(str(folder / path), is_folder=False)
    }


def _entry_at(folder: Path, path: str) -> Entry | None:
    """Return the file or the link at a path. There is none beyond a link, or where a folder is."""
    if any((folder / parent).is_symlink() for parent in parents_of(path)):
        return None
    try:
        status = (folder / path).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not is_recordable(status):
        return Entry("binary")
    return None if stat.S_ISDIR(status.st_mode) else read_entry(folder / path, status, {})


def _obstacle(folder: Path, path: str, removed: set[str]) -> str | None:
    """Return what stands in the way of a file, and is not among those that the run has removed."""
    if os.sep != "/" and any(mark in path for mark in "\\:"):
        return "is not a name that a file can have here"
    for parent in parents_of(path):
        if parent not in removed and _entry_at(folder, parent):
            return f"would be within {parent!r}, which is a file or a link"
    file = folder / path
    if file.is_dir() and not file.is_symlink() and removed.isdisjoint(parents_of(path)):
        within = [each for each in file.rglob("*") if each.is_symlink() or not each.is_dir()]
        if any(each.relative_to(folder).as_posix() not in removed for each in within):
            return "is a folder with files of yours"
    return None


def _conflict(change: Change, present: Entry | None) -> str | None:
    if is_same(present, change.before):
        return None
    if change.before is None:
        return "would replace a file of yours that the run's copy did not have"
    return "has been changed since the run began" if present else "has been removed since the run began"


def _unsafe_link(change: Change, tree: Tree, own: Tree) -> str | None:
    """`own` has the links that the user made."""
    if (
        change.after is None
        or change.after.kind != "link"
        or is_same(change.after, own.entries.get(change.path))
    ):
        return None
    with suppress(ValueError):
        resolve(tree.entries, change.path)
        if not change.after.content.startswith("/"):
            return None
    return f"is a link to {change.after.content!r}, which is outside the folder"


def write_changes(plans: Sequence[Plan]) -> None:
    """Write the changes. If one fails, undo the others and raise `ConfigError`."""
    done: list[tuple[Plan, Change, int | None]] = []
    try:
        for plan in plans:
            # Removals come first, since a file may take the place of a folder.
            for change in sorted(plan.changes, key=lambda change: bool(change.after)):
                if not is_same(_entry_at(plan.folder, change.path), change.before):
                    raise ConfigError(f"Nothing was written, since {change.path!r} has just been changed.")
                file = plan.folder / change.path
                mode = stat.S_IMODE(file.lstat().st_mode) if change.before and change.before.is_file else None
                _put(plan.folder, change.path, change.after, plan.new_contents, mode)
                done.append((plan, change, mode))
    except BaseException as error:
        for plan, undone, mode in reversed(done):
            _put(plan.folder, undone.path, undone.before, plan.old_contents, mode)
        if isinstance(error, OSError):
            raise ConfigError(
                f"Nothing was written, since {change.path!r} cannot be: {error.strerror}."
            ) from None
        raise
    for plan in plans:
        note_applied(str(plan.folder), plan.copy.base.id, plan.copy.tree.id)


def _put(
    folder: Path, path: str, entry: Entry | None, contents: Mapping[str, bytes], mode: int | None
) -> None:
    """Replace or remove one file in a single step. `mode` is that of the file which was there."""
    file = folder / path
    if entry is None:
        file.unlink()
        with suppress(OSError):  # It stops at the first folder that holds something else.
            for parent in parents_of(path):
                (folder / parent).rmdir()
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir() and not file.is_symlink():
        file.rmdir()
    scratch = file.with_name(f".coterie-{uuid.uuid4().hex}")
    try:
        if entry.kind == "link":
            scratch.symlink_to(entry.content)
        else:
            scratch.touch(0o666 if mode is None else 0o600)
            mode = stat.S_IMODE(scratch.stat().st_mode) if mode is None else mode
            scratch.write_bytes(contents[path])
            scratch.chmod(_with_executable(mode, is_executable=entry.is_executable))
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)


def _with_executable(mode: int, *, is_executable: bool) -> int:
    if is_executable == bool(mode & stat.S_IXUSR):
        return mode
    return mode | (mode & _READABLE) >> 2 if is_executable else mode & ~_EXECUTABLE
