"""Having workers do a run: queueing it in the store, waking a worker, and following the run to its end."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import closing
from importlib import import_module
from typing import Any, Protocol

from coterie._foundation.errors import ConfigError, Diverged, StoreError
from coterie._foundation.redaction import redact_value
from coterie._foundation.terminal import escape_for_terminal
from coterie._journal.clock import wall_time
from coterie._journal.recording import Recording
from coterie._journal.writer import JournalWriter
from coterie._providers.recorded import model_to_json
from coterie._runtime.prepare import ModelResolver
from coterie._runtime.replay import check_can_resume, replay_recording
from coterie._runtime.request import HostOptions, Recipe, RunRequest
from coterie._runtime.result import make_run
from coterie._runtime.shared_accounts import SharedAccounts
from coterie._store import Store
from coterie._team.member import Member
from coterie._types.answers import is_same_answer, read_answer
from coterie._types.budget import require_budget
from coterie._types.events import UNSTREAMED, Event, RunResumed, RunStarted, TeamChanged
from coterie._types.record import RunRecord
from coterie._types.run import Run


class RemoteBackend(Protocol):
    """A cluster of workers that share the engine's store."""

    async def open(self, store: Store) -> None:
        """Connect. Raises `ConfigError` if the cluster cannot be reached, or cannot use this store."""

    async def close(self) -> None: ...

    async def check(self, team: Member[Any]) -> None:
        """Raise `ConfigError` unless some worker serves this team."""

    def placement(self, recipe: Recipe, defaults: int) -> dict[str, Any]:
        """Return the JSON by which a worker finds the team, and knows that it has the same version.

        `defaults` is the number of the run's set of defaults, which is part of the version.
        """

    async def wake_worker(self, started: RunStarted, placement: Mapping[str, Any]) -> None:
        """Have a worker look at a run. Doing so twice is harmless."""

    async def read_more(self, id: str, position: int) -> list[Event]:
        """Wait until a run has events from `position` on, and return them."""


def load_backend(address: str | None) -> RemoteBackend | None:
    """Return the backend for a Temporal address, or None if there is no address.

    The cluster is an optional plug-in that is built on this package, so it is loaded by name.
    """
    if address is None:
        return None
    backend: RemoteBackend = import_module("coterie._cluster").backend_for(address)
    return backend


