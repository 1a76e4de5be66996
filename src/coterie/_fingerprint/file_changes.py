"""Finding a file that has changed since a step used it, other than by the writes of steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from coterie._fingerprint.file_state import MISSING, folder_entries, listing_state, state_like
from coterie._fingerprint.file_watch import Listing, Write, has_only_grown_from
from coterie._fingerprint.project import Project, shown_path


class _RecordedWrite(NamedTuple):
    write: Write
    rerun: str


class FileChanges:
    """Judges the files of one project's steps. `recorded` holds the `depends_on` of those that wrote."""

    def __init__(self, recorded: Iterable[dict[str, Any]], project: Project) -> None:
        self._project = project
        self._writes: dict[Path, list[_RecordedWrite]] = defaultdict(list)  # Each is in the order of time.
        self._written_in: dict[Path, set[Path]] = defaultdict(set)
        for depends_on in recorded:
            for name, write in depends_on["wrote"].items():
                path = project.locate(name)
                self._writes[path].append(_RecordedWrite(Write(*write), depends_on.get("rerun", "")))
                self._written_in[path.parent].add(path)
        for writes in self._writes.values():
            writes.sort(key=lambda recorded_write: recorded_write.write.ended)

    def find(self, depends_on: dict[str, Any]) -> dict[str, str]:
        """Return a clause for each of a step's files and folders that has changed, by its name."""
        changes = {}
        for name, state in depends_on.get("files", {}).items():
            now = state_like(state, self._project.locate(name))
            if now != state and not self._is_as_steps_left_it(name, depends_on):
                changes[name] = f"the file {shown_path(name)} has {_what_happened(state, now)}"
        for name, listing in depends_on.get("folders", {}).items():
            if not self._has_same_entries(name, Listing(*listing), depends_on):
                changes[name] = f"the list of files in the folder {shown_path(name)} has changed"
        return changes

    def _is_as_steps_left_it(self, name: str, depends_on: dict[str, Any]) -> bool:
        path = self._project.locate(name)
        states = [depends_on["files"][name]]
        for latest in self._writes.get(path, [])[-1:]:
            is_writer = name in depends_on.get("wrote", ())
            if latest.write.ended >= depends_on["began"] and (is_writer or _is_aside(latest, depends_on)):
                if state_like(latest.write.state, path) == latest.write.state:
                    return True
                states.append(latest.write.state)
        return any(has_only_grown_from(path, state) for state in states)

    def _has_same_entries(self, name: str, listing: Listing, depends_on: dict[str, Any]) -> bool:
        folder = self._project.locate(name)
        entries = folder_entries(folder)
        if listing_state(folder, entries, listing.patterns) == listing.state:
            return True
        if listing.state == MISSING:  # A step may have made the folder, and may have filled it.
            return any(each.write.ended >= listing.at for each in self._writes.get(folder, ()))

        # Undo what steps have made and removed since the folder was listed.
        entries = entries or set()
        for path in self._written_in.get(folder, ()):
            writes = [each.write for each in self._writes[path] if _is_aside(each, depends_on)]
            later = [write for write in writes if write.began >= listing.at]
            if later and later[0].existed:
                entries.add(path.name)
            elif later:
                entries.discard(path.name)
        return listing_state(folder, entries, listing.patterns) == listing.state


def _is_aside(recorded: _RecordedWrite, reader: dict[str, Any]) -> bool:
    """Return whether a write is a side effect, and not a new version of the reader's input.

    It is the latter if a later rerun has made the file afresh, as an edited step before the reader does.
    """
    return not recorded.write.replaces or recorded.rerun in ("", reader.get("rerun", ""))


def _what_happened(before: str, now: str) -> str:
    if before == MISSING:
        return "been added"
    return "been removed" if now == MISSING else "changed"
