"""One stretch of a run in this process. `Session` takes hold of the run, and `LeasedRun` drives it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import copy_context
from copy import copy
from typing import Any

from coterie._budget.accounts import RunAccount, SharedAccount
from coterie._budget.estimate import OverrunTracker
from coterie._budget.ledger import ROOT_PATH
from coterie._budget.reservation import Budgets
from coterie._executors.dispatch import EffectDispatcher
from coterie._executors.embedding import EmbeddingExecutor
from coterie._executors.live_run import LiveRun
from coterie._executors.lost_calls import UnrecordedLosses, is_lost, lost_times
from coterie._executors.model_call import ModelCallExecutor
from coterie._executors.pause import Blockers, Pause
from coterie._executors.question import Questions
from coterie._executors.step import StepExecutor
from coterie._executors.timer import TimerExecutor
from coterie._executors.tool_price import ToolPrices
from coterie._foundation.cancellation import uninterrupted
from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._foundation.extras import require_extra
from coterie._foundation.hiding import hiding_secrets_in
from coterie._foundation.jsonvalue import as_shown_json
from coterie._journal.clock import wall_time
from coterie._journal.recording import Recording
from coterie._journal.writer import JournalWriter
from coterie._kernel import Ending
from coterie._providers.recorded import model_to_json
from coterie._runtime.changes import plan_change
from coterie._runtime.deps import build_deps
from coterie._runtime.live_driver import LiveDriver, Phase
from coterie._runtime.prepare import ModelResolver, PreparedTeam
from coterie._runtime.replay import replay_recording
from coterie._runtime.request import HostOptions, RunRequest
from coterie._runtime.result import as_coterie_error, blamed_paths, make_run
from coterie._runtime.shared_accounts import SharedAccounts
from coterie._store import InboxMessage, Lease, Store
from coterie._team.member import defaults_of
from coterie._team.step_resources import StepResources
from coterie._types.budget import Budget, require_budget
from coterie._types.events import Billed, Failure, RunEnded, RunResumed, TeamChanged
from coterie._types.record import RunRecord
from coterie._types.run import Run
from coterie._types.stop_reason import StopReason


class Session:
    """Starts or resumes one run here. What it takes hold of is let go of when `cleanup` closes."""

    def __init__(
        self,
        request: RunRequest,
        host: HostOptions,
        store: Store,
        models: ModelResolver,
        cleanup: AsyncExitStack,
        accounts: SharedAccounts,
    ) -> None:
        self._accounts = accounts
        self._shared_accounts: list[SharedAccount] = []
        self._request = request
        self._host = host
        self._store = store
        self._models = models
        self._cleanup = cleanup

    async def start(self, recording: Recording) -> Run[Any] | None:
        """Store a new run and drive it. Return None if another process has just begun one with its id."""
        record = recording.record
        budget = require_budget(record.started.budget) if record.started.budget else None
        await self._supply_deps(record)
        team = await self._prepare(record, budget)
        await team.check_attachments()
        await team.check_toolsets(self._store)
        record.started.may_refuse_input = team.may_refuse_input
        journal = self._open_journal(record, lease=None)
        creation = asyncio.create_task(self._create(journal, record))
        try:
            lease = await uninterrupted(creation)
            if lease is None:
                return None
            await recording.borrow_from_ancestors(self._store)
        except asyncio.CancelledError as cancellation:
            if not creation.cancelled() and not creation.exception() and creation.result():
                await uninterrupted(self._record_early_stop(journal, record, _reason_for(cancellation)))
            raise
        resources = StepResources(self._store, self._cleanup, record.started, self._request.deps)
        budgets = self._budgets(recording, budget, lease)
        return await LeasedRun(team, recording, budgets, journal, resources, self._host).start()

    async def resume(self, recording: Recording) -> Run[Any]:
        """Continue a stored run, or only return it if it has nothing left to do."""
        record = recording.record
        lease = None
        if not self._host.is_settled(record):
            lease = await self._store.acquire(record.id, self._host.ticket)
            self._cleanup.push_async_callback(self._release, lease)
            # The run's last holder may have written more since it was read.
            recording.extend(await self._store.read(record.id, len(record.events)))
        if self._host.ticket and record.status not in ("running", "waiting"):
            return make_run(record)  # A worker never retries a stopped run unless it is submitted again.
        answers = self._request.new_answers(record)
        if lease is None or self._host.is_settled(record):
            return await self._replay(recording)

        budget = self._request.budget_to_continue(record)
        if budget and budget.dollars and record.usage.cost is None:
            raise ConfigError(
                "What this run has cost so far is not known, so it cannot be capped in dollars."
            )
        await self._supply_deps(record)
        team = await self._prepare(record, budget)
        journal = self._open_journal(record, lease)
        change = await plan_change(team, record, allow_changes=self._request.allow_changes)
        recording.retry_failure(wall_time())
        if change:
            self._host.add_origin_to(change)
            recording.apply(change)
        recording.is_restored = await self._store.is_restored(record.id)
        await recording.borrow_from_ancestors(self._store)
        resources = StepResources(self._store, self._cleanup, record.started, self._request.deps)
        budgets = self._budgets(recording, budget, lease)
        return await LeasedRun(team, recording, budgets, journal, resources, self._host).resume(
            answers, change
        )

    async def _create(self, journal: JournalWriter, record: RunRecord) -> Lease | None:
        lease = await journal.create()
        if lease:
            self._cleanup.push_async_callback(self._release, lease)
            if self._host.on_stored:
                self._host.on_stored(record, 0, 1)
        return lease

    async def _record_early_stop(self, journal: JournalWriter, record: RunRecord, reason: StopReason) -> None:
        """End a run that is stored and was never driven. It would otherwise be listed as crashed."""
        if reason is StopReason.HANDED_OVER:
            return
        ended = Pause(reason).as_event(wall_time())
        journal.write(ended)
        with suppress(StoreError):
            await journal.durable()
            if self._host.listener:
                ended.run = make_run(record)
                self._host.listener(record.started)
                self._host.listener(ended)

    async def _replay(self, recording: Recording) -> Run[Any]:
        request = self._request
        run = await replay_recording(
            request.team,
            request.task,
            request.model,
            recording,
            self._models,
            check_steps=self._host.check_steps,
            allow_changes=request.allow_changes,
        )
        if self._host.listener:
            last_event = recording.record.events[-1]
            self._host.listener(RunEnded(last_event.at, run.status, as_shown_json(run.output), run=run))
        return run

    async def _supply_deps(self, record: RunRecord) -> None:
        """Build the `deps` of a run that is about to go live, if its caller has given none."""
        make_deps = self._host.make_deps or defaults_of(self._request.team).make_deps
        if self._request.deps is None and make_deps:
            if record.started.account:  # An unknown one would otherwise show as a failure of `make_deps`.
                await self._accounts.require(record.started.account)
            self._request = copy(self._request)
            self._request.deps = await build_deps(make_deps, record)
            self._cleanup.enter_context(hiding_secrets_in(self._request.deps))

    async def _prepare(self, record: RunRecord, budget: Budget | None) -> PreparedTeam:
        """Check the team, and bind the run to the accounts that it records, whoever hosts it now."""
        self._shared_accounts = await self._accounts.of(record.started)
        request = self._request
        team = self._models.prepare(request.team, request.task, request.model, record, request.overrides)
        team.check_deps(self._request.deps)
        team.check_models(budget, *[account.budget for account in self._shared_accounts])
        return team

    def _budgets(self, recording: Recording, budget: Budget | None, lease: Lease) -> Budgets:
        return Budgets(_account_for(recording, budget), self._shared_accounts, self._accounts.servers, lease)

    def _open_journal(self, record: RunRecord, lease: Lease | None) -> JournalWriter:
        stored_events = len(record.events) if lease else 0
        export_spans = _span_exporter(record, stored_events)
        # A commit is reported from the store's context, and observers need that of the run.
        context = copy_context()

        def on_commit(stored: int) -> None:
            if export_spans:
                export_spans(stored)
            if self._host.on_stored:
                context.run(self._host.on_stored, record, stored_events, stored)

        journal = JournalWriter(self._store, record, lease, on_commit=on_commit)
        self._cleanup.callback(journal.close)
        return journal

    async def _release(self, lease: Lease) -> None:
        with suppress(StoreError):  # It would hide the error that ended the run.
            await self._store.release(lease)


class LeasedRun:
    """A run whose lease this process holds. It assembles the executors, drives them, and records the end."""

    def __init__(
        self,
        team: PreparedTeam,
        recording: Recording,
        budgets: Budgets,
        journal: JournalWriter,
        resources: StepResources,
        host: HostOptions,
    ) -> None:
        budget = budgets.own.budget
        live = LiveRun(journal, recording.laps, host.listener)
        blockers = Blockers(live.now, live.stopwatch, host.draining)
        questions = Questions(live, journal, blockers, recording, host.input_handler)
        unrecorded_losses = UnrecordedLosses(recording.record)
        model_calls = ModelCallExecutor(
            live, team.providers, budgets, blockers, unrecorded_losses, team.attachments
        )
        embeddings = EmbeddingExecutor(live, budgets)
        steps = StepExecutor(live, questions, recording, resources, ToolPrices(live, budgets))
        time_limit = budget.seconds if budget else None
        timers = TimerExecutor(
            live,
            journal,
            blockers,
            retried_at=recording.retried_at,
            lost_times=lost_times(recording.record.events, live.now()),
            time_limit=time_limit,
        )
        self._driver = LiveDriver(
            team,
            recording,
            live=live,
            journal=journal,
            dispatcher=EffectDispatcher(
                live, budgets.own, model_calls, steps, questions, timers, embeddings, blockers
            ),
            questions=questions,
            timers=timers,
            blockers=blockers,
            draining=host.draining,
            check_steps=host.check_steps,
        )
        self._model = team.model
        self._budget = budget
        self._recording = recording
        self._record = recording.record
        self._run = make_run(recording.record)
        self._store = resources.store
        self._lease = budgets.lease
        self._journal = journal
        self._live = live
        self._questions = questions

    async def start(self) -> Run[Any]:
        """Drive a run that has just been stored."""
        self._live.announce(self._record.started)
        return await self._drive(is_resuming=False)

    async def resume(self, answers: Sequence[InboxMessage], change: TeamChanged | None) -> Run[Any]:
        """Drive a run that has stopped before, with its caller's answers and any change of its team."""
        now = self._live.now()
        caps = str(self._budget) if self._budget else None
        self._driver.record(RunResumed(now, model_to_json(self._model), caps, retry=self._record.blame))
        for lost_call in self._recording.lost_calls(now):
            self._driver.record(lost_call)
        if change:
            self._driver.record(change)
        return await self._drive(is_resuming=True, answers=answers)

    async def _drive(self, *, is_resuming: bool, answers: Sequence[InboxMessage] = ()) -> Run[Any]:
        """Drive the run until it stops, and record why it did."""

        def is_untouched() -> bool:
            # A resume that stops before it has replayed leaves the journal as it found it.
            return is_resuming and self._driver.phase is Phase.REPLAYING

        self._store.listen(self._lease, self._on_inbox_message)
        try:
            stored = await self._store.read_inbox(self._record.id) if is_resuming else []
            for message in [*stored, *answers]:
                self._on_inbox_message(message)
            ending = await self._driver.drive()
        except Pause as pause:
            await self._record_pause(pause)
            return self._run
        except asyncio.CancelledError as cancellation:
            reason = _reason_for(cancellation)
            if reason is not StopReason.HANDED_OVER and not is_untouched():
                with suppress(StoreError):
                    await self._record_end(Pause(reason).as_event(self._live.now()))
            raise
        except CoterieError as error:
            if isinstance(error, StoreError) or is_untouched():
                error.run = self._run
                raise
            ending = Ending(None, error)

        if ending.error is not None:
            raise await self._record_failure(ending.error)
        await self._record_end(
            RunEnded(self._live.now(), "done", as_shown_json(ending.output)), ending.output
        )
        return self._run

    def _on_inbox_message(self, message: InboxMessage) -> None:
        if message.question:
            self._questions.receive(message)
        else:
            self._driver.stop(Pause(StopReason.CANCELLED))

    async def _record_pause(self, pause: Pause) -> None:
        if pause.reason is StopReason.HANDED_OVER:
            await self._journal.durable()
            return
        if self._driver.phase is Phase.LIVE:
            self._questions.record_unused_answers()
        await self._record_end(pause.as_event(self._live.now()))

    async def _record_failure(self, error: BaseException) -> CoterieError:
        """Record that the run has failed, and return the error to raise."""
        failure = as_coterie_error(error)
        failure.run = self._run
        blame = blamed_paths(error, self._driver.expired_timeouts) + self._driver.failures_never_delivered()
        await self._record_end(RunEnded(self._live.now(), "failed", error=Failure.of(failure), blame=blame))
        return failure

    async def _record_end(self, ended: RunEnded, typed_output: Any = None) -> None:
        ended.waited = self._live.stopwatch.start()
        self._journal.write(ended)
        self._journal.close()
        try:
            # If the lease were released first, the store would refuse this commit.
            await uninterrupted(self._journal.durable())
        except StoreError as error:
            self._record.status = "running"  # That is how the store has it.
            error.run = self._run
            raise
        self._record.output = typed_output
        if ended.status == "done":
            self._live.log_warnings(self._record.warnings)
        ended.run = self._run
        self._live.announce(ended)


