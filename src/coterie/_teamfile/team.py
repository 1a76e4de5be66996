"""`TeamFile`: a loaded team file, as a member."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from coterie._team.context import Context, frame_of, invoke
from coterie._team.member import AnyMember, CheckScope, DeclaredMember, TeamDefaults, kind_of
from coterie._types.budget import Budget
from coterie._types.model import Model, ModelField


class TeamFile(DeclaredMember):
    """A file's team, with the file's own defaults. It adds no level to a path.

    Its `budget` is the run's when it is run by itself, and a member's when it is part of another team.
    """

    team: AnyMember
    model: ModelField = None
    models: dict[str, Model]
    agents: tuple[Any, ...] = ()  # All that the file describes, in use or not.
    origin: dict[str, Any]  # It is stored with each run.

    @property
    def _kind(self) -> str:  # type: ignore[override]
        return kind_of(self.team)

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        frame = frame_of(ctx)
        # The model that the user asked for outranks the file's.
        frame.model = frame.run_state.model or self.model or frame.model
        return await invoke(self.team, ctx, task)

    def _defaults(self) -> TeamDefaults:
        budget = self.budget if isinstance(self.budget, Budget) else None
        return TeamDefaults(budget, self.models, self.origin, inner=self.team)

    def _check(self, scope: CheckScope) -> None:
        outer_model = scope.model
        scope.model = scope.asked or self.model or scope.model
        scope.check(self.team)
        scope.model = outer_model

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        return count(self.team)

    def __repr__(self) -> str:
        return f"<team {self.origin.get('file', self.name)}>"
