"""`call.state`: the run's shared state, as a running tool sees it.

A tool's writes are recorded with its result, and reach team code when that result does. Other tools that are
running see them at once, so that two calls in one reply which add to the same key lose nothing.

A write is *unsettled* from when a tool makes it until team code gets that tool's result. Tools see team
code's values with the unsettled writes laid over them, in the order in which they were made. Calls may end in
another order, so each write names the unsettled ones that it came after, which are dropped once it settles.
"""

from __future__ import annotations

import math
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any, Protocol

from coterie._foundation.errors import ConfigError
from coterie._foundation.json_trees import copy_json
from coterie._foundation.jsonvalue import digest, encode_json, to_strict_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import restore_attachments

# A step records a hash of each thing that it has read, under one of these labels.
_KEY_LABEL = "the state's "
_KEYS_LABEL = "the set of the state's keys"
CARRIED_LABEL = "what it carried"

_UNWRITTEN: Any = object()

# A write has a random "id", a "key" and a "value". "after" has the ids of the unsettled writes before it.
# If the tool had read the key, "seen" is how many times team code had written it by then.
RecordedWrite = dict[str, Any]


class _HasValue(Protocol):
    @property
    def value(self) -> Any: ...


class SharedValues:
    """The values in one run's state, overlaid with the writes of its running tools.

    Args:
        latest: The newest write to each key that team code has seen.
        merge_functions: How a write to a key is combined with its value, where it does not replace it.
    """

    def __init__(
        self, latest: Mapping[str, _HasValue], merge_functions: Mapping[str, Callable[[Any, Any], Any]]
    ) -> None:
        self.lock = threading.RLock()
        self._latest = latest
        self._merge_functions = merge_functions
        self._unsettled: list[tuple[str, RecordedWrite]] = []  # Each with the path of its step.
        self._overwritten: set[str] = set()
        self._team_writes: Counter[str] = Counter()
        self._is_settling = False

    def note_write(self, key: str) -> None:
        """Take note that a key's value in `latest` has been replaced."""
        if not self._is_settling:
            self._team_writes[key] += 1

    def team_writes(self, key: str) -> int:
        """Count team code's own writes to a key."""
        return self._team_writes[key]

    def written_meanwhile(self, writes: list[RecordedWrite]) -> list[str]:
        """Return the keys that team code wrote between a step's read of them and its end."""
        keys = [
            write["key"] for write in writes if write.get("seen", math.inf) < self.team_writes(write["key"])
        ]
        return [key for key in dict.fromkeys(keys) if not self.is_merged(key)]

    def value(self, key: str) -> Any:
        """Return a copy of a key's value, or `_UNWRITTEN`."""
        value = copy_json(self._latest[key].value) if key in self._latest else _UNWRITTEN
        merge = self._merge_functions.get(key)
        for write in self._unsettled_writes(key):
            written = deepcopy(write["value"])
            value = merge(value, written) if merge and value is not _UNWRITTEN else written
        return value

    def keys(self) -> list[str]:
        return list(dict.fromkeys([*self._latest, *(write["key"] for _, write in self._unsettled)]))

    def is_merged(self, key: str) -> bool:
        return key in self._merge_functions

    def add(self, path: str, key: str, value: Any) -> RecordedWrite:
        """Show other tools what the step at `path` has written, and return the write as it is recorded."""
        write = _new_write(key, value)
        earlier = [other["id"] for other in self._unsettled_writes(key)]
        if earlier and not self.is_merged(key):
            write["after"] = earlier
        self._unsettled.append((path, write))
        return write

    def settle(self, path: str, writes: list[RecordedWrite], apply: Callable[[str, Any], object]) -> None:
        """Apply the writes of a step that has ended, but for any that a quicker step has written over."""
        with self.lock:
            self._unsettled = [entry for entry in self._unsettled if entry[0] != path]
            self._is_settling = True
            try:
                for write in writes:
                    if write["id"] not in self._overwritten:
                        apply(write["key"], write["value"])
                    self._overwritten.update(write.get("after", ()))
            finally:
                self._is_settling = False

    def changed_reads(self, reads: Mapping[str, str], carried: Any) -> list[str]:
        """Return the label of each thing that a step read, and that is different now."""
        changed = []
        with self.lock:
            for label, earlier_hash in reads.items():
                if label == CARRIED_LABEL:
                    value = carried
                elif label == _KEYS_LABEL:
                    value = self.keys()
                else:
                    value = self.value(label.removeprefix(_KEY_LABEL))
                if hash_of(value) != earlier_hash:
                    changed.append(label)
        return changed

    def _unsettled_writes(self, key: str) -> list[RecordedWrite]:
        writes = (write for _, write in self._unsettled if write["key"] == key)
        return [write for write in writes if write["id"] not in self._overwritten]


