"""`Toolset`: several tools that an agent is given in one line, such as a folder's or a server's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from pydantic import Field

from coterie._foundation.spec import Spec
from coterie._team.bus import Bus
from coterie._team.state import State

if TYPE_CHECKING:
    from coterie._store import Store
    from coterie._team.context import Context
    from coterie._team.frame import Frame
    from coterie._types.effects import Step
    from coterie._types.events import StepEnded


class Toolset(Spec):
    """A set of tools. A subclass overrides `_tools`, or `_discover` if only a run can find them out."""

    _is_discovered: ClassVar[bool] = False

    prefix: str = Field(default="", description="Put before its tools' names, to tell two sets apart.")

    @property
    def _only_reads(self) -> bool:
        """Whether its tools are sure to change nothing, so that a task can be done twice."""
        return False

    def _tools(self) -> Sequence[Callable[..., Any]]:
        """Return the tools that are known without a run."""
        return ()

    async def _discover(self, ctx: Context) -> Sequence[Callable[..., Any]]:
        """Return the tools, asking their server if need be."""
        return self._tools()

    async def _perform_step(self, frame: Frame, step: Step) -> StepEnded:
        """Perform a step that is one of this object's methods. This runs as team code."""
        return await frame.perform_effect(step)

    async def _check_before_run(self, store: Store) -> None:
        """Raise `ConfigError` if a new run could not use these tools. Nothing has been bought by then."""


# One entry in an agent's `tools`. A string names a built-in tool or a built-in set of tools.
Tools: TypeAlias = Callable[..., Any] | Toolset | State | Bus | str
