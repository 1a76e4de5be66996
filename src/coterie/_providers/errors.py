"""Turn what a server says about a failure into a `ModelError`.

The error's class says what went wrong. Its fields say whether to try again, and what the attempt used.
A message here has no subject ("answered 500: Busy."), because the provider puts the model's name in front.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError, ModelRefused
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.redaction import redact
from coterie._foundation.usage import Usage
from coterie._providers.retry import FEW_RETRIES

# What code raises when it reads JSON that does not have the shape that it expects.
BAD_SHAPE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)

# How much of an error's body is read, and how much of the server's message is quoted.
MAX_ERROR_BYTES = 2**16
MAX_QUOTED_CHARACTERS = 400

# Vendors agree on no codes for these three failures, so they are recognised by their wording.
_OUT_OF_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)|"
    r"credit balance is too low|billing_hard_limit_reached|billing_not_active"
)
_CONTEXT_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum (context|prompt) length|"
    r"exceeds? (the )?(\w+ )?context (window|limit|length|size)|input token count.*exceeds|"
    r"context (length|window) (of|is) only|request_too_large|context size has been exceeded|"
    r"reduce the length of the messages|too large for model|prompt too long|exceeded max context length|"
    r"input is too long|too many input tokens"
)
_CONTENT_FILTER = re.compile(
    r"content.filter|content_policy_violation|flagged as potentially violating|"
    r", '[a-z_]+_policy(_violation)?',"  # This is a whole `type` or `code`, and no part of a message.
)
# OpenRouter has the credit, but has set it aside for other requests that are under way.
_CREDIT_IN_USE = "in_flight_budget_exhausted"
# Gemini gives its delay in the body.
_RETRY_DELAY = re.compile(rb'"retryDelay"\s*:\s*"(\d+(?:\.\d+)?)s"')
# The code for a tool call that the model wrote and the server could not parse.
_TOOL_USE_FAILED = "tool_use_failed"

_RETRYABLE_CLIENT_STATUSES = (408, 409, 429)
_TIMEOUT_STATUSES = (408, 504, 524)

# An error inside a stream has no HTTP status of its own, so its type stands for one.
_STATUS_OF_ERROR_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
}


def error_from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """Return the error for a response whose status is not 200."""
    diagnosis = _diagnose(status, body, lead_in=f"answered {status}")

    should_retry = headers.get("x-should-retry")
    if should_retry in ("true", "false") and diagnosis.status is not None:
        diagnosis = diagnosis._replace(retryable=should_retry == "true", max_retries=None)

    if 300 <= status < 400:
        location = headers.get("Location", "").partition("?")[0]
        message = f"answered {status}, pointing to {location!r:.200}. Redirects are not followed."
        diagnosis = diagnosis._replace(message=message)

    # A rejected request uses no tokens. But a gateway that gave up waiting does not know what the model
    # behind it went on to do, and a failed tool call was written by the model.
    may_have_used_tokens = status in _TIMEOUT_STATUSES or _TOOL_USE_FAILED.encode() in body
    usage = None if may_have_used_tokens else Usage(calls=1)
    retry_after = _read_retry_after(headers)
    return diagnosis.to_error(usage, _retry_delay_in(body) if retry_after is None else retry_after)


def error_from_event(event: Any, usage: Usage | None = None) -> ModelError:
    """Return the error for a failure that the server reported after it had answered HTTP 200."""
    body = json.dumps(event).encode()
    status = _status_named_in(event)
    if status is None:
        status = 404 if b"Unexpected endpoint" in body else 500
    return _diagnose(status, body, lead_in="reported an error").to_error(usage, _retry_delay_in(body))


def unfinished_stream_error() -> ModelError:
    """Return the error for a stream that stopped without saying that the reply was over."""
    return ModelError("ended its stream before the reply was complete.", retryable=True)


def refusal_error(explanation: str, usage: Usage | None) -> ModelRefused:
    """Return the error for a reply in which the model declined to answer."""
    quote = fix_surrogates(explanation[:MAX_QUOTED_CHARACTERS]) or "no reason given."
    return ModelRefused(f"refused: {quote}", usage=usage)


class _Diagnosis(NamedTuple):
    """What a failure's status and body say about it."""

    error_class: type[ModelError]
    message: str
    retryable: bool = False
    max_retries: int | None = None
    # The status is left out if the body gave the cause, so that nothing later acts on the status alone.
    # An account that is out of credit answers 429, for example, and is no reason to slow down.
    status: int | None = None

    def to_error(self, usage: Usage | None, retry_after: float | None = None) -> ModelError:
        return self.error_class(
            self.message,
            retryable=self.retryable,
            max_retries=self.max_retries,
            retry_after=retry_after,
            status=self.status,
            usage=usage,
        )


