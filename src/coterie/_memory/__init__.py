"""What agents remember: the recent conversation, past episodes, and facts by key."""

from coterie._memory.memory import Memory

__all__ = ["Memory"]
