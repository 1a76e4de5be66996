"""The supervisor pattern: a lead delegates to its members, and answers from their results.

The lead works in one of two ways. `delegation` has the tools with which it delegates as it goes, and
`planning` has it write a plan first.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Self, cast, overload

from pydantic import AfterValidator, Field, field_validator, model_validator
from typing_extensions import TypeVar

from coterie._agent.agent import Agent, has_tool
from coterie._foundation.spec import FieldError
from coterie._patterns.delegation import Delegation
from coterie._patterns.members import require_unique_names
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._patterns.planning import FINISH, PLAN, Planner
from coterie._team.context import Context
from coterie._team.member import AnyMember, Member, Name
from coterie._types.budget import Budget
from coterie._types.prompts import Prompt

T = TypeVar("T", default=Any)

LEAD = Prompt(
    "supervisor.lead",
    "You lead a team. Delegate the parts of the task to the members who are suited to them, then answer.",
)


class Supervisor(Pattern, Generic[T]):
    """Has a lead delegate to members, and finish with its own answer or with a member's, word for word.

    The lead sees each member's `description` and `capabilities`. It gets the tool `delegate`, and also
    `forward`, to finish with a member's result, unless it has its own `output` or `checks`. With `brief` it
    gets `fetch`, to read the whole of a result that was summarised.

    Args:
        *members: Who can be delegated to, each with a name of its own. A supervisor among them makes a
            hierarchy.
        lead: The agent that delegates. By default it is a plain one, called "lead".
        plan: Have the lead write a plan, which runs as a graph, in place of calling tools. If a step fails,
            the lead plans what is left.
        escalate: A member, often a person, that is asked once for advice if the lead keeps repeating itself
            or its plans keep failing.
        on_error: What happens if the lead answers without a member that was lost to an outage. With "fail"
            the supervisor fails, and with "collect" the run has a warning, as it does for other failures
            and for a member that a new plan does without.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise a member's result for the lead if it is over this many tokens.
        prompts: Replacements for the built-in prompts `plan`, `finish` and `brief`, by name.

    Returns:
        When it is run, the lead's answer, or the result that it forwarded.

    Raises:
        ConfigError: If two members share a name, the lead is not an agent, or one of the lead's own tools
            has the name of one that it is given.
        OutputError: When it is run, if every plan fails, a lead that was stopped gives no answer, or a member
            was lost and nobody did its work.

    Example:
        ```python
        from coterie import Agent, Supervisor, run_sync

        researcher = Agent("researcher", "Give three short facts.", description="Finds facts.")
        writer = Agent("writer", "Write one clear paragraph.", description="Writes the report.")
        team = Supervisor(researcher, writer, budget="20 calls")

        print(run_sync(team, "Write a short report on binary search.").output)
        ```
    """

    _kind = "supervisor"
    _default_prompts: ClassVar = {"plan": PLAN, "finish": FINISH}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(require_unique_names)] = Field(
        min_length=1, description="Who can be delegated to. A supervisor among them makes a hierarchy."
    )
    lead: AnyMember | None = Field(default=None, description="An agent; by default a plain one.")
    plan: bool = Field(default=False, description="Write a plan first, and run it as a graph.")
    escalate: AnyMember | None = Field(default=None, description="Advises a lead who keeps repeating itself.")
    on_error: Literal["fail", "collect"] = Field(
        default="fail", description="Whether an answer without a member lost to an outage fails, or warns."
    )
    name: Name = "supervisor"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        lead = self._lead_or_default()
        if self.plan:
            planner = Planner(
                self.members,
                escalate=self.escalate,
                brief=self.brief,
                prompts=self.prompts,
                render=self._render,
                summarise=self._summarise_if_long,
            )
            output = await planner.run(ctx, lead, task)
            # The last plan was written in view of each failure, and all its steps have succeeded.
            planner.shortfall.settle(ctx, accepts_outages=True)
        else:
            delegation = Delegation(self.members, escalate=self.escalate, summarise=self._summarise_if_long)
            output = await ctx.run(lead, task, tools=delegation.tools(self._tool_names(lead)), keep_task=True)
            delegation.shortfall.settle(ctx, accepts_outages=self.on_error == "collect")
        return cast(T, output)

    def _lead_or_default(self) -> Agent[Any]:
        if isinstance(self.lead, Agent):
            return self.lead
        return Agent("lead", LEAD.text)

    def _tool_names(self, lead: Agent[Any]) -> list[str]:
        """Return the names of the tools that a lead is given when it does not plan."""
        names = ["delegate"]
        # A forwarded answer would get past the lead's own type and checks.
        if not lead.output and not lead.checks:
            names.append("forward")
        if self.brief:
            names.append("fetch")
        return names

    def _uses(self) -> Iterable[MemberUse]:
        everyone = [self._lead_or_default(), *self.members, self.escalate]
        return [MemberUse(member, math.inf) for member in everyone]

    @field_validator("lead")
    @classmethod
    def _validate_lead(cls, lead: Any) -> Any:
        if not isinstance(lead, Agent | None):
            raise ValueError("should be an agent.")
        return lead

    @model_validator(mode="after")
    def _validate_tool_names(self) -> Self:
        if not isinstance(self.lead, Agent) or self.plan:
            return self
        for name in self._tool_names(self.lead):
            if has_tool(self.lead, name):
                problem = f"it has a tool called {name!r}, a name that the supervisor uses. Rename it."
                raise FieldError(f"Supervisor {self.name!r}", ("lead",), problem)
        return self

    if TYPE_CHECKING:
        # These signatures tell a type checker that the output has the type of the lead's. A lead that answers
        # in text may forward a member's result, so its output can be of any type.
        @overload
        def __init__(
            self: Supervisor[Any],
            *members: Member[Any],
            lead: Agent[str] | None = None,
            plan: bool = False,
            escalate: Member[Any] | None = None,
            on_error: Literal["fail", "collect"] = "fail",
            name: str = "supervisor",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self,
            *members: Member[Any],
            lead: Agent[T],
            plan: bool = False,
            escalate: Member[Any] | None = None,
            on_error: Literal["fail", "collect"] = "fail",
            name: str = "supervisor",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self: Supervisor[Any],
            *members: Member[Any],
            lead: Agent[Any] | None,
            plan: bool = False,
            escalate: Member[Any] | None = None,
            on_error: Literal["fail", "collect"] = "fail",
            name: str = "supervisor",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...
