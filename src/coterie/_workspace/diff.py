"""A workspace's changes as a unified diff, in git's form. Of a binary file, it has only the name."""

from __future__ import annotations

import asyncio
import difflib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from coterie._foundation.jsonvalue import fix_surrogates
from coterie._store import Store
from coterie._workspace.changes import Change
from coterie._workspace.tree import Entry, load_contents

# The lines of a larger file are not compared, since that can take minutes.
MAX_COMPARED_BYTES = 1_000_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NO_NEWLINE = "\n\\ No newline at end of file\n"


class FileDiff(NamedTuple):
    """The change to one file.

    Attributes:
        what: "added", "removed" or "changed".
        header: The lines that name the file and its modes. These and the next end in a newline.
        lines: The hunks, or one line that says why there are none.
    """

    path: str
    what: str
    header: list[str]
    lines: list[str]

    def lines_marked(self, mark: str) -> int:
        """Return how many lines were added, for "+", or removed, for "-"."""
        return sum(line.startswith(mark) for line in self.lines)


async def file_diffs(store: Store, changes: Sequence[Change]) -> list[FileDiff]:
    before = await _texts(store, {change.path: change.before for change in changes})
    after = await _texts(store, {change.path: change.after for change in changes})
    return await asyncio.to_thread(
        lambda: [_diff(each, before[each.path], after[each.path]) for each in changes]
    )


async def _texts(store: Store, entries: dict[str, Entry | None]) -> dict[str, str | None]:
    """Return each entry's text, which is None if it cannot be compared."""
    texts: dict[str, str | None] = dict.fromkeys(entries)
    small = {}
    for path, entry in entries.items():
        if entry is None or entry.kind == "link":
            texts[path] = fix_surrogates(entry.content) if entry else ""
        elif entry.kind == "text" and entry.size <= MAX_COMPARED_BYTES:
            small[path] = entry
    return texts | {path: data.decode() for path, data in (await load_contents(store, small)).items()}


def _diff(change: Change, old_text: str | None, new_text: str | None) -> FileDiff:
    path, before, after = change
    old_name = _quoted(f"a/{path}")
    new_name = _quoted(f"b/{path}")
    header = [f"diff --git {old_name} {new_name}\n"]
    what = "changed"
    if before is None:
        what = "added"
        old_name = "/dev/null"
        header.append(f"new file mode {_mode(after)}\n")
    elif after is None:
        what = "removed"
        new_name = "/dev/null"
        header.append(f"deleted file mode {_mode(before)}\n")
    elif _mode(before) != _mode(after):
        header += [f"old mode {_mode(before)}\n", f"new mode {_mode(after)}\n"]

    if old_text is None or new_text is None:
        is_binary = any(entry and entry.kind == "binary" for entry in (before, after))
        lines = [f"{'Binary' if is_binary else 'Large'} files {old_name} and {new_name} differ\n"]
    else:
        _, _, *hunks = [*difflib.unified_diff(_LINE.findall(old_text), _LINE.findall(new_text))] or ["", ""]
        lines = [line if line.endswith("\n") else line + _NO_NEWLINE for line in hunks]
        header += [f"--- {old_name}\n", f"+++ {new_name}\n"] if lines else []
    return FileDiff(fix_surrogates(path), what, header, lines)


def _mode(entry: Entry | None) -> str:
    assert entry
    if entry.kind == "link":
        return "120000"
    return "100755" if entry.is_executable else "100644"


def _quoted(path: str) -> str:
    """Write a path as git does, so that no name can pass for further lines of the diff."""
    if path.isprintable() and not re.search(r'["\\]', path):
        return path
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % byte[0][0], os.fsencode(path))
    return f'"{escaped.decode()}"'
