"""Every error that Coterie raises.

CoterieError
├── ConfigError     a mistake in a team, a file or an argument; nothing was called for it
├── StoreError      the store cannot be opened, read or written
├── ModelError      a model could not be reached, or did not give a whole reply
│   ├── ModelRefused     the model declined to answer
│   ├── ContentFiltered  the provider's filter blocked the request or the reply
│   └── ContextOverflow  the request, or it and the reply, do not fit the model's context
├── InputRefused    an agent's input did not pass its input checks; its model was not called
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
    """The base class of every error that Coterie raises.

    Args:
        message: What went wrong, and what to do about it.
        path: Where in the run it happened.
        blame: The paths of the recorded outcomes that led to the error.
        code: A fixed word for the cause, if a program may need to tell it from others of its class.

    Attributes:
        code: "no_such_run", "not_owner", "run_busy", "no_such_account", "bad_answer" or "bad_attachment", and
            otherwise "".
        message: The message, without the path that `str(error)` puts before it.
        path: The path of the member, call or step where it happened, or None if there is none.
        run: The `Run` with the work so far, or None if no run had begun.
        blame: The paths of the recorded outcomes that led here. Continuing the run tries these again.

    Example:
        ```python
        from coterie import Agent, CoterieError, ModelError, run_sync
        from coterie.testing import ScriptedModel

        model = ScriptedModel(ModelError("The server is down."))
        try:
            run_sync(Agent("poet", "Answer in one line."), "Describe the sea.", model=model)
        except CoterieError as error:
            print(error.path, error.message)
            if error.run is not None:
                print("To try again, pass id =", error.run.id)
        ```
    """

    def __init__(
        self, message: str, *, path: str | None = None, blame: Iterable[str] = (), code: str = ""
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.path = path
        self.run: Run[Any] | None = None
        self.blame = tuple(blame)

    def __str__(self) -> str:
        if self.path:
            return f"{self.path}: {self.message}"
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling must not call the constructor, since a subclass's may take other arguments.
        return type(self).__new__, (type(self),), {"args": self.args, **vars(self)}


class ConfigError(CoterieError):
    """There is a mistake in a team, a team file, an argument or the environment."""


class BadAttachment(ConfigError):
    """A file cannot be attached. Users know it by its `code`."""

    stored_as = "ConfigError"

    def __init__(self, message: str, *, path: str | None = None) -> None:
        super().__init__(message, path=path, code="bad_attachment")


class UnfitForModel(BadAttachment):
    """An attachment is whole, and is of a kind or a size that one model does not take."""

    stored_as = "ConfigError"


class StoreError(CoterieError):
    """The store cannot be opened, read or written. What it had committed is intact."""


class ModelError(CoterieError):
    """A model could not be reached, rejected the request, or did not give a whole reply.

    Each argument is also an attribute.

    Args:
        message: What went wrong.
        path: Where in the run it happened.
        blame: The paths of the recorded outcomes that led to the error.
        retryable: Whether the same request may succeed if it is sent again.
        max_retries: The most retries that this kind of failure deserves, if fewer than the model allows.
        retry_after: The seconds that the server asked us to wait.
        queued: Whether the server is busy serving our other requests. Such an attempt uses up no retry.
        status: The HTTP status, if the server sent one.
        usage: What the attempt is known to have used. If it is None, a budget assumes the worst.
    """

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
        self.max_retries = max_retries
        self.retry_after = retry_after
        self.queued = queued
        self.status = status
        self.usage = usage


class ModelRefused(ModelError):
    """The model declined to answer."""


class ContentFiltered(ModelError):
    """The provider's content filter blocked the request or the reply."""


class ContextOverflow(ModelError):
    """The request, alone or together with the reply, does not fit the model's context window."""


class InputRefused(CoterieError):
    """An agent's input did not pass one of its `input_checks`, so its model was not called.

    Attributes:
        reason: What the check had against the input.
    """

    reason = ""


class OutputError(CoterieError):
    """An agent's answer was empty, cut short, invalid for its output type, or refused by a check."""


class StepError(CoterieError):
    """A plain function raised an exception, timed out, or was refused by a person.

    Team code gets this in place of the exception itself, so that a replay raises what the live run did.

    Attributes:
        kind: The name of the class that the function raised, such as "ValueError". It is "Refused" if a
            person would not let the function run.
        invalid: Whether it raised ValueError or AssertionError, which is how a check rejects an answer.
    """

    kind = ""
    invalid = False


class TeamError(CoterieError):
    """Team code raised an exception (see `__cause__`), did I/O outside a step, or deadlocked."""


class Conflict(TeamError):
    """A write to `ctx.state` expected a version that is no longer the latest. Nothing was written."""


class TeamCodeMisused(TeamError):
    """Team code did I/O, or a step used a `Context`. Only the programmer can mend that."""

    stored_as = "TeamError"


class BudgetExceeded(CoterieError):
    """A member's own budget ran out. Its parent may catch this; a run's budget pauses the run instead."""


class Diverged(CoterieError):
    """A resumed or replayed team asked for something other than what its run had recorded."""


class Unfinished(CoterieError):
    """`run.output` was read, but the run is not done. The message says how to go on."""


# The name under which a journal stores each error. Stored runs hold these names, so they are fixed.
ERRORS_BY_KIND: dict[str, type[CoterieError]] = {
    "CoterieError": CoterieError,
    "ConfigError": ConfigError,
    "StoreError": StoreError,
    "ModelError": ModelError,
    "ModelRefused": ModelRefused,
    "ContentFiltered": ContentFiltered,
    "ContextOverflow": ContextOverflow,
    "InputRefused": InputRefused,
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
    if cls in _KINDS_BY_ERROR:
        return _KINDS_BY_ERROR[cls]
    # `vars` leaves out inherited attributes, so a subclass does not take its parent's name.
    return str(vars(cls).get("stored_as") or cls.__name__)


def message_of(error: BaseException) -> str:
    """Return an exception's message, even if its own `__str__` fails."""
    try:
        return str(error)
    except Exception:
        return " ".join(argument for argument in error.args if type(argument) is str)


def first_error(error: BaseException) -> BaseException:
    """Return the first exception within a group, however deep. Return any other exception itself."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
