"""The copy of a team file that a run stores in its `origin`, from which secrets are left out.

The copy is under "text". For each line that has lost something, "hidden" has the line's index and the hash of
the whole line. Such a line can be taken from the file again, even if the rest of the file has been edited.

A line that held a header's value has "" for its hash. It is taken from the file as it now stands.
"""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from coterie._foundation.jsonvalue import digest
from coterie._foundation.redaction import MARK

_NO_HASH = ""


def blank_in_copy(origin: Mapping[str, Any], spans: Collection[tuple[int, int]]) -> dict[str, Any]:
    """Return an origin whose text lacks what is in these places, and which keeps no hash of that."""
    if not spans:
        return dict(origin)
    text = origin["text"]
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + re.sub(r"\S[^\r\n]*", MARK, text[start:end]) + text[end:]
    pairs = enumerate(zip(origin["text"].split("\n"), text.split("\n"), strict=True))
    hidden = {str(index): _NO_HASH for index, (before, after) in pairs if before != after}
    return {**origin, "text": text, "hidden": hidden}


def hide_in_copy(origin: Mapping[str, Any], remove_secrets: Callable[[str], str]) -> dict[str, Any]:
    """Return an origin in which `remove_secrets` has been applied to each line of the team file."""
    lines = origin["text"].split("\n")
    hidden = dict(origin.get("hidden", {}))
    for index, line in enumerate(lines):
        lines[index] = remove_secrets(line)
        if lines[index] != line:
            hidden.setdefault(str(index), _hash_line(line))
    if not hidden:
        return dict(origin)
    return {**origin, "text": "\n".join(lines), "hidden": hidden}


def restore_copy(origin: Mapping[str, Any], current_text: str) -> str | None:
    """Return a team file as its run had it, or None if `current_text` lacks a line that was hidden."""
    stored = origin["text"].split("\n")
    current = current_text.split("\n")
    by_hash = {_hash_line(line): line for line in current}
    lines = list(stored)
    for index, line_hash in origin.get("hidden", {}).items():
        line = _present_line(stored, int(index), current) if line_hash == _NO_HASH else by_hash.get(line_hash)
        if line is None:
            return None
        lines[int(index)] = line
    return "\n".join(lines)


def _present_line(stored: list[str], index: int, current: list[str]) -> str | None:
    """Return the line of today's file that stands where a blanked one did, if there can be no doubt of it."""
    if len(stored) == len(current) and all(map(_fits, stored, current)):
        return current[index]
    # The file has other edits, so the line must be the only one of its form, both then and now.
    then, now = ([line for line in lines if _fits(stored[index], line)] for lines in (stored, current))
    return now[0] if len(then) == len(now) == 1 else None


def _fits(blanked: str, line: str) -> bool:
    """Return whether a line is a blanked one with something in each blank."""
    return fnmatchcase(line, "?*".join(map(glob.escape, blanked.split(MARK))))


def _hash_line(line: str) -> str:
    return digest(line.encode(errors="replace"))
