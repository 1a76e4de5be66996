"""Hiding the secrets in a run's `deps`: for as long as it runs, in its streamed text, and in its error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import format_exception_only

from coterie._foundation.errors import CoterieError
from coterie._foundation.redaction import known_secrets, redact, redact_error
from coterie._foundation.run_secrets import RunSecrets, current_secrets


@contextmanager
def hiding_secrets_in(deps: object) -> Iterator[None]:
    """Have the secrets in `deps` redacted within this block, and from any error that leaves it.

    It holds in every task and thread that copies the block's context, even after the block has ended. A block
    within another hides the secrets of both.
    """
    outer = current_secrets.get()
    if deps is None and outer is None:
        yield
        return
    secrets = RunSecrets(deps, outer)
    token = current_secrets.set(secrets)
    try:
        yield
    except Exception as error:
        secrets.refresh()
        _redact_in_place(error)
        _redact_causes(error, seen=set())
        raise
    finally:
        secrets.close()
        current_secrets.reset(token)


class StreamRedactor:
    """Redacts a text that comes in pieces, in which a secret may be split."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        """Return the text that is now safe to show. An end that may begin a secret is held back."""
        text = self._held + piece
        cut = _start_of_possible_secret(text)
        shown = redact(text[:cut])
        if cut < len(text) and shown + redact(text[cut:]) != redact(text):  # The cut is within a secret.
            self._held = text
            return ""
        self._held = text[cut:]
        return shown

    def finish(self) -> str:
        """Return whatever was held back, now that no more will come."""
        rest = redact(self._held)
        self._held = ""
        return rest


def _start_of_possible_secret(text: str) -> int:
    """Return where the longest end of a text that begins a secret starts, or else the text's length."""
    earliest = len(text)
    for secret in known_secrets():
        start = text.find(secret[0], max(len(text) - len(secret), 0), earliest)
        while start >= 0 and not secret.startswith(text[start:]):
            start = text.find(secret[0], start + 1, earliest)
        if start >= 0:
            earliest = start
    return earliest


# Errors


def _redact_in_place(error: BaseException) -> None:
    if not _shows_secret(error):
        return
    error.args = tuple(redact_error(part) if isinstance(part, str) else part for part in error.args)
    if isinstance(error, CoterieError):
        error.message = redact_error(error.message)
    if hasattr(error, "__notes__"):
        error.__notes__ = [redact_error(str(note)) for note in error.__notes__]


def _redact_causes(error: BaseException, seen: set[int]) -> None:
    """Replace each error behind this one that shows a secret. A traceback prints those too."""
    if id(error) in seen:
        return
    seen.add(id(error))
    suppresses_context = error.__suppress_context__  # Assigning a cause would set it.
    error.__cause__ = _safe_cause(error.__cause__, seen)
    error.__context__ = _safe_cause(error.__context__, seen)
    error.__suppress_context__ = suppresses_context


def _safe_cause(cause: BaseException | None, seen: set[int]) -> BaseException | None:
    if cause is None:
        return None
    _redact_causes(cause, seen)
    if isinstance(cause, BaseExceptionGroup):
        members = [_safe_cause(member, seen) or member for member in cause.exceptions]
        if tuple(members) == cause.exceptions and not _shows_secret(cause):
            return cause
        stand_in: BaseException = BaseExceptionGroup(redact_error(cause.message), members)
    elif _shows_secret(cause):
        # The error cannot simply be edited, since its class may build its message from any attribute.
        stand_in = Exception(redact_error(_as_printed(cause)))
    else:
        return cause
    stand_in.__cause__ = cause.__cause__
    stand_in.__context__ = cause.__context__
    stand_in.__suppress_context__ = cause.__suppress_context__
    return stand_in.with_traceback(cause.__traceback__)


def _shows_secret(error: BaseException) -> bool:
    texts = [_as_printed(error), *(part for part in error.args if isinstance(part, str))]
    return any(redact_error(text) != text for text in texts)


def _as_printed(error: BaseException) -> str:
    return "".join(format_exception_only(error)).rstrip()
