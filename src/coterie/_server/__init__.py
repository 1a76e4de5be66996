"""Serving teams to other programs.

`app` routes each request to the file of its protocol: `chat_completions`, `mcp` or `runs_api`. A protocol
only translates. It starts and reads runs through the `Service`, which keeps those under way in `active_runs`
and leaves the paused ones to `resumer`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from coterie._foundation.extras import require_extra
from coterie._store.open import StoreName
from coterie._team.member import Member
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

if TYPE_CHECKING:
    from coterie._runtime import MakeDeps
    from coterie._server.app import App

DEFAULT_CONCURRENCY = 256


def create_app(
    teams: Member[Any] | Sequence[Member[Any]] | Mapping[str, Member[Any]],
    *,
    budget: Budget | str | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
    no_key: bool = False,
    owner: str | None = None,
    account: str | None = None,
    tags: Mapping[str, str] | None = None,
    make_deps: MakeDeps | None = None,
) -> App:
    """Return an ASGI app that serves teams as OpenAI models, as MCP tools and through the /runs API.

    Each request starts a run of its own. Every request must carry the key in COTERIE_API_KEY. If that is
    not set, the app refuses all requests and says why. It needs the `web` extra, and /mcp also needs `mcp`.

    To mount the app in another, give that one its `lifespan`. Unfinished runs then continue at start-up,
    instead of at the first request.

    Args:
        teams: One team, a list of teams, or a mapping from the names that clients use to teams. Without a
            mapping, each team is served under its own name.
        budget: The caps on each run, such as "$0.50, 20 calls". They replace a team file's caps of the
            same kinds, and its others stay. A request to /runs may lower a cap or add one, but cannot raise
            one.
        concurrency: The most runs at once. A request for one more gets the status 429.
        model: The model for every agent that names none.
        values: Values for the teams' templates. They outrank those of a request.
        store: Where runs are recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        temporal: The HOST:PORT of a Temporal server. With it, a cluster's workers do the runs.
        no_key: Whether to do without a key if COTERIE_API_KEY is not set. The app then answers every
            account on this machine, and no other machine.
        owner: The owner of every run. Clients then reach only that owner's runs.
        account: The account that pays for every run. The app does not start if the store has no such account.
        tags: Labels for every run.
        make_deps: A function, sync or async, that builds `deps` from a `RunSummary` whenever a run starts or
            goes on here. A cluster's workers use their own.

    Returns:
        The app, which any ASGI server can run. It opens the store when it starts.

    Raises:
        ConfigError: If an option is invalid, there is no team, two teams have the same name, or the `web`
            extra is not installed.

    Example:
        ```python
        from starlette.applications import Starlette
        from starlette.routing import Mount

        from coterie import Agent, create_app

        teams = create_app({"guide": Agent("guide", "Answer briefly.")}, budget="20 calls")
        app = Starlette(routes=[Mount("/teams", teams)], lifespan=teams.lifespan)
        ```
    """
    require_extra("web", "Serving a team", "starlette")
    from coterie._http.access import access_for_app
    from coterie._runtime import Labels
    from coterie._server.app import App
    from coterie._server.service import Service

    service = Service(
        teams,
        budget=budget,
        concurrency=concurrency,
        model=model,
        values=values,
        store=store,
        temporal=temporal,
        labels=Labels(owner, account, tags),
        make_deps=make_deps,
    )
    return App(service, access_for_app(no_key=no_key))
