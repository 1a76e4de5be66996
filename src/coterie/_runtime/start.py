"""A new run's first event, which holds its task and options, and what a rerun inherits from its parent."""

from __future__ import annotations

import secrets
from typing import Any

import pydantic

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import AttachmentTable
from coterie._journal.clock import wall_time
from coterie._providers.recorded import model_to_json
from coterie._runtime.attachments import add_attachments
from coterie._runtime.ownership import check_owner, find_reused_run, inherit_labels
from coterie._runtime.prepare import ModelResolver, default_model
from coterie._runtime.request import HostOptions, RunRequest
from coterie._store import Store
from coterie._store.batches import Batches, parse_row_run_id
from coterie._store.defaults import CURRENT_DEFAULTS
from coterie._store.open import read_events
from coterie._team.member import defaults_of, name_of
from coterie._team.overrides import merged, overrides_to_json
from coterie._team.step_resources import current_resources
from coterie._team.task import exact_task
from coterie._types.budget import Budget, overlay_budget, require_budget
from coterie._types.events import Event, Outcome, RunStarted
from coterie._types.labels import check_labels
from coterie._types.messages import Transcript, untrusted_source_in
from coterie._types.record import RunRecord
from coterie._types.taint import untrusted_source

_MAX_LISTED_PATHS = 10


async def first_event(
    request: RunRequest, host: HostOptions, store: Store, models: ModelResolver
) -> RunStarted:
    """Return the event that begins a requested run. Nothing is stored yet."""
    if request.answers:
        raise ConfigError(
            f"There is no run {request.id!r} in {store.name} to take these answers.", code="no_such_run"
        )
    defaults = defaults_of(request.team)
    resources = current_resources.get()  # These are there if a step of another run starts this one.
    started = RunStarted(
        at=wall_time(),
        id=request.id or secrets.token_hex(7),
        id_is_random=not request.id,
        team=name_of(request.team),
        task=to_jsonable(request.task),
        exact_task=exact_task(request.team, request.task),
        default_model=models.default or default_model(),
        model=model_to_json(request.model),
        values=to_jsonable(dict(request.values or {})),
        overrides=to_jsonable(overrides_to_json(request.overrides)),
        history=request.messages,
        origin=to_jsonable({**defaults.origin, **host.origin}),
        defaults=CURRENT_DEFAULTS.number,
        pydantic=pydantic.VERSION,
        owner=request.owner or "",
        account=request.account or "",
        tags=dict(request.tags),
        batch=host.origin.get("batch", ""),
        trial=host.trial or (resources.started.trial if resources else ""),
        started_by=resources.started.id if resources else "",
        may_repeat=host.may_repeat,
        message_id=host.message_id if request.chat else "",
    )
    _set_budget(started, request, host, request.budget)
    attachments = AttachmentTable(outer=request.attachments)
    if isinstance(request.history, Transcript):
        check_owner(request.history.after, request.history.owner, request.owner)
        inherit_labels(started, request.history.owner, request.history.account, request.history.tags)
        started.previous = request.history.after
        started.carried = request.history.carried
        started.chat_state = dict(request.history.chat_state)
        started.untrusted = request.history.untrusted
        attachments.add_stored(request.history.attachments)
    # The last of these covers a run that is started by a step of another run.
    started.untrusted = started.untrusted or untrusted_source_in(request.messages) or untrusted_source()

    if request.reuse:
        parent_id = await find_reused_run(store, request.reuse, started.owner or None)
        parent = RunRecord(await read_events(store, parent_id))
        inherit_labels(started, parent.started.owner, parent.started.account, parent.started.tags)
        _inherit_work(started, request, parent)
        attachments.add_stored(parent.started.attachments)
        if not request.id:
            await _keep_in_batch(started, parent.started, store)
        if not models.ignore_recorded:  # A batch's row has the model and budget that its batch has now.
            _inherit_settings(started, request, host, parent)
    check_labels(None, None, started.tags)  # With those that it inherits, a run may have too many.
    await add_attachments(started, attachments)
    return started


def _inherit_work(started: RunStarted, request: RunRequest, parent: RunRecord) -> None:
    """A rerun is the earlier run again, but for what the caller changes."""
    started.reuse = parent.id
    # A rerun of a batch's row is a way of going on with the batch, so it is under the batch's cap.
    started.batch = started.batch or parent.started.batch or parent.started.origin.get("batch", "")
    if request.fork:
        started.fork = _find_path(request.fork, parent.events)
    started.values = parent.started.values | started.values
    if request.history is None:
        started.history = parent.started.history
        started.previous = parent.started.previous
        started.carried = parent.started.carried
        started.chat_state = parent.started.chat_state
        started.untrusted = started.untrusted or parent.started.untrusted


async def _keep_in_batch(started: RunStarted, parent: RunStarted, store: Store) -> None:
    """Make the rerun of a batch's row that row's next run, so that the batch does not do its work again."""
    row = parse_row_run_id(parent.id)
    is_same_work = (started.task, started.values) == (parent.task, parent.values)
    if row is None or row.arm or row.batch != started.batch or not is_same_work:
        return
    started.id = await store.submit(Batches(store.database).next_run_id, row, parent.owner or None)
    started.id_is_random = False
    started.origin["batch"] = row.batch


def _inherit_settings(started: RunStarted, request: RunRequest, host: HostOptions, parent: RunRecord) -> None:
    started.overrides = merged(parent.started.overrides, started.overrides)
    if request.model is None:
        started.model = parent.latest_start.model
        if not read_setting("COTERIE_MODEL"):
            started.default_model = parent.started.default_model
    _set_budget(started, request, host, overlay_budget(callers_budget(parent), request.budget))


def _set_budget(started: RunStarted, request: RunRequest, host: HostOptions, given: Budget | None) -> None:
    """Record the team's own budget, with the caller's caps in place of those of the same kinds."""
    given = overlay_budget(host.default_budget, given)
    budget = overlay_budget(defaults_of(request.team).budget, given)
    started.budget = str(budget) if budget else None
    started.budget_given = given is not None
    if given:
        started.team_caps = [kind for kind in _caps_of(started.budget) if getattr(given, kind) is None]


def callers_budget(record: RunRecord, *, with_resumes: bool = True) -> Budget | None:
    """Return the caps that a run's callers set. Those from its team file may have been edited since."""
    started = record.started
    at_start = _caps_of(started.budget)
    caps = {}
    for kind, cap in _caps_of(record.latest_start.budget if with_resumes else started.budget).items():
        was_given_at_start = started.budget_given and kind not in started.team_caps
        if was_given_at_start or cap != at_start.get(kind):
            caps[kind] = cap
    return Budget(**caps) if caps else None


def _caps_of(budget: str | None) -> dict[str, Any]:
    return require_budget(budget).model_dump(exclude_none=True) if budget else {}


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
