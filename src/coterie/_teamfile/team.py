"""`TeamFile`: a loaded team file, as a member."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import Field

from coterie._foundation.errors import ConfigError
from coterie._store.defaults import Defaults
from coterie._team.context import Context, frame_of, invoke
from coterie._team.member import AnyMember, CheckScope, DeclaredMember, TeamDefaults, kind_of
from coterie._team.overrides import merged, with_overrides
from coterie._types.budget import Budget
from coterie._types.model import Model, ModelField, refuse_wrong_numbers


class TeamFile(DeclaredMember):
    """A file's team, with the file's own defaults. It adds no level to a path.

    Its `budget` is the run's when it is run by itself, and a member's when it is part of another team.
    """

    team: AnyMember
    model: ModelField = None
    make_deps: Any = None
    models: dict[str, Model]
    agents: tuple[Any, ...] = ()  # All that the file describes, in use or not.
    overrides: dict[str, dict[str, Any]] = Field(default={})
    origin: dict[str, Any]  # It is stored with each run.
    null_texts: tuple[str, ...] = ()  # Each place where a text is an unquoted null, such as "t.yaml:3: role".

    @property
    def _kind(self) -> str:  # type: ignore[override]
        return kind_of(self.team)

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        frame = frame_of(ctx)
        # The model that the user asked for outranks the file's.
        frame.model = frame.run_state.model or self.model or frame.model
        team = self.team
        if self.overrides:  # So do the user's overrides.
            frame.overrides = merged(self.overrides, frame.overrides)
            team = with_overrides(team, frame.overrides)
        frame.has_overridden_members = isinstance(team, DeclaredMember)
        return await invoke(team, ctx, task)

    def _defaults(self) -> TeamDefaults:
        budget = self.budget if isinstance(self.budget, Budget) else None
        return TeamDefaults(budget, self.models, self.origin, inner=self.team, make_deps=self.make_deps)

    def _shows_task_to_members(self) -> bool:
        return True

    def _check(self, scope: CheckScope) -> None:
        outer_model = scope.model
        scope.model = scope.asked or self.model or scope.model
        scope.check(
            with_overrides(self.team, merged(self.overrides, scope.overrides))
            if self.overrides
            else self.team
        )
        scope.model = outer_model

    def _check_settings(self, defaults: Defaults) -> None:
        if defaults.takes_settings_as_written:
            return
        if self.null_texts:
            raise ConfigError(
                f"{self.null_texts[0]} takes a text, and not null. For no value, leave it out or blank. For "
                "the word, put it in quotes."
            )
        for model in self.models.values():
            refuse_wrong_numbers(model)

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        return count(self.team)

    def __repr__(self) -> str:
        return f"<team {self.origin.get('file', self.name)}>"
