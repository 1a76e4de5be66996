"""Team patterns. Each is short async code on the public `Context`."""

from .pipeline import Pipeline
from .reflect import Reflect

PATTERNS = {pattern._kind: pattern for pattern in (Pipeline, Reflect)}

__all__ = ["PATTERNS", "Pipeline", "Reflect"]
