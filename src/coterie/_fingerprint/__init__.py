"""What a step's result depends on beside its arguments, and whether any of that has changed since."""

from coterie._fingerprint.changes import ChangeFinder, StepChange, watch_step

__all__ = ["ChangeFinder", "StepChange", "watch_step"]
