"""`MemoryClient`: the private side of a `Memory`. It finds the scope and the store, and runs operations."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import redact_used_keys, redact_value, register_environment
from coterie._foundation.run_secrets import refresh_secrets
from coterie._memory.rechecks import may_reuse
from coterie._memory.recorded_calls import SEARCHES, Location
from coterie._memory.scope_names import choose_scope
from coterie._memory.scoped import MemoryScope
from coterie._memory.step_reads import note_use
from coterie._memory.trial import TrialScope, changes_at
from coterie._store import Store
from coterie._store.memories import Memories
from coterie._store.open import HeldStore, public_name
from coterie._team.frame import Frame, current_frame
from coterie._team.step_resources import current_resources, current_step, enclosing_step, recollected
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
        scope_template: The scope's name, which may have placeholders for a run's values, or None.
        embeddings: The embedding model, or None for full-text search.
    """

    def __init__(
        self, store_name: str | Path | None, scope_template: str | None, embeddings: str | Model | None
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
        location = self._location(frame)

        async def work() -> T:
            refresh_secrets()  # A tool may be storing a token that it has just put in deps.
            return await operation(await self._open_scope(location), *redact_value(arguments))

        if frame is None:
            register_environment()
            found = await work()
            note_use(operation.__name__, arguments, found, location, is_users=self._scope_template is None)
            return found

        async def work_within_another_step() -> T:
            """The step that started this run depends on what it reads, so that is noted on that step."""
            shown: list[int | str] = []
            recollected.set(shown)
            current_step.set(enclosing_step.get())
            found = await work()
            read = shown if operation.__name__ == "recollect" else found
            note_use(operation.__name__, arguments, read, location, is_users=self._scope_template is None)
            return found

        async def recheck(result: Any) -> bool:
            return await may_reuse(operation.__name__, result, await self._open_scope(location), location)

        # The location is in the step's hash, so a rerun for another user reuses none of this.
        recorded_arguments = to_jsonable([location, *arguments])
        if frame.run_state.defaults.hides_only_used_keys and operation.__name__ not in SEARCHES:
            recorded_arguments[1:] = redact_used_keys(recorded_arguments[1:])
        step = _as_step(operation)
        call = work_within_another_step if enclosing_step.get() else work
        result: T = await frame.step(step, recorded_arguments, call, returns=step.returns, recheck=recheck)
        return result

    async def act_on_owner(self, work: Callable[[Memories, str], T], owner: str) -> T:
        """Call one of `owners` on the store. A run may not, since it is confined to its own scope."""
        if not isinstance(owner, str) or not owner.strip():
            raise ConfigError(f"owner is text that is not empty, unlike {owner!r:.60}.")
        if current_frame.get() or current_resources.get():
            raise ConfigError(f"{work.__name__} is for your application to call, outside any run.")
        return await self._current_store().memories(lambda memories: work(memories, owner))

    def scope_name(self, frame: Frame | None) -> str:
        """Return the name of the current scope. `frame` is None outside team code."""
        return choose_scope(self._scope_template, frame)

    def _location(self, frame: Frame | None) -> Location:
        location: Location = {"scope": self.scope_name(frame)}
        if self._store_name:
            location["store"] = public_name(self._store_name)
        if _is_in_trial(frame):
            location["trial"] = True
        return location

    async def _open_scope(self, location: Location) -> MemoryScope:
        store = self._current_store()
        resources = current_resources.get()
        if resources and "trial" in location:
            return TrialScope(store, location["scope"], self.embedder, await changes_at(location, resources))
        return MemoryScope(store, location["scope"], self.embedder)

    def _current_store(self) -> Store:
        resources = current_resources.get()
        if resources and self._store_name is None:
            return resources.store
        return self._own_store.store


@lru_cache
def _as_step(operation: Callable[..., Any]) -> Function:
    return inspect_function(tool(operation, idempotent=True))


def _is_in_trial(frame: Frame | None) -> bool:
    """Return whether the caller is team code or a step of a comparison's run."""
    if frame:
        return frame.run_state.taint.is_trial
    resources = current_resources.get()
    return resources is not None and bool(resources.started.trial)
