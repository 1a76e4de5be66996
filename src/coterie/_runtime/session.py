"""One stretch of a run in one process: from taking hold of its journal to letting go."""

from __future__ import annotations

import asyncio
import time
from contextlib import AsyncExitStack, nullcontext, suppress
from typing import Any

from coterie._foundation.errors import ConfigError, CoterieError, StoreError, TeamError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._kernel import Kernel
from coterie._providers.registry import model_from_json, model_to_json
from coterie._runtime.casting import Cast
from coterie._runtime.failure import as_coterie_error, blame
from coterie._runtime.journal import Journal
from coterie._runtime.opening import first_event, latest, otel_mode, place_in_chat, recall
from coterie._runtime.order import Order
from coterie._runtime.past import blamed
from coterie._runtime.replaying import replay_events
from coterie._runtime.stage import Listener, Pause, Stage
from coterie._runtime.world import World
from coterie._store import InboxMessage, Lease, Store, open_store
from coterie._team.step_resources import StepResources
from coterie._types.answers import find_question, read_answer
from coterie._types.budget import Budget, require_budget
from coterie._types.events import Event, Failure, RunEnded, RunResumed
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run, record_of
from coterie._types.taint import mark_untrusted

SUSPEND = "Its server stopped, and continues it on starting again."  # to cancel a run's task with
LET_GO = "Another worker is to go on with it."  # the same, to leave it as a crash would


async def conduct(order: Order, listener: Listener | None = None) -> Run[Any]:
    """Begin the run, continue it, or return it if it is done."""
    if isinstance(asyncio.get_running_loop(), Kernel):
        raise TeamError("Team code runs other members with `await ctx.run(member, task)`.")
    if order.cluster:
        return await order.cluster.place(order, listener)
    opening = nullcontext(order.series.store) if order.series else open_store(order.store)
    async with opening as store, AsyncExitStack() as cleanup:
        if order.chat:
            await place_in_chat(order, store)
        session = Session(order, store, listener, cleanup)
        events = await store.read(order.id) if order.id else []
        run = None
        try:
            run = None if events else await session.begin()
            run = run or await session.go_on(events or await store.read(str(order.id)))
        except CoterieError as error:
            run = error.run
            raise
        finally:
            mark_untrusted(
                record_of(run).untrusted if run else ""
            )  # into the step of another run that began this one
        return run


