"""The entries that an agent's `tools` may hold, and the single tools that each one stands for.

An entry is a function, a member, a `Toolset` such as `Files`, `ctx.state`, `ctx.bus`, or a built-in's name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from coterie._foundation.names import did_you_mean
from coterie._team.bus import Bus
from coterie._team.state import State
from coterie._team.toolset import Tools, Toolset
from coterie._tools.sharing import BUS_TOOLS, STATE_TOOLS, TOOLS_BY_NAME
from coterie._tools.team_tools import check_team_flag

# The names that an entry may be. An agent replaces "memory" with its own `Memory`.
BUILT_IN_TOOL_NAMES = ("memory", *TOOLS_BY_NAME)


def check_tool(entry: Any) -> Any:
    """Return an entry as it is, or raise ValueError if it cannot be one."""
    if isinstance(entry, str) and entry not in BUILT_IN_TOOL_NAMES:
        hint = did_you_mean(entry, BUILT_IN_TOOL_NAMES)
        raise ValueError(f"{entry!r:.60} is not a function, nor a set of tools. {hint}")
    if not callable(entry) and not isinstance(entry, str | Toolset | State | Bus):
        raise ValueError(f"should be a function, a member or a set of tools, not {entry!r:.60}.")
    if callable(entry):
        check_team_flag(entry)
    return entry


# A team file knows from this marker which fields hold tools.
TOOL_MARKER = WithJsonSchema({"x-coterie": "tool"})
# This is the type of one entry, as a field of a spec.
ToolEntry = Annotated[Tools, PlainValidator(check_tool), TOOL_MARKER]


def expand_entries(entries: Iterable[Any]) -> Iterator[Callable[..., Any]]:
    """Yield the single tools that entries stand for, except those that only a run can discover."""
    for entry in entries:
        if isinstance(entry, Toolset):
            yield from entry._tools()
        elif isinstance(entry, State):
            yield from STATE_TOOLS
        elif isinstance(entry, Bus):
            yield from BUS_TOOLS
        elif isinstance(entry, str):
            yield from TOOLS_BY_NAME[entry]
        else:
            yield entry
