"""The cascade pattern: cheap members answer first, and a dear one only when they cannot be relied on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, cast, overload

from pydantic import AfterValidator, Field
from typing_extensions import TypeVar

from coterie._agent.agent import as_judge, validate_judge
from coterie._agent.checks import run_check, values_for_judge
from coterie._patterns.branches import Branch
from coterie._patterns.failures import catch_failure, is_lost, warn_of_failures
from coterie._patterns.members import refuse_name_clashes
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._patterns.vote_count import CountBy, answer_key
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, name_of
from coterie._types.budget import Budget

T = TypeVar("T", default=Any)


class Cascade(Pattern, Generic[T]):
    """Asks cheap members first, and a dear one only if they disagree or a check refuses their answer.

    The members are asked one at a time, and the first that differs, fails or gives a blank ends that. The
    member that is escalated to is shown only the task, so that wrong answers cannot mislead it.

    Args:
        *members: Those that are asked first. List the cheapest first.
        escalate: The member that answers when their answer does not stand.
        samples: How many times each of the members is asked.
        by: What to compare, as in a `Vote`: the name of a field, "number", or a pure function of an answer.
        check: A member that must approve the answer on which they agree.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".

    Returns:
        When it is run, the first member's answer, or else that of `escalate`.

    Raises:
        ConfigError: When it is run, if the answers lack the field that `by` names.
        Exception: When it is run, whatever `escalate` raises.

    Example:
        ```python
        from coterie import Agent, Cascade, run_sync

        small = Agent("small", "Answer with a number.")
        large = Agent("large", "Work it out step by step.")

        print(run_sync(Cascade(small, samples=2, escalate=large, by="number"), "What is 17 * 23?").output)
        ```
    """

    _kind = "cascade"
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(refuse_name_clashes)] = Field(
        min_length=1, description="Asked first. Their answer stands if all agree."
    )
    escalate: AnyMember = Field(description="Answers when theirs does not stand.")
    samples: int = Field(default=1, ge=1, le=100, description="How many times each member is asked.")
    by: CountBy | None = Field(default=None, description="What to compare: a field, `number`, or a function.")
    check: AnyMember | None = Field(default=None, description="Must approve the answer on which they agree.")
    name: Name = "cascade"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        answers: list[Any] = []
        first = Branch(ctx)  # In a workspace, only the files of the answer that is taken are kept.
        doubt = await self._ask_members(ctx, first, task, answers)
        if not doubt and self.check:
            judge = as_judge(self.check, ctx, task)
            doubt = await run_check(first.ctx, judge, answers[0], values_for_judge(answers[0], task))
        if not doubt:
            first.keep()
            ctx.note(f"The answer of {name_of(self.members[0])} stands.", escalated=False)
            return cast(T, answers[0])
        ctx.note(f"Escalating to {name_of(self.escalate)}: {doubt}", escalated=True)
        return cast(T, await ctx.run(self.escalate, task, keep_task=True))

    async def _ask_members(self, ctx: Context, first: Branch, task: Any, answers: list[Any]) -> str | None:
        """Add the members' answers to a list. Return why they do not stand, as soon as that is known."""
        keys = set()
        for member in self.members * self.samples:
            name = name_of(member)
            branch = Branch(ctx) if answers else first
            answer = await catch_failure(ctx, name, branch.ctx.run(member, task, keep_task=True))
            if is_lost(ctx, answer):  # While it is down, every task costs what the dear member does.
                warn_of_failures(ctx, [(name, answer)])
            key = answer_key(ctx, answer, self.by)
            if key is None:
                return f"{name} gave no answer."
            keys.add(key)
            if len(keys) > 1:
                return f"{name} gave another answer than the first."
            answers.append(answer)
        return None

    def _why_brief_is_useless(self) -> str:
        return "no member reads another's answer"

    def _uses(self) -> Iterable[MemberUse]:
        first = [MemberUse(member, self.samples) for member in self.members]
        return [*first, MemberUse(self.check, 1), MemberUse(self.escalate, 1)]

    def _shows_task_to_members(self) -> bool:
        return True

    def _check(self, scope: CheckScope) -> None:
        for member in (*self.members, self.escalate):
            scope.check(member)
        if self.check:
            validate_judge(scope, self.check)

    if TYPE_CHECKING:
        # These signatures tell a type checker that the output has the members' type, if they share one.
        @overload
        def __init__(
            self,
            *members: AsyncMember[T],
            escalate: AsyncMember[T],
            samples: int = 1,
            by: CountBy | None = None,
            check: Member[Any] | None = None,
            name: str = "cascade",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self: Cascade[Any],
            *members: Member[Any],
            escalate: Member[Any],
            samples: int = 1,
            by: CountBy | None = None,
            check: Member[Any] | None = None,
            name: str = "cascade",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...
