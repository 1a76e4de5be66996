"""Telling why a request to an MCP server failed, and whether the server may have acted on it all the same."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

import httpx2
from mcp import MCPError
from mcp.client.oauth import OAuthError, OAuthUnavailableError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, PARSE_ERROR, JSONRPCError

# The protocol asks for 404 when a session has ended, but many servers answer 400 with words like these.
_NO_SUCH_SESSION = re.compile(
    r"(valid|unknown|expired) session|session( id)? (not found|(has )?expired)|server not initialized",
    re.IGNORECASE,
)
# A proxy passes on these errors of its own MCP client, when the server behind it has given no answer.
_PROXY_HAD_NO_ANSWER = re.compile(r"(MCP error -\d+: )?(Connection closed|Request ('\S+' )?timed out)")
# The SDK says this of an answer that holds half of a surrogate pair. It hands over nothing of that answer.
_BROKEN_TEXT = re.compile(r"undecodable text|surrogate in hex escape|end of hex escape")
# With these statuses a server or a gateway turns a request away. Any other 5xx may come after the tool ran.
_TURNED_AWAY_STATUSES = (501, 503)
# Envoy answers 503 with these words when it has passed a request on, and has then lost the connection.
_GATEWAY_LOST_CONNECTION = "reset reason: connection termination"
_HOW_TO_SIGN_IN = "For a sign-in, run `coterie mcp login` with its address."
_MCP_MEDIA_TYPES = ("application/json", "text/event-stream")


class Fault(Enum):
    """What a failed request means for the caller."""

    OWN_ERROR = auto()
    """The server answered with an error of its own."""
    UNAVAILABLE = auto()
    """The server cannot be reached or used, so no tool was called."""
    REFUSED = auto()
    """The request was turned away with an HTTP status."""
    SESSION_EXPIRED = auto()
    """The request was turned away, and may be sent again in a new session."""
    NO_ANSWER = auto()
    """The server may have acted on the request."""
    DISCONNECTED = auto()
    """The server may have acted on the request, and the session is of no more use."""


class Problem(NamedTuple):
    """Why a request failed."""

    fault: Fault
    summary: str
    """The rest of a sentence that begins with the server's name."""
    quote: str = ""
    """What the server or the SDK said. It may hold secrets."""
    advice: str = ""


def diagnose(error: MCPError, response: httpx2.Response | None) -> Problem:
    """Return what an error of the SDK means. `response` is the request's HTTP response, if it had one."""
    if isinstance(error, ConnectionClosedError):
        # After a response has begun, a refused connection is only the SDK's attempt to resume it.
        if response is None and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return Problem(Fault.UNAVAILABLE, "could not be reached", str(error.__cause__))
        return Problem(Fault.DISCONNECTED, "went away before it answered")
    if response is not None and not response.is_success:
        return _diagnose_status(error, response)
    if error.code == PARSE_ERROR and _BROKEN_TEXT.search(error.message):
        summary = "answered, but its text cannot be read, since it holds half of a character such as an emoji"
        return Problem(Fault.NO_ANSWER, summary)
    if error.code == PARSE_ERROR:
        return Problem(Fault.NO_ANSWER, "gave an answer that is not valid JSON-RPC")
    if response is not None and (response.status_code == 202 or not _has_type(response, _MCP_MEDIA_TYPES)):
        return Problem(Fault.NO_ANSWER, "gave an answer that is not MCP", error.message)
    if _PROXY_HAD_NO_ANSWER.fullmatch(error.message):
        return Problem(Fault.NO_ANSWER, "had no answer from the server behind it", error.message)
    return Problem(Fault.OWN_ERROR, "answered with an error", error.message)


def sign_in_problem(error: OAuthError) -> Problem:
    advice = "" if isinstance(error, OAuthUnavailableError) else "Sign in again with `coterie mcp login`."
    return Problem(Fault.UNAVAILABLE, "could not be used with your sign-in", str(error), advice)


def _diagnose_status(error: MCPError, response: httpx2.Response) -> Problem:
    status = response.status_code
    summary = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    is_own_error = _holds_jsonrpc_error(response)
    if is_own_error or status < 400:  # The SDK's message about a redirect says where it leads.
        quote = error.message
    elif _has_type(response, ("text/html",)):
        quote = ""
    else:
        quote = response.text

    if status == 400 and error.code == INVALID_PARAMS:  # This is a tool's complaint about its arguments.
        return Problem(Fault.OWN_ERROR, summary, quote)

    had_session = "mcp-session-id" in response.request.headers
    rejects_session = status == 400 and _NO_SUCH_SESSION.search(quote)
    if isinstance(error, SessionNotFoundError) or (had_session and rejects_session):
        return Problem(Fault.SESSION_EXPIRED, summary, quote)

    if status == 500 and is_own_error:
        may_have_acted = bool(_PROXY_HAD_NO_ANSWER.fullmatch(quote))
    elif status in _TURNED_AWAY_STATUSES:
        may_have_acted = _GATEWAY_LOST_CONNECTION in quote
    else:
        may_have_acted = status >= 500
    if may_have_acted:
        return Problem(Fault.NO_ANSWER, summary, quote)
    return Problem(Fault.REFUSED, summary, quote, _advice_for(response, is_own_error))


def _advice_for(response: httpx2.Response, is_own_error: bool) -> str:
    if response.status_code in (401, 403):
        if "authorization" in response.request.headers:
            return "Check the token in the variable that `api_key_env` names."
        return "If it needs a token, name the token's variable in `api_key_env`. " + _HOW_TO_SIGN_IN
    if response.status_code in (404, 405) and not is_own_error:
        return "Check that `url` is the server's address for streamable HTTP, which often ends in /mcp."
    seconds = response.headers.get("retry-after", "")
    if seconds.isdecimal():
        return f"It asks for a wait of {seconds} s."
    return ""


def _has_type(response: httpx2.Response, media_types: tuple[str, ...]) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith(media_types)


def _holds_jsonrpc_error(response: httpx2.Response) -> bool:
    """Return whether a response's body is an error that the SDK has read, and so has in its exception."""
    if not response.is_error or not _has_type(response, ("application/json",)):
        return False
    try:
        JSONRPCError.model_validate_json(response.content)
    except ValueError:
        return False
    return True
