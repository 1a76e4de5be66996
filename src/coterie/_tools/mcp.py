"""`MCP`: the tools of a Model Context Protocol server. `mcp_client` does the talking to it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, field_validator, model_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import register_found
from coterie._team.context import Context, frame_of
from coterie._team.step_resources import current_resources
from coterie._team.toolset import Toolset
from coterie._tools.mcp_config import NamedTools, ServerConfig
from coterie._tools.mcp_secrets import certain_secrets, format_1_label
from coterie._types.builtin_steps import builtin_step
from coterie._types.function import inspect_function
from coterie._types.model import check_base_url
from coterie._types.tool import MAX_CHARS, Tool, tool

if TYPE_CHECKING:
    from coterie._tools.mcp_client import Connection

# These fields set a flag of `tool`, for all of the server's tools or for those that they list.
_FLAG_FIELDS = ("untrusted", "sensitive", "approval", "idempotent")


class MCP(Toolset):
    """The tools of a Model Context Protocol server. It needs the `mcp` extra.

    Give either a `command`, which Coterie starts and talks to over stdio, or the `url` of an HTTP server.
    Each run connects when it first needs to, and disconnects when it stops. The list of tools is recorded, so
    a replay needs no server. A server that cannot be reached fails the run, which can be resumed.

    `untrusted`, `sensitive`, `approval` and `idempotent` are the flags of `tool`. Each takes True, False, or
    the names of the tools for which it holds. Names are the server's own, without any `prefix`.

    Args:
        command: A program and its arguments, as one text or as a list. No shell reads it.
        url: The address of a server that is running.
        allow: The names of the only tools to offer. By default all are offered.
        env: The names of environment variables to pass on to the command.
        cwd: The folder in which the command starts.
        api_key_env: The name of the environment variable that holds a bearer token for `url`.
        timeout: The most seconds for connecting and listing the tools, and for each call.
        max_chars: How many characters of a result a model is shown.
        untrusted: Which tools bring text from outside. By default all do.
        sensitive: Which tools need approval once the run has read untrusted text. By default all do.
        approval: Which tools need a person's approval for every call. By default none do.
        idempotent: Which tools may be called again, unasked, if a result was lost. By default none may.
        prefix: A text to put before the tools' names, to tell two servers' tools apart.

    Raises:
        ConfigError: If both or neither of `command` and `url` are given, a field belongs with the other of
            the two, or `env` or `api_key_env` holds something that is not a variable's name.

    Example:
        ```python
        from coterie import MCP, Agent

        shop = MCP("python shop_server.py", allow=["stock", "refund"], approval=["refund"])
        clerk = Agent("clerk", "Help with orders.", tools=[shop])
        ```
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
    untrusted: bool | Sequence[str] = Field(
        default=True,
        description="They bring outside text. True, false, or a list of the tools for which it holds.",
    )
    sensitive: bool | Sequence[str] = Field(default=True, description="They act. Written as `untrusted` is.")
    approval: bool | Sequence[str] = Field(default=False, description="A person must allow each call.")
    idempotent: bool | Sequence[str] = Field(default=False, description="A lost call may be made again.")

    def tool(self, name: str) -> Tool[..., Any]:
        """Return one of the server's tools, for team code to call as a step.

        Args:
            name: The server's own name for the tool.

        Returns:
            A tool that takes its arguments by keyword. Its result is the server's text, or the server's
            structured content if there is no text. Structured content that says more than the text follows
            it as a line of JSON. Nothing connects until the tool is called.

        Raises:
            ConfigError: If `allow` leaves this tool out.

        Example:
            ```python
            from coterie import MCP, Context

            stock = MCP("python shop_server.py").tool("stock")


            async def check_stock(ctx: Context, item: str) -> str:
                return await ctx.step(stock, item=item)
            ```
        """
        if not self._allows(name):
            hint = did_you_mean(name, self.allow or ())
            raise ConfigError(f"{name!r:.60} is not among the allowed tools. {hint}")
        server = self._server

        # This function has no docstring, since a model would be sent one as the tool's description.
        @builtin_step("efmCAh2jJ7p4", name=name, server=server.identity)
        async def call(**arguments: Any) -> Any:
            return await _connection_to(server).call_tool(name, arguments, self._named_tools)

        return tool(
            call,
            name=self.prefix + name,
            timeout=self.timeout,
            max_chars=self.max_chars,
            untrusted=_applies_to(self.untrusted, name),
            sensitive=_applies_to(self.sensitive, name),
            approval=_applies_to(self.approval, name),
            idempotent=_applies_to(self.idempotent, name),
        )

    async def _discover(self, ctx: Context) -> Sequence[Callable[..., Any]]:
        """Ask the server for its tools, in a recorded step, and return those that are allowed."""
        server = self._server
        named_tools = self._named_tools

        @builtin_step("kVMYrbPsJRYi", server=server.identity)
        async def list_tools() -> Any:
            return await _connection_to(server).list_tools(named_tools)

        step = inspect_function(tool(list_tools, idempotent=True))
        frame = frame_of(ctx)
        label = server.label
        if frame.run_state.defaults.labels_servers_by_command:
            label = format_1_label(self.command, self.url)
        recorded_arguments = {"server": label, **named_tools}
        listing = await frame.step(step, recorded_arguments, list_tools)

        tools = []
        for name, (description, schema) in listing.items():
            if self._allows(name):
                server_tool = tool(self.tool(name), description=description)
                server_tool.schema = schema
                tools.append(server_tool)
        return tools

    def _allows(self, name: str) -> bool:
        return self.allow is None or name in self.allow

    @property
    def _server(self) -> ServerConfig:
        return ServerConfig(
            command=self.command,
            url=self.url,
            cwd=self.cwd,
            env=self.env,
            api_key_env=self.api_key_env,
            timeout=self.timeout,
        )

    @property
    def _named_tools(self) -> NamedTools:
        """The fields that list tools by name, for checking against the tools that the server has."""
        named_tools = {}
        for field in ("allow", *_FLAG_FIELDS):
            value = getattr(self, field)
            if isinstance(value, tuple):
                named_tools[field] = value
        return named_tools

    # Checking the fields

    @field_validator("command")
    @classmethod
    def _split_command(cls, command: str | Sequence[str]) -> tuple[str, ...]:
        """Return a command as its words. In a text, quotes keep the words between them together."""
        if not isinstance(command, str):
            return tuple(command)
        if re.match(r"\s*https?://", command):
            raise ValueError("is an address. Give it as `url`.")
        lexer = shlex.shlex(command, posix=True)
        lexer.whitespace_split = True
        lexer.commenters = ""
        lexer.escape = ""  # A backslash is part of a Windows path.
        return tuple(lexer)

    @field_validator("allow", "env", *_FLAG_FIELDS, mode="wrap")
    @classmethod
    def _names_as_tuple(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        """Return one name, or a list of names, as a tuple. True, False and None stay as they are."""
        if isinstance(value, str):
            value = [value]
        value = validate(value)
        if isinstance(value, bool | None):
            return value
        return tuple(value)

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url.")
        has_command_fields = self.env or self.cwd
        if (self.url and has_command_fields) or (self.command and self.api_key_env):
            raise ValueError("env and cwd serve a command, and api_key_env serves a url.")
        if self.url:
            try:
                check_base_url(self.url.partition("?")[0])
            except ValueError as error:
                raise ValueError(f"url {error}") from None
        for name in self._server.variable_names:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                # The value is not echoed, since the likeliest mistake is to have pasted the secret itself.
                raise ValueError("env and api_key_env take the names of environment variables, not values.")
        register_found(certain_secrets(self.command, self.url))
        return self


def _connection_to(server: ServerConfig) -> Connection:
    """Return the current run's connection to a server. It is closed when the run ends or pauses."""
    require_extra("mcp", "An MCP server", "mcp")
    from coterie._tools.mcp_client import Connection

    resources = current_resources.get()
    if resources is None:
        raise ConfigError("An MCP tool runs within a run: give it to an agent, or to ctx.step.")
    connection: Connection | None = resources.opened.get(server.identity)
    if connection is None:
        connection = Connection(server)
        resources.opened[server.identity] = connection
        resources.cleanup.push_async_callback(connection.close)
    return connection


def _applies_to(flag: bool | Sequence[str], tool_name: str) -> bool:
    """Return whether a flag, which is a boolean or a list of tools' names, holds for one tool."""
    if isinstance(flag, bool):
        return flag
    return tool_name in flag
