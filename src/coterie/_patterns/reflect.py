"""The reflection pattern: an author drafts, a critic reviews, and the author revises."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, cast, overload

from pydantic import Field, model_validator
from typing_extensions import TypeVar

from coterie._agent.agent import Agent, as_judge, default_prompt, validate_judge
from coterie._agent.checks import run_check, values_for_judge
from coterie._foundation.template import fill_template
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name
from coterie._types.budget import Budget

T = TypeVar("T", default=Any)

# This text follows the prompt from which the author wrote its first draft.
REVISE = """

Your draft:
{draft}

Feedback on it:
{feedback}

Write a new version that takes up the feedback. Reply with the new version alone."""


class Reflect(Pattern, Generic[T]):
    """Has an author draft and revise until a critic is satisfied, or `rounds` revisions have been made.

    Args:
        author: Writes the draft and each revision.
        critic: Judges each draft. It may be an agent, a person, or a function that returns True, False or
            its objection. By default the author, which must then be an agent, judges its own work.
        rounds: The most revisions to make. The last of them is not reviewed, and the trace says so.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise the critic's feedback if it is over this many tokens.
        prompts: Replacements for the built-in prompts `revise` and `brief`, by name. `revise` becomes the
            author's whole prompt for a revision, and can also use `{draft}` and `{feedback}`.

    Returns:
        When it is run, the draft that the critic approved, or else the last revision.

    Raises:
        ConfigError: If a field is invalid, or there is no critic for an author that is not an agent.

    Example:
        ```python
        from coterie import Agent, Reflect, run_sync

        writer = Agent("writer", "You write announcements of at most two sentences.")
        editor = Agent("editor", "Approve an announcement only if it says how the reader benefits.")

        print(run_sync(Reflect(writer, critic=editor), "Our app works offline.").output)
        ```
    """

    _kind = "reflect"
    _default_prompts: ClassVar = {"revise": REVISE}
    _agent_prompts = ("revise",)
    _positional = ("author", "critic")

    author: AnyMember = Field(description="Writes the draft and each revision.")
    critic: AnyMember | None = Field(default=None, description="Judges each draft; by default the author.")
    rounds: int = Field(default=2, ge=1, description="The most revisions to make.")
    name: Name = "reflect"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        critic = as_judge(self._critic_or_author(), ctx, task)
        draft = await ctx.run(self.author, task, keep_task=True)
        for _ in range(self.rounds):
            feedback = await run_check(ctx, critic, draft, values_for_judge(draft, task))
            if feedback is None:
                return cast(T, draft)
            feedback = await self._summarise_if_long(ctx, feedback, critic)
            draft = await self._revise(ctx, task, draft, feedback)
        ctx.note(f"Reached rounds ({self.rounds}), so the last revision was not reviewed.", kind="limit")
        return cast(T, draft)

    async def _revise(self, ctx: Context, task: Any, draft: Any, feedback: Any) -> Any:
        """Return the author's next draft."""
        prompt = self._template("revise")
        if "revise" not in self.prompts:
            prompt = self._first_draft_prompt(ctx, task) + prompt
        values = {"draft": draft, "feedback": feedback}

        if isinstance(self.author, Agent):
            reviser = self.author.model_copy(update={"prompt": prompt})
            return await ctx.run(reviser, task, values=values, keep_task=True)

        # Other members have no prompt to replace, so they get the filled prompt as their task.
        pieces = fill_template(prompt, {**ctx.values, "task": ctx.task, "input": task, **values})
        return await ctx.run(self.author, "".join(pieces), values=values, keep_task=True)

    def _first_draft_prompt(self, ctx: Context, task: Any) -> str:
        if isinstance(self.author, Agent):
            return self.author.prompt or default_prompt(ctx, task)
        return "{input}"

    def _critic_or_author(self) -> Member[Any]:
        """Return the critic, or else the author without the fields that only apply to writing a draft."""
        if self.critic:
            return self.critic
        assert isinstance(self.author, Agent)
        cleared = {"prompt": None, "output": None, "examples": (), "checks": (), "must_call": ()}
        return self.author.model_copy(update=cleared)

    def _uses(self) -> Iterable[MemberUse]:
        return [MemberUse(self.author, self.rounds + 1), MemberUse(self._critic_or_author(), self.rounds)]

    def _check(self, scope: CheckScope) -> None:
        self._check_template("prompts", self.prompts.get("revise", ""), scope.names | {"draft", "feedback"})
        scope.check(self.author)
        if self.critic:
            validate_judge(scope, self.critic)

    @model_validator(mode="after")
    def _validate_critic(self) -> Self:
        if self.critic is None and not isinstance(self.author, Agent):
            raise ValueError("only an agent can critique itself, so this author needs a critic.")
        return self

    if TYPE_CHECKING:
        # These signatures tell a type checker that the output has the type of the author's.
        @overload
        def __init__(
            self,
            author: AsyncMember[T],
            critic: Member[Any] | None = None,
            *,
            rounds: int = 2,
            name: str = "reflect",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self,
            author: Member[T],
            critic: Member[Any] | None = None,
            *,
            rounds: int = 2,
            name: str = "reflect",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...
