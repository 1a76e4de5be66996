"""Running a team: the kernel inside, and the journal and the world outside."""

from .api import run, run_sync, stream

__all__ = ["run", "run_sync", "stream"]
