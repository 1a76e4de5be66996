"""`RunWarning`: one way in which a run's result is less than was asked for."""

from __future__ import annotations

from dataclasses import dataclass

from coterie._types.events import Note

# The kinds of note that are warnings. Any other, such as "retry", tells of trouble that was overcome.
_WARNING_KINDS = frozenset(
    {"member_failed", "unapproved", "no_agreement", "cut", "estimated", "limit", "warning", "error"}
)
# Runs of format 1 noted two of those under other kinds.
_FORMAT_1_KINDS = {"error": "member_failed", "tie": "no_agreement"}


@dataclass(frozen=True, slots=True)
class RunWarning:
    """Something that makes a run's result less than it seems. `run.warnings` lists them.

    Attributes:
        path: Where in the run it happened, such as "pipeline/parallel".
        kind: "member_failed" if a pattern went on without a member, "unapproved" if no draft pleased the
            critic, "no_agreement" after a tie, "cut" if a text was cut short, "limit" if a limit on turns or
            handoffs ended some work, "estimated" if some usage is not known, and otherwise "warning" or
            "error".
        text: What happened, in words.

    Example:
        ```python
        from coterie import Agent, Parallel, run_sync

        run = run_sync(Parallel(Agent("style"), Agent("security"), quorum=1), "Review this.")
        for warning in run.warnings:
            print(warning.path, warning.kind, warning.text)
        ```
    """

    path: str
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.path}: {self.text}" if self.path else self.text


def warning_in(note: Note, *, is_format_1: bool = False) -> RunWarning | None:
    """Return the warning that a note gives, or None if it gives none."""
    kind = _FORMAT_1_KINDS.get(note.kind, note.kind) if is_format_1 else note.kind
    if kind not in _WARNING_KINDS:
        return None
    return RunWarning(note.path.rpartition("/")[0], kind, note.text)
