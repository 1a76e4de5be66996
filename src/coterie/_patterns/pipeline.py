"""Stages, one after another."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, Unpack, cast, overload

from pydantic import Field
from typing_extensions import TypeVar

from coterie._foundation.template import placeholders
from coterie._patterns.pattern import Pattern
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, PatternFields, name_of

T = TypeVar("T", default=Any)


class Pipeline(Pattern, Generic[T]):
    """Each stage gets the last one's output, and can read every earlier stage's by name."""

    _kind = "pipeline"
    _positional = ("*members",)

    members: tuple[AnyMember, ...] = Field(min_length=1, description="The stages, in order.")
    name: Name = "pipeline"

    if TYPE_CHECKING:

        @overload
        def __init__(
            self, *members: *tuple[*tuple[Member[Any], ...], AsyncMember[T]], **common: Unpack[PatternFields]
        ) -> None: ...
        @overload
        def __init__(
            self, *members: *tuple[*tuple[Member[Any], ...], Member[T]], **common: Unpack[PatternFields]
        ) -> None: ...
        @overload
        def __init__(self: Pipeline[Any], *members: Member[Any], **common: Unpack[PatternFields]) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...  # type: ignore[misc]

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        earlier: dict[str, Any] = {}
        for number, (member, reader) in enumerate(pairwise(self.members)):
            output, name = await ctx.run(member, task, values=earlier), name_of(member)
            task = earlier[name] = await self._briefed(ctx, output, member, reader)
            if (
                self.brief
                and task is output
                and any(_reads(each, name) for each in self.members[number + 2 :])
            ):
                earlier[name] = await self._briefed(ctx, output, member)
        return cast(T, await ctx.run(self.members[-1], task, values=earlier))

    def _check(self, scope: CheckScope) -> None:
        earlier: dict[str, None] = {}
        for member in self.members:
            scope.check(member, *earlier)
            earlier[name_of(member)] = None

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        return [(each, 1) for each in self.members]


def _reads(member: Member[Any], name: str) -> bool:
    return name in placeholders(getattr(member, "prompt", None) or "")
