"""`ctx.state`: values that the members of a run share. It is plain memory, which replay rebuilds."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from coterie._foundation.errors import Conflict, TeamError
from coterie._foundation.names import did_you_mean
from coterie._kernel import Kernel, Signal

if TYPE_CHECKING:
    from coterie._team.context import Context


@dataclass(frozen=True, slots=True)
class Write:
    """One version of a key. Versions count from 1, and `time` is in seconds since the epoch."""

    key: str
    value: Any
    version: int
    author: str
    time: float


class StateStore:
    def __init__(self, kernel: Kernel) -> None:
        self.writes: dict[str | None, list[Write]] = defaultdict(list)  # under None, those to every key
        self.signals: dict[str | None, Signal] = defaultdict(partial(Signal, kernel))
        self.latest: dict[str, Write] = {}
        self.merges: dict[str, Callable[[Any, Any], Any]] = {}


class State:
    """Shared JSON values by key. Reads give copies, so only a write changes anything.

    `state[key]`, `state[key] = value`, `key in state` and iterating over the keys work too.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    @property
    def _board(self) -> StateStore:
        self._ctx._shared.kernel.require_team_code()
        return self._ctx._shared.board

    def get(self, key: str, default: Any = None, *, version: int | None = None) -> Any:
        """The latest value, or `default`. With `version`, that one, which must exist."""
        latest = self.version(key)
        if version is not None and not 1 <= version <= latest:
            raise TeamError(f"{key!r} has no version {version}. Its latest is {latest}.", path=self._ctx.path)
        return deepcopy(self._board.writes[key][(version or latest) - 1].value) if latest else default

    def version(self, key: str) -> int:
        """How often a key has been written."""
        if not isinstance(key, str):
            raise TeamError(f"A key of the state is text, not {key!r:.60}.", path=self._ctx.path)
        return len(self._board.writes.get(key, ()))

    def history(self, key: str) -> list[Write]:
        """A key's writes, oldest first, each with its `value`, `version`, `author` and `time`."""
        return deepcopy(self._board.writes[key]) if self.version(key) else []

    def set(self, key: str, value: Any, *, expect: int | None = None) -> int:
        """Write a value and return its version. Raises `Conflict` unless the key is at version `expect`."""
        latest = self.version(key)
        if expect is not None and expect != latest:
            author = f", written by {self._board.latest[key].author}" if latest else ""
            message = f"{key!r} is at version {latest}{author}, and not at {expect}. Read it again."
            raise Conflict(message, path=self._ctx.path)
        if latest and (merge := self._board.merges.get(key)):
            value = merge(self.get(key), self._ctx._json(value, f"The value for {key!r}"))
        return self._write(key, value)

    def update(self, key: str, function: Callable[[Any], Any], default: Any = None) -> Any:
        """Write what `function` makes of the latest value, or of `default`, with no write in between."""
        self._write(key, self._at_once(function)(self.get(key, deepcopy(default))))
        return self.get(key)

    def merge(self, key: str, function: Callable[[Any, Any], Any]) -> None:
        """From now on, `set` on this key writes `function(old, new)`, if there is an old value."""
        self._board.merges[key] = self._at_once(function)

    async def wait(
        self, key: str, until: Callable[[Any], object] | None = None, *, timeout: float | None = None
    ) -> Any:
        """The key's value, once it has one that `until` accepts. Raises TimeoutError."""
        return await self._wait(key, until, timeout)

    def watch(self, key: str | None = None) -> AsyncIterator[Write]:
        """Every write from now on, to one key or to any, in order: `async for write in state.watch(key)`."""
        log, what = self._board.writes[key], f"a write to {'the state' if key is None else repr(key)}"
        return (deepcopy(each) async for each in self._board.signals[key].follow(log, len(log), what))

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(f"The state has no {key}. {did_you_mean(key, self)}")
        return self.get(key)

    def __setitem__(self, key: str, value: Any) -> None:
        self.set(key, value)

    def __contains__(self, key: str) -> bool:
        return bool(self.version(key))

    def __iter__(self) -> Iterator[str]:
        return iter([*self._board.latest])

    def keys(self) -> list[str]:
        """In the order of their first writes. `dict(ctx.state)` is a copy of the latest values."""
        return [*self]

    async def _wait(self, key: str, until: Any, timeout: float | None, yields: bool = False) -> Any:
        accepts = self._at_once(until) if until else None
        # Each version is looked at, since a later write may follow before this task has its turn.
        position = max(self.version(key), 1)

        def is_there() -> bool:
            nonlocal position
            while position <= self.version(key) and accepts and not accepts(self.get(key, version=position)):
                position += 1
            return position <= self.version(key)

        await self._board.signals[key].until(is_there, f"{key!r} in the state", timeout, yields=yields)
        return self.get(key, version=position)

    def _at_once(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TeamError(
                "The state takes a plain function here, and not an async one. To await something between "
                "a read and a write, use set(key, value, expect=version).",
                path=self._ctx.path,
            )
        return function

    def _write(self, key: str, value: Any) -> int:
        ctx, board = self._ctx, self._board
        value = ctx._json(value, f"The value for {key!r}", strict=True)
        write = board.latest[key] = Write(
            key, value, self.version(key) + 1, ctx._name, ctx._shared.kernel.now
        )
        for name in (key, None):
            board.writes[name].append(write)
            board.signals[name].wake()
        ctx._report("state", f"{key} v{write.version} =", value, key=key, version=write.version)
        return write.version
