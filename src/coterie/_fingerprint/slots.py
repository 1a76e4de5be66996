"""`Slot`: one place in which a step finds a value, such as a global, an attribute or a default argument."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from coterie._fingerprint.classes import shape_of
from coterie._fingerprint.own_writes import UNKNOWN
from coterie._fingerprint.project import Project, is_users_class, is_users_function, module_label
from coterie._fingerprint.source import code_hash, short_hash
from coterie._fingerprint.unstable import Unstable
from coterie._fingerprint.values import HashedValue, has_attributes_that_count, hash_value, is_code
from coterie._foundation.secret_names import is_secret

# A value of no more parts than this is hashed before and after each step.
_SMALL_SIZE = 1000
# So is a larger one, until the parts that have been hashed come to this many. From then on its hash stands.
_MAX_WORK = 500_000
_MAX_LARGE_VALUES = 64


class _LargeValue(NamedTuple):
    value: Any  # Holding it keeps its id from being used again.
    hashed: HashedValue
    work: int


_large_values: dict[int, _LargeValue] = {}  # The one that was used last comes last.


@dataclass(slots=True, eq=False)
class Slot:
    name: str
    """The way to it from the step, which is the same in every process."""
    own_name: str
    """The name of the variable or the attribute."""
    places: list[Hashable]
    """What it is known by in this process, whichever step reaches it."""
    read: Callable[[], Any]
    unstable: Unstable
    value: Any = None
    hashed: HashedValue = field(init=False)
    is_read: bool = False
    """Whether the step may depend on it. If not, the step only writes to it."""
    is_written: bool = False
    """Whether the step's code visibly changes it."""
    is_cache: bool = False
    """Whether it stands for the cache of a function's results."""
    is_team_variable: bool = False
    users: set[CodeType] = field(default_factory=set)

    @property
    def is_hidden(self) -> bool:
        """Whether its value is a secret, or differs in each process."""
        is_unstable = self.unstable.recipe is not None and not is_code(self.value)
        return is_unstable or self._is_secret

    @property
    def _is_secret(self) -> bool:
        # A variable of team code that is called `token` is more likely a piece of its task.
        return is_secret(self.own_name, self.value, only_if_sure=self.is_team_variable)

    @property
    def keys(self) -> list[Hashable]:
        """The keys of its history. A container may be reached through other slots too."""
        if issubclass(type(self.value), list | dict | set):
            return [*self.places, id(self.value)]
        return list(self.places)

    def refresh(self, project: Project) -> None:
        """Read and hash the value."""
        try:
            self.value = self.read()
            self.hashed = self._hash(project)
        except Exception:  # An object of the user's may raise anything, or be changed by another thread.
            self.hashed = HashedValue(UNKNOWN, [], 0)

    def _hash(self, project: Project) -> HashedValue:
        if self._is_secret:
            return HashedValue("secret", [], 0)
        if is_code(self.value):
            return _hash_code(self.value, project)
        if self.unstable.recipe is not None:
            return hash_value(self.unstable.recipe, project)
        if has_attributes_that_count(self.value):  # Each of its attributes is a slot of its own.
            return HashedValue(short_hash(type(self.value).__name__), [], 0)
        return self._hash_data(project)

    def _hash_data(self, project: Project) -> HashedValue:
        known = _large_values.pop(id(self.value), None)
        if known is None or known.work < _MAX_WORK:
            hashed = hash_value(self.value, project, self.unstable.parts)
            if hashed.size <= _SMALL_SIZE:
                return hashed
            known = _LargeValue(self.value, hashed, hashed.size + (known.work if known else 0))
        _large_values[id(self.value)] = known
        if len(_large_values) > _MAX_LARGE_VALUES:
            del _large_values[next(iter(_large_values))]
        return known.hashed


def _hash_code(value: Any, project: Project) -> HashedValue:
    """A library's code is known only by its name, and a wrapper only by its kind."""
    if isinstance(value, FunctionType) and is_users_function(value):
        return HashedValue(code_hash(value.__code__), [], 0)
    if isinstance(value, type) and is_users_class(value):
        return hash_value(shape_of(value), project)
    if isinstance(value, ModuleType):
        name = module_label(vars(value)).rpartition(".")[2]
    else:
        name = str(getattr(value, "__name__", ""))
    return HashedValue(short_hash(name), [], 0)
