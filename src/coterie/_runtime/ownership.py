"""Keeping each owner to their own runs, and each run in its account."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._store import Store
from coterie._store.open import find_run
from coterie._team.step_resources import current_resources
from coterie._types.events import Event, RunStarted
from coterie._types.labels import check_name
from coterie._types.record import start_of


class Labels(NamedTuple):
    """The owner, account and tags that a caller names. None leaves one to be inherited."""

    owner: str | None
    account: str | None
    tags: Mapping[str, str] | None


def check_owner(id: str, recorded_owner: str, owner: str | None) -> None:
    """Raise `ConfigError` if an owner is named, and the run is not theirs. The error tells nothing of it."""
    if owner is not None and owner != recorded_owner:
        raise ConfigError(f"Run {id} does not belong to the owner {owner!r}.", code="not_owner")


def check_row_owner(started: RunStarted, batch_owner: str | None) -> None:
    """Raise `ConfigError` unless a run has its batch's owner. A batch with none does not act as the host."""
    if started.owner != (batch_owner or ""):
        raise ConfigError(
            f"Another owner's run has taken the id {started.id}. Continue the batch to run this row.",
            code="not_owner",
        )


def check_account(started: RunStarted, account: str | None) -> None:
    """Raise `ConfigError` if an account is named, and the run was begun under another or under none."""
    if account is not None and account != started.account:
        raise ConfigError(
            f"Run {started.id} was not begun under the account {account!r}, and a run cannot change its "
            "account. Leave out account to go on with it."
        )


async def read_own_run(store: Store, id: Any, owner: str | None, stop: int | None = None) -> list[Event]:
    """Return the events of the run with exactly this id, up to the position `stop`.

    Raises:
        ConfigError: If there is no such run, or an owner is named and it is not theirs.
    """
    if owner is not None:
        check_name("owner", owner)
    if not isinstance(id, str):
        raise ConfigError(f"A run's id is text, such as `run.id`, not {id!r:.60}.")
    events = await store.read(id, stop=stop) if id.isprintable() else []
    if not events:
        raise ConfigError(f"There is no run {id!r:.80}. Give a run's whole id.", code="no_such_run")
    check_owner(id, start_of(events).owner, owner)
    return events


async def find_reused_run(store: Store, name: str, owner: str | None) -> str:
    """Return the id of the run that `reuse` names. For an owner, a prefix or "last" could find another's."""
    if owner is None:
        return (await find_run(store, name)).id
    await read_own_run(store, name, owner, stop=1)
    return name


def inherit_labels(started: RunStarted, owner: str, account: str, tags: Mapping[str, str]) -> None:
    """Give a new run the labels of the run that it goes on from, but for those that its caller names."""
    started.owner = started.owner or owner
    started.account = started.account or account
    started.tags = {**tags, **started.tags}


def within_enclosing_run(named: Labels) -> Labels:
    """Return the labels of a run. One that a step starts has those of the step's run.

    Raises:
        ConfigError: If it names another owner or account than the step's run has.
    """
    resources = current_resources.get()
    if resources is None:
        return named
    outer = resources.started
    for option, name, outer_name in (
        ("owner", named.owner, outer.owner),
        ("account", named.account, outer.account),
    ):
        if outer_name and name not in (None, outer_name):
            raise ConfigError(
                f"A run that a step starts has the {option} of the step's own run, so it cannot be {name!r}."
            )
    tags = {**outer.tags, **(named.tags or {})}
    return Labels(outer.owner or named.owner, outer.account or named.account, tags or None)


def enclosing_store() -> Store | None:
    """In a step of a run that has an owner or an account, return the store that knows of them."""
    resources = current_resources.get()
    if resources and (resources.started.owner or resources.started.account):
        return resources.store
    return None


def refuse_other_store(store: Store) -> None:
    """Raise `ConfigError` if a step would start a run in a store where its account has no say."""
    resources = current_resources.get()
    if resources and resources.started.account and resources.store is not store:
        raise ConfigError(
            f"A run that a step starts spends from the account {resources.started.account!r}, so it must be "
            f"recorded in that account's store, {resources.store.name}, and not in {store.name}."
        )
