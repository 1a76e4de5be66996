"""Reading a server from the JSON file in which a desktop client or an editor lists its MCP servers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from coterie._foundation.credentials import kind_of_name
from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import describe_validation_error
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import register_secret
from coterie._foundation.textfile import MIB, read_text

MAX_BYTES = MIB
_VARIABLE = re.compile(r"\$\{(?P<kind>env:|input:)?(?P<name>[\w./-]+?)(?::-(?P<default>[^{}]*))?\}")
_EDITORS_FOLDERS = (".vscode", ".cursor")


class ListedServer(BaseModel):
    """One server's entry. Its `${...}` are filled only when it is started, so that none is ever stored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str | None] = {}
    env_file: str = Field(default="", validation_alias="envFile")
    cwd: str = "."
    url: str = Field(default="", validation_alias=AliasChoices("url", "serverUrl"))
    headers: dict[str, str] = {}


@dataclass(frozen=True)
class ServerFile:
    """A file of servers."""

    path: Path

    @property
    def project(self) -> Path:
        """The folder that its paths are relative to. An editor keeps the file in a folder within that."""
        folder = self.path.parent
        return folder.parent if folder.name in _EDITORS_FOLDERS else folder

    def server(self, name: str | None) -> ListedServer:
        """Return a server, whose name may be left out if it is the only one. Raises `ConfigError`."""
        servers = self._servers()
        if name is None and len(servers) == 1:
            [name] = servers
        if name is None:
            raise ConfigError(f"{self.path.name} has {', '.join(servers)}. Say which with `server`.")
        if name not in servers:
            raise ConfigError(f"{self.path.name} has no server {name!r:.60}. {did_you_mean(name, servers)}")
        try:
            server = ListedServer.model_validate(servers[name])
        except ValidationError as error:
            raise ConfigError(f"{self.path.name}: {name}: {describe_validation_error(error)}.") from None
        if bool(server.command) == bool(server.url):
            raise ConfigError(f"{self.path.name}: {name} should have either a command or a url.")
        if server.type == "sse":
            raise ConfigError(
                f"{self.path.name}: {name} uses MCP's old transport, sse. Give its address for streamable "
                "HTTP, which often ends in /mcp, with the type http."
            )
        return server

    @cached_property
    def _document(self) -> Any:
        require_extra("mcp", "A file of MCP servers", "json5")
        import json5  # Editors allow comments and trailing commas.

        try:
            return json5.loads(read_text(self.path, MAX_BYTES))
        except (ValueError, RecursionError) as error:
            place = re.search(r":(\d+) ", str(error))
            raise ConfigError(
                f"{self.path.name}:{place[1] if place else 1}: this is not valid JSON."
            ) from None

    def _servers(self) -> dict[str, Any]:
        match self._document:
            case (
                {"mcpServers": dict(servers)}
                | {"servers": dict(servers)}
                | {"mcp": {"servers": dict(servers)}}
            ) if servers:
                return servers
        raise ConfigError(f'{self.path.name} lists no server, under "mcpServers" or "servers".')

    def fill(self, text: str) -> str:
        """Return a text with its variables filled. An editor's `${input:api-key}` is read from API_KEY."""
        return _VARIABLE.sub(self._value_of, text)

    def read_env_file(self, name: str) -> dict[str, str]:
        path = self.project / self.fill(name)
        if not path.is_file():
            raise ConfigError(f"{self.path.name} names the envFile {path}, which is missing.")
        return {name: value for name, value in dotenv_values(path).items() if value is not None}

    def _value_of(self, variable: re.Match[str]) -> str:
        name = variable["name"]
        places = {
            "workspaceFolder": str(self.project),
            "workspaceFolderBasename": self.project.name,
            "userHome": str(Path.home()),
            "pathSeparator": "/",
            "/": "/",
        }
        if not variable["kind"] and name in places:
            return places[name]
        is_password = False
        if variable["kind"] == "input:":
            inputs = self._document.get("inputs") or ()
            is_password = any(
                isinstance(each, dict) and each.get("id") == name and each.get("password") for each in inputs
            )
            name = re.sub(r"\W", "_", name).upper()
        value = read_setting(name)
        if not value and variable["default"] is None:
            raise ConfigError(
                f"{self.path.name} needs {name}, which is not set, in the environment or in .env"
            )
        if value and (is_password or kind_of_name(name, value)):
            register_secret(value)
        return value or variable["default"]
