"""What agents remember: the recent conversation, past episodes, and facts by key."""

from .memory import Memory

__all__ = ["Memory"]
