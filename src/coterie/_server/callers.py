"""Who a request is from, and so which runs it starts and may reach."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.types import Scope

from coterie._foundation.callbacks import call_sync_or_async, name_of_callback
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import redact
from coterie._foundation.terminal import escape_for_terminal
from coterie._http.guard import HTTPError
from coterie._runtime import check_values
from coterie._server import Authorize
from coterie._types.labels import check_labels, check_name

_SCOPE_KEY = "coterie.caller"
_FIELDS = ("owner", "account", "tags", "values")
_SHORTEST_CREDENTIAL = 4

_log = logging.getLogger("coterie")


class Caller(NamedTuple):
    """What the server knows of whoever made a request. None of it comes from the request's body."""

    owner: str | None
    """The owner of the caller's runs. A caller with none reaches every served run."""
    account: str | None
    tags: Mapping[str, str]
    values: Mapping[str, Any]


def caller_of(request: HTTPConnection) -> Caller:
    """Return the caller of a request that has passed `admit`."""
    caller: Caller = request.scope[_SCOPE_KEY]
    return caller


async def admit(scope: Scope, authorize: Authorize | None, default: Caller) -> None:
    """Find out who a request is from. Without `authorize`, all who have the key are the `default` caller.

    Raises:
        HTTPError: If `authorize` refuses the request, or fails.
    """
    scope[_SCOPE_KEY] = await _ask(authorize, Request(scope), default) if authorize else default


async def _ask(authorize: Authorize, request: Request, default: Caller) -> Caller:
    try:
        verdict = await call_sync_or_async(authorize, request)
        caller = None if verdict is None or verdict is False else _read_verdict(verdict, default)
    except HTTPException as refusal:  # Functions that are written for FastAPI refuse in this way.
        raise HTTPError(refusal.status_code, "unauthorized", str(refusal.detail), refusal.headers) from None
    except Exception as error:
        problem = _without_credentials(f"{type(error).__name__}: {error}", request)
        _log.warning("authorize (%s) failed: %s", name_of_callback(authorize), escape_for_terminal(problem))
        raise HTTPError(500, "authorize_failed", "The server's authorize failed. Its log says why.") from None
    if caller is None:
        challenge = {"WWW-Authenticate": 'Bearer realm="Coterie"'}
        raise HTTPError(401, "unauthorized", "This request is not authorized.", challenge)
    return caller


def _read_verdict(verdict: Any, default: Caller) -> Caller:
    if isinstance(verdict, str):
        verdict = {"owner": verdict}
    if not isinstance(verdict, Mapping):
        raise ConfigError(
            f"It returned a {type(verdict).__name__}, and not an owner, a mapping with `owner`, or None."
        )
    for name in verdict:
        if name not in _FIELDS:
            raise ConfigError(f"It returned the key {name!r:.40}. {did_you_mean(str(name), _FIELDS)}")
    owner = verdict.get("owner")
    check_name("owner", owner)
    check_labels(None, verdict.get("account"), verdict.get("tags"))
    check_values(verdict.get("values"))
    # A client cannot name its `user`, since a memory's scope may be made of that.
    values = {**default.values, "user": owner, **(verdict.get("values") or {})}
    tags = {**default.tags, **(verdict.get("tags") or {})}
    return Caller(owner, verdict.get("account") or default.account, tags, values)


def _without_credentials(text: str, request: Request) -> str:
    """A failed look-up of a token, such as a KeyError, quotes the token."""
    headers = [value for name, value in request.headers.items() if name not in ("host", "content-length")]
    offered = [*headers, *request.cookies.values(), *request.query_params.values()]
    offered += [value.partition(" ")[2].strip() for value in headers]
    for value in sorted(filter(None, offered), key=len, reverse=True):
        if len(value) >= _SHORTEST_CREDENTIAL:
            text = text.replace(value, "[from the request]")
    return redact(text)