class Submission:
    """Starts or resumes one run on a cluster. Cancelling it leaves the run going there."""

    def __init__(
        self,
        request: RunRequest,
        host: HostOptions,
        store: Store,
        models: ModelResolver,
        backend: RemoteBackend,
        accounts: SharedAccounts,
    ) -> None:
        self._accounts = accounts
        self._request = request
        self._host = host
        self._store = store
        self._models = models
        self._backend = backend
        self._recipe = host.recipe or Recipe(request.team, [])

    async def start(self, recording: Recording) -> Run[Any] | None:
        """Queue a new run and follow it. Return None if another process has just begun one with its id."""
        request = self._request
        record = recording.record
        started = record.started
        account_caps = await self._accounts.require(started.account) if started.account else None
        await self._backend.check(self._recipe.source)
        team = self._models.prepare(request.team, request.task, request.model, record)
        team.check_prices(require_budget(started.budget) if started.budget else None, account_caps)

        await team.check_attachments()
        started.may_refuse_input = team.may_refuse_input
        started.placed = self._placement(started)
        with closing(JournalWriter(self._store, record, None, queued=True)) as journal:
            lease = await journal.create()
        if lease is None:
            return None
        await self._store.release(lease)
        if self._host.on_queued:
            self._host.on_queued(record.id)
        return await self._follow(started, known_events=[])

    async def resume(self, recording: Recording) -> Run[Any]:
        """Queue a stored run again and follow it, or only return it if it has nothing left to do."""
        request = self._request
        record = recording.record
        if self._host.is_settled(record):
            return await self._result(recording, check_steps=self._host.check_steps)
        # A team that has changed too much is refused here, where the user is, and not on a worker.
        if self._models.default not in (None, record.started.default_model):
            raise Diverged("The default model has changed, and a worker would use the recorded one.")
        change = await check_can_resume(
            request.team,
            request.task,
            request.model,
            recording,
            self._models,
            check_steps=self._host.check_steps,
            allow_changes=request.allow_changes,
        )
        await self._backend.check(self._recipe.source)

        known_events = list(record.events)
        await self._leave_answers(record)
        await self._queue_again(record, change)
        return await self._follow(record.started, known_events)

    async def _leave_answers(self, record: RunRecord) -> None:
        """Put the request's answers in the run's inbox. One that is there already may not be changed."""
        answers = self._request.new_answers(record)
        waiting = {message.question: message.value for message in await self._store.read_inbox(record.id)}
        for answer in answers:
            if answer.question and answer.question in waiting:
                question = record.asked[answer.question]
                given = redact_value(read_answer(question, answer.value))
                if not is_same_answer(given, read_answer(question, waiting[question.id])):
                    raise ConfigError(
                        f"{question.id} has already been answered, and differently.", code="bad_answer"
                    )
        for answer in answers:
            await self._store.add_to_inbox(record.id, answer)

    def _placement(self, started: RunStarted) -> dict[str, Any]:
        return self._backend.placement(self._recipe, started.defaults)

    async def _queue_again(self, record: RunRecord, change: TeamChanged | None) -> None:
        """Record the model, budget and team with which a worker is to continue the run."""
        store = self._store
        model = model_to_json(self._models.model(self._request.model, record))
        budget = self._request.budget_to_continue(record)
        caps = str(budget) if budget else None
        placement = self._placement(record.started)
        has_same_settings = (record.latest_start.model, record.latest_start.budget) == (
            model,
            caps,
        ) and not change
        if record.status == "running" and has_same_settings and record.placement == placement:
            return
        try:
            lease = await store.acquire(record.id)
        except StoreError:
            if record.placement and has_same_settings:
                return  # A worker has the run.
            raise
        try:
            newer = await store.read(record.id, len(record.events))
            if newer and newer[-1].type == "run_ended":
                return  # A worker has just taken it further.
            for event in newer:
                record.add(event)
            journal = JournalWriter(store, record, lease, queued=True)
            journal.write(RunResumed(wall_time(), model, caps, record.blame, placement))
            if change:
                self._host.add_origin_to(change)
                journal.write(change)
            journal.close()
            await journal.durable()
        finally:
            await store.release(lease)

    async def _follow(self, started: RunStarted, known_events: list[Event]) -> Run[Any]:
        """Wake a worker, and pass the run's new events to the listener until the run next stops."""
        if self._host.on_stored:
            so_far = RunRecord(known_events or [started])
            self._host.on_stored(so_far, len(known_events), len(so_far.events))
        await self._backend.wake_worker(started, self._placement(started))
        newer = await self._backend.read_more(started.id, len(known_events))
        recording = Recording([*known_events, *newer])
        record = recording.record
        while True:
            if self._host.on_stored:
                self._host.on_stored(record, len(known_events), len(record.events))
            for event in newer:
                if self._host.listener and event.type not in ("run_ended", *UNSTREAMED):
                    self._host.listener(event)
            if record.events[-1].type == "run_ended":
                break
            newer = await self._backend.read_more(started.id, len(record.events))
            recording.extend(newer)
        if record.status == "done" and not self._host.listener:
            _log_warnings(record)
        return await self._result(recording)

    async def _result(self, recording: Recording, *, check_steps: bool = False) -> Run[Any]:
        """Return a run that has stopped. A replay gives its output its type back, and a failure its class."""
        request = self._request
        ended = recording.record.ended
        assert ended
        run = make_run(recording.record)
        try:
            if recording.record.config_error:
                refusal = ConfigError(recording.record.config_error.message)
                refusal.run = run
                raise refusal
            if run.status in ("done", "failed"):
                run = await replay_recording(
                    request.team,
                    request.task,
                    request.model,
                    recording,
                    self._models,
                    check_steps=check_steps,
                    allow_changes=request.allow_changes,
                )
        finally:
            ended.run = run
            if self._host.listener:
                self._host.listener(ended)
        return run


def _log_warnings(record: RunRecord) -> None:
    """Log a finished run's warnings where its caller is, as a local run that has no listener does."""
    for warning in record.warnings:
        if warning.kind != "estimated":
            logging.getLogger("coterie").warning("%s", escape_for_terminal(str(warning)))
