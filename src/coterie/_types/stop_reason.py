"""Why a run stopped short of its end."""

from __future__ import annotations

from enum import Enum, auto

from coterie._types.accounts import is_short_in_account
from coterie._types.events import RunEnded

# Stored runs are recognised by these parts of what they say that they need, so the words are fixed.
SUSPENDED_TEXT = "Its server stopped, and continues it on starting again."
CLOSED_TEXT = "Its Runner was closed. Resume the run to go on."
SHARED_CAP_WORDS = "the batch's "


class StopReason(Enum):
    """Why a run stopped without finishing or failing."""

    QUESTION = auto()
    """It waits for a person's answer."""
    TIMER = auto()
    """It waits for a time that is far off."""
    OWN_BUDGET = auto()
    """Its own budget is used up."""
    SHARED_BUDGET = auto()
    """The budget that it shares with the other runs of its batch is used up."""
    ACCOUNT_BUDGET = auto()
    """Its named account has no room."""
    CANCELLED = auto()
    SUSPENDED = auto()
    """Its server is stopping. To suspend a run, cancel its task with this as the message."""
    CLOSED = auto()
    """Its `Runner` is closing, and nothing will continue it unasked. This too can cancel a run's task."""
    HANDED_OVER = auto()
    """Another worker is to continue it, so no ending is recorded. This too can cancel a run's task."""
    END_OF_RECORDING = auto()
    """A replay has delivered every recorded outcome."""


def stop_reason(ended: RunEnded | None) -> StopReason | None:
    """Return why a run stopped, or None if it is running, done or failed.

    The stored event has no field for the reason, so this is the one place that reads it from the words.
    """
    if ended is None or ended.status in ("running", "done", "failed"):
        return None
    if ended.status == "cancelled":
        return StopReason.CANCELLED
    if ended.status == "out_of_budget":
        if is_short_in_account(ended.needs):
            return StopReason.ACCOUNT_BUDGET
        is_shared = SHARED_CAP_WORDS in (ended.needs or "")
        return StopReason.SHARED_BUDGET if is_shared else StopReason.OWN_BUDGET
    if ended.needs == SUSPENDED_TEXT:
        return StopReason.SUSPENDED
    if ended.needs == CLOSED_TEXT:
        return StopReason.CLOSED
    return StopReason.QUESTION if ended.wake is None else StopReason.TIMER
