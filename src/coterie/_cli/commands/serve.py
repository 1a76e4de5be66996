"""`coterie serve`: serve the application that `coterie.create_app` makes."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from coterie._cli.options import (
    ConcurrencyOption,
    HostOption,
    ModelOption,
    PortOption,
    SetOption,
    StoreOption,
    TeamsArgument,
    TemporalOption,
    parse_values,
)
from coterie._cli.output import print_logged_warnings, print_message, reserve_stdout
from coterie._cli.teams import load_named_teams
from coterie._foundation.extras import require_extra
from coterie._server import DEFAULT_CONCURRENCY, create_app

if TYPE_CHECKING:
    from coterie._server.app import App


def serve(
    teams: TeamsArgument,
    port: PortOption = 8741,
    host: HostOption = "127.0.0.1",
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Speak MCP on standard input and output instead.")
    ] = False,
    budget: Annotated[str | None, typer.Option(metavar="CAPS", help="For each request's run.")] = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    model: ModelOption = None,
    values: SetOption = None,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Serve teams as OpenAI models, as MCP tools, and through a /runs API."""
    require_extra("web", "Serving a team", "starlette", "uvicorn")
    reserve_stdout()
    named_teams = load_named_teams(teams)
    app = create_app(
        named_teams,
        budget=budget,
        concurrency=concurrency,
        model=model,
        values=parse_values(values),
        store=store,
        temporal=temporal,
    )
    print_logged_warnings()
    if stdio:
        _serve_on_stdio(app)
    else:
        _serve_on_http(app, named_teams, host, port)


def _serve_on_stdio(app: App) -> None:
    require_extra("mcp", "Serving MCP", "mcp")
    from coterie._server.mcp import serve_stdio

    asyncio.run(serve_stdio(app.service, reserve_stdout()))


def _serve_on_http(app: App, team_names: Iterable[str], host: str, port: int) -> None:
    from coterie._http.listening import bind, listen

    socket, address = bind(host, port)

    def announce() -> None:
        print_message(
            f"Serving {', '.join(team_names)}.\n"
            f"OpenAI clients: {address}/v1\n"
            f"MCP clients: {address}/mcp\n"
            f"Runs: {address}/runs"
        )

    with socket:
        asyncio.run(listen(app, socket, announce, app.lifespan(), app.service.suspend))
