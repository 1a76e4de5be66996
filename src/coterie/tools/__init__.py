"""Functions and members as a model's tools."""

from .toolbox import Toolbox

__all__ = ["Toolbox"]
