"""Functions, members, folders and servers as the tools that a model can call.

Start with `toolbox`, which describes an agent's tools to its model and answers the model's calls.

- `entries` says what an agent's `tools` may hold, and `signature` makes a schema from a function.
- `parameters` chooses what a model is offered, and `descriptions` gathers what the author wrote about it.
- `arguments` fits a model's arguments to a schema, once `loose_json` has read them.
- `sharing` has the built-in tools for the shared state and the message bus.
- `files` offers a folder's files. `folder` keeps it within that folder, and `line_search` searches it.
- `mcp` offers an MCP server's tools. `mcp_client` talks to the server, with the other `mcp_` modules.
- `finish` lets a tool end its agent's work.
"""

from coterie._tools.finish import Finish
from coterie._tools.toolbox import Toolbox

__all__ = ["Finish", "Toolbox"]
