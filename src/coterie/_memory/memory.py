"""`Memory`: an agent's, a team's, or one by itself."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import Field, model_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable, to_strict_jsonable
from coterie._foundation.redaction import redact_value
from coterie._foundation.template import fill_template, missing_value_message, placeholders
from coterie._memory import operations
from coterie._memory.operations import Hit
from coterie._memory.scoped import MemoryScope
from coterie._store.open import HeldStore, public_name
from coterie._team.frame import Frame, current_frame
from coterie._team.step_resources import current_resources
from coterie._team.toolset import Toolset
from coterie._types.function import Function, inspect_function
from coterie._types.model import Model
from coterie._types.tool import tool

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

T = TypeVar("T")

MAX_CHARACTERS = 100_000  # of one episode or fact


class Memory(Toolset):
    """Episodes that are recalled by similarity, and facts by key, which outlast runs in a store.

    In team code each method is a recorded step. Among an agent's tools it offers recall, remember and
    learn. Raises `ConfigError` for what cannot be kept, and for a change of embedding model.
    """

    _positional = ("store",)

    store: str | Path | None = Field(
        default=None, kw_only=False, description="A store's file; by default the run's own."
    )
    scope: str = Field(
        default="default", min_length=1, description='Whose it is. It may use values, as in "{user}".'
    )
    embeddings: str | Model | None = Field(
        default=None, description='"local" or an OpenAI-compatible model; by default full-text search.'
    )
    k: int = Field(default=5, ge=0, description="The most episodes that an agent recalls into its prompt.")
    tokens: int = Field(default=500, ge=0, description="The allowance for what it recalls there.")
    window: int = Field(default=20, ge=0, description="How many recent messages an agent sees.")
    record: bool = Field(default=True, description="Whether an agent remembers each task and its answer.")

    async def remember(self, text: str, /, **fields: Any) -> int:
        """Keep an episode, with any JSON values as its fields, and return its id."""
        return (await self.remember_all([(text, fields)]))[0]

    async def remember_all(self, episodes: Iterable[str | tuple[str, Mapping[str, Any]]]) -> list[int]:
        """Keep many in one commit, all or none: each a text, or a text and its fields."""
        if isinstance(episodes, str):
            raise ConfigError("remember_all takes a list of episodes, not one string.")
        pairs = [each if isinstance(each, tuple | list) else (each, {}) for each in episodes]
        if not all(len(pair) == 2 and isinstance(pair[1], Mapping) for pair in pairs):
            raise ConfigError("Each episode is a text, or a pair of a text and a mapping of its fields.")
        kept = [(_text(text, "An episode"), _fit(dict(fields), "Its fields")) for text, fields in pairs]
        return await self._do(operations.remember, kept, current_frame.get() is not None)

    async def recall(self, query: str, k: int = 5) -> list[Hit]:
        """The `k` episodes most like any text, best first, each with `text`, `fields`, `score` and `id`."""
        if not isinstance(k, int) or k < 0:
            raise ConfigError(f"k is a whole number of episodes, not {k!r:.40}.")
        return await self._do(operations.recall, as_text(query)[:MAX_CHARACTERS], min(k, 2**31))

    async def learn(self, key: str, value: Any) -> None:
        """Keep a JSON value as a fact, in place of any with that key."""
        await self._do(operations.learn, _text(key, "A fact's key"), _fit(value, f"The fact {key!r:.60}"))

    async def fact(self, key: str, default: Any = None) -> Any:
        """The value of one fact."""
        key = _text(key, "A fact's key")
        return (await self._do(operations.facts, key)).get(key, default)

    async def facts(self) -> dict[str, Any]:
        """Every fact, newest first."""
        return await self._do(operations.facts, None)

    async def forget(self, which: int | str) -> bool:
        """Delete an episode by its id, or a fact by its key. Returns whether there was one."""
        return await self._do(operations.forget, which if type(which) is int else _text(which, "A key"))

    async def embed_again(self) -> None:
        """Replace the scope's vectors with those of `embeddings`. A later recall finishes it if cut short."""
        if not self.embeddings:
            raise ConfigError("This memory has no embedding model. Give it one with embeddings=.")
        await self._do(operations.embed_again)

    async def _do(self, operation: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        frame = current_frame.get()
        scope = self._scope(frame)

        def work() -> Awaitable[T]:
            lent = current_resources.get()
            store = lent.store if lent and self.store is None else self._held.store
            return operation(MemoryScope(store, scope, self._embedder), *arguments)

        if frame is None:
            return await work()
        step = _as_step(operation)
        # The scope and the store are in the step's hash, so a rerun for another user reuses none of this.
        where = {"scope": scope} | ({"store": public_name(self.store)} if self.store else {})
        done: T = await frame.step(step, to_jsonable([where, *arguments]), work, returns=step.returns)
        return done

    def _scope(self, frame: Frame | None) -> str:
        """Any doubt is an error, since a wrong scope gives one user's memories to another."""
        values = frame.run.values if frame else {}
        used = placeholders(self.scope)
        marks = "".join(fill_template(self.scope, dict.fromkeys(used, "\0"))).split("\0")
        problem = "it has a stray brace." if re.search("[{}]", "".join(marks)) else ""
        for name in used:
            text = "" if values.get(name) is None else as_text(values[name])
            if frame is None:
                problem = f"{{{name}}} has a value only in an agent or in team code, such as a tool with ctx."
            elif frame.values.get(name) is not values.get(name) and frame.values[name] != values.get(name):
                problem = f"{{{name}}} must be the run's own value. Within a run, use Memory(scope=...)."
            elif name not in values:
                problem = missing_value_message(name, values)
            elif not text.strip():
                problem = f"the value of {{{name}}} is empty."
            elif any(mark in text for mark in marks[1:-1]):  # "a/b" and "c" would meet "a" and "b/c"
                problem = f"the value of {{{name}}} cannot be told from the values beside it."
        if problem:
            raise ConfigError(f"A memory's scope: {problem}")
        return "".join(fill_template(self.scope, values))

    @cached_property
    def _held(self) -> HeldStore:
        return HeldStore(self.store)

    @cached_property
    def _embedder(self) -> Embedder | None:
        from coterie._providers.embeddings import Embedder

        return Embedder(self.embeddings) if self.embeddings else None

    @model_validator(mode="after")
    def _can_embed(self) -> Self:
        try:
            _ = self.embeddings and self._embedder
        except ConfigError as error:
            raise ValueError(f"embeddings: {error.message}") from None
        return self

    def _tools(self) -> Sequence[Callable[..., Any]]:
        from coterie._memory.agents import tools_of

        return tools_of(self)


@lru_cache
def _as_step(operation: Callable[..., Any]) -> Function:
    return inspect_function(tool(operation, idempotent=True))


def _text(text: Any, what: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise ConfigError(f"{what} must be text that is not empty, unlike {text!r:.60}.")
    return str(_fit(text, what))


def _fit(value: Any, what: str) -> Any:
    try:
        value = redact_value(to_strict_jsonable(value))
    except ValueError as error:
        raise ConfigError(f"{what} cannot be kept as JSON: {error}.") from None
    if len(as_text(value)) > MAX_CHARACTERS:
        raise ConfigError(f"{what} is over the limit of {MAX_CHARACTERS:,} characters. Keep it in parts.")
    return value
