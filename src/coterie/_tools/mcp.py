"""`MCP`: the tools of a Model Context Protocol server. `mcp_client` does the talking to it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, SecretStr, field_serializer, field_validator, model_validator

from coterie._foundation.errors import ConfigError, StepError
from coterie._foundation.extras import require_extra
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import register_found
from coterie._team.context import Context, frame_of
from coterie._team.frame import Frame
from coterie._team.step_resources import current_resources
from coterie._team.toolset import Toolset
from coterie._tools.mcp_config import NamedTools, ServerConfig
from coterie._tools.mcp_questions import Pause, Reply, ask_person
from coterie._tools.mcp_secrets import certain_secrets, format_1_label
from coterie._types.builtin_steps import builtin_step
from coterie._types.effects import Step
from coterie._types.events import StepEnded
from coterie._types.function import inspect_function
from coterie._types.model import check_base_url
from coterie._types.secret import FromVariables, OrFunction, Secret, check_headers
from coterie._types.tool import MAX_CHARS, Tool, tool

if TYPE_CHECKING:
    from coterie._tools.mcp_client import Connection

# These fields set a flag of `tool`, for all of the server's tools or for those that they list.
_FLAG_FIELDS = ("untrusted", "sensitive", "approval", "idempotent")
# One call of a tool may ask this many.
MAX_QUESTIONS = 20


class MCP(Toolset):
    """The tools of a Model Context Protocol server. It needs the `mcp` extra.

    Give either a `command`, which Coterie starts and talks to over stdio, the `url` of an HTTP server, or a
    `config` file that has one of them. A server's questions become the run's, and its resources are offered
    as the tools `list_resources` and `read_resource`.

    Each run connects when it first needs to, and disconnects when it stops. The list of tools is recorded, so
    a replay needs no server. A server that cannot be reached fails the run, which can be resumed.

    `untrusted`, `sensitive`, `approval` and `idempotent` are the flags of `tool`. Each takes True, False, or
    the names of the tools for which it holds. Names are the server's own, without any `prefix`.

    Args:
        command: A program and its arguments, as one text or as a list. No shell reads it.
        args: Further arguments for the command.
        url: The address of a server that is running.
        config: The JSON file in which Claude Desktop, Cursor or VS Code lists its servers.
        server: Which of those to use, if the file has several.
        allow: The names of the only tools to offer. By default all are offered.
        env: The names of environment variables to pass on to the command, or a mapping of names to values.
        headers: Headers for each request to `url`. Their values, like those of `env`, are never stored.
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
        ConfigError: Unless just one of `command`, `url` and `config` is given. If a field belongs with
            another of them, `env` or `api_key_env` has something that is not a variable's name, or `config`
            lacks the server.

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
    args: Sequence[str] = Field(default=(), description="Further arguments for the command.")
    config: str | Path | None = Field(
        default=None, description="A desktop client's or an editor's JSON file."
    )
    server: str | None = Field(default=None, description="Which of the servers in `config`.")
    url: str | None = Field(default=None, description="The address of a server that is running.")
    allow: Sequence[str] | None = Field(default=None, description="The only tools to offer; by default all.")
    env: Sequence[str] | Mapping[str, str] | Secret = Field(
        default=(), description="The names of variables to pass on to the command, or names with values."
    )
    headers: Mapping[str, OrFunction[str] | SecretStr] | Secret | None = Field(
        default=None, description="Headers for each request to `url`. Their values are never stored."
    )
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

        call.toolset = self  # type: ignore[attr-defined]  # So `_perform_step` has its say.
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
            label = format_1_label(server.command, server.url)
        recorded_arguments = {"server": label, **named_tools}
        listing = await frame.step(step, recorded_arguments, list_tools)

        tools = []
        for name, (description, schema) in listing.items():
            if self._allows(name):
                server_tool = tool(self.tool(name), description=description)
                server_tool.schema = schema
                tools.append(server_tool)
        return tools

    async def _perform_step(self, frame: Frame, step: Step) -> StepEnded:
        """Call a tool. While its server has questions, ask a person, and go on with the answers."""
        first = outcome = await frame.perform_effect(step)
        replies: list[Reply] = []
        while pause := Pause.within(outcome.result):
            if len(replies) >= MAX_QUESTIONS:
                raise StepError(f"{step.function.name} asked over {MAX_QUESTIONS} questions.", path=step.path)
            replies = replies + [await ask_person(frame, step.function.name, form) for form in pause.forms]
            outcome = await frame.perform_effect(self._next_step(frame, step, pause, replies))
        return outcome if outcome is first else replace(outcome, changes=first.changes)

    def _next_step(self, frame: Frame, first: Step, pause: Pause, replies: list[Reply]) -> Step:
        """Return the step that continues a call. It needs no approval, since the call has had that."""
        server = self._server
        name = first.function.name.removeprefix(self.prefix)

        @builtin_step("mcp-answers-1", name=name, server=server.identity)
        async def go_on() -> Any:
            return await _connection_to(server).continue_call(name, pause, replies)

        flags: dict[str, Any] = {
            "untrusted": first.function.untrusted,
            "idempotent": first.function.idempotent,
        }
        function = inspect_function(tool(go_on, name=first.function.name, **flags))
        answers = [reply.content for reply in replies]
        step = frame.new_step(function, {"arguments": pause.arguments, "answers": answers}, go_on)
        step.timeout = self.timeout
        step.is_tool = True
        return step

    def _allows(self, name: str) -> bool:
        return self.allow is None or name in self.allow

    @property
    def _words(self) -> tuple[str, ...]:
        """The command with all its arguments."""
        return (*self.command, *self.args)

    @cached_property
    def _server(self) -> ServerConfig:
        if self.config:
            return ServerConfig.listed_in(Path(self.config), self.server, self.api_key_env, self.timeout)
        values = self.env if isinstance(self.env, Secret) else None
        return ServerConfig(
            command=self._words,
            url=self.url,
            cwd=self.cwd,
            env=tuple(values.source if values else self.env),  # type: ignore[arg-type]
            api_key_env=self.api_key_env,
            timeout=self.timeout,
            env_values=values,
            headers=self.headers if isinstance(self.headers, Secret) else None,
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

    @field_validator("env", mode="plain", json_schema_input_type=list[str] | dict[str, str])
    @classmethod
    def _check_env(cls, env: Any) -> tuple[str, ...] | Secret:
        if isinstance(env, Secret):
            return env
        if isinstance(env, Mapping):
            if not all(isinstance(value, str | FromVariables) for value in env.values()):
                raise ValueError("should map the names of variables to texts.")
            return Secret(dict(env))
        names = [env] if isinstance(env, str) else env
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise ValueError("should be the names of variables, or a mapping of names to values.")
        return tuple(names)

    @field_validator("headers", mode="plain", json_schema_input_type=dict[str, str])
    @classmethod
    def _check_headers(cls, headers: Any) -> Secret | None:
        if headers is None or isinstance(headers, Secret):
            return headers
        return Secret(check_headers(headers, allows_functions=True))

    @field_serializer("env", "headers", when_used="json-unless-none")
    def _hide_secret(self, value: Any) -> Any:
        return repr(value) if isinstance(value, Secret) else value

    @field_validator("allow", *_FLAG_FIELDS, mode="wrap")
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
        if sum(map(bool, (self.command, self.url, self.config))) != 1:
            raise ValueError("give either a command or a url, or else a config file.")
        if self.server and not self.config:
            raise ValueError("server names one of the servers in a config file, so give config too.")
        has_command_fields = self.env or self.cwd or self.args
        if self.config and (has_command_fields or self.headers):
            raise ValueError("with config, the file has the server's args, env, cwd and headers.")
        if (self.url and has_command_fields) or (self.command and (self.api_key_env or self.headers)):
            raise ValueError("args, env and cwd serve a command, and api_key_env and headers serve a url.")
        try:
            server = self._server
        except ConfigError as error:
            raise ValueError(error.message) from None
        if self.url:
            try:
                check_base_url(self.url.partition("?")[0])
            except ValueError as error:
                raise ValueError(f"url {error}") from None
        for name in [] if self.config else [*server.env, *filter(None, [self.api_key_env])]:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                # The value is not echoed, since the likeliest mistake is to have pasted the secret itself.
                raise ValueError("env and api_key_env take the names of environment variables, not values.")
        register_found(certain_secrets(server.command, server.url))
        return self


def _connection_to(server: ServerConfig) -> Connection:
    """Return the current run's connection to a server. It is closed when the run ends or pauses."""
    require_extra("mcp", "An MCP server", "mcp")
    from coterie._tools.mcp_client import Connection

    resources = current_resources.get()
    if resources is None:
        raise ConfigError("An MCP tool runs within a run: give it to an agent, or to ctx.step.")
    connection: Connection | None = resources.opened.get(server.connection_key)
    if connection is None:
        connection = Connection(server)
        resources.opened[server.connection_key] = connection
        resources.cleanup.push_async_callback(connection.close)
    return connection


def _applies_to(flag: bool | Sequence[str], tool_name: str) -> bool:
    """Return whether a flag, which is a boolean or a list of tools' names, holds for one tool."""
    if isinstance(flag, bool):
        return flag
    return tool_name in flag
