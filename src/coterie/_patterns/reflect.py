"""Draft, critique, revise."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, Unpack, cast, overload

from pydantic import Field, model_validator
from typing_extensions import TypeVar

from coterie._agent.agent import Agent, as_judge, check_judge, default_prompt
from coterie._agent.checks import check_values, run_check
from coterie._foundation.template import fill_template
from coterie._patterns.pattern import Pattern
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, PatternFields

T = TypeVar("T", default=Any)

REVISE = """

Your draft:
{draft}

Feedback on it:
{feedback}

Write a new version that takes up the feedback. Reply with the new version alone."""


class Reflect(Pattern, Generic[T]):
    """The author drafts and revises until the critic is satisfied, or `rounds` revisions have been made."""

    _kind = "reflect"
    _prompts: ClassVar = {"revise": REVISE}
    _whole_prompts = ("revise",)
    _positional = ("author", "critic")

    author: AnyMember = Field(description="Writes the draft and each revision.")
    critic: AnyMember | None = Field(default=None, description="Judges each draft; by default the author.")
    rounds: int = Field(default=2, ge=1, description="The most revisions to make.")
    name: Name = "reflect"

    if TYPE_CHECKING:

        @overload
        def __init__(
            self,
            author: AsyncMember[T],
            critic: Member[Any] | None = None,
            *,
            rounds: int = 2,
            **common: Unpack[PatternFields],
        ) -> None: ...
        @overload
        def __init__(
            self,
            author: Member[T],
            critic: Member[Any] | None = None,
            *,
            rounds: int = 2,
            **common: Unpack[PatternFields],
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        critic = as_judge(self.critic or self._own_critic(), ctx, task)
        draft = await ctx.run(self.author, task)
        for _ in range(self.rounds):
            feedback = await run_check(ctx, critic, draft, check_values(draft, task))
            if feedback is None:
                return cast(T, draft)
            feedback = await self._briefed(ctx, feedback, critic)
            draft = await self._revision(ctx, task, {"draft": draft, "feedback": feedback})
        ctx.note(f"Reached rounds ({self.rounds}), so the last revision was not reviewed.", kind="limit")
        return cast(T, draft)

    async def _revision(self, ctx: Context, task: Any, values: dict[str, Any]) -> Any:
        prompt = self._template("revise")
        if "revise" not in self.prompts:
            prompt = self._first_prompt(ctx, task) + prompt
        if isinstance(self.author, Agent):
            return await ctx.run(self.author.model_copy(update={"prompt": prompt}), task, values=values)
        asked = fill_template(prompt, {**ctx.values, "task": ctx.task, "input": task, **values})
        return await ctx.run(self.author, "".join(asked), values=values)

    def _first_prompt(self, ctx: Context, task: Any) -> str:
        return (
            (self.author.prompt or default_prompt(ctx, task)) if isinstance(self.author, Agent) else "{input}"
        )

    def _own_critic(self) -> Member[Any]:
        assert isinstance(self.author, Agent)
        as_critic = {"prompt": None, "output": None, "examples": (), "checks": (), "must_call": ()}
        return self.author.model_copy(update=as_critic)

    def _check(self, scope: CheckScope) -> None:
        self._check_template("prompts", self.prompts.get("revise", ""), scope.names | {"draft", "feedback"})
        scope.check(self.author)
        if self.critic:
            check_judge(scope, self.critic)

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        return [(self.author, self.rounds + 1), (self.critic or self._own_critic(), self.rounds)]

    @model_validator(mode="after")
    def _needs_a_critic(self) -> Self:
        if self.critic is None and not isinstance(self.author, Agent):
            raise ValueError("only an agent can critique itself, so this author needs a critic.")
        return self
