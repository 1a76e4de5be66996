"""`coterie mcp`: sign in to an MCP server, or out of it."""

from __future__ import annotations

import asyncio
import webbrowser
from typing import Annotated, Literal

import typer

from coterie._cli.output import print_message
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._tools.mcp_secrets import public_label
from coterie._types.model import is_http_url


def mcp(
    action: Annotated[Literal["login", "logout"], typer.Argument(metavar="ACTION", help="login or logout.")],
    url: Annotated[
        str, typer.Argument(metavar="URL", help="The server's address, just as your team has it.")
    ],
) -> None:
    """Sign in to an MCP server in your browser, or sign out.

    The tokens are kept in your configuration folder, for all of your runs on this machine.
    """
    require_extra("mcp", "Signing in to an MCP server", "mcp")
    from coterie._tools.mcp_login import log_in, log_out

    if not is_http_url(url):
        raise ConfigError("Give the server's address, such as https://example.com/mcp.")
    server = public_label((), url)
    if action == "login":
        asyncio.run(log_in(url, _open_in_browser))
        print_message(f"You are signed in to {server}.")
    elif asyncio.run(log_out(url)):
        print_message(f"You are signed out of {server}.")
    else:
        print_message(f"You were not signed in to {server}.")


async def _open_in_browser(url: str) -> None:
    print_message(f"If no browser opens, open this address on this machine: {url}")
    # A browser in the terminal does not return until it is closed, and the SDK must answer it meanwhile.
    asyncio.get_running_loop().run_in_executor(None, webbrowser.open, url)
