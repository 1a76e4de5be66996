"""`coterie memory`: look at and change the long-term memories in a store."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Sequence
from enum import StrEnum
from operator import methodcaller
from typing import Annotated

import typer

from coterie._cli.options import MAX_LIMIT, DryRunOption, JsonOption, StoreOption
from coterie._cli.output import format_count, format_time, print_message, write_json
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import register_environment
from coterie._foundation.terminal import escape_for_terminal
from coterie._memory.recorded_calls import runs_that_hold
from coterie._memory.scope_names import USER_PREFIX, belongs_to
from coterie._memory.scoped import MemoryScope
from coterie._providers.embeddings import Embedder
from coterie._store import Store, open_store
from coterie._store.memories import MemoryRecord, ScopeSummary
from coterie._trace.continuing import format_command
from coterie._trace.formatting import make_console, make_table, one_line
from coterie._types.labels import check_labels

_SCOPE_COLUMNS = ("scope", "episodes", "facts", "embeddings")
_TEXT_WIDTH = 300
# Any number of this many digits fits the 64 bits of an id.
_MAX_ID_DIGITS = 18


class Action(StrEnum):
    """What the command is to do."""

    list = "list"
    search = "search"
    forget = "forget"
    embed = "embed"


def memory(
    action: Annotated[
        Action,
        typer.Argument(metavar="[ACTION]", case_sensitive=False, help="list, search, forget or embed."),
    ] = Action.list,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORD...]", help="What to search for, or the ids and keys to forget."),
    ] = None,
    scope: Annotated[
        str | None,
        typer.Option("--scope", metavar="SCOPE", help="Such as user:ada. Needed if there are several."),
    ] = None,
    owner: Annotated[
        str | None, typer.Option("--owner", metavar="NAME", help="Act only on this owner's scopes.")
    ] = None,
    embeddings: Annotated[
        str | None, typer.Option(metavar="MODEL", help="To search or embed with; by default, full text.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Forget the whole scope, or all of an owner's.")
    ] = False,
    dry_run: DryRunOption = False,
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT, metavar="N", help="How many to show.")] = 20,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """List, search or forget long-term memories, or embed them with another model."""
    register_environment()
    arguments = words or []
    _check_usage(action, arguments, everything=everything, embeddings=embeddings)
    if dry_run and action != Action.forget:
        raise ConfigError("--dry-run goes with forget.")
    check_labels(owner, None, None)
    embedder = Embedder(embeddings) if embeddings else None

    async def act() -> None:
        async with open_store(store, create=False) as opened:
            summaries = await opened.memories(lambda memories: memories.scopes())
            place = opened.name
            if owner is not None:
                summaries = [summary for summary in summaries if belongs_to(summary.name, owner)]
                place += f" for the owner {owner!r}"
            if action == Action.list and scope is None and len(summaries) != 1:
                _print_scopes(summaries, place, json=json)
                return
            if owner is not None and not summaries:
                raise ConfigError(f"There are no memories in {place}.")
            if owner is not None and everything and scope is None:
                if dry_run:
                    for summary in summaries:
                        await _say_what_would_go(MemoryScope(opened, summary.name), [])
                else:
                    await _forget_scopes(opened, [summary.name for summary in summaries], store)
                return

            chosen = MemoryScope(opened, _choose_scope(scope, summaries, place), embedder)
            if action == Action.list:
                await _list_newest(chosen, limit, json=json)
            elif action == Action.search:
                matches = await chosen.search(" ".join(arguments), limit)
                _print_memories(matches, chosen.name, json=json)
            elif dry_run:
                await _say_what_would_go(chosen, arguments)
            elif action == Action.forget:
                await _forget(chosen, arguments, store)
            else:
                await chosen.embed_again()
                print_message(f"Embedded scope {chosen.name!r} with {embeddings}.")

    asyncio.run(act())


def _check_usage(action: Action, words: Sequence[str], *, everything: bool, embeddings: str | None) -> None:
    """Raise `ConfigError` unless the words and the options fit the action."""
    has_words = bool(words)
    if action == Action.forget:
        if has_words == everything:
            raise ConfigError("Give either the ids and keys to forget, or --all.")
        return
    takes_words = action == Action.search
    if everything or has_words != takes_words:
        raise ConfigError("Write it as `coterie memory list`, `search WORD...`, `forget ID...` or `embed`.")
    if action == Action.embed and not embeddings:
        raise ConfigError("Name the model with --embeddings, such as local.")


def _choose_scope(requested: str | None, summaries: Sequence[ScopeSummary], place: str) -> str:
    """Return the name of the scope to act on. It need not be requested if the store has only one."""
    names = [summary.name for summary in summaries]
    if requested is None and len(names) == 1:
        return names[0]
    name = requested or ""
    if name in names:
        return name
    if requested is None:
        raise ConfigError(f"Name a scope with --scope. {did_you_mean(name, names)}")
    hint = did_you_mean(name, names)
    if USER_PREFIX + name in names:
        hint = f"That user's is {USER_PREFIX + name!r}."
    raise ConfigError(f"{place} has no scope {name!r}. {hint}")


async def _list_newest(scope: MemoryScope, limit: int, *, json: bool) -> None:
    # One more than the limit is read, to learn whether there are more.
    records = await scope.store.memories(lambda memories: memories.newest(scope.name, limit + 1))
    _print_memories(records[:limit], scope.name, json=json)
    if len(records) > limit:
        print_message(f"These are the newest {limit}. Raise --limit for more.")


async def _read_ids_and_keys(scope: MemoryScope, names: Sequence[str]) -> list[int | str]:
    keys = {fact.key for fact in await scope.facts()}
    wanted: list[int | str] = []
    for name in names:
        # A fact's key may be a number, and then it is that fact which is meant.
        is_id = name not in keys and name.isdecimal() and len(name) <= _MAX_ID_DIGITS
        wanted.append(int(name) if is_id else name)
    return wanted


async def _say_what_would_go(scope: MemoryScope, names: Sequence[str]) -> None:
    wanted = await _read_ids_and_keys(scope, names)
    records = await scope.store.memories(lambda memories: memories.newest(scope.name, MAX_LIMIT))
    count = sum(not wanted or record.id in wanted or record.key in wanted for record in records)
    print_message(f"Would forget {count} in scope {scope.name!r}.")


async def _forget(scope: MemoryScope, names: Sequence[str], store_option: str | None) -> None:
    """Forget the memories with these ids and keys, or the whole scope if there are none."""
    wanted = await _read_ids_and_keys(scope, names)

    forgotten = await scope.store.memories(lambda memories: memories.forget(scope.name, wanted or None))
    print_message(f"Forgot {len(forgotten)} in scope {scope.name!r}.")
    if forgotten:
        await _purge(scope.store)
        _print_holders(await runs_that_hold(scope.store, scope.name, forgotten), store_option)
    found = {record.id for record in forgotten} | {record.key for record in forgotten}
    missing = [repr(str(which)) for which in wanted if which not in found]
    if missing:
        raise ConfigError(f"It holds nothing with the id or key {', '.join(missing)}.")


async def _forget_scopes(store: Store, scope_names: Sequence[str], store_option: str | None) -> None:
    """Forget several whole scopes, and rewrite the store's files only once."""
    holders = []
    for name in scope_names:
        forgotten = await store.memories(methodcaller("forget", name, None))
        print_message(f"Forgot {len(forgotten)} in scope {name!r}.")
        holders += await runs_that_hold(store, name, forgotten)
    await _purge(store)
    _print_holders(list(dict.fromkeys(holders)), store_option)


