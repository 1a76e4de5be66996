"""Telling a server's failures apart: what each is called, whether to try again, and what it cost."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError
from coterie._foundation.redaction import redact
from coterie._foundation.usage import Usage

OFTEN, A_FEW_TIMES = 1000, 2  # the model's own `retries` bounds both
# What reading JSON of an unexpected shape raises.
MALFORMED = ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError

_EMPTY_ACCOUNT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)|"
    r"credit balance is too low"
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum (context|prompt) length|"
    r"exceeds? (the )?(\w+ )?context (window|limit|length|size)|input token count.*exceeds|"
    r"context (length|window) (of|is) only|request_too_large|context size has been exceeded"
)
_FILTERED = re.compile(r"content.filter|content_policy_violation|flagged as potentially violating")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
}


def fault(
    problem: str, kind: type[ModelError] = ModelError, *, retries: int = 0, usage: Usage | None = None
) -> ModelError:
    """`usage` is what the attempt is known to have used. Without it, the worst is assumed."""
    return kind(problem, retryable=retries > 0, max_retries=retries, usage=usage)


def ended_early() -> ModelError:
    return fault("ended its stream before the reply was complete.", retries=OFTEN)


def rejection(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    error = _classify(status, body, f"answered {status}")
    # A gateway that gave up waiting says nothing about what the model behind it went on to do.
    if status not in (408, 504, 524) and b"tool_use_failed" not in body:
        error.usage = Usage(calls=1)
    if (advice := headers.get("x-should-retry")) in ("true", "false") and error.status:
        error.retryable = advice == "true"
        error.max_retries = None
    error.retry_after = _retry_after(headers)
    if 300 <= status < 400:
        moved = headers.get("Location", "").partition("?")[0]
        error.message = f"answered {status}, pointing to {moved!r:.200}. Redirects are not followed."
    return error


def reported(event: Any) -> ModelError:
    """An error that came after HTTP 200. If it does not say what kind it is, it counts as a server's."""
    inner = event.get("error") or event
    marks = [inner.get(name) for name in ("status_code", "code", "type")] if isinstance(inner, dict) else []
    statuses = (
        each if type(each) is int and 400 <= each < 600 else _STATUS_OF_TYPE.get(str(each)) for each in marks
    )
    body = json.dumps(event).encode()
    unexpected = 404 if b"Unexpected endpoint" in body else 500
    return _classify(next(filter(None, statuses), unexpected), body, "reported an error")


def _classify(status: int, body: bytes, verb: str) -> ModelError:
    said, words = cause(body), _own_words(body)
    if status == 402 or _EMPTY_ACCOUNT.search(words):
        return fault(
            f"{verb}: {said} The account is out of credit or at its limit, so waiting will not help."
        )
    if status != 429 and _OVERFLOW.search(words):
        return fault(f"cannot fit the request in its context: {said}", ContextOverflow)
    if status in (400, 403, 500) and _FILTERED.search(words):
        return fault(f"blocked the request with its content filter: {said}", ContentFiltered)
    retries = OFTEN if status in (408, 409, 429) or status >= 500 else 0
    error = fault(f"{verb}: {said}", retries=A_FEW_TIMES if "tool_use_failed" in words else retries)
    error.status = status
    return error


def _own_words(body: bytes) -> str:
    """The error's own fields, without any request that it echoes."""
    try:
        error = json.loads(body)
        error = error[0] if isinstance(error, list) else error
        error = error.get("error") or error.get("detail") or error
        if isinstance(error, dict):
            error = [
                error.get(field) for field in ("message", "type", "code", "details", "metadata", "innererror")
            ]
    except MALFORMED:
        error = body.decode(errors="replace")
    return str(error).lower()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) * unit) >= 0:
                return seconds
    with suppress(KeyError, ValueError, TypeError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None


def cause(body: bytes) -> str:
    """The server's own words, on one short line."""
    said: Any = body[: 2**16].decode(errors="replace")
    with suppress(ValueError, RecursionError):
        said = json.loads(said)
    said = said[0] if isinstance(said, list) and said else said
    upstream = ""
    for field in ("error", "detail", "message"):
        if isinstance(said, dict) and said.get(field):
            metadata = said.get("metadata")  # where OpenRouter puts the words of the provider behind it
            upstream = f": {metadata['raw']}" if isinstance(metadata, dict) and "raw" in metadata else ""
            said = said[field]
    # Before cutting it, which could leave half a key. Vendors also echo one with its middle starred out.
    text = " ".join("[key]" if "***" in word else word for word in redact(f"{said}{upstream}").split())
    if text.startswith("<"):
        title = re.search(r"<title>(.{1,100}?)</title>", text, re.IGNORECASE)
        return f"an HTML page ({title[1]})." if title else "an HTML page."
    return f"{text[:400].rstrip('.') or 'nothing'}."
