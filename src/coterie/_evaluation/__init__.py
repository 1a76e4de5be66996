"""Whether a team does better than one agent, and than a vote that spends as much."""

from coterie._evaluation.api import compare
from coterie._evaluation.results import Comparison

__all__ = ["Comparison", "compare"]
