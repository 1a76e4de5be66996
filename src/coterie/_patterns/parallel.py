"""The same task for all, at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Unpack, cast, overload

from pydantic import AfterValidator, Field
from typing_extensions import TypeVar

from coterie._foundation.concurrency import gather_fail_fast
from coterie._patterns.pattern import Pattern, distinct, give_up, outcome, reported
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, PatternFields, name_of

T = TypeVar("T", default=Any)


class _Options(PatternFields, total=False):
    on_error: Literal["collect", "fail"]
    quorum: int


class Parallel(Pattern, Generic[T]):
    """All members get the task at once. The results come by name, or are combined by `merge`."""

    _kind = "parallel"
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(distinct)] = Field(
        min_length=1, description="Its members."
    )
    merge: AnyMember | None = Field(default=None, description="Gets the results, and can read each by name.")
    on_error: Literal["collect", "fail"] = Field(
        default="collect", description="Report a failed member as {error: ...}, or stop at the first."
    )
    quorum: int = Field(default=1, ge=1, description="The fewest members that must succeed.")
    name: Name = "parallel"

    if TYPE_CHECKING:

        @overload
        def __init__(
            self: Parallel[dict[str, Any]],
            *members: Member[Any],
            merge: None = None,
            **options: Unpack[_Options],
        ) -> None: ...
        @overload
        def __init__(
            self, *members: Member[Any], merge: AsyncMember[T], **options: Unpack[_Options]
        ) -> None: ...
        @overload
        def __init__(self, *members: Member[Any], merge: Member[T], **options: Unpack[_Options]) -> None: ...
        @overload
        def __init__(
            self: Parallel[Any], *members: Member[Any], merge: Member[Any] | None, **options: Unpack[_Options]
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        async def branch(member: Member[Any]) -> Any:
            output = await ctx.run(member, task)
            return await self._briefed(ctx, output, member, self.merge) if self.merge else output

        async def guarded(member: Member[Any]) -> Any:
            return await (
                branch(member) if self.on_error == "fail" else outcome(ctx, name_of(member), branch(member))
            )

        outcomes = await gather_fail_fast([guarded(member) for member in self.members])
        if (good := sum(not isinstance(each, Exception) for each in outcomes)) < self.quorum:
            raise give_up(ctx, f"{good} of its members succeeded, and it needs {self.quorum}.", outcomes)
        results = dict(zip(map(name_of, self.members), map(reported, outcomes), strict=True))
        return cast(T, await ctx.run(self.merge, results, values=results) if self.merge else results)

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        return [(each, 1) for each in (*self.members, self.merge)]

    def _check(self, scope: CheckScope) -> None:
        if self.quorum > len(self.members):
            raise self._field_error("quorum", f"it has only {len(self.members)} members.")
        for member in self.members:
            scope.check(member)
        if self.merge:
            scope.check(self.merge, *map(name_of, self.members))
