"""`GitIgnore`: which files git ignores."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from coterie._foundation.textfile import decode_text
from coterie._workspace.tree import parents_of


class _Rules(NamedTuple):
    folder: str  # Its patterns are relative to this. It ends in a separator.
    patterns: GitIgnoreSpec


class GitIgnore(NamedTuple):
    """The rules of git that hold in one folder, with the weakest first."""

    rules: tuple[_Rules, ...] = ()

    @classmethod
    def above(cls, root: Path) -> GitIgnore:
        """Return the rules that a folder inherits from the repository that it is in."""
        folders = [root, *root.parents]
        top = next((folder for folder in folders if (folder / ".git").exists()), None)
        if top is None:
            return cls()
        configuration = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))  # noqa: PTH111
        ignore = cls()._with(top, configuration / "git/ignore")._with(top, top / ".git/info/exclude")
        for folder in reversed(folders[1 : folders.index(top) + 1]):
            ignore = ignore.within(folder)
        # Whoever names an ignored folder wants its files.
        return cls() if ignore.covers(str(root), is_folder=True) else ignore

    def within(self, folder: Path) -> GitIgnore:
        """Return these rules and those of a folder's own `.gitignore`."""
        return self._with(folder, folder / ".gitignore")

    def covers(self, path: str, *, is_folder: bool) -> bool:
        for folder, patterns in reversed(self.rules):
            relative = path[len(folder) :].replace(os.sep, "/")
            if relative:
                verdict = patterns.check_file(f"{relative}/" if is_folder else relative).include
                if verdict is not None:
                    return verdict
        return False

    def _with(self, folder: Path, file: Path) -> GitIgnore:
        if not file.is_file():
            return self
        patterns = GitIgnoreSpec([])
        for line in decode_text(file.read_bytes(), str(file), warn=False).splitlines():
            with suppress(ValueError):  # Git passes over a pattern that it cannot read.
                patterns += GitIgnoreSpec.from_lines([line])
        return GitIgnore((*self.rules, _Rules(os.path.join(folder, ""), patterns)))  # noqa: PTH118


def tracked_paths(root: Path) -> set[str]:
    """Return the files that git tracks under a folder, whatever its rules say, with their folders."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    try:
        listed = subprocess.run(command, cwd=root, capture_output=True, check=False).stdout
    except FileNotFoundError:
        return set()
    files = set(os.fsdecode(listed).split("\0"))
    return files | {parent for file in files for parent in parents_of(file)}
