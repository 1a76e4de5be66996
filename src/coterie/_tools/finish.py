"""How a tool ends its agent's loop."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Finish:
    """Returned by a tool that is team code, to end its agent's work once the other calls in that reply have.

    `Finish(output)` makes that the agent's output. `Finish(reason=...)` gives the agent one last turn, with
    tools off. Either way `work` is then filled with the agent's tool calls and their results.
    """

    output: Any = None
    reason: str | None = None
    work: list[str] = field(default_factory=list)
