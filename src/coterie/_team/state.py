"""`ctx.state`: values that the members of a run share.

The state is plain memory, which replay rebuilds. Recording its reads would hand stale values to a rerun.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from coterie._foundation.errors import Conflict, TeamError
from coterie._foundation.json_trees import convert_changes, copy_json
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import restore_attachments
from coterie._kernel import Kernel, Signal
from coterie._types.tool_state import SharedValues

if TYPE_CHECKING:
    from coterie._team.frame import Frame

_EVERY_KEY = None


@dataclass(frozen=True, slots=True)
class Write:
    """One version of one key in the shared state.

    Attributes:
        key: The key.
        value: What was written.
        version: How many times the key had been written, this time included.
        author: The name of the member that wrote it.
        time: When, in seconds since the epoch.
    """

    key: str
    value: Any
    version: int
    author: str
    time: float


def _copy_of(write: Write) -> Write:
    return replace(write, value=copy_json(write.value))


class StateStore:
    """The contents of one run's shared state. A key's versions share their parts, so none is ever changed."""

    def __init__(self, kernel: Kernel) -> None:
        self.writes: dict[str | None, list[Write]] = defaultdict(list)
        self.signals: dict[str | None, Signal] = defaultdict(partial(Signal, kernel))
        self.latest: dict[str, Write] = {}
        self.merge_functions: dict[str, Callable[[Any, Any], Any]] = {}
        self.for_tools = SharedValues(self.latest, self.merge_functions)

    def add(self, write: Write) -> None:
        with self.for_tools.lock:  # A tool may be reading in its thread.
            self.latest[write.key] = write
            self.for_tools.note_write(write.key)
        for key in (write.key, _EVERY_KEY):
            self.writes[key].append(write)
            self.signals[key].wake()


class State:
    """JSON values by key, which every member of a run can read, write and wait for.

    A read gives a copy, so only a write changes anything. `state[key]`, `state[key] = value`, `key in state`
    and iterating over the keys all work, and `dict(ctx.state)` is a copy of the latest values.

    Example:
        ```python
        from coterie import Context, run_sync


        async def team(ctx: Context, task: str):
            ctx.state["plan"] = ["outline", "draft"]
            return dict(ctx.state)


        print(run_sync(team, "Go.").output)
        ```
    """

    def __init__(self, frame: Frame, *, breaks_deadlock: bool = False) -> None:
        # With `breaks_deadlock`, a wait that nothing can end fails by itself, and the run goes on.
        self._frame = frame
        self._breaks_deadlock = breaks_deadlock

    @property
    def _store(self) -> StateStore:
        self._frame.run_state.kernel.require_team_code()
        return self._frame.run_state.state

    def get(self, key: str, default: Any = None, *, version: int | None = None) -> Any:
        """Read a key.

        Args:
            key: The key.
            default: What to return if the key has never been written.
            version: The version to read. By default it is the latest.

        Returns:
            A copy of the value.

        Raises:
            TeamError: If the key has no such version.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.state["title"] = "Tides"
                ctx.state["title"] = "On tides"
                return ctx.state.get("title", version=1)


            print(run_sync(team, "Go.").output)
            ```
        """
        latest = self.version(key)
        if version is not None and not 1 <= version <= latest:
            raise self._error(f"{key!r} has no version {version}. Its latest is {latest}.")
        if not latest:
            return default
        return restore_attachments(copy_json(self._store.writes[key][(version or latest) - 1].value))

    def version(self, key: str) -> int:
        """Count the writes to a key.

        Args:
            key: The key.

        Returns:
            Its latest version, or 0 if it has never been written.

        Raises:
            TeamError: If the key is not text.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.state["title"] = "Tides"
                return ctx.state.version("title")


            print(run_sync(team, "Go.").output)
            ```
        """
        if not isinstance(key, str):
            raise self._error(f"A key of the state is text, not {key!r:.60}.")
        return len(self._store.writes.get(key, ()))

    def history(self, key: str) -> list[Write]:
        """List the writes to a key.

        Args:
            key: The key.

        Returns:
            The writes, oldest first, each with its `value`, `version`, `author` and `time`.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.state["title"] = "Tides"
                return [write.author for write in ctx.state.history("title")]


            print(run_sync(team, "Go.").output)
            ```
        """
        if not self.version(key):
            return []
        return [_copy_of(write) for write in self._store.writes[key]]

    def set(self, key: str, value: Any, *, expect: int | None = None) -> int:
        """Write a key.

        Args:
            key: The key.
            value: Anything that JSON can hold.
            expect: The version that the key must be at, such as the one that you read. 0 means unwritten.

        Returns:
            The new version.

        Raises:
            Conflict: If the key is not at version `expect`. Nothing is written.
            TeamError: If JSON cannot hold the value.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                return ctx.state.set("owner", "ada", expect=0)


            print(run_sync(team, "Go.").output)
            ```
        """
        latest = self.version(key)
        if expect is not None and expect != latest:
            author = f", written by {self._store.latest[key].author}" if latest else ""
            message = f"{key!r} is at version {latest}{author}, and not at {expect}. Read it again."
            raise Conflict(message, path=self._frame.path)
        merge = self._store.merge_functions.get(key)
        if merge and latest:
            value = merge(self.get(key), self._frame.to_json(value, f"The value for {key!r}"))
        return self._write(key, value)

    def update(self, key: str, function: Callable[[Any], Any], default: Any = None) -> Any:
        """Change a key's value, with no other write between the read and the write.

        Args:
            key: The key.
            function: A sync function from the old value to the new one.
            default: The old value, if the key has never been written.

        Returns:
            The new value.

        Raises:
            TeamError: If the function is async, or JSON cannot hold its result.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                return ctx.state.update("count", lambda count: count + 1, default=0)


            print(run_sync(team, "Go.").output)
            ```
        """
        self._check_is_sync(function)
        self._write(key, function(self.get(key, deepcopy(default))))
        return self.get(key)

    def merge(self, key: str, function: Callable[[Any, Any], Any]) -> None:
        """Have every later `set` of a key combine the new value with the old one, if there is an old one.

        Args:
            key: The key.
            function: A sync function from the old value and the new one to the value that is written.

        Raises:
            TeamError: If the function is async.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.state.merge("facts", lambda old, new: old + new)
                ctx.state["facts"] = ["The moon pulls."]
                ctx.state["facts"] = ["So does the sun."]
                return ctx.state["facts"]


            print(run_sync(team, "Go.").output)
            ```
        """
        self._check_is_sync(function)
        self._store.merge_functions[key] = function

    async def wait(
        self, key: str, until: Callable[[Any], object] | None = None, *, timeout: float | None = None
    ) -> Any:
        """Wait until a key has a value.

        Args:
            key: The key.
            until: A sync function that says whether a value will do. By default any value will.
            timeout: The most seconds to wait.

        Returns:
            The first value that will do, from the present one on.

        Raises:
            TimeoutError: If none comes in time.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.state["score"] = 9
                return await ctx.state.wait("score", lambda score: score > 7, timeout=60)


            print(run_sync(team, "Go.").output)
            ```
        """
        if until:
            self._check_is_sync(until)
        # Every version is looked at, since a later write may follow before this task has its turn.
        version = max(self.version(key), 1)

        def has_acceptable_version() -> bool:
            nonlocal version
            while version <= self.version(key):
                if not until or until(self.get(key, version=version)):
                    return True
                version += 1
            return False

        await self._store.signals[key].wait_until(
            has_acceptable_version, f"{key!r} in the state", timeout, breaks_deadlock=self._breaks_deadlock
        )
        return self.get(key, version=version)

    def watch(self, key: str | None = None) -> AsyncIterator[Write]:
        """Follow the writes from now on.

        Args:
            key: The key to follow. By default all keys are followed.

        Returns:
            An endless async iterator of the writes, in order. A slow reader misses none.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                writes = ctx.state.watch("title")
                ctx.state["title"] = "Tides"
                async for write in writes:
                    return write.value


            print(run_sync(team, "Go.").output)
            ```
        """
        writes = self._store.writes[key]
        target = "the state" if key is None else repr(key)
        following = self._store.signals[key].follow(writes, len(writes), f"a write to {target}")
        return (_copy_of(write) async for write in following)

    def keys(self) -> list[str]:
        """List the keys.

        Returns:
            The keys, in the order of their first writes.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.state["title"] = "Tides"
                return ctx.state.keys()


            print(run_sync(team, "Go.").output)
            ```
        """
        return list(self._store.latest)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(f"The state has no {key}. {did_you_mean(key, self)}")
        return self.get(key)

    def __setitem__(self, key: str, value: Any) -> None:
        self.set(key, value)

    def __contains__(self, key: str) -> bool:
        return self.version(key) > 0

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def _write(self, key: str, value: Any) -> int:
        frame = self._frame
        version = self.version(key) + 1
        old = self._store.latest[key].value if version > 1 else None
        value = convert_changes(
            value, old, partial(frame.to_json, what=f"The value for {key!r}", strict=True)
        )
        self._store.add(Write(key, value, version, frame.name, frame.run_state.kernel.now))
        frame.note_value(f"{key} v{version} =", "state", value, {"key": key, "version": version})
        return version

    def _check_is_sync(self, function: Callable[..., Any]) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise self._error(
                "The state takes a plain function here, and not an async one. To await something between "
                "a read and a write, use set(key, value, expect=version)."
            )

    def _error(self, message: str) -> TeamError:
        return TeamError(message, path=self._frame.path)
