"""Several tools that an agent is given in one line."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from coterie._foundation.names import did_you_mean
from coterie._team.bus import Bus
from coterie._team.state import State
from coterie._team.toolset import Tools, Toolset
from coterie._tools.sharing import SETS

BUILT_IN = ("memory", *SETS)


def check_tool(given: Any) -> Any:
    """Return `given`, or raise ValueError."""
    if isinstance(given, str) and given not in BUILT_IN:
        raise ValueError(
            f"{given!r:.60} is not a function, nor a set of tools. {did_you_mean(given, BUILT_IN)}"
        )
    if not callable(given) and not isinstance(given, str | Toolset | State | Bus):
        raise ValueError(f"should be a function, a member or a set of tools, not {given!r:.60}.")
    return given


# A team file knows from this marker which fields hold tools.
TOOL = WithJsonSchema({"x-coterie": "tool"})
AnyTool = Annotated[Tools, PlainValidator(check_tool), TOOL]


def spread(tools: Iterable[Any]) -> Iterator[Callable[..., Any]]:
    """Each single tool that is known without a run."""
    for each in tools:
        if isinstance(each, Toolset):
            yield from each._tools()
        elif isinstance(each, str | State | Bus):
            yield from SETS["state" if isinstance(each, State) else "bus" if isinstance(each, Bus) else each]
        else:
            yield each
