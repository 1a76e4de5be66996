"""coterie memory"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from coterie._cli.shared import JsonOption, StoreOption, in_store, say
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import dumps
from coterie._foundation.names import did_you_mean
from coterie._foundation.terminal import escape_for_terminal
from coterie._memory.scoped import MemoryScope
from coterie._providers.embeddings import Embedder
from coterie._store import Store
from coterie._store.memories import MemoryRecord
from coterie._trace.terminal import make_console, make_table, one_line


class Action(StrEnum):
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
        str | None, typer.Option("--scope", metavar="SCOPE", help="Needed where the store has several.")
    ] = None,
    embeddings: Annotated[
        str | None, typer.Option(metavar="MODEL", help="To search or embed with; by default, full text.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Forget the whole scope.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="How many to show.")] = 20,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """List, search or forget long-term memories, or embed them with another model."""
    given = words or []
    if action == Action.forget and bool(given) == everything:
        raise ConfigError("Give either the ids and keys to forget, or --all.")
    if action != Action.forget and (everything or bool(given) != (action == Action.search)):
        raise ConfigError("Write it as `coterie memory list`, `search WORD...`, `forget ID...` or `embed`.")
    if action == Action.embed and not embeddings:
        raise ConfigError("Name the model with --embeddings, such as local.")
    embedder = Embedder(embeddings) if embeddings else None

    async def work(opened: Store) -> None:
        scopes = await opened.memories(lambda held: held.scopes())
        names = [name for name, *_ in scopes]
        if scope is None and len(names) != 1 and action == Action.list:
            _print_scopes(scopes, opened.name, json)
            return
        if (scope or "") not in names and (scope is not None or len(names) != 1):
            problem = (
                "Name a scope with --scope." if scope is None else f"{opened.name} has no scope {scope!r}."
            )
            raise ConfigError(f"{problem} {did_you_mean(scope or '', names)}")
        scoped = MemoryScope(opened, scope or names[0], embedder)
        if action == Action.forget:
            await _forget(scoped, given)
        elif action == Action.embed:
            await scoped.embed_again()
            say(f"Embedded scope {scoped.name!r} with {embeddings}.")
        elif action == Action.search:
            _print(await scoped.search(" ".join(given), limit), scoped.name, json)
        else:
            found = await opened.memories(lambda held: held.newest(scoped.name, limit + 1))
            _print(found[:limit], scoped.name, json)
            if len(found) > limit:
                say(f"These are the newest {limit}. Raise --limit for more.")

    in_store(store, work)


async def _forget(scoped: MemoryScope, given: Sequence[str]) -> None:
    """A fact's key may be a number, and then it is that fact which is meant."""
    keys = {each.key for each in await scoped.facts()}
    gone, missing = 0, []
    names: Sequence[str | None] = given
    for name in names or [None]:
        which = int(name) if name and name not in keys and name.isdecimal() and len(name) < 19 else name
        gone += (count := await scoped.forget(which))
        missing += [] if count else [repr(name)]
    say(f"Forgot {gone} in scope {scoped.name!r}.")
    if missing:
        raise ConfigError(f"It holds nothing with the id or key {', '.join(missing)}.")


def _print_scopes(scopes: Sequence[tuple[str, int, int, str | None]], store: str, json: bool) -> None:
    columns = "scope", "episodes", "facts", "embeddings"
    if json:
        print(dumps([dict(zip(columns, each, strict=True)) for each in scopes]))
    elif scopes:
        listed = make_table(*columns)
        for name, episodes, facts, model in scopes:
            listed.add_row(
                escape_for_terminal(name), f"{episodes:,}", f"{facts:,}", escape_for_terminal(model or "")
            )
        make_console(sys.stdout).print(listed)
        say("To see what one holds, add --scope.")
    else:
        say(f"There are no memories in {store}.")


def _print(found: Sequence[MemoryRecord], scope: str, json: bool) -> None:
    if json:
        print(dumps(found))
    elif found:
        listed = make_table("id", "when", f"in scope {escape_for_terminal(scope)}", "", left=4)
        listed.columns[0].no_wrap = listed.columns[1].no_wrap = listed.columns[3].no_wrap = True
        for each in found:
            text = one_line(each.text if each.key is None else f"{each.key} = {each.text}", 300)
            listed.add_row(
                str(each.id),
                f"{datetime.fromtimestamp(each.time):%b %d %H:%M}",
                text,
                "untrusted" * bool(each.untrusted),
            )
        make_console(sys.stdout).print(listed)
    else:
        say(f"Nothing in scope {scope!r} matches.")
