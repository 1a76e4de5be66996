"""Several tools that an agent is given in one line."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, TypeAlias

from pydantic import Field, PlainValidator, WithJsonSchema

from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import Spec
from coterie._team.bus import Bus
from coterie._team.context import Context
from coterie._team.state import State
from coterie._tools.sharing import SETS

BUILT_IN = ("memory", *SETS)


class Toolset(Spec):
    _is_discovered: ClassVar[bool] = False  # its tools are known only within a run

    prefix: str = Field(default="", description="Put before its tools' names, to tell two sets apart.")

    def _tools(self) -> Sequence[Callable[..., Any]]:
        return ()

    async def _discover(self, ctx: Context) -> Sequence[Callable[..., Any]]:
        return self._tools()


Tools: TypeAlias = Callable[..., Any] | Toolset | State | Bus | str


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