def _reason_for(cancellation: asyncio.CancelledError) -> StopReason:
    """A host says why it cancels a run's task by passing a `StopReason` as the message."""
    if cancellation.args and isinstance(cancellation.args[0], StopReason):
        return cancellation.args[0]
    return StopReason.CANCELLED


def _account_for(recording: Recording, budget: Budget | None) -> RunAccount:
    """Return a run's own account, charged with all that the run has used so far."""
    account = RunAccount(budget, OverrunTracker(recording.replies))
    for path, usage in recording.carried_usage:
        account.charge(path, usage, reused=True)
    for position, event in enumerate(recording.record.events):
        if isinstance(event, Billed):
            path = ROOT_PATH if is_lost(event) or position < recording.changed_at else event.path
            account.charge(path, event.usage, reused=event.type == "reply" and event.reused)
    for lost in recording.unsettled.values():
        account.charge(ROOT_PATH, lost.usage)
    return account


def _span_exporter(record: RunRecord, known_events: int) -> Callable[[int], None] | None:
    """Return the callback that sends committed events to OpenTelemetry, if COTERIE_OTEL asks for that."""
    mode = read_setting("COTERIE_OTEL").lower()
    if mode in ("", "0", "off", "false", "no"):
        return None
    if mode not in ("1", "on", "true", "yes", "content"):
        raise ConfigError(f"COTERIE_OTEL is on, content or off, not {mode!r:.40}.")
    require_extra("otel", "COTERIE_OTEL", "opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
    from coterie._runtime.otel import SpanExporter

    return SpanExporter(record, known_events, with_content=mode == "content").export
