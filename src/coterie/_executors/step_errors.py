"""Telling from a step's exception whether the step may have taken effect all the same.

A request that timed out, or whose connection broke, may have reached its server. Each library has exceptions
of its own for that, and few derive from Python's, so they are recognised by the names of their classes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from coterie._foundation.errors import message_of

_BROKEN_OFF = re.compile(
    "Time[dD]?[oO]ut|DeadlineExceeded|Disconnect|BrokenPipe|Connection(Reset|Aborted|Lost|Closed)"
    "|(Read|Write|RemoteProtocol|ChunkedEncoding|ClientPayload|SSLEOF|AutoReconnect)Error|Incomplete(Read|Msg)"
)
# These are raised before anything has been sent.
_NEVER_CONNECTED = re.compile(
    "ConnectionRefused|Connect(Error|Timeout)|ConnectorError|NewConnection|PoolTimeout|NameResolution|gaierror"
)
# Database drivers raise one class for many faults, and name a broken connection in its message.
_LOST_DATABASE = re.compile(
    "lost connection|connection (is|was) (lost|closed)|closed the connection|gone away"
)
# A gateway gives these statuses when it has passed a request on, and has had no proper answer.
_GATEWAY_STATUSES = (502, 504)


def leaves_outcome_unknown(error: BaseException) -> bool:
    """Return whether an exception, or one that led to it, is a time-out or a lost connection."""
    never_connected = False
    for cause in reversed(list(_chain_of(error))):
        class_names = " ".join(cls.__name__ for cls in type(cause).__mro__)
        if isinstance(cause, BaseExceptionGroup):
            if any(map(leaves_outcome_unknown, cause.exceptions)):
                return True
        elif _NEVER_CONNECTED.search(class_names):
            never_connected = True
        elif _was_broken_off(cause, class_names) or (
            "ConnectionError" in class_names and not never_connected
        ):
            return True
    return False


def _was_broken_off(error: BaseException, class_names: str) -> bool:
    if "OperationalError" in class_names and _LOST_DATABASE.search(message_of(error).lower()):
        return True
    return bool(_BROKEN_OFF.search(class_names)) or _http_status(error) in _GATEWAY_STATUSES


def _chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, the one that it was raised from or during, and so on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__context__ if error.__cause__ is None else error.__cause__


def _http_status(error: BaseException) -> object:
    """Return the status in an error of requests, httpx, aiohttp, urllib or a vendor's SDK, or None."""
    with suppress(Exception):  # Any of these may be a property that fails.
        for holder in (error, getattr(error, "response", None)):
            for name in ("status_code", "status", "http_status"):
                status = getattr(holder, name, None)
                if isinstance(status, int):
                    return status
    return None
