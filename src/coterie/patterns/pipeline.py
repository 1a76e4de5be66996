"""Stages, one after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Unpack, cast, overload

from pydantic import Field
from typing_extensions import TypeVar

from ..context import Context
from ..member import AnyMember, Awaited, Common, Declared, Member, Name, Scope, name_of

T = TypeVar("T", default=Any)


class Pipeline(Declared, Generic[T]):
    """Each stage gets the last one's output, and can read every earlier stage's by name."""

    _kind = "pipeline"
    _positional = ("*members",)

    members: tuple[AnyMember, ...] = Field(min_length=1, description="The stages, in order.")
    name: Name = "pipeline"

    if TYPE_CHECKING:

        @overload
        def __init__(
            self, *members: *tuple[*tuple[Member[Any], ...], Awaited[T]], **common: Unpack[Common]
        ) -> None: ...
        @overload
        def __init__(
            self, *members: *tuple[*tuple[Member[Any], ...], Member[T]], **common: Unpack[Common]
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...  # type: ignore[misc]

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        earlier: dict[str, Any] = {}
        for member in self.members:
            task = earlier[name_of(member)] = await ctx.run(member, task, values=earlier)
        return cast(T, task)

    def _check(self, scope: Scope) -> None:
        earlier: dict[str, None] = {}
        for member in self.members:
            scope.check(member, *earlier)
            earlier[name_of(member)] = None

    def _most_calls(self, count: Callable[[Any], float]) -> float:
        return sum(map(count, self.members))
