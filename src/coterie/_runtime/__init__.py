"""Running a team: the kernel inside, and the journal and the world outside."""

from coterie._runtime.api import replay, run, run_sync, stream
from coterie._runtime.steps import idempotency_key

__all__ = ["idempotency_key", "replay", "run", "run_sync", "stream"]
