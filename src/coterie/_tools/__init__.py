"""Functions and members as a model's tools."""

from coterie._tools.finish import Finish
from coterie._tools.toolbox import Toolbox

__all__ = ["Finish", "Toolbox"]
