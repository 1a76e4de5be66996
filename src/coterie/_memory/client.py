"""`MemoryClient`: the private side of a `Memory`. It finds the scope and the store, and runs operations."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.template import fill_template, missing_value_message, placeholders
from coterie._memory.scoped import MemoryScope
from coterie._store import Store
from coterie._store.open import HeldStore, public_name
from coterie._team.frame import Frame, current_frame
from coterie._team.step_resources import current_resources
from coterie._types.function import Function, inspect_function
from coterie._types.model import Model
from coterie._types.tool import tool

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

T = TypeVar("T")


class MemoryClient:
    """Runs the operations of one `Memory`. It serves any number of runs, whose scopes may differ.

    Args:
        store_name: The store to use. With None it is the current run's, or outside a run the default one.
        scope_template: The scope's name, which may have placeholders for a run's values.
        embeddings: The embedding model, or None for full-text search.
    """

    def __init__(
        self, store_name: str | Path | None, scope_template: str, embeddings: str | Model | None
    ) -> None:
        self._store_name = store_name
        self._scope_template = scope_template
        self._embeddings = embeddings
        self._own_store = HeldStore(store_name)

    @cached_property
    def embedder(self) -> Embedder | None:
        """The client of the embedding model, if there is one. Raises `ConfigError` if it cannot embed."""
        if not self._embeddings:
            return None
        # The import is late, since most memories have no use for it.
        from coterie._providers.embeddings import Embedder

        return Embedder(self._embeddings)

    async def perform(self, operation: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Call one of `operations` on the current scope. In team code the call is a recorded step."""
        frame = current_frame.get()
        scope_name = self.scope_name(frame)

        def work() -> Awaitable[T]:
            scope = MemoryScope(self._current_store(), scope_name, self.embedder)
            return operation(scope, *arguments)

        if frame is None:
            return await work()

        # The scope and the store are in the step's hash, so a rerun for another user reuses none of this.
        location = {"scope": scope_name}
        if self._store_name:
            location["store"] = public_name(self._store_name)
        step = _as_step(operation)
        result: T = await frame.step(step, to_jsonable([location, *arguments]), work, returns=step.returns)
        return result

    def scope_name(self, frame: Frame | None) -> str:
        """Return the scope with the run's values filled in. `frame` is None outside team code.

        Raises:
            ConfigError: If there is any doubt, since a wrong scope gives one user's memories to another.
        """
        problem = _find_scope_problem(self._scope_template, frame)
        if problem:
            raise ConfigError(f"A memory's scope: {problem}")
        values = frame.run_state.values if frame else {}
        return "".join(fill_template(self._scope_template, values))

    def _current_store(self) -> Store:
        resources = current_resources.get()
        if resources and self._store_name is None:
            return resources.store
        return self._own_store.store


@lru_cache
def _as_step(operation: Callable[..., Any]) -> Function:
    return inspect_function(tool(operation, idempotent=True))


def _find_scope_problem(template: str, frame: Frame | None) -> str | None:
    """Return why a scope cannot be filled in safely, or None if it can. Its last problem is the one told."""
    names = placeholders(template)
    literal_parts = _literal_parts(template)
    separators = literal_parts[1:-1]
    for name in reversed(names):
        problem = _find_value_problem(name, separators, frame)
        if problem:
            return problem
    if any("{" in part or "}" in part for part in literal_parts):
        return "it has a stray brace."
    return None


def _literal_parts(template: str) -> list[str]:
    """Return the texts before, between and after a template's placeholders, including the empty ones."""
    gaps = dict.fromkeys(placeholders(template), "\0")
    return "".join(fill_template(template, gaps)).split("\0")


def _find_value_problem(name: str, separators: list[str], frame: Frame | None) -> str | None:
    """Return why one placeholder cannot be filled in. `separators` are the texts between placeholders."""
    placeholder = "{" + name + "}"
    if frame is None:
        return f"{placeholder} has a value only in an agent or in team code, such as a tool with ctx."

    run_values = frame.run_state.values
    value = run_values.get(name)
    # Identity is tested first, since some values, such as NaN, do not equal themselves.
    if frame.values.get(name) is not value and frame.values[name] != value:
        return f"{placeholder} must be the run's own value. Within a run, use Memory(scope=...)."
    if name not in run_values:
        return missing_value_message(name, run_values)

    text = "" if value is None else as_text(value)
    if not text.strip():
        return f"the value of {placeholder} is empty."
    # In "{org}/{user}", the values "a/b" and "c" would give the same scope as "a" and "b/c".
    if any(separator in text for separator in separators):
        return f"the value of {placeholder} cannot be told from the values beside it."
    return None
