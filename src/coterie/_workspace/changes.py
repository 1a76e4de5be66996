"""What a run has changed in its workspaces."""

from __future__ import annotations

from typing import NamedTuple

from coterie._store import Store
from coterie._types.copies import copies_in
from coterie._types.record import RunRecord
from coterie._workspace.tree import Entry, Tree, is_same, load_tree


class Change(NamedTuple):
    """A file or a link that has changed. `before` is None if it is new, and `after` if it was removed."""

    path: str
    before: Entry | None
    after: Entry | None


class StoredCopy(NamedTuple):
    """A run's copy of a folder, as it began and as it is now. `folder` is "" if it began empty."""

    name: str
    folder: str
    base: Tree
    tree: Tree

    @property
    def changes(self) -> list[Change]:
        """The changes that are the user's to see and to apply. A virtual environment cannot be moved."""
        environments = tuple(
            path.removesuffix("pyvenv.cfg") for path in self.tree.entries if path.endswith("/pyvenv.cfg")
        )
        changes = changes_between(self.base, self.tree)
        return [
            each
            for each in changes
            if not (is_in_repository(each.path) or each.path.startswith(environments))
        ]


def changes_between(base: Tree, tree: Tree) -> list[Change]:
    """Return the changes in the order of their paths. As in git, an empty folder is none."""
    changes = []
    for path in sorted(base.entries.keys() | tree.entries.keys()):
        before = _unless_folder(base.entries.get(path))
        after = _unless_folder(tree.entries.get(path))
        if not is_same(before, after):
            changes.append(Change(path, before, after))
    return changes


def is_in_repository(path: str) -> bool:
    """A repository's settings and hooks are programs that git runs, so none ever leaves a workspace."""
    return any(
        part.lower().rstrip(". ") in (".git", "git~1", ".hg") for part in path.replace("\\", "/").split("/")
    )


def _unless_folder(entry: Entry | None) -> Entry | None:
    return None if entry and entry.kind == "folder" else entry


async def load_copies(store: Store, record: RunRecord) -> list[StoredCopy]:
    """Return a run's workspaces. For a chat's turn, those of its earlier turns count too."""
    copies = []
    for name, copy in copies_in(record.started.carried | record.carried).items():
        base = await load_tree(store, copy["base"])
        copies.append(StoredCopy(name, copy["folder"], base, await load_tree(store, copy["tree"])))
    return copies
