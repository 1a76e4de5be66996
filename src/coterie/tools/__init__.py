"""Functions and members as a model's tools."""

from .finish import Finish
from .toolbox import Toolbox

__all__ = ["Finish", "Toolbox"]
