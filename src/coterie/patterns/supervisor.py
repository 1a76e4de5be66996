"""A lead who delegates, by tool call or by a plan."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Unpack

from pydantic import AfterValidator, Field, field_validator

from ..agent import Agent
from ..context import Context
from ..member import AnyMember, Common, Member, Name
from ..prompts import Prompt
from .delegation import Delegation
from .pattern import Pattern, distinct
from .planning import FINISH, PLAN, follow_plans

LEAD = Prompt(
    "supervisor.lead",
    "You lead a team. Delegate the parts of the task to the members who are suited to them, then answer.",
)


class Supervisor(Pattern):
    """The lead delegates, sees the results, and finishes with its own answer or a member's, word for word."""

    _kind = "supervisor"
    _prompts: ClassVar = {"plan": PLAN, "finish": FINISH}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(distinct)] = Field(
        min_length=1, description="Who can be delegated to. A supervisor among them makes a hierarchy."
    )
    lead: AnyMember | None = Field(default=None, description="An agent; by default a plain one.")
    plan: bool = Field(default=False, description="Write a plan first, and run it as a graph.")
    escalate: AnyMember | None = Field(default=None, description="Advises a lead who keeps repeating itself.")
    name: Name = "supervisor"

    if TYPE_CHECKING:

        def __init__(
            self,
            *members: Member[Any],
            lead: Agent[Any] | None = None,
            plan: bool = False,
            escalate: Member[Any] | None = None,
            **common: Unpack[Common],
        ) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        lead = self._lead
        if self.plan:
            return await follow_plans(ctx, self, lead, task)
        # A forwarded answer would get past the lead's own type and checks.
        tools = Delegation(self).tools(may_forward=not (lead.output or lead.checks))
        return await ctx.run(lead, task, tools=tools)

    @property
    def _lead(self) -> Agent[Any]:
        return self.lead if isinstance(self.lead, Agent) else Agent("lead", LEAD.text)

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        return [(each, math.inf) for each in (self._lead, *self.members, self.escalate)]

    @field_validator("lead")
    @classmethod
    def _is_an_agent(cls, lead: Any) -> Any:
        if not isinstance(lead, Agent | None):
            raise ValueError("should be an agent.")
        for name in ("delegate", "forward", "fetch"):
            if lead and name in lead._toolbox:
                raise ValueError(
                    f"it has a tool called {name!r}, a name that the supervisor uses. Rename it."
                )
        return lead