async def _purge(store: Store) -> None:
    if not await store.memories(lambda memories: memories.purge()):
        print_message(
            "Warning: the store's files could not be rewritten, so they may still hold the deleted bytes. "
            "Another program is reading the store, or this database role does not own its tables."
        )


def _print_holders(run_ids: Sequence[str], store_option: str | None) -> None:
    if run_ids:
        print_message(
            f"The text is still in the journal of {format_count(len(run_ids), 'run')}, which wrote or "
            "recalled it. Resuming such a run can send it to a model again. To delete that copy too:\n"
            f"  {format_command('rm', *run_ids, store=store_option)}"
        )
    print_message(
        "Journals are not changed, so any run whose task, tools or replies had the text still holds it."
    )


def _print_scopes(summaries: Sequence[ScopeSummary], place: str, *, json: bool) -> None:
    if json:
        write_json([dict(zip(_SCOPE_COLUMNS, summary, strict=True)) for summary in summaries], sys.stdout)
        return
    if not summaries:
        print_message(f"There are no memories in {place}.")
        return

    table = make_table(*_SCOPE_COLUMNS)
    for summary in summaries:
        table.add_row(
            escape_for_terminal(summary.name),
            f"{summary.episodes:,}",
            f"{summary.facts:,}",
            escape_for_terminal(summary.embedding_model or ""),
        )
    make_console(sys.stdout).print(table)
    print_message("To see what one holds, add --scope.")


def _print_memories(records: Sequence[MemoryRecord], scope_name: str, *, json: bool) -> None:
    if json:
        write_json(records, sys.stdout)
        return
    if not records:
        print_message(f"Nothing in scope {scope_name!r} matches.")
        return

    table = make_table("id", "when", f"in scope {escape_for_terminal(scope_name)}", "", left=4)
    id_column, time_column, _, trust_column = table.columns
    for column in (id_column, time_column, trust_column):
        column.no_wrap = True
    for record in records:
        text = record.text
        if record.key is not None:
            text = f"{record.key} = {text}"
        trust = "untrusted" if record.untrusted else ""
        table.add_row(str(record.id), format_time(record.time), one_line(text, _TEXT_WIDTH), trust)
    make_console(sys.stdout).print(table)
