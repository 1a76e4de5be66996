"""`FileWatch`: the files and folders that a step uses as it runs, and the state in which it found each."""

from __future__ import annotations

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from coterie._fingerprint.file_state import (
    MAX_HASHED_DATABASE_BYTES,
    MAX_HASHED_WRITTEN_BYTES,
    MISSING,
    PRESENT,
    file_state,
    folder_entries,
    listing_state,
    state_like,
)
from coterie._fingerprint.project import Project

# Of the files that one step reads, writes or lists, only this many of each are recorded.
MAX_FILES = 10_000
_MAX_REMEMBERED_STATES = 1000


class Listing(NamedTuple):
    state: str
    at: float
    patterns: list[str]


class Write(NamedTuple):
    """What one step did to one file."""

    began: float
    ended: float
    existed: bool
    state: str
    """The state in which the step left it."""
    replaces: bool
    """Whether the step wrote it afresh, and did not add to what it held."""


@dataclass(slots=True)
class _Change:
    path: Path
    began: float
    existed: bool
    replaces: bool
    is_database: bool = False


@dataclass(slots=True)
class _Growth:
    """The states through which this process's steps have taken a file, with no other change between."""

    states: list[str] = field(default_factory=list)
    running_steps: int = 0


_lock = threading.Lock()
_growths: OrderedDict[Path, _Growth] = OrderedDict()


def has_only_grown_from(path: Path, earlier_state: str) -> bool:
    """Return whether a file differs from an earlier state only by what steps have added in this process."""
    with _lock:
        growth = _growths.get(path)
        if growth is None or earlier_state not in growth.states:
            return False
        latest = growth.states[-1]
        is_in_use = growth.running_steps > 0
    return is_in_use or state_like(latest, path) == latest


def _note_growth(path: Path, state: str, running_steps: int) -> None:
    """Note a file's state as a step begins to add to it, with 1, or has ended, with -1."""
    with _lock:
        growth = _growths.setdefault(path, _Growth())
        if not growth.running_steps and growth.states[-1:] != [state]:
            growth.states.clear()
        growth.running_steps = max(growth.running_steps + running_steps, 0)
        growth.states.append(state)
        del growth.states[_MAX_REMEMBERED_STATES:-_MAX_REMEMBERED_STATES]
        if len(_growths) > MAX_FILES:
            _growths.popitem(last=False)


class FileWatch:
    """Takes note of one step's use of files. A file is named by its path as the step gave it.

    Args:
        project: The step's project.
        codes: The user's code that the step reaches.
        on_read: It is told of each file that is read, with its state and the code that was running.
    """

    def __init__(
        self,
        project: Project,
        codes: Collection[CodeType],
        on_read: Callable[[str, str, Collection[CodeType]], None],
    ) -> None:
        self.project = project
        self.codes = codes
        self.files: dict[str, str] = {}
        self.patterns: list[str] = []
        """The patterns that the step has searched folders by."""
        self.has_subprocess = False
        self._on_read = on_read
        self._began = time.time()
        self._folders: dict[str, Listing] = {}
        self._changes: dict[str, _Change] = {}
        self._databases: dict[str, _Change] = {}

    def read(self, path: str, callers: Collection[CodeType]) -> None:
        name = self._name_of(path)
        change = self._changes.get(name)
        if (change and change.replaces) or name in self._databases or len(self.files) >= MAX_FILES:
            return
        if self.files.get(name, PRESENT) == PRESENT:
            self.files[name] = file_state(self.project.locate(name))
        self._on_read(name, self.files[name], callers)

    def test(self, path: str, callers: Collection[CodeType]) -> None:
        """Note that the step has asked whether a file exists."""
        name = self._name_of(path)
        if name not in self.files and name not in self._changes and len(self.files) < MAX_FILES:
            self.files[name] = state_like(PRESENT, self.project.locate(name))
            self._on_read(name, self.files[name], callers)

    def open_database(self, path: str, callers: Collection[CodeType] = ()) -> None:
        """Note a SQLite file. Whether the step writes to it shows only at the end."""
        name = self._name_of(path)
        if name in self._databases:
            return
        located = self.project.locate(name)
        state = file_state(located, is_database=True, max_bytes=MAX_HASHED_DATABASE_BYTES)
        self.files[name] = state
        self._databases[name] = _Change(located, time.time(), state != MISSING, False, is_database=True)
        _note_growth(located, state, 1)
        self._on_read(name, state, callers)

    def list(self, path: str, *, by_pattern: bool) -> None:
        name = self._name_of(path)
        patterns = sorted(set(self.patterns)) if by_pattern else []
        earlier = self._folders.get(name)
        is_known = earlier is not None and earlier.patterns in ([], patterns)
        is_own_folder = name in self._changes and not self._changes[name].existed
        if is_known or is_own_folder or len(self._folders) >= MAX_FILES:
            return
        folder = self.project.locate(name)
        state = listing_state(folder, folder_entries(folder), patterns)
        self._folders[name] = Listing(state, time.time(), patterns)

    def write(self, path: str, *, replaces: bool) -> None:
        """Note that the step is about to write, make or remove a file."""
        name = self._name_of(path)
        if name in self._changes or len(self._changes) >= MAX_FILES:
            return
        located = self.project.locate(name)
        replaces = replaces and name not in self.files
        self._changes[name] = _Change(located, time.time(), os.path.lexists(located), replaces)
        if not replaces:
            _note_growth(located, _written_state(self._changes[name]), 1)

    def summary(self) -> dict[str, Any]:
        """Return what to store, once the step has ended."""
        wrote = {}
        for name, change in [*self._changes.items(), *self._databases.items()]:
            state = _written_state(change)
            if not change.replaces:
                _note_growth(change.path, state, -1)
            is_temporary = not change.existed and state == MISSING
            is_only_read = change.is_database and state == self.files[name]
            if not is_temporary and not is_only_read:
                wrote[name] = Write(change.began, time.time(), change.existed, state, change.replaces)
        if self.has_subprocess:
            wrote = self._changed_meanwhile() | wrote

        parts: dict[str, Any] = {
            "files": dict(self.files),
            "folders": {name: [*listing] for name, listing in list(self._folders.items())},
            "wrote": {name: [*write] for name, write in wrote.items()},
        }
        stored = {part: content for part, content in parts.items() if content}
        return stored | {"began": self._began} if stored else {}

    def _changed_meanwhile(self) -> dict[str, Write]:
        """Return the files that changed after the step read them. Its subprocess is taken to be the cause."""
        wrote = {}
        for name, state in [*self.files.items()]:
            now = state_like(state, self.project.locate(name))
            if now != state:
                wrote[name] = Write(self._began, time.time(), state != MISSING, now, False)
        return wrote

    def _name_of(self, path: str) -> str:
        name = self.project.portable(os.path.normpath(path))
        return name.encode(errors="backslashreplace").decode()


def _written_state(change: _Change) -> str:
    if change.is_database:
        return file_state(change.path, is_database=True, max_bytes=MAX_HASHED_DATABASE_BYTES)
    return file_state(change.path, max_bytes=MAX_HASHED_WRITTEN_BYTES)
