"""`Engine`: the one way to start, resume and act on runs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from coterie._budget.accounts import SharedAccount
from coterie._foundation.cancellation import uninterrupted
from coterie._foundation.errors import ConfigError, CoterieError, Diverged, TeamError
from coterie._foundation.hiding import hiding_secrets_in
from coterie._foundation.references import AttachmentTable
from coterie._journal.recording import Recording
from coterie._kernel import Kernel
from coterie._operations.removal import check_removable, remove_runs
from coterie._providers import ProviderRegistry
from coterie._runtime.changes import ResumeCheck, check_resume
from coterie._runtime.chat import IncomingMessage, TurnTaken, last_turn
from coterie._runtime.control import cancel_run, end_run
from coterie._runtime.conversations import split_conversation
from coterie._runtime.deps import DEPS_CANNOT_TRAVEL
from coterie._runtime.model_lending import ModelLender
from coterie._runtime.ownership import check_row_owner, enclosing_store, read_own_run, refuse_other_store
from coterie._runtime.prepare import ModelResolver, PreparedTeam
from coterie._runtime.remote import RemoteBackend, Submission
from coterie._runtime.replay import check_can_resume, replay_recording
from coterie._runtime.request import HostOptions, OnStored, RunRequest, check_option
from coterie._runtime.result import make_run
from coterie._runtime.session import Session
from coterie._runtime.shared_accounts import SharedAccounts
from coterie._runtime.start import first_event
from coterie._store import InboxMessage, Store, open_store
from coterie._store.batches import Batches
from coterie._store.chats import Chat
from coterie._store.defaults import CURRENT_DEFAULTS
from coterie._store.open import StoreName, find_run
from coterie._team.member import Member, check_member, defaults_of
from coterie._team.step_resources import current_step, enclosing_step
from coterie._team.task import recorded_task
from coterie._types.answers import read_answer
from coterie._types.budget import Budget
from coterie._types.events import Event, Failure, Question, RunStarted
from coterie._types.model import ModelChoice
from coterie._types.record import start_of
from coterie._types.run import Run, record_of
from coterie._types.taint import mark_untrusted

# Runs begin this many at a time, each once the store has caught up with the work of those before it.
# A burst of thousands would otherwise pile up behind the store, and then hold up the caller's loop together.
_STARTS_AT_ONCE = 8
_NO_HOST_OPTIONS = HostOptions()


class Engine:
    """Runs teams against one store. Use it with `async with`. A team's runs share its connections.

    Args:
        store: A file, a PostgreSQL URL or ":memory:". By default it is COTERIE_STORE, or `.coterie/runs.db`.
            It may also be a store that is open, and that outlasts the engine. Within a step of a run that has
            an owner or an account, the default is that run's store.
        backend: A cluster whose workers do the runs. Without one, they are done in this process.
        create_store: Whether to make a store that does not exist. Otherwise it reads as empty.
        ignore_recorded_models: Whether a continued run uses the models of its request and of the present
            environment, as the runs of a batch or a server do, in place of those that it recorded.
    """

    # These are set on opening.
    store: Store
    accounts: SharedAccounts

    def __init__(
        self,
        store: StoreName | Store = None,
        *,
        backend: RemoteBackend | None = None,
        create_store: bool = True,
        ignore_recorded_models: bool = False,
    ) -> None:
        self._store_name = store
        self._backend = backend
        self._create_store = create_store and backend is None  # A cluster's store is never a new file.
        self._ignores_recorded_models = ignore_recorded_models
        self._starts = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._models = ModelLender(ignore_recorded=ignore_recorded_models)

    async def __aenter__(self) -> Self:
        refuse_in_team_code()
        async with AsyncExitStack() as cleanup:
            store = enclosing_store() if self._store_name is None else self._store_name
            if isinstance(store, Store):
                self.store = store
            else:
                opening = open_store(store, create=self._create_store)
                self.store = await cleanup.enter_async_context(opening)
            self.accounts = SharedAccounts(self.store)
            cleanup.push_async_callback(self._models.close)
            if self._backend:
                await self._backend.open(self.store)
                cleanup.push_async_callback(self._backend.close)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await uninterrupted(self._cleanup.aclose())

    @property
    def is_remote(self) -> bool:
        """Whether workers do the runs."""
        return self._backend is not None

    # Running.

    async def run(self, request: RunRequest, host: HostOptions = _NO_HOST_OPTIONS) -> Run[Any]:
        """Start the requested run, continue it if its id exists, or return it if it is done.

        Raises:
            CoterieError: If the run fails or cannot begin. Its `run` holds the work so far, if there is any.
        """
        async with self._starts:
            await self.store.catch_up()
        await self.check_options(deps=request.deps)
        with hiding_secrets_in(request.deps):
            return await self._run(request, host)

    async def _run(self, request: RunRequest, host: HostOptions) -> Run[Any]:
        request = await split_conversation(request, self.store)
        if not request.chat:
            return await self._drive(request, host, must_be_new=False)
        message = IncomingMessage(
            request, host, self.store, inherits_settings=not self._ignores_recorded_models
        )
        return await message.send(lambda turn, is_new: self._drive(turn, host, must_be_new=is_new))

    async def _drive(self, request: RunRequest, host: HostOptions, *, must_be_new: bool) -> Run[Any]:
        run = None
        outer_step = current_step.get()
        token = enclosing_step.set(outer_step)
        try:
            async with AsyncExitStack() as cleanup:
                models = await cleanup.enter_async_context(self._models.lend())
                run = await self._start_or_resume(request, host, models, cleanup, must_be_new)
        except CoterieError as error:
            run = error.run
            raise
        finally:
            enclosing_step.reset(token)
            if run and outer_step and run.status == "done":
                outer_step.warnings += run.warnings
            if run:  # If a step of another run began this one, that step has now read what this one read.
                mark_untrusted(record_of(run).untrusted)
        return run

    async def resume(
        self,
        team: Member[Any],
        id: str,
        host: HostOptions = _NO_HOST_OPTIONS,
        *,
        model: ModelChoice | None = None,
        budget: Budget | str | None = None,
        answers: Mapping[str, Any] | None = None,
        owner: str | None = None,
        account: str | None = None,
        deps: Any = None,
        allow_changes: bool = False,
    ) -> Run[Any]:
        """Continue a run on the task and the values that it recorded."""
        check_option("team", check_member, team)
        task = recorded_task(team, start_of(await read_own_run(self.store, id, owner, stop=1)))
        request = RunRequest(
            team,
            task,
            id=id,
            model=model,
            budget=budget,
            answers=answers,
            owner=owner,
            account=account,
            deps=deps,
            allow_changes=allow_changes,
        )
        return await self.run(request, host)

    async def replay(self, team: Member[Any], name: str) -> Run[Any]:
        """Run a team against a recorded run, writing and buying nothing. Raises `Diverged` if they differ."""
        check_option("team", check_member, team)
        recording = Recording(await self._read((await find_run(self.store, name)).id))
        await recording.learn_of_later_writes(self.store, recording.record.id)
        task = recorded_task(team, recording.record.started)
        return await replay_recording(team, task, None, recording, self._models.current, check_steps=True)

    async def find_change(self, request: RunRequest, host: HostOptions = _NO_HOST_OPTIONS) -> Diverged | None:
        """Return how a team or its steps differ from the stored run that a request names, if they do.

        Nothing is written or bought. The error's `run` is the run as it is stored.
        """
        events = await self.store.read(request.id) if request.id else []
        if not events:
            return None
        request = await split_conversation(request, self.store)
        recording = Recording(events, host.changes)
        check = replay_recording if recording.record.status == "done" else check_can_resume
        try:
            with hiding_secrets_in(request.deps):
                models = self._models.current
                await check(request.team, request.task, request.model, recording, models, check_steps=True)
        except Diverged as error:
            return error
        return None

    async def check_resume(self, team: Member[Any], id: str, model: ModelChoice | None = None) -> ResumeCheck:
        """Say whether an unfinished run could go on with a team. Nothing is called or written."""
        async with self._models.lend() as models:
            return await check_resume(team, id, self.store, models, model)

    async def _start_or_resume(
        self,
        request: RunRequest,
        host: HostOptions,
        models: ModelResolver,
        cleanup: AsyncExitStack,
        must_be_new: bool,
    ) -> Run[Any]:
        if host.batch_cap:
            await host.batch_cap.save_caps()
        job: Session | Submission
        if self._backend:
            job = Submission(request, host, self.store, models, self._backend, self.accounts)
        else:
            job = Session(request, host, self.store, models, cleanup, self.accounts)

        events = await self.store.read(request.id) if request.id and not must_be_new else []
        if not events:
            started = await first_event(request, host, self.store, models)
            if host.batch_cap:
                started.batch = host.batch_cap.name
            run = await job.start(Recording([started], host.changes))
            if run:
                return run
            if must_be_new:
                raise TurnTaken
            events = await self._read(started.id)  # Another process began a run with this id first.
        if host.batch_cap:
            check_row_owner(start_of(events), request.owner)
        request.check_same_work(start_of(events))
        recording = Recording(events, host.changes)
        record = recording.record
        # A batch picks each row's newest run by itself. Anyone else may name one that it has replaced.
        if record.started.batch and not host.batch_cap and record.status != "done":
            batches = Batches(self.store.database)
            await self.store.submit(batches.refuse_if_replaced, record.id, record.started.owner or None)
        return await job.resume(recording)

    # Acting on a run without its team's code.

    async def answer(self, id: str, question: Question, value: Any) -> None:
        """Leave an answer in a run's inbox, for whichever process drives the run, now or later.

        Raises:
            ConfigError: If the answer does not fit the question, or the question already has one.
        """
        read_answer(question, value)
        if not await self.store.add_to_inbox(id, InboxMessage(time.time(), question.id, value)):
            raise ConfigError(f"{question.id} has already been answered.", code="bad_answer")

    async def cancel(self, name: str, on_stored: OnStored | None = None) -> str:
        """Stop a run, in whichever process it is, and return its status. It may have finished first."""
        return await cancel_run(self.store, name, on_stored)

    async def remove(self, ids: Sequence[str], owner: str | None = None) -> None:
        """Delete runs, all or none. `owner` says that all are that owner's, which makes it quicker."""
        await check_removable(self.store, ids, owner)
        await remove_runs(self.store, ids)

    async def fail(self, id: str, failure: Failure, *, ticket: float | None = None) -> None:
        """Record that a run which nobody is driving has failed, as when a worker cannot begin it."""
        await end_run(self.store, id, "failed", failure, ticket)

    async def keep_waiting(self, id: str, failure: Failure, *, ticket: float) -> None:
        """Record why a worker could not go on with a run, whose questions and answers are to stand."""
        await end_run(self.store, id, "waiting", failure, ticket)

    async def last_turn(self, chat: str, owner: str | None = None) -> Run[Any] | None:
        """Return a chat's newest turn, or None if it has none."""
        record = await last_turn(self.store, Chat(chat, owner))
        return make_run(record) if record else None

    # Checking a team before any run.

    def providers(self, team: Member[Any]) -> ProviderRegistry:
        """Return the providers that a team's new runs use. The engine need not be open for this."""
        return self._models.current.registry(team)

    def check_team(self, request: RunRequest, host: HostOptions, account_caps: Budget | None) -> None:
        """Raise `ConfigError` for whatever would fail every run like this one, whatever its task."""
        started = RunStarted(0.0, "", "", "", "", values=dict(request.values or {}))
        started.defaults = CURRENT_DEFAULTS.number
        team = PreparedTeam(
            request.team,
            "",
            request.model,
            started,
            self.providers(request.team),
            AttachmentTable(),
            request.overrides,
        )
        budgets = (request.budget, host.batch_cap.budget if host.batch_cap else None, account_caps)
        if self._backend:
            team.check_prices(*budgets)  # Only the workers need keys.
        else:
            team.check_models(*budgets)
            if not (host.make_deps or defaults_of(request.team).make_deps):
                team.check_deps(request.deps)

    async def check_options(self, account: str | None = None, deps: Any = None) -> None:
        """Raise `ConfigError` for an unknown account, or `deps` or a store that a run cannot have."""
        if self._backend and deps is not None:
            raise ConfigError(DEPS_CANNOT_TRAVEL)
        refuse_other_store(self.store)
        if account is not None:
            await self.accounts.require(account)

    async def check_workers(self, team: Member[Any]) -> None:
        """On a cluster, raise `ConfigError` unless some worker serves this team."""
        if self._backend:
            await self._backend.check(team)

    # Budgets that many runs share.

    async def open_account(self, name: str, budget: Budget | None) -> SharedAccount:
        """Return a shared account, with these caps in place of its stored ones of the same kinds.

        The caps are stored when the first run is given the account, so a refused batch leaves none behind.

        Raises:
            ConfigError: If it is to be capped in dollars, and what it has cost is not known.
        """
        return await self.accounts.open(name, budget)

    async def _read(self, id: str, stop: int | None = None) -> list[Event]:
        events = await self.store.read(id, stop=stop)
        if not events:
            raise ConfigError(f"Run {id} is not in {self.store.name}. It may have just been removed.")
        return events


def refuse_in_team_code() -> None:
    """Raise `TeamError` if the caller is team code, which may not start a run of its own."""
    if isinstance(asyncio._get_running_loop(), Kernel):
        raise TeamError("Team code runs other members with `await ctx.run(member, task)`.")
