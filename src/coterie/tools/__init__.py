"""Functions and members as a model's tools."""

from .files import Files
from .finish import Finish
from .mcp import MCP
from .toolbox import Toolbox

__all__ = ["MCP", "Files", "Finish", "Toolbox"]
