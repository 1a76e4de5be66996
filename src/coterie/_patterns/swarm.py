"""The swarm pattern: agents hand a conversation to each other until one of them answers.

`handoff` has the tool with which they do it, and the rules that stop them going round in circles.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import EnumType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, cast, get_args, get_origin

from pydantic import AfterValidator, Field, model_validator

from coterie._agent.agent import Agent
from coterie._foundation.errors import OutputError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._patterns.handoff import Handoff, HandoffHistory, SwarmTurn
from coterie._patterns.members import ensure_sees_input, require_unique_names
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._team.context import Context, run_defaults
from coterie._team.member import AnyMember, Member, Name, name_of
from coterie._tools.finish import put_before
from coterie._types.budget import Budget
from coterie._types.prompts import Prompt

HANDED = "{task}\n\nThis was handed to you. What has happened so far:\n{log}"
SAID = Prompt("swarm.said", "{name} told the user: {text}")


class Swarm(Pattern):
    """Lets members hand a conversation to each other. Whoever answers without handing on has the last word.

    The first member starts, or in a chat the one that answered last. An agent hands on by calling the tool
    `handoff`, and the next member gets the task and all that was said and found so far. An agent whose
    `output` is a choice among members' names is a router: its answer is its handoff.

    Args:
        *members: The members, each with a name of its own.
        handoffs: For each member's name, the names that it may hand to. By default all may hand to all.
        max_hops: The most handoffs for one message.
        escalate: A member, often a person, that takes over after a loop or the last hop. Without one, the
            agent that has the conversation must answer.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise a tool result for the next member if it is over this many tokens.
        prompts: Replacements for the built-in prompts `handed` and `brief`, by name.

    Returns:
        When it is run, the output of the member that had the last word. If that is text, it follows whatever
        the members before it wrote beside their tool calls.

    Raises:
        ConfigError: If two members share a name, `handoffs` names someone who is not a member, or a router
            may answer with a name that it may not hand to.
        OutputError: When it is run, if a loop or `max_hops` stops it and nobody gives an answer.

    Example:
        ```python
        from coterie import Agent, Swarm, run_sync

        triage = Agent("triage", "Hand each message to the right colleague.")
        billing = Agent("billing", description="Charges, invoices and refunds.")
        technical = Agent("technical", description="Errors, crashes and logging in.")
        support = Swarm(triage, billing, technical, handoffs={"triage": ["billing", "technical"]})

        print(run_sync(support, "I was charged twice this month.").output)
        ```
    """

    _kind = "swarm"
    _default_prompts: ClassVar = {"handed": HANDED}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(require_unique_names)] = Field(
        min_length=1, description="Its members."
    )
    handoffs: dict[str, Sequence[str]] | None = Field(
        default=None, description="Who may hand to whom; by default all to all."
    )
    max_hops: int = Field(default=8, ge=1, description="The most handoffs for one message.")
    escalate: AnyMember | None = Field(default=None, description="Takes over after a loop or the last hop.")
    name: Name = "swarm"

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        members = {name_of(member): member for member in self.members}
        # In a chat, the member that answered the last message gets the next one.
        active = ctx.carried if ctx.carried in members else name_of(self.members[0])
        history = HandoffHistory(self.max_hops)
        log: list[str] = []
        said: list[str] = []

        while True:
            targets = [members[name] for name in self._target_names(active)]
            turn = SwarmTurn(active, targets, history, can_escalate=bool(self.escalate))
            output = await self._take_turn(ctx, members[active], task, turn, log)
            if not run_defaults(ctx).drops_text_beside_handoffs:
                said.extend(turn.said)
                log.extend(SAID(name=active, text=text) for text in turn.said)

            if turn.stop_reason and self.escalate:
                log.extend(f"{active} called {call}" for call in turn.calls_before_escalation)
                log.append(f"It was stopped by {turn.stop_reason}.")
                message = self._handed_message(task, log)
                escalate = ensure_sees_input(ctx, self.escalate, includes=task)
                return put_before(ctx, said, await ctx.run(escalate, message, keep_task=True))
            if turn.handoff is None:
                ctx.carry(active)
                return put_before(ctx, said, output)

            await self._log_handoff(ctx, members[active], turn.handoff, log)
            active = turn.handoff.target

    async def _take_turn(
        self, ctx: Context, member: Member[Any], task: Any, turn: SwarmTurn, log: list[str]
    ) -> Any:
        """Give a member the conversation, and return its output. `turn` records whether it handed on."""
        message = self._handed_message(task, log) if log else task
        routes = self._routes(member)
        tools = []
        if turn.targets and not routes:
            tools.append(turn.handoff_tool())
        if log:
            member = ensure_sees_input(ctx, member, includes=task)
        output = await ctx.run(member, message, tools=tools, keep_task=True)

        if routes and to_jsonable(output) in routes:
            turn.hand_off_by_answer(to_jsonable(output))
            if turn.stop_reason and not self.escalate:
                raise OutputError(f"Stopped by {turn.stop_reason}, after: {' '.join(log)}", path=ctx.path)
        return output

    async def _log_handoff(self, ctx: Context, member: Member[Any], handoff: Handoff, log: list[str]) -> None:
        """Add a member's tool calls and its handoff to the log that the next member reads."""
        name = name_of(member)
        for call in handoff.other_calls:
            shown = await self._summarise_if_long(ctx, call, member)
            log.append(f"{name} called {shown}")
        line = f"{name} handed it to {handoff.target}. {handoff.note}".strip()
        log.append(line)
        ctx.note(line, handoff={"from": name, "to": handoff.target})

    def _handed_message(self, task: Any, log: list[str]) -> str:
        return self._render("handed", task=task, log="\n".join(log))

    def _target_names(self, name: str) -> list[str]:
        """Return the names that a member may hand to."""
        allowed: Sequence[str]
        if self.handoffs is None:
            allowed = [name_of(member) for member in self.members]
        else:
            allowed = self.handoffs.get(name, ())
        return [target for target in allowed if target != name]

    def _routes(self, member: Member[Any]) -> Sequence[str]:
        """Return the answers of a member that count as handoffs."""
        choices = self._router_choices(member)
        if choices:
            return choices
        # A member that is not an agent may answer with any name that `handoffs` lists for it.
        if self.handoffs and not isinstance(member, Agent):
            return self._target_names(name_of(member))
        return ()

    def _router_choices(self, member: Member[Any]) -> tuple[str, ...]:
        """Return the choices of a member's `output` if all are members' names, which makes it a router."""
        output = getattr(member, "output", None)
        if isinstance(output, EnumType):
            choices = tuple(choice.value for choice in cast(Any, output))
        elif get_origin(output) is Literal:
            choices = get_args(output)
        else:
            return ()
        member_names = {name_of(other) for other in self.members}
        return choices if member_names.issuperset(choices) else ()

    def _why_brief_is_useless(self) -> str | None:
        if all(isinstance(member, Agent) and not member.tools for member in self.members):
            return "it summarises tool results, and no member has tools"
        return None

    def _uses(self) -> Iterable[MemberUse]:
        # An agent may spend every one of its turns on a handoff that is declined.
        max_turns = max(getattr(member, "max_turns", 1) for member in self.members)
        max_runs = (self.max_hops + 1) * max_turns
        uses = [MemberUse(member, max_runs) for member in self.members]
        return [*uses, MemberUse(self.escalate, 1)]

    @model_validator(mode="after")
    def _validate_handoffs(self) -> Self:
        names = [name_of(member) for member in self.members]
        for source, targets in (self.handoffs or {}).items():
            for name in (source, *targets):
                if name not in names:
                    raise ValueError(f"handoffs: {name!r} is not a member. {did_you_mean(name, names)}")
        for member in self.members:
            for choice in self._router_choices(member):
                if choice not in self._target_names(name_of(member)):
                    raise ValueError(f"{name_of(member)} may answer {choice!r}, but may not hand to them.")
        return self

    if TYPE_CHECKING:

        def __init__(
            self,
            *members: Member[Any],
            handoffs: dict[str, Sequence[str]] | None = None,
            max_hops: int = 8,
            escalate: Member[Any] | None = None,
            name: str = "swarm",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
