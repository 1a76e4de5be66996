"""Getting a key or a header that may expire, from a user's function or from a command.

Requests that want one at the same moment share one answer, so a burst of calls asks once.
"""

from __future__ import annotations

import asyncio
import inspect
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import IO, Any
from weakref import WeakValueDictionary

from coterie._foundation.errors import ModelError
from coterie._foundation.usage import Usage
from coterie._types.secret import KeyCommand

# What a command printed is used for this many seconds, or until a server refuses it.
COMMAND_LIFETIME = 300.0
# A function's answer is shared for at most this many seconds, by requests that overlap or that are being
# sent again because the one before it was refused.
_SHARING_TIME = 2.0
_MAX_PRINTED_BYTES = 2**16
# An agent that a command leaves running may hold its output open. That is waited for this many seconds.
_CLOSING_TIME = 0.5


@dataclass(slots=True, eq=False)
class Token:
    """One answer of a function or a command.

    Attributes:
        replaces_refused: Whether it was asked for because a server refused the one before.
        requests: How many requests that carry it are under way.
    """

    value: Any = field(repr=False)
    received: float
    replaces_refused: bool
    requests: int = 0
    was_accepted: bool = False
    was_refused: bool = False


class _Failure(Exception):
    """Says what a function or a command did wrong, without any of its output."""


class TokenSource:
    """Asks one function or command. Any thread and event loop may use it."""

    def __init__(self, origin: Callable[[], Any] | KeyCommand) -> None:
        self._origin = origin
        self._lock = threading.Lock()
        self._latest: Token | None = None
        # Its result is None if whoever was asking has been cancelled.
        self._asking: Future[Token | None] | None = None

    async def get(self, what: str, check: Callable[[Any], Any], seconds: float) -> Token:
        """Return a token for one request, or raise `ModelError`.

        Args:
            what: What an error calls the source, such as "api_key".
            check: Returns an answer as it is to be used, or raises `ValueError`.
            seconds: How long the source has to answer.
        """
        while True:
            with self._lock:
                if self._latest and self._may_share(self._latest):
                    return self._latest
                is_ours_to_ask = self._asking is None
                if self._asking is None:
                    self._asking = Future()
                    self._asking.set_running_or_notify_cancel()  # No one waiter can then cancel it.
                asking = self._asking
            if is_ours_to_ask:
                await self._ask(asking, check, seconds)
            try:
                token = await asyncio.wrap_future(asking)
            except _Failure as failure:
                raise ModelError(f"was not called, since its {what} {failure}", usage=Usage()) from None
            if token:
                return token

    def _may_share(self, token: Token) -> bool:
        age = time.monotonic() - token.received
        if token.was_refused:
            return False
        if isinstance(self._origin, KeyCommand):
            return age < COMMAND_LIFETIME
        return age < _SHARING_TIME and (token.requests > 0 or token.replaces_refused)

    async def _ask(self, asking: Future[Token | None], check: Callable[[Any], Any], seconds: float) -> None:
        token = None
        failure = None
        try:
            value = _checked(await self._answer(seconds), check)
            token = Token(value, time.monotonic(), bool(self._latest and self._latest.was_refused))
        except _Failure as error:
            failure = error
        finally:
            with self._lock:
                self._latest = token or self._latest
                self._asking = None
            if failure:
                asking.set_exception(failure)
            else:
                asking.set_result(token)

    async def _answer(self, seconds: float) -> Any:
        origin = self._origin
        if isinstance(origin, KeyCommand):
            return await _in_a_thread(lambda: _run_command(origin, seconds))
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                answer = await _in_a_thread(origin)
                if inspect.isawaitable(answer):
                    # Its answer may go to other runs too, so it must not see the variables of this one.
                    answer = await asyncio.create_task(_awaited(answer), context=Context())
                return answer
        except Exception as error:
            if deadline.expired():
                raise _too_slow(seconds) from None
            # The error's own message may quote a credential.
            raise _Failure(f"function raised {type(error).__name__}. Call it yourself to see why.") from None


def _checked(answer: Any, check: Callable[[Any], Any]) -> Any:
    try:
        return check(answer)
    except ValueError as error:
        raise _Failure(f"gave a value that {error}") from None


def _too_slow(seconds: float) -> _Failure:
    return _Failure(
        f"gave no answer within {seconds:g} s. See that it asks for no sign-in, or raise connect_timeout."
    )


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


def _in_a_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    """Call a function on a thread that does not keep the program from ending, however long it hangs."""
    result: Future[Any] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(Context().run(function))
        except (StopIteration, SystemExit) as error:  # An event loop cannot take these from a future.
            result.set_exception(RuntimeError(error))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=call, name="coterie-token", daemon=True).start()
    return asyncio.wrap_future(result)


def _run_command(command: KeyCommand, seconds: float) -> str:
    """Return what a command prints. Its errors are not read, since they may quote a credential."""
    program, *arguments = command.words
    is_a_path = os.sep in program or "/" in program
    try:
        process = subprocess.Popen(
            [program if is_a_path else shutil.which(program) or program, *arguments],
            bufsize=0,
            cwd=command.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise _Failure(
            f"could not start {program!r:.80}: {error.strerror}. Check its name and PATH."
        ) from None

    printed = bytearray()

    def read(output: IO[bytes]) -> None:
        with output:
            while len(printed) < _MAX_PRINTED_BYTES and (piece := output.read(_MAX_PRINTED_BYTES)):
                printed.extend(piece)
            if len(printed) >= _MAX_PRINTED_BYTES:
                _kill(process)

    reader = threading.Thread(target=read, args=[process.stdout], name="coterie-token", daemon=True)
    reader.start()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        _kill(process)
        process.wait()
        raise _too_slow(seconds) from None
    reader.join(_CLOSING_TIME)

    if len(printed) >= _MAX_PRINTED_BYTES or (not process.returncode and len(printed.split()) > 1):
        raise _Failure("printed more than a key. Have it print the key alone.")
    if process.returncode:
        raise _Failure(f"ended with status {process.returncode}. Run it yourself to see why.")
    if not printed.strip():
        raise _Failure("printed nothing. It must print the key on its standard output.")
    return printed.decode("utf-8-sig", errors="replace")


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


_sources_of_commands: dict[tuple[int, KeyCommand], TokenSource] = {}
# A source holds its function, so no other function has that id for as long as the entry lasts.
_sources_of_functions: WeakValueDictionary[tuple[int, int, str], TokenSource] = WeakValueDictionary()


def source_of(origin: Callable[[], Any] | KeyCommand, purpose: str) -> TokenSource:
    """Return the source that all of this process's runs have for a command, or for a function's purpose."""
    if isinstance(origin, KeyCommand):
        return _sources_of_commands.setdefault((os.getpid(), origin), TokenSource(origin))
    return _sources_of_functions.setdefault((os.getpid(), id(origin), purpose), TokenSource(origin))
