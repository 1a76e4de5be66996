"""The copy of a team file that a run stores in its `origin`, from which secrets are left out.

The copy is under "text". For each line that has lost something, "hidden" has the line's index and the hash of
the whole line. Such a line can be taken from the file again, even if the rest of the file has been edited.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from coterie._foundation.jsonvalue import digest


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
    current_lines = {_hash_line(line): line for line in current_text.split("\n")}
    lines = origin["text"].split("\n")
    for index, line_hash in origin.get("hidden", {}).items():
        if line_hash not in current_lines:
            return None
        lines[int(index)] = current_lines[line_hash]
    return "\n".join(lines)


def _hash_line(line: str) -> str:
    return digest(line.encode(errors="replace"))
