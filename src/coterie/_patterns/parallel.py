"""The parallel pattern: every member works on the same task at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, cast, overload

from pydantic import AfterValidator, Field
from typing_extensions import TypeVar

from coterie._foundation.concurrency import gather_fail_fast
from coterie._patterns.failures import OnError, as_result, catch_failure, require_enough
from coterie._patterns.members import require_unique_names
from coterie._patterns.pattern import MemberUse, Pattern, reads_summaries
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, name_of
from coterie._types.budget import Budget

T = TypeVar("T", default=Any)


class Parallel(Pattern, Generic[T]):
    """Gives every member the task at once. The results come by name, or are combined by `merge`.

    If a member fails, the others finish, and then the pattern fails. Resuming buys only what was lost.

    Args:
        *members: The members, each with a name of its own.
        merge: A member that gets all the results, and can read each by its member's name.
        on_error: With "collect", a member that fails has `{"error": message}` as its result, and the run has
            a warning. With "fail", the first failure cancels the other members and is raised.
        quorum: The fewest members that must succeed. The failures of the others are collected.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise a result for `merge` if it is over this many tokens.
        prompts: A replacement for the built-in prompt `brief`, under that name.

    Returns:
        When it is run, the output of `merge`, or without one a dict of the results by member name.

    Raises:
        ConfigError: If a field is invalid, or two members share a name.
        OutputError: When it is run, if a member fails, or with `quorum` or "collect" if too few succeed.

    Example:
        ```python
        from coterie import Agent, Parallel, run_sync

        engineer = Agent("engineer", "Say how it works.")
        analyst = Agent("analyst", "Say who would buy it.")
        editor = Agent("editor", prompt="Combine these notes.\\n\\n{engineer}\\n\\n{analyst}")

        print(run_sync(Parallel(engineer, analyst, merge=editor), "Solid-state batteries").output)
        ```
    """

    _kind = "parallel"
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(require_unique_names)] = Field(
        min_length=1, description="Its members."
    )
    merge: AnyMember | None = Field(default=None, description="Gets the results, and can read each by name.")
    on_error: OnError | None = Field(
        default=None, description="Report a failed member as {error: ...}, or stop at the first."
    )
    quorum: int | None = Field(
        default=None, ge=1, description="The fewest that must succeed; by default all."
    )
    name: Name = "parallel"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        outcomes = await gather_fail_fast([self._outcome_of(ctx, member, task) for member in self.members])
        by_name = dict(zip(map(name_of, self.members), outcomes, strict=True))
        require_enough(ctx, by_name, outcomes, of="members", quorum=self.quorum, on_error=self.on_error)

        results = {name: as_result(outcome) for name, outcome in by_name.items()}
        if self.merge:
            return cast(T, await ctx.run(self.merge, results, values=results, keep_task=True))
        return cast(T, results)

    async def _outcome_of(self, ctx: Context, member: Member[Any], task: Any) -> Any:
        """Return a member's output. Its failure is raised or returned, as `on_error` says."""
        work = self._run_member(ctx, member, task)
        if self.on_error == "fail":
            return await work
        return await catch_failure(ctx, name_of(member), work)

    async def _run_member(self, ctx: Context, member: Member[Any], task: Any) -> Any:
        output = await ctx.run(member, task, keep_task=True)
        if self.merge:
            return await self._summarise_if_long(ctx, output, member, self.merge)
        return output

    def _why_brief_is_useless(self) -> str | None:
        return None if reads_summaries(self.merge) else "no agent merges the results"

    def _uses(self) -> Iterable[MemberUse]:
        return [MemberUse(member, 1) for member in (*self.members, self.merge)]

    def _shows_task_to_members(self) -> bool:
        return True

    def _check(self, scope: CheckScope) -> None:
        if self.quorum and self.quorum > len(self.members):
            raise self._field_error("quorum", f"it has only {len(self.members)} members.")
        for member in self.members:
            scope.check(member)
        if self.merge:
            scope.check(self.merge, *map(name_of, self.members))

    if TYPE_CHECKING:
        # These signatures tell a type checker that the output is a dict, or has the type of `merge`'s.
        @overload
        def __init__(
            self: Parallel[dict[str, Any]],
            *members: Member[Any],
            merge: None = None,
            on_error: OnError | None = None,
            quorum: int | None = None,
            name: str = "parallel",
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
            merge: AsyncMember[T],
            on_error: OnError | None = None,
            quorum: int | None = None,
            name: str = "parallel",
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
            merge: Member[T],
            on_error: OnError | None = None,
            quorum: int | None = None,
            name: str = "parallel",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self: Parallel[Any],
            *members: Member[Any],
            merge: Member[Any] | None,
            on_error: OnError | None = None,
            quorum: int | None = None,
            name: str = "parallel",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...
