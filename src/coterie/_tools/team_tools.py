"""The rule that a tool may take a `Context` only if it says that it is team code.

In other libraries, a tool's first parameter is often a context. Here that would make the tool run again on
every resume, and repeat whatever it does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args

from coterie._foundation.errors import ConfigError
from coterie._team.context import Context
from coterie._team.member import DeclaredMember
from coterie._types.function import SyncTeamFunction, inspect_function, wrapper_chain

_USE_TOOL_CONTEXT = (
    "If it does work of its own, such as calling a service, make that parameter `call: ToolContext`: it then "
    "runs once, and has the run's deps and shared state."
)


def check_team_flag(tool: Callable[..., Any]) -> None:
    """Raise ValueError if a tool has only one of a `Context` parameter and the flag `team=True`."""
    try:
        function = inspect_function(tool)
    except SyncTeamFunction:
        *_, innermost = wrapper_chain(tool)
        name = getattr(innermost, "__name__", type(innermost).__name__)
        raise ValueError(
            f"The tool {name} takes a Context, which is for team code. {_USE_TOOL_CONTEXT} If it only runs "
            "members or steps through ctx, and does no I/O, make it `async def` and mark it with "
            "tool(team=True)."
        ) from None
    except ConfigError as error:
        raise ValueError(error.message) from None

    if isinstance(function.call, DeclaredMember):
        return
    if function.takes_context and not function.team:
        raise ValueError(
            f"The tool {function.name} takes a Context, so it would run again each time that its run is "
            f"continued or read. {_USE_TOOL_CONTEXT} If it only runs members or steps through ctx, and does "
            "no I/O, or if a stored run has already called it, mark it with tool(team=True), or in a team "
            "file write `team: file.py:name`."
        )
    if any(_is_a_context(parameter.annotation) for parameter in function.parameters):
        raise ValueError(
            f"The tool {function.name} takes a Context, which only team code may, and only first. "
            f"{_USE_TOOL_CONTEXT}"
        )
    if function.team and not function.takes_context:
        raise ValueError(
            f"The tool {function.name} has team=True, which is for a function whose first parameter is a "
            "Context. Remove the flag, or add `ctx: Context`."
        )


def _is_a_context(annotation: Any) -> bool:
    return Context in (annotation, *get_args(annotation))
