"""`coterie erase`: remove every trace of a person from a store."""

from __future__ import annotations

from typing import Annotated

import typer

from coterie._cli.options import DryRunOption, JsonOption, QuietOption, StoreOption
from coterie._cli.output import format_count, print_json, print_message, print_output
from coterie._cli.stages import require_store, run_in_stages
from coterie._memory.scope_names import USER_PREFIX
from coterie._operations.erasure import Erased, Erasure, summary_of
from coterie._operations.person import Person, name_person, survey
from coterie._operations.progress import OnProgress
from coterie._runtime import Engine
from coterie._store import Store
from coterie._store.erasure import PersonalRows
from coterie._trace.continuing import format_command

_MAX_LISTED_RUNS = 20


def erase(
    owner: Annotated[
        list[str] | None,
        typer.Option("--owner", metavar="NAME", help="An owner. With --chat, it only says whose chat."),
    ] = None,
    chat: Annotated[
        list[str] | None, typer.Option("--chat", metavar="NAME", help="A chat, with what it remembered.")
    ] = None,
    scope: Annotated[
        list[str] | None,
        typer.Option("--scope", metavar="NAME", help="A memory's scope, with its person's runs."),
    ] = None,
    dry_run: DryRunOption = False,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Erase a person's runs, chats and memories from a store's files.

    Each option takes a whole name, and may be repeated. The person's runs are stopped first, and their spend
    is kept without their name. Other runs wait while the files are rewritten.
    """

    async def find_and_erase(on_progress: OnProgress) -> Erased:
        async with Engine(store, create_store=False) as engine:
            person = await name_person(engine.store, owner or None, chat or None, scope or None)
            await require_store(engine.store)
            surveyed = await survey(engine.store, person)
            found = summary_of(surveyed)
            if _is_nothing(found):
                print_message("No run or memory goes by that name. It must be whole, and in the same case.")
            else:
                print_message(f"{'Would erase' if dry_run else 'Erasing'} {_describe(found)}.")
            await _mention_users(engine.store, person, found)
            # This is said first, since a second try after a kill could no longer find them.
            if found["still_in"]:
                _print_readers(found["still_in"], store)
            if dry_run:
                return found
            return await Erasure(engine.store, person, engine.cancel, on_progress).carry_out(surveyed)

    erased = run_in_stages(find_and_erase, quiet=quiet)
    if json:
        print_json(erased)
    elif dry_run and erased["runs"]:
        print_output("\n".join(erased["runs"]))
    if dry_run:
        return
    if _is_nothing(erased):
        print_message("Whatever an earlier erasure left unfinished has been finished.")
    else:
        print_message(f"Erased {_describe(erased)}. Backups from before now still hold them.")


def _is_nothing(erased: Erased) -> bool:
    return not any(erased.values())


def _describe(erased: Erased) -> str:
    parts = [format_count(len(erased["runs"]), "run"), format_count(erased["memories"], "memory", "memories")]
    parts += [f"the scope {name!r}" for name in erased["scopes"]]
    parts += [f"the batch {id}" for id in erased["batches"]]
    parts += [f"the account {name!r}" for name in erased["accounts"]]
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


async def _mention_users(store: Store, person: Person, found: Erased) -> None:
    """A run with a `user` and no owner has its memories in another scope, which may be this person's."""
    scopes = await store.submit(PersonalRows(store.database).scope_names)
    for name in (*person.owners, *person.scopes):
        scope = USER_PREFIX + name
        if scope in scopes and scope not in found["scopes"]:
            print_message(f"The scope {scope!r} is not included. If it is theirs, add it with --scope.")


def _print_readers(ids: list[str], store_option: str | None) -> None:
    print_message(f"The journals of {format_count(len(ids), 'other run')} hold memories that they read.")
    if len(ids) <= _MAX_LISTED_RUNS:
        print_message(f"To delete those too:\n  {format_command('rm', *ids, store=store_option)}")
    else:
        print_message(f"Their ids are: {' '.join(ids)}")