class ToolState:
    """The run's shared state, which a tool has as `call.state`.

    A read gives a copy, so only a write changes anything. `state[key]`, `state[key] = value`, `key in state`
    and iterating over the keys all work, and `dict(call.state)` is a copy of the values.
    """

    def __init__(self, shared: SharedValues, path: str) -> None:
        self._shared = shared
        self._path = path
        self._reads: dict[str, str] = {}
        self._writes: list[RecordedWrite] = []
        self._team_writes_seen: dict[str, int] = {}
        # Once the call has timed out, its writes may never be settled, so other tools are not shown them.
        self._is_left_running = False

    def get(self, key: str, default: Any = None) -> Any:
        """Return a copy of a key's value, or `default` if the key has never been written."""
        with self._shared.lock:
            value = self._shared.value(key)
            own_writes = [write for write in self._writes if write["key"] == key]
            if not own_writes or self._shared.is_merged(key):
                self._reads.setdefault(_label_of(key), hash_of(value))
                self._team_writes_seen[key] = self._shared.team_writes(key)
            elif self._is_left_running:
                value = deepcopy(own_writes[-1]["value"])
        return default if value is _UNWRITTEN else restore_attachments(value)

    def set(self, key: str, value: Any) -> None:
        """Write a key. Raises `ConfigError` unless the key is text and JSON can hold the value."""
        if not isinstance(key, str):
            raise ConfigError(f"A key of the state is text, not {type(key).__name__}.")
        jsonable = as_recordable(value, f"The value for {key!r}")
        with self._shared.lock:
            write = (
                _new_write(key, jsonable)
                if self._is_left_running
                else self._shared.add(self._path, key, jsonable)
            )
            if key in self._team_writes_seen:
                write["seen"] = self._team_writes_seen[key]
            self._writes.append(write)

    def update(self, key: str, function: Callable[[Any], Any], default: Any = None) -> Any:
        """Write what `function` makes of a key's value, with no other tool's write between, and return it."""
        with self._shared.lock:
            if self._shared.is_merged(key):
                raise ConfigError(f"Each write to {key!r} is merged with its value, so set it instead.")
            self.set(key, function(self.get(key, deepcopy(default))))
            return self.get(key)

    def keys(self) -> list[str]:
        """Return the keys, in the order of their first writes."""
        with self._shared.lock:
            keys = self._shared.keys()
            if not self._writes:
                self._reads.setdefault(_KEYS_LABEL, hash_of(keys))
            else:  # The list now holds this tool's own keys, which a rerun would not have yet.
                written = {write["key"] for write in self._writes}
                self._reads.setdefault(_KEYS_LABEL, hash_of([key for key in keys if key not in written]))
        return keys

    def __getitem__(self, key: str) -> Any:
        value = self.get(key, _UNWRITTEN)
        if value is _UNWRITTEN:
            raise KeyError(f"The state has no {key}. {did_you_mean(key, self._shared.keys())}")
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self.set(key, value)

    def __contains__(self, key: str) -> bool:
        return self.get(key, _UNWRITTEN) is not _UNWRITTEN

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())


def take_uses(state: ToolState) -> tuple[dict[str, str], list[RecordedWrite]]:
    """Return what a call has read and written so far, for its outcome. It may have been left running."""
    with state._shared.lock:
        writes = state._writes
        state._writes = []
        state._is_left_running = True
        return dict(state._reads), writes


def values_written(writes: list[RecordedWrite]) -> set[tuple[str, str]]:
    """Return each write as the read that would find it."""
    return {(_label_of(write["key"]), hash_of(write["value"])) for write in writes}


def _new_write(key: str, value: Any) -> RecordedWrite:
    return {"id": secrets.token_hex(4), "key": key, "value": value}


def _label_of(key: str) -> str:
    return f"{_KEY_LABEL}{key}"


def as_recordable(value: Any, what: str) -> Any:
    """Return a copy of a value as JSON, or raise a `ConfigError` that names `what` it is."""
    try:
        return deepcopy(to_strict_jsonable(value))
    except ValueError as error:
        raise ConfigError(f"{what} cannot be recorded as JSON: {error}.") from None


def hash_of(value: Any) -> str:
    return "" if value is _UNWRITTEN else digest(encode_json(value))[:12]