def _diagnose(status: int, body: bytes, lead_in: str) -> _Diagnosis:
    """Decide which class of error a failure is, and whether it may pass. The first case that fits wins."""
    quote = quote_server(body)
    wording = _searchable_text(body)

    if _CREDIT_IN_USE.encode() in body:
        return _Diagnosis(ModelError, f"{lead_in}: {quote}", retryable=True, status=429)
    if status == 402 or _OUT_OF_CREDIT.search(wording):
        advice = "The account is out of credit or at its limit, so waiting will not help."
        return _Diagnosis(ModelError, f"{lead_in}: {quote} {advice}")
    if status != 429 and _CONTEXT_OVERFLOW.search(wording):
        return _Diagnosis(ContextOverflow, f"cannot fit the request in its context: {quote}")
    if status in (400, 403, 500) and _CONTENT_FILTER.search(wording):
        return _Diagnosis(ContentFiltered, f"blocked the request with its content filter: {quote}")

    message = f"{lead_in}: {quote}"
    if _TOOL_USE_FAILED in wording:
        return _Diagnosis(ModelError, message, retryable=True, max_retries=FEW_RETRIES, status=status)
    retryable = status in _RETRYABLE_CLIENT_STATUSES or status >= 500
    return _Diagnosis(ModelError, message, retryable=retryable, status=status)


def _status_named_in(event: Any) -> int | None:
    """Return the HTTP status that an error event gives, as a number or as a type of error."""
    error = event.get("error") or event
    if not isinstance(error, dict):
        return None
    for field in ("status_code", "code", "type"):
        value = error.get(field)
        if type(value) is int and 400 <= value < 600:
            return value
        if str(value) in _STATUS_OF_ERROR_TYPE:
            return _STATUS_OF_ERROR_TYPE[str(value)]
    return None


def _searchable_text(body: bytes) -> str:
    """Return the error's own fields in lower case, without any copy of the request that the body holds."""
    try:
        document = json.loads(body)
        if isinstance(document, list):
            document = document[0]
        error = document.get("error") or document.get("detail") or document
    except BAD_SHAPE_ERRORS:
        error = body.decode(errors="replace")
    if isinstance(error, dict):
        fields = ("message", "type", "code", "details", "metadata", "innererror")
        error = [error.get(field) for field in fields]
    return str(error).lower()


def _read_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that the server asks us to wait. It may give milliseconds, seconds or a date."""
    for header, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[header]) * seconds_per_unit
            if seconds >= 0:
                return seconds
    with suppress(KeyError, ValueError, TypeError):
        date = parsedate_to_datetime(headers["retry-after"])
        return max(date.timestamp() - time.time(), 0)
    return None


def _retry_delay_in(body: bytes) -> float | None:
    match = _RETRY_DELAY.search(body)
    return float(match[1]) if match else None


def quote_server(body: bytes) -> str:
    """Return the server's own message as one short sentence, with no key in it."""
    # Keys are removed before the text is cut, which could leave half of one.
    words = redact(fix_surrogates(_find_message(body))).split()
    # Vendors also echo a key with its middle starred out.
    text = " ".join("[key]" if "***" in word else word for word in words)
    if text.startswith("<"):
        title = re.search(r"<title>(.{1,100}?)</title>", text, re.IGNORECASE)
        return f"an HTML page ({title[1]})." if title else "an HTML page."
    if len(text) > MAX_QUOTED_CHARACTERS:
        # A word that is cut is dropped, since it may be the start of a header's value.
        text = re.sub("[!-~]+$", "", text[:MAX_QUOTED_CHARACTERS]).rstrip() or "a text too long to quote"
    sentence = text.rstrip(".") or "nothing"
    return f"{sentence}."


def _find_message(body: bytes) -> str:
    """Return the innermost message of a JSON error, or the body itself if it is not JSON."""
    message: Any = body[:MAX_ERROR_BYTES].decode(errors="replace")
    with suppress(ValueError, RecursionError):
        message = json.loads(message)
    if isinstance(message, list) and message:
        message = message[0]

    upstream_message = ""
    for field in ("error", "detail", "message"):
        if isinstance(message, dict) and message.get(field):
            # OpenRouter puts the message of the vendor behind it in `metadata`, beside its own.
            metadata = message.get("metadata")
            if isinstance(metadata, dict) and "raw" in metadata:
                upstream_message = f": {metadata['raw']}"
            else:
                upstream_message = ""
            message = message[field]
    return f"{message}{upstream_message}"
