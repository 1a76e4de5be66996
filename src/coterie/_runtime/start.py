"""A new run's first event, which holds its task and options, and what a rerun inherits from its parent."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import Any

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._journal.clock import wall_time
from coterie._providers.registry import model_to_json
from coterie._runtime.prepare import ModelResolver, default_model
from coterie._runtime.request import RunRequest
from coterie._store import Store
from coterie._store.open import find_run
from coterie._team.member import defaults_of, name_of
from coterie._types.events import Event, Outcome, RunStarted
from coterie._types.messages import Transcript, untrusted_source_in
from coterie._types.record import RunRecord
from coterie._types.taint import untrusted_source

_MAX_LISTED_PATHS = 10


async def first_event(
    request: RunRequest, origin: Mapping[str, Any], store: Store, models: ModelResolver
) -> RunStarted:
    """Return the event that begins a requested run. Nothing is stored yet."""
    if request.answers:
        raise ConfigError(f"There is no run {request.id!r} in {store.name} to take these answers.")
    defaults = defaults_of(request.team)
    budget = request.budget or defaults.budget
    started = RunStarted(
        at=wall_time(),
        id=request.id or secrets.token_hex(7),
        team=name_of(request.team),
        task=to_jsonable(request.task),
        default_model=models.default or default_model(),
        model=model_to_json(request.model),
        budget=str(budget) if budget else None,
        budget_given=request.budget is not None,
        values=to_jsonable(dict(request.values or {})),
        history=request.messages,
        origin=to_jsonable({**defaults.origin, **origin}),
    )
    if isinstance(request.history, Transcript):
        started.previous = request.history.after
        started.carried = request.history.carried
        started.untrusted = request.history.untrusted
    # The last of these covers a run that is started by a step of another run.
    started.untrusted = started.untrusted or untrusted_source_in(request.messages) or untrusted_source()

    if request.reuse:
        parent_id = (await find_run(store, request.reuse)).id
        parent = RunRecord(await store.read(parent_id))
        _inherit_work(started, request, parent)
        if not models.ignore_recorded:  # A batch's row has the model and budget that its batch has now.
            _inherit_settings(started, request, parent)
    return started


def _inherit_work(started: RunStarted, request: RunRequest, parent: RunRecord) -> None:
    """A rerun is the earlier run again, but for what the caller changes."""
    started.reuse = parent.id
    if request.fork:
        started.fork = _find_path(request.fork, parent.events)
    started.values = parent.started.values | started.values
    if request.history is None:
        started.history = parent.started.history
        started.previous = parent.started.previous
        started.carried = parent.started.carried
        started.untrusted = started.untrusted or parent.started.untrusted


def _inherit_settings(started: RunStarted, request: RunRequest, parent: RunRecord) -> None:
    if request.model is None:
        started.model = parent.latest_start.model
        if not read_setting("COTERIE_MODEL"):
            started.default_model = parent.started.default_model
    # A budget that came from a team file is taken from the file as it is now.
    was_set_by_caller = parent.started.budget_given or parent.latest_start.budget != parent.started.budget
    if request.budget is None and was_set_by_caller:
        started.budget = parent.latest_start.budget
        started.budget_given = True


def _find_path(name: str, events: list[Event]) -> str:
    """Return the recorded path that `name` is, or is the only ending of."""
    paths: dict[str, None] = {}
    for event in events:
        path = event.path if isinstance(event, Outcome) else ""
        while path and path not in paths:
            paths[path] = None
            path = path.rpartition("/")[0]

    name = name.strip("/")
    if name in paths:
        return name
    matches = [path for path in paths if path.endswith(f"/{name}")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ConfigError(f"{name!r} could be any of: {', '.join(matches[:_MAX_LISTED_PATHS])}.")
    last_parts = [path.rpartition("/")[2] for path in paths]
    hint = did_you_mean(name, dict.fromkeys([*paths, *last_parts]))
    raise ConfigError(f"That run recorded nothing at {name!r:.100}. {hint}")
