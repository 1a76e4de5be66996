"""`coterie serve`: serve the application that `coterie.create_app` makes."""

from __future__ import annotations

import asyncio
from dataclasses import replace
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
from coterie._cli.teams import (
    LoadedTeam,
    absolute_reference,
    load_make_deps,
    load_named_teams,
    load_python_object,
)
from coterie._foundation.callbacks import can_take
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._runtime import Labels
from coterie._server import DEFAULT_CONCURRENCY, Authorize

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
    authorize: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="The function that says who each request is from, in place of a key."
        ),
    ] = None,
    cors: Annotated[
        list[str] | None, typer.Option(metavar="ORIGIN", help="A site whose pages may call it; repeatable.")
    ] = None,
    stream: Annotated[
        str | None,
        typer.Option(metavar="AGENT,...", help="Whose text to stream; by default that of whoever answers."),
    ] = None,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Serve teams as OpenAI models, AG-UI and A2A agents and MCP tools, and through a /runs API."""
    require_extra("web", "Serving a team", "starlette", "uvicorn")
    from coterie._http.cors import read_origins
    from coterie._server.service import Service

    if authorize and (stdio or no_key):
        raise ConfigError(
            "--authorize decides who is let in over HTTP, so it takes neither --stdio nor --no-key."
        )
    origins = read_origins(cors or ())
    reserve_stdout()
    loaded = load_named_teams(teams)
    service = Service(
        {name: team.member for name, team in loaded.items()},
        sources={name: _source_of(team, make_deps) for name, team in loaded.items()},
        budget=budget,
        concurrency=concurrency,
        model=model,
        values=parse_values(values),
        store=store,
        temporal=temporal,
        labels=Labels(owner, account, parse_tags(tags)),
        make_deps=load_make_deps(make_deps),
        stream=None if stream is None else [name.strip() for name in stream.split(",") if name.strip()],
        has_authorize=authorize is not None,
    )
    print_logged_warnings()
    if stdio:
        _serve_on_stdio(service)
    else:
        _serve_on_http(service, host, port, _load_authorize(authorize), origins, no_key=no_key)


def _source_of(team: LoadedTeam, make_deps: str | None) -> dict[str, str]:
    """Return the references to Python by which `coterie resume` can continue a served run."""
    source = {"python": team.origin["python"]} if "python" in team.origin else {}
    if make_deps:
        source["make_deps"] = absolute_reference(make_deps)
    return source


def _load_authorize(reference: str | None) -> Authorize | None:
    if reference is None:
        return None
    function: Authorize = load_python_object(reference)
    if not can_take(function, 1):
        raise ConfigError(f"--authorize should name a function that takes a request, not {reference}.")
    return function


def _serve_on_stdio(service: Service) -> None:
    require_extra("mcp", "Serving MCP", "mcp")
    from coterie._server.mcp import serve_stdio

    asyncio.run(serve_stdio(service, JsonLinesStream(reserve_stdout())))


def _serve_on_http(
    service: Service,
    host: str,
    port: int,
    authorize: Authorize | None,
    origins: tuple[str, ...],
    *,
    no_key: bool,
) -> None:
    from coterie._http.access import Access, access_for_command
    from coterie._http.listening import bind, listen
    from coterie._server.app import App

    def announce() -> None:
        team = next(iter(service.teams)) if len(service.teams) == 1 else "TEAM"
        addresses = (
            f"Serving {', '.join(service.teams)}.\n"
            f"OpenAI clients: {address}/v1\n"
            f"AG-UI clients: {address}/agui/{team}\n"
            f"A2A clients: {address}/a2a/{team}\n"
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
        access = Access(is_left_to_app=True) if authorize else access_for_command(no_key=no_key)
        app = App(service, replace(access, origins=origins), authorize)
        suspend = service.active_runs.suspend
        asyncio.run(listen(app, socket, announce, on_stop=stop, life=app.lifespan(), before_stopping=suspend))


def _print_with_key(text: str, access: Access) -> None:
    if access.is_left_to_app:
        print_message(f"{text}\nKey: none, since the authorize function decides who is let in.")
    elif access.key is None:
        print_message(f"{text}\nKey: none, so any account on this machine can use the teams.")
    elif access.key_file is None:
        print_message(f"{text}\nKey: the one in COTERIE_API_KEY")
    else:
        print_secret(
            f"{text}\nKey: {access.key}\nIt is kept in {access.key_file}",
            instead=f"{text}\nKey: kept in {access.key_file}",
        )
