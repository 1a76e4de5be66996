"""Every error that Coterie raises.

CoterieError
├── ConfigError     a mistake in a team, a file or an argument; nothing was called for it
├── StoreError      the store cannot be opened, read or written
├── ModelError      a model could not be reached, or did not give a whole reply
│   ├── ModelRefused     the model declined to answer
│   ├── ContentFiltered  the provider's filter blocked the request or the reply
│   └── ContextOverflow  the request, or it and the reply, do not fit the model's context
├── OutputError     an agent's answer was empty, cut, invalid or refused by a check
├── StepError       a plain function raised, timed out, or was refused by a person
├── TeamError       team code raised, did I/O of its own, or deadlocked
│   └── Conflict         a write to the shared state expected another version
├── BudgetExceeded  a member's own budget ran out
├── Diverged        the team no longer does what its run recorded
└── Unfinished      the output of a run that has none was read
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coterie._foundation.usage import Usage
    from coterie._types.run import Run


class CoterieError(Exception):
    """The root of the tree. `path` is where it happened, and `run` holds the work so far, if a run began."""

    def __init__(self, message: str, *, path: str | None = None, blame: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.path = path
        self.run: Run[Any] | None = None
        # The paths of the recorded outcomes that led here: continuing the run tries these again.
        self.blame = tuple(blame)

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class ConfigError(CoterieError):
    """A mistake in a team, a team file, an argument or the environment."""


class StoreError(CoterieError):
    """The store cannot be opened, read or written. What it had committed is intact."""


class ModelError(CoterieError):
    """A model could not be reached, rejected the request, or did not give a whole reply."""

    def __init__(
        self,
        message: str,
        *,
        path: str | None = None,
        blame: Iterable[str] = (),
        retryable: bool = False,
        max_retries: int | None = None,
        retry_after: float | None = None,
        queued: bool = False,
        status: int | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message, path=path, blame=blame)
        self.retryable = retryable
        """Whether the same request may succeed if it is sent again."""
        self.max_retries = max_retries
        """The most retries that this kind of failure deserves, if that is fewer than the model allows."""
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""
        self.queued = queued
        """Whether the server is busy serving our other requests. Such an attempt uses up no retry."""
        self.status = status
        """The HTTP status, if the server sent one."""
        self.usage = usage
        """What the attempt is known to have used. If it is None, a budget assumes the worst."""


class ModelRefused(ModelError):
    """The model declined to answer."""


class ContentFiltered(ModelError):
    """The provider's content filter blocked the request or the reply."""


class ContextOverflow(ModelError):
    """The request, or it and the reply, do not fit the model's context."""


class OutputError(CoterieError):
    """An agent gave no answer fit to pass on."""


class StepError(CoterieError):
    """A plain function failed. `kind` names the class of what it raised, such as "ValueError".

    It is "Refused" if a person would not let the function run.

    Team code gets this in place of the exception itself, so that a replay raises what the live run did.
    """

    kind = ""
    invalid = False  # The function raised ValueError or AssertionError, which is how a check objects.


class TeamError(CoterieError):
    """Team code raised an exception (see `__cause__`), did I/O outside a step, or deadlocked."""


class Conflict(TeamError):
    """A write to `ctx.state` expected a version that is no longer the latest. Nothing was written."""


class BudgetExceeded(CoterieError):
    """A member's own budget ran out. Its parent may catch this; a run's budget pauses the run instead."""


class Diverged(CoterieError):
    """The team asked for something other than what its run recorded."""


class Unfinished(CoterieError):
    """The run has no output yet."""


# The name under which a journal stores each error. Stored runs hold these names, so they are fixed.
ERRORS_BY_KIND: dict[str, type[CoterieError]] = {
    "CoterieError": CoterieError,
    "ConfigError": ConfigError,
    "StoreError": StoreError,
    "ModelError": ModelError,
    "ModelRefused": ModelRefused,
    "ContentFiltered": ContentFiltered,
    "ContextOverflow": ContextOverflow,
    "OutputError": OutputError,
    "StepError": StepError,
    "TeamError": TeamError,
    "Conflict": Conflict,
    "BudgetExceeded": BudgetExceeded,
    "Diverged": Diverged,
    "Unfinished": Unfinished,
}
_KINDS_BY_ERROR: dict[type[BaseException], str] = {error: kind for kind, error in ERRORS_BY_KIND.items()}


def stored_kind(error: BaseException) -> str:
    """Return the name under which a journal stores an exception.

    Coterie's private exceptions state theirs as `stored_as`, so that their classes can be renamed. Any other
    exception is stored under the name of its class.
    """
    cls = type(error)
    return str(_KINDS_BY_ERROR.get(cls) or vars(cls).get("stored_as") or cls.__name__)


def first_error(error: BaseException) -> BaseException:
    """The error itself, or the first within a group."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
