"""The headers and the variables that an MCP server is given. Their secrets are redacted from then on."""

from __future__ import annotations

from typing import Any

import httpx2

from coterie._foundation.callbacks import call_sync_or_async
from coterie._foundation.credentials import is_secret_header, secrets_in_setting
from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import (
    SECRET_NAME,
    read_key,
    register_found,
    register_secret,
    register_token,
)
from coterie._tools.mcp_config import ServerConfig
from coterie._types.secret import FromVariables, check_header_value


async def headers_for(server: ServerConfig) -> dict[str, str]:
    headers = {}
    for name, given in server.headers.source.items() if server.headers else ():
        value = await call_sync_or_async(given) if callable(given) else _filled(server, given)
        try:
            headers[name] = check_header_value(value)
        except ValueError as error:
            raise ConfigError(f"The header {name} {error}") from None
        if is_secret_header(name):
            register_secret(headers[name].rpartition(" ")[2])
    key = read_key(server.api_key_env) if server.api_key_env else None
    return {**headers, "Authorization": f"Bearer {key}"} if key else headers


async def note_token(request: httpx2.Request) -> None:
    """The token of a sign-in changes whenever it is refreshed, so each request is looked at."""
    token = request.headers.get("authorization", "").rpartition(" ")[2]
    if token:
        register_token(token)


def environment_for(server: ServerConfig) -> dict[str, str]:
    env = server.file.read_env_file(server.env_file) if server.file and server.env_file else {}
    for name in server.env:
        env[name] = (
            _filled(server, server.env_values.source[name]) if server.env_values else read_setting(name)
        )
    for name, value in env.items():
        register_found(secrets_in_setting(name, value))
        if SECRET_NAME.search(name):
            register_secret(value)
    return env


def _filled(server: ServerConfig, given: Any) -> str:
    return given.fill() if isinstance(given, FromVariables) else server.fill(given)
