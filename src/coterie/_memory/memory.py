"""`Memory`: the public face of long-term memory, and the checks of what may be kept in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_strict_jsonable
from coterie._memory import operations, owners
from coterie._memory.client import MemoryClient
from coterie._memory.operations import Hit
from coterie._memory.tools import make_tools
from coterie._team.frame import current_frame
from coterie._team.toolset import Toolset
from coterie._types.model import Model

# An episode or a fact may have this many characters, and a longer query is cut to it.
MAX_CHARACTERS = 100_000
# A larger `k` is lowered to this, since a database's integers have a limit and Python's do not.
_MAX_HITS = 2**31


class Memory(Toolset):
    """Episodes and facts that are kept in a store, and outlast runs.

    An episode is a text, which is recalled by its likeness to a query. A fact is a JSON value under a key.
    Both belong to a scope, such as one user, and no scope can reach another's.

    As an agent's `memory`, it adds what it recalls to the agent's prompt, and keeps each task and its answer.
    Among an agent's `tools`, it offers `recall`, `remember` and `learn` to the model. You can also call its
    methods yourself, with or without a run. In team code each call is a recorded step.

    Every method raises `ConfigError` if the scope has a placeholder that the run's values cannot fill. In
    team code, a failure of the store or of the embedding model is raised as a `StepError`, as any step's is.

    Args:
        store: The store that holds it. By default that is the run's own, or outside a run the default store.
        scope: Whose memories these are. It may use the run's values, as in "{org}". By default it is
            "owner:NAME" in a run that has an owner, "user:NAME" in one that has a `user` value, and
            "owner:NAME/user:NAME" with both. Otherwise it is "default", which all such runs share.
        embeddings: "local" or an OpenAI-compatible model, to recall episodes by meaning. By default they are
            recalled by full-text search.
        k: The most episodes that an agent recalls into its prompt.
        tokens: The allowance for the facts and episodes in that prompt. With 0, nothing is recalled there.
        window: The most recent messages that an agent sees whole. Those before them are summarised. By
            default it sees the conversation as it would with no memory, and up to 20 messages of its own
            exchanges in this run. With 0 it sees neither.
        record: Whether an agent remembers each task and its answer.
        prefix: A text to put before its tools' names, so that one agent can have two memories as tools.

    Raises:
        ConfigError: If `embeddings` names a model that cannot embed.

    Example:
        ```python
        from coterie import Agent, Memory, run_sync

        aide = Agent("aide", "Help the user.", memory=Memory())
        run_sync(aide, "My dog is called Biscuit.", values={"user": "ada"})

        # This run's prompt has the first exchange in it. Another user's would not.
        print(run_sync(aide, "What is my dog called?", values={"user": "ada"}).output)
        ```
    """

    _positional = ("store",)

    store: str | Path | None = Field(
        default=None, kw_only=False, description="A store's file; by default the run's own."
    )
    scope: str | None = Field(
        default=None,
        min_length=1,
        description="Whose it is: by default the owner's or the `user`'s, or else shared. It may use values.",
    )
    embeddings: str | Model | None = Field(
        default=None, description='"local" or an OpenAI-compatible model; by default full-text search.'
    )
    k: int = Field(default=5, ge=0, description="The most episodes that an agent recalls into its prompt.")
    tokens: int = Field(default=500, ge=0, description="The allowance for what it recalls there.")
    window: int | None = Field(
        default=None, ge=0, description="The most messages that an agent sees whole; the rest are summarised."
    )
    record: bool = Field(default=True, description="Whether an agent remembers each task and its answer.")

    # Episodes

    async def remember(self, text: str, /, **fields: Any) -> int:
        """Keep an episode. Any key or password that Coterie knows of is removed from it.

        Args:
            text: What to remember.
            **fields: Any JSON values to keep with it. They come back with a hit, and are not searched.

        Returns:
            The episode's id, which `forget` takes.

        Raises:
            ConfigError: If the text is empty, a field has no JSON form, the text or the fields are over
                100,000 characters, or the scope was embedded with another model.
            ModelError: If the embedding model fails.

        Example:
            ```python
            import asyncio

            from coterie import Memory


            async def main():
                memory = Memory("notes.db")
                print(await memory.remember("The garden gate is red.", source="survey"))


            asyncio.run(main())
            ```
        """
        ids = await self.remember_all([(text, fields)])
        return ids[0]

    async def remember_all(self, episodes: Iterable[str | tuple[str, Mapping[str, Any]]]) -> list[int]:
        """Keep many episodes in one commit, so that either all of them are kept or none is.

        Args:
            episodes: Each is a text, or a pair of a text and a mapping of its fields.

        Returns:
            The episodes' ids, in the same order.

        Raises:
            ConfigError: If an episode has neither form, or `remember` would refuse it.
            ModelError: If the embedding model fails.

        Example:
            ```python
            import asyncio

            from coterie import Memory


            async def main():
                memory = Memory("notes.db")
                episodes = ["Invoices are due in March.", ("The gate is red.", {"source": "survey"})]
                print(await memory.remember_all(episodes))


            asyncio.run(main())
            ```
        """
        if isinstance(episodes, str):
            raise ConfigError("remember_all takes a list of episodes, not one string.")
        pairs = [_as_text_and_fields(episode) for episode in episodes]
        storable_episodes = [
            (_storable_text(text, "An episode"), _storable_value(dict(fields), "Its fields"))
            for text, fields in pairs
        ]
        is_step = current_frame.get() is not None
        return await self._client.perform(operations.remember, storable_episodes, is_step)

    async def recall(self, query: str, k: int = 5) -> list[Hit]:
        """Find the episodes that are most like a text.

        Args:
            query: Any text. No word or symbol in it has a special meaning.
            k: The most episodes to return.

        Returns:
            The hits, best first. Full-text search finds only episodes that share a word with the query.

        Raises:
            ConfigError: If `k` is not a whole number of zero or more, or the scope was embedded with another
                model.
            ModelError: If the embedding model fails.

        Example:
            ```python
            import asyncio

            from coterie import Memory


            async def main():
                memory = Memory("notes.db")
                await memory.remember_all(["The garden gate is red.", "Invoices are due in March."])
                for hit in await memory.recall("What colour is the gate?", k=1):
                    print(hit.text)


            asyncio.run(main())
            ```
        """
        if not isinstance(k, int) or k < 0:
            raise ConfigError(f"k is a whole number of episodes, not {k!r:.40}.")
        query = as_text(query)[:MAX_CHARACTERS]
        return await self._client.perform(operations.recall, query, min(k, _MAX_HITS))

    # Facts

    async def learn(self, key: str, value: Any) -> None:
        """Keep a fact, in place of any that has the same key.

        Args:
            key: The fact's name.
            value: Any JSON value.

        Raises:
            ConfigError: If the key is empty, the value has no JSON form, or either is over 100,000
                characters.

        Example:
            ```python
            import asyncio

            from coterie import Memory


            async def main():
                memory = Memory("notes.db")
                await memory.learn("city", "Oslo")
                await memory.learn("city", "Bergen")
                print(await memory.fact("city"))


            asyncio.run(main())
            ```
        """
        storable_key = _storable_text(key, "A fact's key")
        storable_value = _storable_value(value, f"The fact {key!r:.60}")
        await self._client.perform(operations.learn, storable_key, storable_value)

    async def fact(self, key: str, default: Any = None) -> Any:
        """Look up one fact.

        Args:
            key: The fact's name.
            default: What to return if there is no such fact.

        Returns:
            The fact's value, as JSON data, or `default`.

        Raises:
            ConfigError: If the key is empty, or is not a text.

        Example:
            ```python
            import asyncio

            from coterie import Memory


            async def main():
                memory = Memory("notes.db")
                print(await memory.fact("language", default="English"))


            asyncio.run(main())
            ```
        """
        key = _storable_text(key, "A fact's key")
        facts = await self._client.perform(operations.facts, key)
        return next(iter(facts.values()), default)

    async def facts(self) -> dict[str, Any]:
        """Read all the facts in the scope.

        Returns:
            Each fact's value by its key, newest first.

        Example:
            ```python
            import asyncio

            from coterie import Memory


            async def main():
                memory = Memory("notes.db")
                await memory.learn("city", "Oslo")
                await memory.learn("pets", ["Biscuit"])
                print(await memory.facts())


            asyncio.run(main())
            ```
        """
        return await self._client.perform(operations.facts, None)

    # Upkeep

    async def forget(self, which: int | str) -> bool:
        """Delete an episode or a fact. The journals of the runs that wrote or recalled it still hold it.

        Args:
            which: An episode's id, or a fact's key.

        Returns:
            Whether the scope had such an episode or fact.

        Raises:
            ConfigError: If `which` is neither a whole number nor a text, or is empty.

        Example:
            ```python
            import asyncio

            from coterie import Memory


            async def main():
                memory = Memory("notes.db")
                episode_id = await memory.remember("The meeting is on Monday.")
                print(await memory.forget(episode_id))


            asyncio.run(main())
            ```
        """
        if type(which) is not int:  # `isinstance` would take True for the id 1.
            which = _storable_text(which, "A key")
        return await self._client.perform(operations.forget, which)

    async def embed_again(self) -> None:
        """Replace the scope's vectors with those of this memory's `embeddings`, after a change of model.

        The old vectors stay in use until all the new ones are in. If the work is cut short, call this again,
        and it goes on from where it stopped.

        Raises:
            ConfigError: If this memory has no `embeddings`.
            ModelError: If the embedding model fails.

        Example:
            ```python
            from coterie import Memory


            async def switch_to_the_local_model():
                memory = Memory("notes.db", embeddings="local")
                await memory.embed_again()
            ```
        """
        if not self.embeddings:
            raise ConfigError("This memory has no embedding model. Give it one with embeddings=.")
        await self._client.perform(operations.embed_again)

    # An owner's memories

    async def read_owner(self, owner: str) -> list[dict[str, Any]]:
        """Read all that this memory's store remembers of an owner, whatever this memory's own scope is.

        Args:
            owner: The `owner` that the runs were given.

        Returns:
            The owner's memories as JSON data, newest first. Each has `scope`, `id` and `time`. An episode
            also has `text` and `fields`, and a fact has `key` and `value`.

        Raises:
            ConfigError: If `owner` is empty or is not a text, or if this is called within a run.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Memory, run


            async def main():
                await run(Agent("aide", memory=Memory()), "My dog is called Biscuit.", owner="u17")
                for memory in await Memory().read_owner("u17"):
                    print(memory["text"])


            asyncio.run(main())
            ```
        """
        return await self._client.act_on_owner(owners.read_owner, owner)

    async def forget_owner(self, owner: str) -> int:
        """Delete all that `read_owner` returns. The journals of the owner's runs still hold it.

        Args:
            owner: The `owner` that the runs were given.

        Returns:
            How many episodes and facts were deleted.

        Raises:
            ConfigError: If `owner` is empty or is not a text, or if this is called within a run.

        Example:
            ```python
            import asyncio

            from coterie import Memory

            print(asyncio.run(Memory().forget_owner("u17")))
            ```
        """
        return await self._client.act_on_owner(owners.forget_owner, owner)

    @cached_property
    def _client(self) -> MemoryClient:
        return MemoryClient(self.store, self.scope, self.embeddings)

    def _tools(self) -> Sequence[Callable[..., Any]]:
        return make_tools(self, self._client)

    @model_validator(mode="after")
    def _check_embeddings(self) -> Self:
        """Make the embedder now, so that a model that cannot embed is refused where it is written."""
        if self.embeddings:
            try:
                _ = self._client.embedder
            except ConfigError as error:
                raise ValueError(f"embeddings: {error.message}") from None
        return self


def client_of(memory: Memory) -> MemoryClient:
    """Return the private side of a memory. It is for Coterie's own code."""
    return memory._client


def _as_text_and_fields(episode: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return an episode in either of the forms that `remember_all` takes as a pair."""
    if not isinstance(episode, tuple | list):
        return episode, {}
    if len(episode) != 2 or not isinstance(episode[1], Mapping):
        raise ConfigError("Each episode is a text, or a pair of a text and a mapping of its fields.")
    text, fields = episode
    return text, fields


def _storable_text(text: Any, label: str) -> str:
    """Return a text as `_storable_value` does, and refuse one that is blank or is not a text at all."""
    if not isinstance(text, str) or not text.strip():
        raise ConfigError(f"{label} must be text that is not empty, unlike {text!r:.60}.")
    return str(_storable_value(text, label))


def _storable_value(value: Any, label: str) -> Any:
    """Return a value as JSON, or raise a `ConfigError` that calls it `label`."""
    try:
        value = to_strict_jsonable(value)
    except ValueError as error:
        raise ConfigError(f"{label} cannot be kept as JSON: {error}.") from None
    if len(as_text(value)) > MAX_CHARACTERS:
        raise ConfigError(f"{label} is over the limit of {MAX_CHARACTERS:,} characters. Keep it in parts.")
    return value