class Session:
    def __init__(
        self, order: Order, store: Store, listener: Listener | None, cleanup: AsyncExitStack
    ) -> None:
        self._order, self._store, self._listener, self._cleanup = order, store, listener, cleanup
        self._catalog = order.series.catalog if order.series else None  # which its batch closes

    async def begin(self) -> Run[Any] | None:
        """None if another process began a run of this id first."""
        order, store = self._order, self._store
        started = await first_event(order, store)
        budget = require_budget(started.budget) if started.budget else None
        cast = Cast(
            order.team, order.task, order.model or model_from_json(started.model), started, self._catalog
        )
        cast.check_models(budget)
        run: Run[Any] = Run(RunRecord([started]), _html)
        journal = self._journal(run, 0)
        if not (lease := await journal.begin()):
            return None
        self._cleanup.push_async_callback(self._release, lease)
        stage = Stage(journal, [], await recall([started], store), self._listener)
        stage.announce(started)
        return await self._drive(run, cast, stage, budget, [], [])

    async def go_on(self, events: list[Event]) -> Run[Any]:
        order, store = self._order, self._store
        order.must_match(start_of(events))
        series = order.series
        is_over = _is_done(events) or bool(series and series.accepts_failure(events))
        if not is_over:
            lease = await store.acquire(str(order.id), order.ticket)
            self._cleanup.push_async_callback(self._release, lease)
            events += await store.read(lease.id, len(events))  # its last holder may have added more
        if series:
            series.as_of_now(events)
        run = Run(RunRecord(events))
        if order.ticket and run.status not in (
            "running",
            "waiting",
        ):  # only a user has such a run tried again
            return run
        letters = letters_of(order, run, events)
        if is_over or _is_done(events):
            run = await replay_events(order.team, order.task, events, order.model, self._catalog)
            if self._listener:
                self._listener(RunEnded(events[-1].at, run.status, to_jsonable(run.output), run=run))
            return run
        settings = latest(events)
        model, budget = order.model or model_from_json(settings.model), raised(settings.budget, order.cap)
        if budget and budget.dollars and run.usage.cost is None:
            raise ConfigError(
                "What this run has cost so far is not known, so it cannot be capped in dollars."
            )
        cast = Cast(order.team, order.task, model, record_of(run).started, self._catalog)
        cast.check_models(budget)
        journal = self._journal(run, len(events))
        journal.lease = lease
        past = await recall([*events, RunResumed(time.time(), retry=blamed(events))], store)
        stage = Stage(journal, events, past, self._listener)
        opening: list[Event] = [
            RunResumed(stage.now(), model_to_json(model), str(budget) if budget else None, blamed(events))
        ]
        opening += past.lost_calls(stage.now())
        return await self._drive(run, cast, stage, budget, opening, letters)

    def _journal(self, run: Run[Any], position: int) -> Journal:
        journal = Journal(self._store, run, position)
        self._cleanup.callback(journal.close)
        if mode := otel_mode():
            from coterie._runtime.spans import Spans

            journal.on_commit = Spans(
                record_of(run).started, record_of(run).events, position, mode == "content"
            ).send
        return journal

    async def _drive(
        self,
        run: Run[Any],
        cast: Cast,
        stage: Stage,
        budget: Budget | None,
        opening: list[Event],
        given: list[InboxMessage],
    ) -> Run[Any]:
        if not self._catalog:
            self._cleanup.push_async_callback(cast.catalog.close)
        premises = StepResources(self._store, self._cleanup)
        world = World(stage, run, cast.catalog, budget, self._order, premises)
        driver, resuming = cast.driver(stage.past, world, opening), bool(opening)

        def on_letter(letter: InboxMessage) -> None:
            world.desk.receive(letter) if letter.question else driver.stop(Pause("cancelled"))

        assert stage.journal.lease
        self._store.listen(stage.journal.lease, on_letter)
        try:
            for letter in [*(await self._store.read_inbox(run.id) if resuming else ()), *given]:
                on_letter(letter)
            output, error = await cast.play(driver)
        except Pause as pause:
            if pause.status == "running":
                await stage.journal.durable()
                return run
            if not driver.held:
                world.desk.keep_unused()
            await _end(
                run,
                stage,
                RunEnded(stage.now(), pause.status, needs=pause.needs, enough=pause.enough, wake=pause.wake),
            )
            return run
        except asyncio.CancelledError as stop:
            ended = RunEnded(stage.now(), "cancelled")
            if stop.args == (SUSPEND,):
                ended.status, ended.needs, ended.wake = "waiting", SUSPEND, ended.at
            if not (resuming and driver.held) and stop.args != (LET_GO,):
                with suppress(StoreError):
                    await _end(run, stage, ended)
            raise
        except CoterieError as stop:
            if (resuming and driver.held) or isinstance(stop, StoreError):
                stop.run = run
                raise
            output, error = None, stop
        if error is None:
            await _end(run, stage, RunEnded(stage.now(), "done", to_jsonable(output)), output)
            return run
        failure = as_coterie_error(error)
        failure.run = run
        paths = blame(error, driver.timed_out) + driver.unheard
        await _end(run, stage, RunEnded(stage.now(), "failed", error=Failure.of(failure), blame=paths))
        raise failure

    async def _release(self, lease: Lease) -> None:
        with suppress(StoreError):  # it would hide the error that ended the run
            await self._store.release(lease)


async def _end(run: Run[Any], stage: Stage, ended: RunEnded, output: Any = None) -> None:
    ended.waited = stage.stopwatch.start()
    stage.journal.write(ended)
    stage.journal.close()
    try:
        await stage.journal.durable()
    except StoreError as error:
        record_of(run).status, error.run = "running", run  # as the store has it
        raise
    record_of(run).output, ended.run = output, run
    stage.announce(ended)


def _html(record: RunRecord) -> str:
    from coterie._trace.page import notebook_html

    return notebook_html(record.events, record.status)


def _is_done(events: list[Event]) -> bool:
    last = events[-1]
    return last.type == "run_ended" and last.status == "done"


def raised(recorded: str | None, given: Budget | None) -> Budget | None:
    """New totals replace the old ones of their kind. Raising the calls must not lift a cap on dollars."""
    if recorded is None or given is None:
        return given or (require_budget(recorded) if recorded else None)
    return require_budget(recorded).model_copy(update=given.model_dump(exclude_none=True))


def letters_of(order: Order, run: Run[Any], events: list[Event]) -> list[InboxMessage]:
    """The caller's answers. Giving one again, as a script that is run twice does, is no mistake."""
    asked = {each.id: each for each in events if each.type == "question"}
    answered = {each.id: each.value for each in events if each.type == "answer" and not each.withdrawn}
    letters = []
    for name, value in (order.answers or {}).items():
        if name not in answered:
            question = find_question(str(name), run.questions)
            read_answer(question, value)
            letters.append(InboxMessage(time.time(), question.id, value))
        elif not _agrees(read_answer(asked[name], value), answered[name]):
            raise ConfigError(f"{name} has already been answered, and differently.")
    return letters


def _agrees(given: Any, recorded: Any) -> bool:
    """What was recorded also holds the defaults of the fields that were left out."""
    if isinstance(given, dict) and given.keys() == {"approved", "result"}:
        return "result" in recorded
    return bool(
        recorded == (recorded | given if isinstance(given, dict) and isinstance(recorded, dict) else given)
    )
