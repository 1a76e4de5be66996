"""The steps by which a dispatch records who had each job. They are bookkeeping, so views leave them out."""

from __future__ import annotations

from coterie._types.events import Event

# Stored runs hold this in their paths, before the number of the job.
ASSIGNMENT_STEP = "assign job "


def is_assignment(event: Event) -> bool:
    """Return whether an event is the start or the end of such a step."""
    if event.type != "step_started" and event.type != "step_ended":
        return False
    return event.path.rpartition("/")[2].startswith(ASSIGNMENT_STEP)
