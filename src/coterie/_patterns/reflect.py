"""The reflection pattern: an author drafts, a critic reviews, and the author revises."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, cast, overload

from pydantic import Field, model_validator
from typing_extensions import TypeVar

from coterie._agent.agent import Agent, as_judge, default_prompt, validate_judge
from coterie._agent.checks import run_check, values_for_judge
from coterie._foundation.errors import OutputError
from coterie._foundation.template import fill_template
from coterie._patterns.pattern import MemberUse, Pattern, members_of
from coterie._store.defaults import Defaults
from coterie._team.context import Context, frame_of, run_defaults
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, defaults_of, name_of
from coterie._types.budget import Budget
from coterie._types.function import inspect_function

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
        rounds: The most revisions to make.
        on_unapproved: What happens if no draft is approved. With "fail", the default for a function or a
            person, the last draft is reviewed too, and a refusal is an error. With "keep", the default for an
            agent, the last draft is returned with a warning, and an agent is not paid to review it.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise the critic's feedback if it is over this many tokens.
        prompts: Replacements for the built-in prompts `revise` and `brief`, by name. `revise` becomes the
            author's whole prompt for a revision, and can also use `{draft}` and `{feedback}`.

    Returns:
        When it is run, the draft that the critic approved, or else the last revision if that is to be kept.

    Raises:
        ConfigError: If a field is invalid, or there is no critic for an author that is not an agent.
        OutputError: When it is run, if the critic refuses the last draft and that is not to be kept.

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
    on_unapproved: Literal["fail", "keep"] | None = Field(
        default=None,
        description="If no draft is approved; by default it fails, unless the critic is an agent.",
    )
    name: Name = "reflect"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        frame_of(ctx).writes_drafts = True
        critic = as_judge(self._critic_or_author(), ctx, task)
        draft = await ctx.run(self.author, task, keep_task=True)
        for _ in range(self.rounds):
            feedback = await run_check(ctx, critic, draft, values_for_judge(draft, task))
            if feedback is None:
                return cast(T, draft)
            feedback = await self._summarise_if_long(ctx, feedback, critic)
            draft = await self._revise(ctx, task, draft, feedback)

        is_old_default = self.on_unapproved != "fail" and run_defaults(ctx).keeps_unapproved_drafts
        if self._reviews_last_draft and not is_old_default:
            await self._review_last_draft(ctx, critic, draft, task)
        elif _gives_only_advice(critic):
            ctx.note(f"Reached rounds ({self.rounds}), and took up all the advice.")
        else:
            text = f"{name_of(critic)} approved no draft, and the last revision was not reviewed."
            ctx.note(f"Reached rounds ({self.rounds}): {text}", kind="unapproved")
        return cast(T, draft)

    async def _review_last_draft(self, ctx: Context, critic: Member[Any], draft: Any, task: Any) -> None:
        """If the critic refuses the last draft, raise `OutputError`, or warn if the draft is to be kept."""
        feedback = await run_check(ctx, critic, draft, values_for_judge(draft, task))
        if feedback is None:
            return
        problem = f"{name_of(critic)} refused all {self.rounds + 1} drafts."
        last_word = f"Of the last, it said: {feedback:.500}"
        if self.on_unapproved == "keep":
            ctx.note(f"{problem} {last_word}", kind="unapproved")
            return
        frame_of(ctx).take_back_text(ctx.path, "The draft was refused.")
        # No outcome is blamed, so a run that is resumed with either setting keeps every draft and verdict.
        advice = "To go on from there, raise rounds or set on_unapproved to 'keep', and resume the run."
        raise OutputError(f"{problem} {advice} {last_word}", path=ctx.path)

    @property
    def _reviews_last_draft(self) -> bool:
        return self.on_unapproved == "fail" or not _has_only_agents(self._critic_or_author())

    async def _revise(self, ctx: Context, task: Any, draft: Any, feedback: Any) -> Any:
        """Return the author's next draft."""
        frame_of(ctx).take_back_text(ctx.path, "The draft is being revised.")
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
        reviews = self.rounds + 1 if self._reviews_last_draft else self.rounds
        return [MemberUse(self.author, self.rounds + 1), MemberUse(self._critic_or_author(), reviews)]

    def _check_settings(self, defaults: Defaults) -> None:
        super()._check_settings(defaults)
        if self.on_unapproved == "fail" and _gives_only_advice(self._critic_or_author()):
            problem = "a critic whose output is text can never approve. Remove the critic's `output`."
            raise self._field_error("on_unapproved", problem)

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
            on_unapproved: Literal["fail", "keep"] | None = None,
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
            on_unapproved: Literal["fail", "keep"] | None = None,
            name: str = "reflect",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...


def _has_only_agents(critic: Member[Any]) -> bool:
    """Return whether a critic is an agent, or a pattern in which no function or person has a say."""
    inner = defaults_of(critic).inner or inspect_function(critic).call
    if isinstance(inner, Pattern):
        return all(map(_has_only_agents, members_of(inner)))
    return isinstance(inner, Agent)


def _gives_only_advice(critic: Member[Any]) -> bool:
    """Return whether a critic is an agent that answers in plain text, and so gives no verdicts."""
    return isinstance(critic, Agent) and critic.output is str
