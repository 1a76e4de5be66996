"""One run's connection to an MCP server: listing its tools, calling them, and keeping a session that works.

This module loads the official SDK, which is an optional extra and is slow to load. So it is imported only
once a run connects.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from mcp import Client, MCPError
from mcp.types import INVALID_PARAMS, ElicitResult
from pydantic import ValidationError

from coterie._foundation.errors import ConfigError, StepError
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import redact, redact_words
from coterie._tools.mcp_calls import Calls
from coterie._tools.mcp_config import NamedTools, ServerConfig, ServerLog
from coterie._tools.mcp_errors import Fault, Problem
from coterie._tools.mcp_questions import Pause, Reply
from coterie._tools.mcp_resources import RESOURCE_TOOLS, call_resource_tool, has_resources
from coterie._tools.mcp_results import as_text, is_error, read_result
from coterie._tools.mcp_secrets import private_words
from coterie._tools.mcp_session import Session
from coterie._types.connection_lost import ConnectionLost

T = TypeVar("T")

# A server may list its tools on this many pages.
MAX_PAGES = 100
# An error quotes this much of what a server said or wrote.
_QUOTED_CHARS = 300
_FORGOTTEN_STATE = re.compile("request.?state", re.IGNORECASE)

# The description and the schema of each of a server's tools, by its name. Runs record it in this form.
ToolListing = dict[str, tuple[str, dict[str, Any]]]


class ToolError(Exception):
    """A server's tool failed, or the server turned the call away."""

    stored_as = "ToolError"


