"""Agents that hand a conversation to each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import EnumType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, Unpack, cast, get_args, get_origin

from pydantic import AfterValidator, Field, model_validator

from coterie._agent.agent import Agent
from coterie._foundation.errors import OutputError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._patterns.pattern import Pattern, distinct, hearing, roster, same
from coterie._patterns.routing import one_of
from coterie._team.context import Context
from coterie._team.member import AnyMember, Member, Name, PatternFields, name_of
from coterie._tools import Finish
from coterie._types.function import tool
from coterie._types.prompts import Prompt

HANDOFF = Prompt(
    "swarm.handoff",
    "Hand the conversation to a colleague who is better placed, with a note for them.\n{roster}",
)
HANDED = "{task}\n\nThis was handed to you. What has happened so far:\n{log}"
DECLINED = Prompt("swarm.declined", "Declined: the conversation has just been handed to {name}.")
CIRCLING = Prompt(
    "swarm.circling",
    "Declined: it has been to {name} from you already, and came back. Answer as best you can.",
)
LOOP = Prompt("swarm.loop", "a handoff loop")


class Swarm(Pattern):
    """The first member starts, and whoever answers without handing on has the last word.

    An agent whose `output` is a choice among members' names is a router: its answer is its handoff.
    """

    _kind = "swarm"
    _prompts: ClassVar = {"handed": HANDED}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(distinct)] = Field(
        min_length=1, description="Its members."
    )
    handoffs: dict[str, Sequence[str]] | None = Field(
        default=None, description="Who may hand to whom; by default all to all."
    )
    max_hops: int = Field(default=8, ge=1, description="The most handoffs for one message.")
    escalate: AnyMember | None = Field(default=None, description="Takes over after a loop or the last hop.")
    name: Name = "swarm"

    if TYPE_CHECKING:

        def __init__(
            self,
            *members: Member[Any],
            handoffs: dict[str, Sequence[str]] | None = None,
            max_hops: int = 8,
            escalate: Member[Any] | None = None,
            **common: Unpack[PatternFields],
        ) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        by_name = {name_of(each): each for each in self.members}
        active = ctx.carried if ctx.carried in by_name else name_of(self.members[0])
        log: list[str] = []
        taken: Counter[tuple[str, ...]] = Counter()
        while True:
            hop = _Hop(self, active, taken, by_name)
            member = by_name[active]
            given = self._say("handed", task=task, log="\n".join(log)) if log else task
            routes = self._routes(member) or (
                () if isinstance(member, Agent) or not self.handoffs else hop.targets
            )
            offered = [hop.tool()] if hop.targets and not routes else []
            output = await ctx.run(hearing(ctx, task, member) if log else member, given, tools=offered)
            if (
                routes
                and (choice := to_jsonable(output)) in routes
                and hop.request(choice, "") is not hop.finish
            ):
                hop.stuck = hop.stuck or LOOP.text
                if not self.escalate:
                    raise OutputError(f"Stopped by {hop.stuck}, after: {' '.join(log)}", path=ctx.path)
            if hop.stuck and self.escalate:
                log += [
                    *(f"{active} called {each}" for each in hop.last.work),
                    f"It was stopped by {hop.stuck}.",
                ]
                handed = self._say("handed", task=task, log="\n".join(log))
                return await ctx.run(hearing(ctx, task, self.escalate), handed)
            if not hop.finish:
                ctx.carry(active)
                return output
            target, note = hop.finish.output["to"], hop.finish.output["note"]
            for each in hop.finish.work:
                if not each.startswith("handoff("):
                    log.append(f"{active} called {await self._briefed(ctx, each, member)}")
            log.append(f"{active} handed it to {target}. {note}".strip())
            ctx.note(log[-1], handoff={"from": active, "to": target})
            active = target

    def _targets(self, name: str) -> list[str]:
        everyone = [name_of(each) for each in self.members]
        return [
            each
            for each in (everyone if self.handoffs is None else self.handoffs.get(name, ()))
            if each != name
        ]

    def _routes(self, member: Member[Any]) -> tuple[str, ...]:
        output = getattr(member, "output", None)
        choices = get_args(output) if get_origin(output) is Literal else ()
        if isinstance(output, EnumType):
            choices = tuple(each.value for each in cast(Any, output))
        return choices if set(choices) <= set(map(name_of, self.members)) else ()

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        turns = max(getattr(each, "max_turns", 1) for each in self.members)  # any may be declined handoffs
        return [*((each, (self.max_hops + 1) * turns) for each in self.members), (self.escalate, 1)]

    @model_validator(mode="after")
    def _knows_every_handoff(self) -> Self:
        names = [name_of(each) for each in self.members]
        for source, targets in (self.handoffs or {}).items():
            for name in (source, *targets):
                if name not in names:
                    raise ValueError(f"handoffs: {name!r} is not a member. {did_you_mean(name, names)}")
        for member in self.members:
            for name in self._routes(member):
                if name not in self._targets(name_of(member)):
                    raise ValueError(f"{name_of(member)} may answer {name!r}, but may not hand to them.")
        return self


class _Hop:
    """One member's time with the conversation."""

    def __init__(
        self, swarm: Swarm, name: str, taken: Counter[tuple[str, ...]], members: dict[str, Any]
    ) -> None:
        self.targets = swarm._targets(name)
        self.finish: Finish | None = None
        self.stuck: str | None = None
        self.last = Finish("escalated")
        self._swarm, self._name, self._taken, self._members = swarm, name, taken, members
        self._warned = False

    def tool(self) -> Any:
        async def handoff(ctx: Context, to: str, note: str = "") -> Any:
            result = self.request(to, note)
            if self.stuck:
                ctx.note(f"Stopped by {self.stuck}.", kind="limit")
            return result

        handoff.__annotations__ = {"ctx": Context, "to": one_of(*self.targets), "note": str}
        return tool(handoff, description=HANDOFF(roster=roster(self._members[each] for each in self.targets)))

    def request(self, to: str, note: str) -> Any:
        if self.finish:
            return DECLINED(name=self.finish.output["to"])
        way, taken = (self._name, to), self._taken
        circling = taken[(*way, same(note))] >= 1 or taken[way] >= 2
        if taken[()] >= self._swarm.max_hops or (circling and self._warned):
            self.stuck = LOOP.text if circling else f"max_hops ({self._swarm.max_hops})"
            return self.last if self._swarm.escalate else Finish(reason=self.stuck)
        if circling:
            self._warned = True
            return CIRCLING(name=to)
        taken.update([(), way, (*way, same(note))])
        self.finish = Finish({"to": to, "note": note})
        return self.finish
