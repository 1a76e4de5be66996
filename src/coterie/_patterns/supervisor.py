"""A lead who delegates, by tool call or by a plan."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Self, Unpack, cast, overload

from pydantic import AfterValidator, Field, field_validator, model_validator
from typing_extensions import TypeVar

from coterie._agent.agent import Agent
from coterie._foundation.spec import FieldError
from coterie._patterns.delegation import Delegation
from coterie._patterns.pattern import Pattern, distinct
from coterie._patterns.planning import FINISH, PLAN, follow_plans
from coterie._team.context import Context
from coterie._team.member import AnyMember, Member, Name, PatternFields
from coterie._types.prompts import Prompt

T = TypeVar("T", default=Any)

LEAD = Prompt(
    "supervisor.lead",
    "You lead a team. Delegate the parts of the task to the members who are suited to them, then answer.",
)


class _Options(PatternFields, total=False):
    plan: bool
    escalate: Member[Any] | None


class Supervisor(Pattern, Generic[T]):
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
        # A lead who answers in text may forward a member's result, of whatever type.
        @overload
        def __init__(
            self: Supervisor[Any],
            *members: Member[Any],
            lead: Agent[str] | None = None,
            **options: Unpack[_Options],
        ) -> None: ...
        @overload
        def __init__(self, *members: Member[Any], lead: Agent[T], **options: Unpack[_Options]) -> None: ...
        @overload
        def __init__(
            self: Supervisor[Any], *members: Member[Any], lead: Agent[Any] | None, **options: Unpack[_Options]
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        lead = self._lead
        if self.plan:
            return cast(T, await follow_plans(ctx, self, lead, task))
        return cast(T, await ctx.run(lead, task, tools=Delegation(self).tools(may_forward=self._may_forward)))

    @property
    def _may_forward(self) -> bool:
        """A forwarded answer would get past the lead's own type and checks."""
        return not (self._lead.output or self._lead.checks)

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
        return lead

    @model_validator(mode="after")
    def _leaves_room_for_its_tools(self) -> Self:
        if self.lead and not self.plan:
            for name, added in {"delegate": True, "forward": self._may_forward, "fetch": self.brief}.items():
                if added and name in self._lead._toolbox:
                    problem = f"it has a tool called {name!r}, a name that the supervisor uses. Rename it."
                    raise FieldError(f"Supervisor {self.name!r}", ("lead",), problem)
        return self