class Connection:
    """A run's use of one server. It opens a session when it needs one, and another if that one is lost."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._tool_names: list[str] = []
        self._sessions: list[Session] = []  # The last is the one in use. Others may still be shutting down.
        self._log = ServerLog()
        self._calls = Calls()
        self._resource_tools: set[str] = set()  # Those of its tools that stand for its resources.

    async def list_tools(self, named_tools: NamedTools) -> ToolListing:
        """Return the server's tools. Raise `ConfigError` if one of `named_tools` is not among them."""
        try:
            async with asyncio.timeout(self._server.timeout):
                listing = await self._request(self._list_with_resources)
        except TimeoutError:
            listing = Problem(Fault.UNAVAILABLE, f"did not list its tools within {self._server.timeout:g} s")
        if isinstance(listing, Problem):
            raise StepError(self._describe(listing))
        self._tool_names = list(listing)
        self._check_names(named_tools)
        return listing

    async def call_tool(self, name: str, arguments: dict[str, Any], named_tools: NamedTools) -> Any:
        """Call a tool, and return what `read_result` makes of its result, or a `Pause` for its questions."""
        if (named_tools or name in RESOURCE_TOOLS) and not self._tool_names:
            await self.list_tools(named_tools)
        self._check_names(named_tools)
        if name in self._resource_tools:
            return self._value_of(
                await self._request(lambda client: call_resource_tool(client, name, arguments))
            )
        return self._value_of(await self._call(name, arguments, ()))

    async def continue_call(self, name: str, pause: Pause, replies: Sequence[Reply]) -> Any:
        """Go on with a call, given all the replies that it has had. The last are to the forms of `pause`."""
        latest = replies[-len(pause.forms) :]
        if all(reply.form.key for reply in latest):
            responses = {reply.form.key: ElicitResult.model_validate(reply.to_json()) for reply in latest}
            result = await self._call(
                name, pause.arguments, (), input_responses=responses, request_state=pause.state
            )
            # A server may have been restarted meanwhile, and not know its own state. It then asks again.
            if not (isinstance(result, Problem) and _FORGOTTEN_STATE.search(result.quote)):
                return self._value_of(result)
        elif latest[0].content is None:  # To tell the server so, the tool would have to be run again.
            raise ToolError("It asked a question that the person declined, so it was ended part of the way.")
        return self._value_of(await self._call(name, pause.arguments, replies))

    async def _call(
        self, name: str, arguments: dict[str, Any], replies: Sequence[Reply], **progress: Any
    ) -> dict[str, Any] | Pause | Problem:
        with self._calls.begin(replies) as call:
            answer = await self._request(lambda client: client.call_tool(name, arguments, **progress))
        # The client's middleware has put the whole result in its structured content.
        result: dict[str, Any] | Problem = (
            answer if isinstance(answer, Problem) else answer.structured_content
        )
        has_stopped = result.fault is Fault.OWN_ERROR if isinstance(result, Problem) else is_error(result)
        if call.unanswered and has_stopped:
            return Pause(arguments=arguments, forms=call.unanswered, state=call.round.get("requestState"))
        return result

    async def _list_with_resources(self, client: Client) -> ToolListing | Problem:
        listing = (
            await _list_every_page(client)
            if client.server_capabilities.tools or not client.server_capabilities.resources
            else {}
        )
        if isinstance(listing, Problem) or not await has_resources(client):
            return listing
        self._resource_tools = RESOURCE_TOOLS.keys() - listing.keys()
        return listing | {name: each for name, each in RESOURCE_TOOLS.items() if name not in listing}

    def _value_of(self, result: dict[str, Any] | Pause | Problem) -> Any:
        if isinstance(result, Problem):
            raise self._call_error(result)
        if isinstance(result, Pause):
            return result.as_result()
        value = read_result(result)
        if is_error(result):
            raise ToolError(as_text(value) or "The server gave no reason.")
        return value

    async def close(self) -> None:
        """End every session, and wait until any process that it started has gone."""
        for session in self._sessions:
            session.end()
        try:
            # Unlike `gather`, `wait` lets a session go on stopping its process if this task is cancelled.
            if self._sessions:
                await asyncio.wait([session.task for session in self._sessions])
        finally:
            self._log.stderr.close()

    def _check_names(self, named_tools: NamedTools) -> None:
        """Raise `ConfigError` for an unknown name, since a misspelt one would leave its tool unguarded."""
        for field, names in named_tools.items():
            unknown_names = set(names).difference(self._tool_names)
            if unknown_names:
                name = min(unknown_names)
                hint = did_you_mean(name, self._tool_names)
                raise ConfigError(f"{field}: {self._server.label} has no tool {name!r}. {hint}")

    # Keeping a session that works

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T | Problem:
        """Call `send` with a connected client. If its session has expired, try once more in a new one."""
        if self._sessions:
            await self._sessions[-1].end_if_stuck()
        answer = await self._usable_session().request(send)
        if isinstance(answer, Problem) and answer.fault is Fault.SESSION_EXPIRED:
            answer = await self._usable_session().request(send)
        return answer

    def _usable_session(self) -> Session:
        if not self._sessions or not self._sessions[-1].is_usable:
            self._sessions.append(Session(self._server, self._log, self._calls))
        return self._sessions[-1]

    # Errors

    def _call_error(self, problem: Problem) -> Exception:
        match problem.fault:
            case Fault.OWN_ERROR:
                return ToolError(problem.quote)
            case Fault.NO_ANSWER | Fault.DISCONNECTED:
                problem = problem._replace(advice="The call may have taken effect.")
                return ConnectionLost(self._describe(problem))
            case Fault.REFUSED | Fault.SESSION_EXPIRED:
                return ToolError(self._describe(problem))
            case Fault.UNAVAILABLE:
                return StepError(self._describe(problem))

    def _describe(self, problem: Problem) -> str:
        """Return a message that names the server, and quotes the last line that its command wrote."""
        message = f"The MCP server {self._server.label} {problem.summary}"
        # Each cut comes last, since a part of a secret would not be recognised.
        quote = " ".join(self._without_secrets(problem.quote).split())[:_QUOTED_CHARS].rstrip(".")
        last_line = self._without_secrets(self._log.last_line())[-_QUOTED_CHARS:]
        if quote:
            message += f": {quote}"
        message += "."
        if problem.advice:
            message += f" {problem.advice}"
        if last_line:
            message += f" It last wrote: {last_line}"
        return message

    def _without_secrets(self, text: str) -> str:
        """Return a text that may quote the server's command or address, without their secrets."""
        return redact_words(redact(text), private_words(self._server.command, self._server.url))


async def _list_every_page(client: Client) -> ToolListing | Problem:
    listing: ToolListing = {}
    cursor = None
    used_cursors: set[str | None] = set()
    for _ in range(MAX_PAGES):
        used_cursors.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except ValidationError as error:
            details = error.errors()[0]
            place = ".".join(map(str, details["loc"]))
            reason = f"{place}: {details['msg']}"
            return Problem(Fault.UNAVAILABLE, "gave a list of tools that is not valid", reason)
        except MCPError as error:
            # An empty cursor is a valid one, but some servers mean the end by it, and refuse to be sent it.
            if cursor == "" and error.code == INVALID_PARAMS:
                return listing
            raise
        has_new_tools = any(tool.name not in listing for tool in page.tools)
        for tool in page.tools:
            listing[tool.name] = (tool.description or "", tool.input_schema)
        cursor = page.next_cursor
        if cursor is None or (cursor in used_cursors and not has_new_tools):
            return listing
    return Problem(Fault.UNAVAILABLE, f"lists its tools on more than {MAX_PAGES} pages")
