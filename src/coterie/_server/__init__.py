"""Serving teams to other programs.

`app` finds out who a request is from, in `callers`, and routes it to its protocol: `chat_completions`,
`agui`, `mcp`, `runs_api` or `chats_api`. A protocol only translates. It starts and reads runs through the
`Service`, which keeps those under way in `active_runs` and leaves the paused ones to `resumer`. It streams a
run's `feed`, and `disclosure` says what else a client is told.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from coterie._foundation.callbacks import can_take, name_of_callback
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._store.open import StoreName
from coterie._team.member import Member
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

if TYPE_CHECKING:
    from coterie._runtime import MakeDeps
    from coterie._server.app import App

DEFAULT_CONCURRENCY = 256

# It takes Starlette's `Request`, which is not named here since this module must not need the `web` extra.
Authorize = Callable[[Any], Any]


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
    authorize: Authorize | None = None,
    cors: str | Collection[str] = (),
    stream: Collection[str] | None = None,
) -> App:
    """Return an ASGI app that serves teams as OpenAI models, AG-UI agents and MCP tools, and through /runs.

    Each request starts a run of its own. Every request must pass `authorize`, or else carry the key in
    COTERIE_API_KEY. With neither, the app refuses all requests and says why.
    It needs the `web` extra, and /mcp also needs `mcp`.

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
        authorize: A function, sync or async, that takes the place of the key. It is given each request, as
            Starlette's `Request` without its body. It returns None to refuse, or the caller's owner: a name,
            or a mapping with `owner` and any of `account`, `tags` and `values`. A caller reaches only its own
            runs and chats, and is shown no prompts and no other agent's work.
        cors: The origins of the other sites whose pages may call the app, such as "https://app.example.com".
        stream: The names of the agents whose text is streamed. By default they are those that write the
            answer, where a team's structure says who that is. With an empty list, answers come in one piece.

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
    from coterie._http.access import Access, access_for_app
    from coterie._http.cors import read_origins
    from coterie._runtime import Labels
    from coterie._server.app import App
    from coterie._server.service import Service

    if authorize is not None and not can_take(authorize, 1):
        raise ConfigError(
            f"authorize is a function that takes a request, which {name_of_callback(authorize)} is not."
        )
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
        stream=stream,
        has_authorize=authorize is not None,
    )
    access = access_for_app(no_key=no_key) if authorize is None else Access(is_left_to_app=True)
    return App(service, replace(access, origins=read_origins(cors)), authorize)
