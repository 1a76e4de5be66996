"""What Coterie knows of one MCP server: how to reach it, and what it has written beside its answers."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from coterie._foundation.jsonvalue import digest, encode_json
from coterie._tools.mcp_file import ServerFile
from coterie._tools.mcp_secrets import public_label
from coterie._types.secret import Secret

# A server's last line on stderr is looked for in this many bytes at the end of its log.
_LOG_TAIL_BYTES = 2000

# The names of the tools that the user has listed, under the field of `MCP` that lists them.
NamedTools = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class ServerConfig:
    """How to reach a server. Most attributes are those fields of `MCP` that have the same names.

    `env` has only the names of variables, and `env_values` their values if those were given. With `file`, the
    texts are as that has them, with their `${...}`.
    """

    command: Sequence[str]
    url: str | None
    cwd: str | Path | None
    env: Sequence[str]
    api_key_env: str | None
    timeout: float
    env_values: Secret | None = None
    headers: Secret | None = None
    file: ServerFile | None = None
    env_file: str = ""

    @classmethod
    def listed_in(cls, path: Path, name: str | None, api_key_env: str | None, timeout: float) -> ServerConfig:
        """Return a server that a file lists. Raises `ConfigError`."""
        file = ServerFile(path.expanduser().absolute())
        listed = file.server(name)
        env = {name: value for name, value in listed.env.items() if value is not None}
        return cls(
            command=(listed.command, *listed.args) if listed.command else (),
            url=listed.url or None,
            cwd=str(file.project / file.fill(listed.cwd)) if listed.command else None,
            env=tuple(env),
            api_key_env=api_key_env,
            timeout=timeout,
            env_values=Secret(env),
            headers=Secret(listed.headers),
            file=file,
            env_file=listed.env_file,
        )

    def fill(self, text: str) -> str:
        return self.file.fill(text) if self.file else text

    @property
    def connection_key(self) -> Hashable:
        """Two entries for one server with other credentials must not share a connection."""
        return self.identity, self.env_values, self.headers

    @cached_property
    def identity(self) -> str:
        """A hash that tells this server from others. Stored steps hold it, so its form is fixed.

        It covers the names of variables and never their values, which may be secrets.
        """
        return digest(encode_json((self.command, self.url, self.cwd, list(self.env), self.api_key_env)))

    @property
    def label(self) -> str:
        """A short name without secrets, such as "python shop.py". It is fixed, as stored steps hold it."""
        return public_label(self.command, self.url)

    @property
    def variable_names(self) -> list[str]:
        """The environment variables that must be set before connecting."""
        names = [] if self.env_values else list(self.env)
        if self.api_key_env:
            names.append(self.api_key_env)
        return names


class ServerLog:
    """What a server's command has written that is not a part of the protocol.

    Attributes:
        stderr: The file that takes its standard error.
        last_noise: The last line on its standard output that was not a message.
    """

    def __init__(self) -> None:
        self.stderr: IO[str] = tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self.last_noise = ""
        self._passed_bytes = 0

    def pass_over(self) -> None:
        """Leave what it has written so far, such as its banner, out of `last_line`."""
        self._passed_bytes = self.stderr.seek(0, os.SEEK_END)
        self.last_noise = ""

    def last_line(self) -> str:
        """Return its last line on standard error or, if it wrote none there, on standard output."""
        size = self.stderr.seek(0, os.SEEK_END)
        self.stderr.seek(max(size - _LOG_TAIL_BYTES, self._passed_bytes))
        return self.stderr.read().strip().rpartition("\n")[2] or self.last_noise
