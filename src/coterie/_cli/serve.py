"""coterie serve"""

from __future__ import annotations

import asyncio
import logging
from typing import Annotated

import typer

from coterie._cli.progress import BatchProgress
from coterie._cli.shared import (
    HostOption,
    ModelOption,
    SetOption,
    StoreOption,
    TemporalOption,
    answers,
    read_values,
    say,
)
from coterie._cli.teams import Teams, open_teams
from coterie._foundation.extras import require_extra
from coterie._server import CONCURRENCY, create_app


def serve(
    teams: Teams,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="0 takes a free one.")] = 8741,
    host: HostOption = "127.0.0.1",
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Speak MCP on standard input and output instead.")
    ] = False,
    budget: Annotated[str | None, typer.Option(metavar="CAPS", help="For each request's run.")] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", help="The most runs at once.")] = CONCURRENCY,
    model: ModelOption = None,
    values: SetOption = None,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Serve teams as OpenAI models, as MCP tools, and through a /runs API."""
    require_extra("web", "Serving a team", "starlette", "uvicorn")
    from coterie._http.listening import bind, listen

    out, named = answers(), open_teams(teams)
    app = create_app(
        named,
        budget=budget,
        concurrency=concurrency,
        model=model,
        values=read_values(values),
        store=store,
        temporal=temporal,
    )
    logging.getLogger("coterie").addHandler(BatchProgress(quiet=True))
    if stdio:
        require_extra("mcp", "Serving MCP", "mcp")
        from coterie._server.mcp import serve_stdio

        asyncio.run(serve_stdio(app._service, out))
        return
    socket, address = bind(host, port)
    routes = f"OpenAI clients: {address}/v1\nMCP clients: {address}/mcp\nRuns: {address}/runs"
    with socket:
        asyncio.run(
            listen(
                app,
                socket,
                lambda: say(f"Serving {', '.join(named)}.\n{routes}"),
                app.lifespan(),
                app._service.suspend,
            )
        )
