"""Finding all that a store holds of a person, who is named as an owner, by a chat or by a memory's scope."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import methodcaller

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.names import mentions
from coterie._memory.recorded_calls import RecordedCall, recorded_calls, runs_that_hold, runs_that_use
from coterie._memory.scope_names import belongs_to, default_scope, name_in_scope
from coterie._memory.scoped import MemoryScope
from coterie._store import Store
from coterie._store.chats import Chat, chat_key_in
from coterie._store.damage import RunDamaged
from coterie._store.erasure import AuthoredMemory, PersonalRows
from coterie._store.origins import RunOrigin, read_origins
from coterie._types.labels import check_name

Names = str | Sequence[str] | None


@dataclass(frozen=True, slots=True)
class Person:
    """What is to be erased: all that these owners have, these chats, and these scopes."""

    owners: tuple[str, ...]
    chats: tuple[Chat, ...]
    scopes: tuple[str, ...]


@dataclass(slots=True)
class Belongings:
    """What a store holds of a person.

    Attributes:
        runs: Their runs, by id.
        scopes: How many memories each of their scopes has, by its name.
        other_memories: The ids of the memories that their runs wrote elsewhere, by the scope's name.
        batches: The ids of their batches.
        accounts: The names of the accounts that are theirs alone, and are named after them.
        readers: The ids of the runs that stay, and that read some of their memories.
    """

    runs: dict[str, RunOrigin] = field(default_factory=dict)
    scopes: dict[str, int] = field(default_factory=dict)
    other_memories: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    batches: list[str] = field(default_factory=list)
    accounts: list[str] = field(default_factory=list)
    readers: set[str] = field(default_factory=set)

    @property
    def memory_count(self) -> int:
        return sum(self.scopes.values()) + sum(map(len, self.other_memories.values()))

    def add_memories(self, memories: Iterable[AuthoredMemory]) -> None:
        for memory in memories:
            if memory.scope not in self.scopes:
                self.other_memories[memory.scope].add(memory.id)


async def name_person(store: Store, owner: Names, chat: Names, scope: Names) -> Person:
    """Read a user's options, or raise `ConfigError`. With chats, an owner only says whose they are."""
    owners = _read_names("owner", owner)
    chat_names = _read_names("chat", chat)
    scopes = _read_names("scope", scope)
    if not (owners or chat_names or scopes):
        raise ConfigError("Name an owner, a chat or a scope to erase.")
    for name in owners:
        check_name("owner", name)
    if not chat_names:
        return Person(owners, (), scopes)
    chats = []
    for name in chat_names:
        chats += [Chat(name, each) for each in owners or [await _only_owner_of_chat(store, name)]]
    return Person((), tuple(chats), scopes)


def _read_names(option: str, given: Names) -> tuple[str, ...]:
    if given is None:
        return ()
    names = [given] if isinstance(given, str) else given
    if not (isinstance(names, Sequence) and names and all(isinstance(name, str) and name for name in names)):
        raise ConfigError(f"{option} is a name that is not empty, or a list of them, and not {given!r:.60}.")
    return tuple(dict.fromkeys(names))


async def _only_owner_of_chat(store: Store, name: str) -> str | None:
    turns = await read_origins(store, "substr(id, 1, ?) = ?", len(name), name)
    # A chat's memories outlive its turns.
    memories = await store.submit(PersonalRows(store.database).memories_by_runs_that_begin, name)
    authors = [(turn.id, turn.owner) for turn in turns] + [(each.run, each.owner) for each in memories]
    owners = {owner for id, owner in authors if _is_turn(id, owner, Chat(name, owner))}
    if len(owners) > 1:
        raise ConfigError(
            f"{len(owners)} people have a chat called {name!r:.80}. Say whose it is, by its owner. If "
            "it has none, remove its turns by their ids."
        )
    return owners.pop() if owners else None


def _is_turn(id: str, owner: str | None, chat: Chat) -> bool:
    return owner == chat.owner and id.startswith(chat.name) and chat_key_in(id) == chat.key


async def survey(store: Store, person: Person) -> Belongings:
    """Do as `find_belongings`, and also search the journals for the readers of single memories."""
    found = await find_belongings(store, person)
    for scope, ids in found.other_memories.items():
        records = await store.memories(methodcaller("with_ids", scope, ids))
        found.readers.update(set(await runs_that_hold(store, scope, records)) - found.runs.keys())
    return found


