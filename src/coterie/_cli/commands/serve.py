"""`coterie serve`: serve the application that `coterie.create_app` makes."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from coterie._cli.options import (
    AccountOption,
    ConcurrencyOption,
    HostOption,
    MakeDepsOption,
    ModelOption,
    NoKeyOption,
    OwnerOption,
    PortOption,
    SetOption,
    StoreOption,
    TagOption,
    TeamsArgument,
    TemporalOption,
    parse_tags,
    parse_values,
)
from coterie._cli.output import (
    JsonLinesStream,
    print_logged_warnings,
    print_message,
    print_secret,
    reserve_stdout,
)
from coterie._cli.teams import load_make_deps, load_named_teams
from coterie._foundation.extras import require_extra
from coterie._runtime import Labels
from coterie._server import DEFAULT_CONCURRENCY

if TYPE_CHECKING:
    from coterie._http.access import Access
    from coterie._server.service import Service


def serve(
    teams: TeamsArgument,
    port: PortOption = 8741,
    host: HostOption = "127.0.0.1",
    no_key: NoKeyOption = False,
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Speak MCP on standard input and output instead.")
    ] = False,
    budget: Annotated[str | None, typer.Option(metavar="CAPS", help="For each request's run.")] = None,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    model: ModelOption = None,
    values: SetOption = None,
    owner: OwnerOption = None,
    account: AccountOption = None,
    tags: TagOption = None,
    make_deps: MakeDepsOption = None,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Serve teams as OpenAI models, as MCP tools, and through a /runs API."""
    require_extra("web", "Serving a team", "starlette", "uvicorn")
    from coterie._server.service import Service

    reserve_stdout()
    service = Service(
        load_named_teams(teams),
        budget=budget,
        concurrency=concurrency,
        model=model,
        values=parse_values(values),
        store=store,
        temporal=temporal,
        labels=Labels(owner, account, parse_tags(tags)),
        make_deps=load_make_deps(make_deps),
    )
    print_logged_warnings()
    if stdio:
        _serve_on_stdio(service)
    else:
        _serve_on_http(service, host, port, no_key=no_key)


def _serve_on_stdio(service: Service) -> None:
    require_extra("mcp", "Serving MCP", "mcp")
    from coterie._server.mcp import serve_stdio

    asyncio.run(serve_stdio(service, JsonLinesStream(reserve_stdout())))


def _serve_on_http(service: Service, host: str, port: int, *, no_key: bool) -> None:
    from coterie._http.access import access_for_command
    from coterie._http.listening import bind, listen
    from coterie._server.app import App

    def announce() -> None:
        addresses = (
            f"Serving {', '.join(service.teams)}.\n"
            f"OpenAI clients: {address}/v1\n"
            f"MCP clients: {address}/mcp\n"
            f"Runs: {address}/runs"
        )
        _print_with_key(addresses, access)

    def stop() -> None:
        if service.active_runs.is_accepting and service.active_runs:
            print_message("Stopping once the calls in flight have ended. Press Ctrl-C again to stop now.")
        service.active_runs.stop()

    socket, address = bind(host, port, no_key=no_key)
    with socket:
        access = access_for_command(no_key=no_key)
        app = App(service, access)
        suspend = service.active_runs.suspend
        asyncio.run(listen(app, socket, announce, on_stop=stop, life=app.lifespan(), before_stopping=suspend))


def _print_with_key(text: str, access: Access) -> None:
    if access.key is None:
        print_message(f"{text}\nKey: none, so any account on this machine can use the teams.")
    elif access.key_file is None:
        print_message(f"{text}\nKey: the one in COTERIE_API_KEY")
    else:
        print_secret(
            f"{text}\nKey: {access.key}\nIt is kept in {access.key_file}",
            instead=f"{text}\nKey: kept in {access.key_file}",
        )
