"""`Failure`: an exception as data that can be stored."""

from __future__ import annotations

from dataclasses import dataclass

from coterie._foundation.errors import ERRORS_BY_KIND, message_of, stored_kind
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.redaction import redact_error


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception as plain data, which can be stored.

    Attributes:
        kind: The name of the exception's class.
        message: Its message, without any API key.
        traceback: Its traceback without any API key, or "" if none was kept.
        invalid: Whether it was a ValueError or an AssertionError, which is how a check rejects an answer.
    """

    kind: str
    message: str
    traceback: str = ""
    invalid: bool = False

    @classmethod
    def of(cls, error: BaseException, traceback: str = "") -> Failure:
        """Return an exception as data that is safe to store."""
        return cls(
            kind=stored_kind(error),
            message=redact_error(fix_surrogates(message_of(error))),
            traceback=redact_error(fix_surrogates(traceback)),
            invalid=isinstance(error, ValueError | AssertionError),
        )

    def __str__(self) -> str:
        if self.kind in ERRORS_BY_KIND:  # Coterie's own messages are clear without their class.
            return self.message
        if not self.message:
            return self.kind
        return f"{self.kind}: {self.message}"