async def find_belongings(store: Store, person: Person) -> Belongings:
    """Return what a store holds of a person. Nothing is written."""
    rows = PersonalRows(store.database)
    found = Belongings()
    if not await store.submit(store.database.is_set_up):
        return found

    summaries = await store.memories(methodcaller("scopes"))
    sizes = {scope.name: scope.episodes + scope.facts for scope in summaries}
    for name in await store.submit(rows.scope_names):
        if name in person.scopes or any(belongs_to(name, owner) for owner in person.owners):
            found.scopes[name] = sizes.get(name, 0)

    for owner in person.owners:
        # A scope such as "customer:ada" is the owner's in all but form.
        for name in await store.submit(rows.scopes_written_only_by, owner):
            if mentions(name, owner):
                found.scopes[name] = sizes.get(name, 0)

    found.accounts = await store.submit(rows.accounts_of, person.owners)
    for owner in person.owners:
        found.runs |= {run.id: run for run in await read_origins(store, "owner = ?", owner)}
        found.add_memories(await store.submit(rows.memories_by_owner, owner))
        found.batches += await store.submit(rows.batches_of, owner)
    if person.chats or person.scopes:
        await _add_chats_and_scopes(store, person, found)
    return found


async def _add_chats_and_scopes(store: Store, person: Person, found: Belongings) -> None:
    rows = PersonalRows(store.database)
    scopes_used = await runs_that_use(store, person.scopes)
    for scope in person.scopes:
        for memory in await store.submit(rows.memories_in_scope, scope):
            scopes_used[memory.run].add(scope)
    for chat in person.chats:
        memories = await store.submit(rows.memories_by_runs_that_begin, chat.key)
        found.add_memories(memory for memory in memories if _is_turn(memory.run, memory.owner, chat))

    def is_theirs(id: str, owner: str | None) -> bool:
        is_found = id in found.runs and found.runs[id].owner == owner
        return is_found or any(_is_turn(id, owner, chat) for chat in person.chats)

    # The oldest come first, so each run's sources have been judged before it.
    for run in await read_origins(store):
        is_users = _default_scope_of(run) in person.scopes
        used_own_scope = any(_may_be_own(scope, run) for scope in scopes_used.get(run.id, ()))
        if is_users or used_own_scope or any(is_theirs(id, run.owner) for id in (run.id, *run.sources)):
            found.runs[run.id] = run
        elif run.id in scopes_used and run.id not in found.runs:
            found.readers.add(run.id)

    written = await store.submit(rows.memories_by_runs, found.runs)
    found.add_memories(memory for memory in written if is_theirs(memory.run, memory.owner))
    for run in found.runs.values():
        if run.is_format_1:
            with suppress(RunDamaged):
                for call in recorded_calls(await store.read(run.id)):
                    found.add_memories(await _written_by(store, call, run))


def _default_scope_of(run: RunOrigin) -> str | None:
    """Return the scope that is a run's person's by default, if it has a person."""
    with suppress(ConfigError):  # Its `user` is one that no scope can have.
        if run.owner or run.user:
            return default_scope(run.owner, run.user or None)
    return None


def _may_be_own(scope: str, run: RunOrigin) -> bool:
    """Return whether a scope that a run used is named after the run's person, or the run has no person."""
    if run.owner and belongs_to(scope, run.owner):
        return True
    names = {name for name in (run.owner, run.user) if name}
    return not names or not names.isdisjoint((scope, name_in_scope(scope)))


async def _written_by(store: Store, call: RecordedCall, run: RunOrigin) -> list[AuthoredMemory]:
    """Return the memories that a recorded step wrote, and that are still as it wrote them."""
    scope = MemoryScope(store, call.location["scope"])
    records = []
    if call.operation == "remember":
        for id, (text, _) in zip(call.result, call.arguments[0], strict=False):
            records += [episode for episode in await scope.episode(id) if episode.text == text]
    elif call.operation == "learn":
        key, value = call.arguments
        records += [fact for fact in await scope.facts(key) if fact.text == encode_json(value).decode()]
    return [AuthoredMemory(scope.name, record.id, run.id, run.owner) for record in records]
