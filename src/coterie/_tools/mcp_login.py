"""Signing in to an MCP server by OAuth. The SDK does the flow, and refreshes the tokens that it has kept."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    BrowserAuth,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    UserAuth,
)

from coterie._foundation.config_folder import config_folder
from coterie._foundation.environment import NETWORK_VARIABLES, dotenv_exported
from coterie._foundation.errors import ConfigError
from coterie._foundation.private_files import PRIVATE_FOLDER
from coterie._tools.mcp_secrets import public_label

_CLIENT_NAME = "Coterie"
_LOCAL_USER = "local"  # The SDK keeps a browser's sign-in under this name.
_TIMEOUT = 30.0


async def log_in(url: str, open_url: Callable[[str], Awaitable[object]]) -> None:
    """Have the user sign in at the address that `open_url` is given. Raises `ConfigError`."""
    _folder().parent.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    auth = BrowserAuth(_CLIENT_NAME, store=_store(), open_url=open_url, http_client_factory=_http_client)
    try:
        await auth.for_server(url).authorize()
    except PreRegistrationRequiredError:
        raise ConfigError(
            f"{public_label((), url)} offers no sign-in for which a client can register itself. Get a token "
            "from its owner, and name the token's variable in `api_key_env`."
        ) from None
    except (OAuthError, ValueError) as error:
        raise ConfigError(f"The sign-in to {public_label((), url)} failed: {error}") from None


async def log_out(url: str) -> bool:
    """Forget and revoke the tokens for a server, and return whether there were any."""
    auth = await stored_login(url)
    if auth:
        await auth.delete_tokens()
    return auth is not None


async def stored_login(url: str) -> UserAuth | None:
    """Return what signs the requests to a server, if the user has signed in to it. It opens no browser."""
    if not _folder().exists():
        return None
    app = OAuthApp(_CLIENT_NAME, store=_store(), http_client_factory=_http_client)
    try:
        auth = app.auth(url, user_id=_LOCAL_USER)
    except ValueError:  # Nobody can sign in to such an address, as when it is plain HTTP to another machine.
        return None
    return None if (await auth.status()).state == "not_authorized" else auth


def _folder() -> Path:
    return config_folder() / "mcp"


def _store() -> FileOAuthStore:
    return FileOAuthStore(_folder(), encryption_key=None)


def _http_client() -> httpx2.AsyncClient:
    with dotenv_exported(*NETWORK_VARIABLES):
        return httpx2.AsyncClient(timeout=_TIMEOUT)
