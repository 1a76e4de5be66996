"""What a step's result depends on beside its arguments, and whether any of that has changed since.

`reach` walks from a step's function to the user's code and values, and `file_watch` sees the files that it
uses as it runs. `watch` stores their names and hashes with the outcome, and `changes` compares those later.
"""

from coterie._fingerprint.changes import ChangeFinder, StepChange, watch_step

__all__ = ["ChangeFinder", "StepChange", "watch_step"]
