"""The events of a run that goes on with a changed team."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal


@dataclass(slots=True)
class TeamChanged:
    """A run goes on with a team that differs from the one that it has recorded.

    Attributes:
        type: Always "team_changed".
        at: When it happened, in seconds since the epoch.
        pydantic: The version of pydantic, which writes the team's schemas from here on.
        is_upgrade: Whether nothing differs but the way in which pydantic writes those schemas.
        origin: Where the changed team came from, such as its file.
    """

    type: ClassVar[Literal["team_changed"]] = "team_changed"
    at: float
    pydantic: str
    is_upgrade: bool = False
    origin: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Matched:
    """A member or a call of a changed team is one that the run had recorded before the change.

    Any outcome or question that was recorded for it is its own from here on. It is stored, and not streamed.

    Attributes:
        type: Always "matched".
        at: When it happened, in seconds since the epoch.
        path: The path that the member or the call has now.
        earlier: Its number among all the members and calls that the run has recorded.
        hash: The hash that a call has now, or "" for a member.
        outline: If a call's hash has changed, a hash of the call without the wording of its schemas.
    """

    type: ClassVar[Literal["matched"]] = "matched"
    at: float
    path: str
    earlier: int
    hash: str = ""
    outline: str = ""
