"""The viewer and the server."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from coterie._foundation.extras import require_extra
from coterie._store.open import StoreName
from coterie._team.member import Member
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

if TYPE_CHECKING:
    from coterie._server.app import App

CONCURRENCY = 256


def create_app(
    teams: Member[Any] | Sequence[Member[Any]] | Mapping[str, Member[Any]],
    *,
    budget: Budget | str | None = None,
    concurrency: int = CONCURRENCY,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
) -> App:
    """An ASGI app that serves teams as OpenAI models, as MCP tools and through /runs. Needs `web`.

    Each request is a run with its own `budget`, and past `concurrency` runs at once it answers 429. Without
    COTERIE_API_KEY it answers this machine alone. An app that mounts it should use its `lifespan`, so that
    unfinished runs continue at the start and not at the first request. Raises `ConfigError`.
    """
    require_extra("web", "Serving a team", "starlette")
    from coterie._server.app import App
    from coterie._server.service import Service

    return App(Service(teams, budget, concurrency, model, values, store, temporal))
