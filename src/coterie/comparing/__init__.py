"""Whether a team does better than one agent, and than a vote that spends as much."""

from .api import compare
from .results import Comparison

__all__ = ["Comparison", "compare"]
