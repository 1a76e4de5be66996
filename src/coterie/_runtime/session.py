"""`Session`: one stretch of a run in this process, from taking its lease to recording how it stopped."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from coterie._budget.accounts import Account, Budgets, RunAccount
from coterie._budget.estimate import OverrunTracker
from coterie._executors.dispatch import EffectDispatcher
from coterie._executors.live_run import LiveRun
from coterie._executors.model_call import ModelCallExecutor
from coterie._executors.pause import Blockers, Pause, StopReason
from coterie._executors.question import Questions
from coterie._executors.step import StepExecutor
from coterie._executors.timer import TimerExecutor
from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, CoterieError, StoreError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import to_jsonable
from coterie._journal.clock import wall_time
from coterie._journal.recording import Recording
from coterie._journal.writer import JournalWriter
from coterie._kernel import Ending
from coterie._providers.registry import model_to_json
from coterie._runtime.driver import LiveDriver, Phase
from coterie._runtime.prepare import ModelResolver, PreparedTeam
from coterie._runtime.replay import replay_recording
from coterie._runtime.request import HostOptions, RunRequest
from coterie._runtime.result import as_coterie_error, blamed_paths, make_run
from coterie._store import InboxMessage, Lease, Store
from coterie._team.step_resources import StepResources
from coterie._types.budget import Budget, require_budget
from coterie._types.events import Event, Failure, RunEnded, RunResumed
from coterie._types.record import RunRecord
from coterie._types.run import Run


class Session:
    """Starts or resumes one run here. What it takes hold of is let go of when `cleanup` closes."""

    # These are set once the run is held.
    _run: Run[Any]
    _record: RunRecord
    _lease: Lease
    _journal: JournalWriter
    _live: LiveRun
    _questions: Questions
    _driver: LiveDriver

    def __init__(
        self,
        request: RunRequest,
        host: HostOptions,
        store: Store,
        models: ModelResolver,
        cleanup: AsyncExitStack,
    ) -> None:
        self._request = request
        self._host = host
        self._store = store
        self._models = models
        self._cleanup = cleanup

    async def start(self, recording: Recording) -> Run[Any] | None:
        """Store a new run and drive it. Return None if another process has just begun one with its id."""
        started = recording.record.started
        budget = require_budget(started.budget) if started.budget else None
        team = self._prepare(recording.record, budget)
        self._open_journal(recording, lease=None, known_events=0)
        lease = await self._journal.create()
        if lease is None:
            return None
        self._hold(lease)
        await recording.borrow_from_ancestors(self._store)
        self._live = LiveRun(self._journal, recording.laps, self._host.on_event)
        self._live.announce(started)
        self._assemble(team, recording, budget, first_events=[])
        return await self._drive(is_resuming=False)

    async def resume(self, recording: Recording) -> Run[Any]:
        """Continue a stored run, or only return it if it has nothing left to do."""
        record = recording.record
        if not self._host.is_settled(record):
            self._hold(await self._store.acquire(record.id, self._host.ticket))
            # The run's last holder may have written more since it was read.
            recording.extend(await self._store.read(record.id, len(record.events)))
        if self._host.ticket and record.status not in ("running", "waiting"):
            return make_run(record)  # Only a user has such a run tried again, and never a worker.
        answers = self._request.new_answers(record)
        if self._host.is_settled(record):
            return await self._replay(recording)

        budget = self._request.budget_to_continue(record)
        if budget and budget.dollars and record.usage.cost is None:
            raise ConfigError(
                "What this run has cost so far is not known, so it cannot be capped in dollars."
            )
        team = self._prepare(record, budget)
        self._open_journal(recording, self._lease, known_events=len(record.events))
        recording.retry_failure(wall_time())
        await recording.borrow_from_ancestors(self._store)
        self._live = LiveRun(self._journal, recording.laps, self._host.on_event)
        now = self._live.now()
        resumed = RunResumed(now, model_to_json(team.model), str(budget) if budget else None, record.blame)
        self._assemble(team, recording, budget, first_events=[resumed, *recording.lost_calls(now)])
        return await self._drive(is_resuming=True, answers=answers)

    async def _replay(self, recording: Recording) -> Run[Any]:
        request = self._request
        run = await replay_recording(request.team, request.task, request.model, recording, self._models)
        if self._host.on_event:
            last_event = recording.record.events[-1]
            self._host.on_event(RunEnded(last_event.at, run.status, to_jsonable(run.output), run=run))
        return run

    def _prepare(self, record: RunRecord, budget: Budget | None) -> PreparedTeam:
        team = self._models.prepare(self._request.team, self._request.task, self._request.model, record)
        team.check_models(budget)
        return team

    def _hold(self, lease: Lease) -> None:
        self._lease = lease
        self._cleanup.push_async_callback(self._release)

    async def _release(self) -> None:
        with suppress(StoreError):  # It would hide the error that ended the run.
            await self._store.release(self._lease)

    def _open_journal(self, recording: Recording, lease: Lease | None, known_events: int) -> None:
        self._record = recording.record
        self._run = make_run(self._record)
        self._journal = JournalWriter(
            self._store,
            self._record,
            lease,
            on_error=lambda error: self._driver.stop(error),
            on_commit=_span_exporter(self._record, known_events),
        )
        self._cleanup.callback(self._journal.close)

    def _assemble(
        self, team: PreparedTeam, recording: Recording, budget: Budget | None, first_events: list[Event]
    ) -> None:
        """Build the executors and the driver, giving each the parts that it uses."""
        live = self._live
        journal = self._journal
        own_account = _account_for(recording, budget)
        accounts: list[Account] = [own_account]
        if self._host.account and self._host.account.budget:
            accounts.append(self._host.account)

        blockers = Blockers(live.now, live.stopwatch, on_change=lambda: self._driver.advance())
        questions = Questions(live, journal, blockers, recording, self._host.input_handler)
        model_calls = ModelCallExecutor(live, team.providers, Budgets(accounts, self._lease), blockers)
        steps = StepExecutor(live, questions, recording, StepResources(self._store, self._cleanup))
        time_limit = budget.seconds if budget else None
        timers = TimerExecutor(
            live, journal, blockers, retried_at=recording.retried_at, time_limit=time_limit
        )
        self._questions = questions
        self._driver = LiveDriver(
            team,
            recording,
            live=live,
            journal=journal,
            dispatcher=EffectDispatcher(live, own_account, model_calls, steps, questions, timers),
            questions=questions,
            timers=timers,
            blockers=blockers,
            first_events=first_events,
            draining=self._host.draining,
        )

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
        await self._record_end(RunEnded(self._live.now(), "done", to_jsonable(ending.output)), ending.output)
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
        blame = blamed_paths(error, self._driver.expired_timeouts) + self._driver.unseen_failures
        await self._record_end(RunEnded(self._live.now(), "failed", error=Failure.of(failure), blame=blame))
        return failure

    async def _record_end(self, ended: RunEnded, typed_output: Any = None) -> None:
        ended.waited = self._live.stopwatch.start()
        self._journal.write(ended)
        self._journal.close()
        try:
            await self._journal.durable()
        except StoreError as error:
            self._record.status = "running"  # That is how the store has it.
            error.run = self._run
            raise
        self._record.output = typed_output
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
    for charge in recording.charges:
        account.charge(charge.path, charge.usage, reused=charge.reused)
    for lost in recording.unsettled.values():
        account.charge(lost.path, lost.usage)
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
