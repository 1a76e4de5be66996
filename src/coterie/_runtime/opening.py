"""How a new run begins: its first event, and what it takes over from the runs before it."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from typing import Any

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._providers.registry import model_from_json, model_to_json
from coterie._runtime.order import Order
from coterie._runtime.past import Past
from coterie._store import Store
from coterie._store.open import find_run
from coterie._team.member import name_of
from coterie._teamfile import TeamFile
from coterie._types.budget import require_budget
from coterie._types.events import Event, Outcome, RunResumed, RunStarted
from coterie._types.messages import untrusted_source_in
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run, record_of
from coterie._types.taint import untrusted_source

MAX_ANCESTORS = 20


def default_model() -> str:
    return read_setting("COTERIE_MODEL") or "local"


def otel_mode() -> str:
    """Empty unless spans are asked for; "content" if they are to hold prompts and replies too."""
    given = read_setting("COTERIE_OTEL").lower()
    if given in ("", "0", "off", "false", "no"):
        return ""
    if given not in ("1", "on", "true", "yes", "content"):
        raise ConfigError(f"COTERIE_OTEL is on, content or off, not {given!r:.40}.")
    require_extra("otel", "COTERIE_OTEL", "opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
    return given


def latest(events: Sequence[Event]) -> RunStarted | RunResumed:
    """The event that says which model and budget a run has now."""
    return next(each for each in reversed(events) if isinstance(each, RunStarted | RunResumed))


async def first_event(order: Order, store: Store) -> RunStarted:
    if order.answers:
        raise ConfigError(f"There is no run {order.id!r} in {store.name} to take these answers.")
    file = order.team if isinstance(order.team, TeamFile) else None
    budget = order.cap or (file.budget if file else None)
    started = RunStarted(
        at=round(time.time(), 3),
        id=order.id or secrets.token_hex(7),
        team=name_of(order.team),
        task=to_jsonable(order.task),
        default_model=(order.series.default_model if order.series else None) or default_model(),
        model=model_to_json(order.model),
        budget=str(budget) if budget else None,
        budget_given=order.cap is not None,
        values=to_jsonable(dict(order.values or {})),
        history=order.turns,
        origin=to_jsonable((file.origin if file else {}) | order.origin),
        previous=getattr(order.history, "after", None),
        carried=getattr(order.history, "carried", {}),
        # The last is for a run that a step of another run begins.
        untrusted=getattr(order.history, "untrusted", "")
        or untrusted_source_in(order.turns)
        or untrusted_source(),
    )
    if order.reuse:
        _inherit(started, order, await store.read((await find_run(store, order.reuse)).id))
    return started


def _inherit(started: RunStarted, order: Order, events: list[Event]) -> None:
    """A rerun is the earlier run again, but for what the caller changes."""
    parent, settings = start_of(events), latest(events)
    started.reuse, started.fork = parent.id, order.fork and _fork_path(order.fork, events)
    started.values = parent.values | started.values
    if order.history is None:
        started.history, started.previous, started.carried = parent.history, parent.previous, parent.carried
        started.untrusted = started.untrusted or parent.untrusted
    if order.series:  # whose model and budget are as its batch has them now
        return
    if order.model is None:
        started.model = settings.model
        if not read_setting("COTERIE_MODEL"):
            started.default_model = parent.default_model
    if order.cap is None and (parent.budget_given or settings.budget != parent.budget):
        started.budget, started.budget_given = settings.budget, True


def _fork_path(given: str, events: list[Event]) -> str:
    """A whole path, or an ending that only one has."""
    paths: dict[str, None] = {}
    for event in events:
        path = event.path if isinstance(event, Outcome) else ""
        while path and path not in paths:
            paths[path] = None
            path = path.rpartition("/")[0]
    given = given.strip("/")
    found = [given] if given in paths else [path for path in paths if path.endswith(f"/{given}")]
    if len(found) == 1:
        return found[0]
    if found:
        raise ConfigError(f"{given!r} could be any of: {', '.join(found[:10])}.")
    names = [*paths, *(path.rpartition("/")[2] for path in paths)]
    raise ConfigError(
        f"That run recorded nothing at {given!r:.100}. {did_you_mean(given, dict.fromkeys(names))}"
    )


async def recall(events: list[Event], store: Store) -> Past:
    """A run's own past, with the spares of the runs that it descends from, nearest first."""
    past, started = Past(events), start_of(events)
    fork, parent = started.fork, started.reuse
    for _ in range(MAX_ANCESTORS):
        if not parent or not (earlier := await store.read(parent)):
            break
        past.borrow(earlier, fork)
        parent = start_of(earlier).reuse
    return past


async def last_turn(store: Store, chat: str) -> tuple[int, list[Event]]:
    """The number and the events of a chat's newest turn. Each turn is a run, called CHAT.NUMBER."""
    suffixes = [each.id[len(chat) + 1 :] for each in await store.list_runs(prefix=f"{chat}.", limit=10**9)]
    number = max((int(each) for each in suffixes if each.isascii() and each.isdigit()), default=0)
    return number, await store.read(f"{chat}.{number}") if number else []


async def place_in_chat(order: Order, store: Store) -> None:
    """The same message again continues a turn that is unfinished. Any other begins the next."""
    assert order.chat
    number, events = await last_turn(store, order.chat)
    last: Any = events and Run(RunRecord(events))
    if last and last.status != "done" and record_of(last).started.task == to_jsonable(order.task):
        order.id = last.id
        return
    order.id = f"{order.chat}.{number + 1}"
    if last:
        order.history = order.turns = last.history
        order.values = record_of(last).started.values | dict(order.values or {})
        order.model = order.model or model_from_json(latest(events).model)
        if order.cap is None and record_of(last).started.budget_given:
            order.cap = require_budget(str(record_of(last).started.budget))
