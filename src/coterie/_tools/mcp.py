"""`MCP`: the tools of a Model Context Protocol server."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.names import did_you_mean
from coterie._team.context import Context, frame_of
from coterie._team.toolset import Toolset
from coterie._types.builtin_steps import builtin_step
from coterie._types.function import inspect_function
from coterie._types.model import check_base_url
from coterie._types.tool import MAX_CHARS, Tool, tool

_FLAGS = ("untrusted", "sensitive", "approval", "idempotent")
_SOME = "True, false, or a list of the tools for which it holds"


class MCP(Toolset):
    """A server's tools, by `command` (stdio) or by `url` (HTTP). Needs the `mcp` extra.

    Each run connects when it first needs to, and disconnects when it stops. The list of tools is recorded,
    so a replay needs no server. One that cannot be reached fails the run, which can be resumed.
    """

    _positional = ("command",)
    _is_discovered = True

    command: str | Sequence[str] = Field(
        default=(), kw_only=False, description="A program and its arguments. No shell reads it."
    )
    url: str | None = Field(default=None, description="The address of a server that is running.")
    allow: Sequence[str] | None = Field(default=None, description="The only tools to offer; by default all.")
    env: Sequence[str] = Field(default=(), description="The names of variables to pass on to the command.")
    cwd: str | Path | None = Field(default=None, description="Where it starts; for a team file, beside it.")
    api_key_env: str | None = Field(default=None, description="The variable with a bearer token for `url`.")
    timeout: float = Field(default=60, gt=0, description="Seconds to connect and list, and for each call.")
    max_chars: int = Field(default=MAX_CHARS, gt=0, description="How much of a result a model is shown.")
    untrusted: bool | Sequence[str] = Field(default=True, description=f"They bring outside text. {_SOME}.")
    sensitive: bool | Sequence[str] = Field(default=True, description="They act. Written as `untrusted` is.")
    approval: bool | Sequence[str] = Field(default=False, description="A person must allow each call.")
    idempotent: bool | Sequence[str] = Field(default=False, description="A lost call may be made again.")

    def tool(self, name: str) -> Tool[..., Any]:
        """One of the server's tools, for team code: `await ctx.step(server.tool("add"), a=1, b=2)`."""
        if self.allow is not None and name not in self.allow:
            raise ConfigError(
                f"{name!r:.60} is not among the allowed tools. {did_you_mean(name, self.allow)}"
            )
        server = self._identity

        @builtin_step("efmCAh2jJ7p4", name=name, server=server)
        async def call(**arguments: Any) -> Any:
            from coterie._tools.mcp_client import connection

            return await connection(self, server).call(name, arguments, self._named)

        flags: Any = {flag: _holds(getattr(self, flag), name) for flag in _FLAGS}
        return tool(call, name=self.prefix + name, timeout=self.timeout, max_chars=self.max_chars, **flags)

    async def _discover(self, ctx: Context) -> Sequence[Callable[..., Any]]:
        server = self._identity

        @builtin_step("kVMYrbPsJRYi", server=server)
        async def list_tools() -> Any:
            from coterie._tools.mcp_client import connection

            return await connection(self, server).listed(self._named)

        step = inspect_function(tool(list_tools, idempotent=True))
        listed = await frame_of(ctx).step(step, {"server": self._label, **self._named}, list_tools)
        tools = []
        for name, (description, schema) in listed.items():
            if self.allow is None or name in self.allow:
                tools.append(tool(self.tool(name), description=description))
                tools[-1].schema = schema
        return tools

    @property
    def _named(self) -> dict[str, Sequence[str]]:
        """The fields that name tools. A misspelt name would leave its tool without its guard."""
        return {field: names for field, names in self if field in ("allow", *_FLAGS) and type(names) is tuple}

    @property
    def _label(self) -> str:
        """For messages and traces. An address's query and a command's options may hold secrets."""
        words = [
            Path(word).name for word in self.command[:3] if re.fullmatch(r"[\w@./\\:][\w@./\\: -]*", word)
        ]
        return self.url.partition("?")[0] if self.url else " ".join(words[:2])

    @property
    def _identity(self) -> str:
        """A hash that tells this server from others. Stored steps hold it, so its form is fixed.

        It covers the names of variables and never their values, which may be secrets.
        """
        variable_names = list(self.env)
        return digest(encode_json((self.command, self.url, self.cwd, variable_names, self.api_key_env)))

    @field_validator("command")
    @classmethod
    def _split(cls, command: str | Sequence[str]) -> tuple[str, ...]:
        if isinstance(command, str) and re.match(r"\s*https?://", command):
            raise ValueError("is an address. Give it as `url`.")
        if not isinstance(command, str):
            return tuple(command)
        words = shlex.shlex(command, posix=True)
        words.whitespace_split, words.commenters, words.escape = True, "", ""  # a backslash is part of a path
        return tuple(words)

    @field_validator("allow", "env", *_FLAGS, mode="wrap")
    @classmethod
    def _freeze(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        made = validate([given] if isinstance(given, str) else given)
        return made if isinstance(made, bool | None) else tuple(made)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url.")
        if self.api_key_env if self.command else self.env or self.cwd:
            raise ValueError("env and cwd serve a command, and api_key_env serves a url.")
        try:
            if self.url:
                check_base_url(self.url.partition("?")[0])
        except ValueError as error:
            raise ValueError(f"url {error}") from None
        # The value is not echoed: the likeliest mistake is to have pasted the secret itself.
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in (*self.env, self.api_key_env or "_")):
            raise ValueError("env and api_key_env take the names of environment variables, not values.")
        return self


def _holds(flag: bool | Sequence[str], name: str) -> bool:
    return flag if isinstance(flag, bool) else name in flag
