"""`Runner`: an application's way to start, find, continue and end runs."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Literal, Never, Self, TypeVar, overload

from coterie._executors.live_run import Listener
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._runtime.deps import MakeDeps, check_make_deps
from coterie._runtime.engine import Engine
from coterie._runtime.observers import OnEvent, check_observer
from coterie._runtime.open_runner import OpenRunner
from coterie._runtime.operating import StoreOperations
from coterie._runtime.ownership import read_own_run
from coterie._runtime.remote import load_backend
from coterie._runtime.request import HostOptions, RunRequest, check_option, refuse_unknown_keywords
from coterie._runtime.result import make_run
from coterie._runtime.streaming import stream_events
from coterie._store import RunSummary, Store
from coterie._store.chats import Chat
from coterie._store.open import StoreName
from coterie._team.member import AsyncMember, Member
from coterie._team.task import NO_TASK
from coterie._types.budget import Budget, require_budget
from coterie._types.events import Event
from coterie._types.labels import check_labels
from coterie._types.messages import History
from coterie._types.model import ModelChoice, check_model_choice
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run

T = TypeVar("T")

MAX_PAGE = 10_000
# A run whose call named a model in place of its runner's has this key in its origin.
_OWN_MODEL = "own_model"


class Runner(StoreOperations):
    """Runs teams for an application, against one store. Open it once with `async with`, and share it.

    Any number of calls may use it at once, from the event loop that opened it. Before it is opened and after
    it is closed, each raises `ConfigError`.

    Closing it pauses the runs under way. Their model calls and steps have 25 seconds to end, and each
    caller gets its run as "waiting", for `resume`. A cluster's runs go on. Observers then have 5 seconds for
    the events that are left.

    Args:
        store: Where runs are recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        model: The model for agents that have none of their own. A call may name another.
        budget: Caps on each new run, such as "$0.50, 40 calls". A run that is continued keeps its own.
        on_event: A function that is told of each event of each run, in order, once it is stored. If it takes
            a second argument, that is the run's `RunSummary`. An async function is called on the event loop,
            and any other in a thread. No run waits for it, and its errors are only logged.
        temporal: The HOST:PORT of a Temporal server. With it, a cluster's workers do the runs.
        make_deps: A function, sync or async, that builds `deps` from a `RunSummary` whenever a run starts or
            goes on in this process without them. A cluster's workers use their own.

    Raises:
        ConfigError: For a mistake in an option, or on opening if the cluster cannot be reached.

    Example:
        ```python
        import asyncio

        from coterie import Agent, Runner


        def log(event, run):
            print(run.id, run.owner, event.type)


        async def main():
            async with Runner(store="app.db", budget="20 calls", on_event=log) as runner:
                run = await runner.run(Agent("guide", "Answer briefly."), "Where is Lima?", owner="u17")
                print(run.output)


        asyncio.run(main())
        ```
    """

    def __init__(
        self,
        store: StoreName = None,
        *,
        model: ModelChoice | None = None,
        budget: Budget | str | None = None,
        on_event: OnEvent | None = None,
        temporal: str | None = None,
        make_deps: MakeDeps | None = None,
    ) -> None:
        check_option("model", check_model_choice, model)
        check_observer(on_event)
        check_make_deps(make_deps)
        if temporal is not None and not isinstance(temporal, str):
            raise ConfigError("A Temporal address is HOST:PORT, such as localhost:7233.")
        self._store_name = store
        self._model = model
        self._on_event = on_event
        self._temporal = temporal
        default_budget = None if budget is None else require_budget(budget)
        self._host = HostOptions(make_deps=make_deps, default_budget=default_budget)
        self._opened: OpenRunner | None = None
        self._is_entered = False

    async def __aenter__(self) -> Self:
        if self._is_entered:
            raise ConfigError("This Runner is already open. Open it once, and share it.")
        self._is_entered = True
        try:
            engine = Engine(self._store_name, backend=load_backend(self._temporal))
            self._opened = await OpenRunner(engine, on_event=self._on_event).__aenter__()
        except BaseException:
            self._is_entered = False
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self._open.__aexit__(*exception)
        finally:
            self._is_entered = False

    # Running

    @overload
    async def run(
        self,
        team: AsyncMember[T],
        task: Any = NO_TASK,
        *,
        model: ModelChoice | None = None,
        id: str | None = None,
        values: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        history: History | None = None,
        budget: Budget | str | None = None,
        answers: Mapping[str, Any] | None = None,
        reuse: str | None = None,
        fork: str | None = None,
        chat: str | None = None,
        owner: str | None = None,
        account: str | None = None,
        tags: Mapping[str, str] | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        allow_changes: bool = False,
    ) -> Run[T]: ...
    @overload
    async def run(
        self,
        team: Member[T],
        task: Any = NO_TASK,
        *,
        model: ModelChoice | None = None,
        id: str | None = None,
        values: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        history: History | None = None,
        budget: Budget | str | None = None,
        answers: Mapping[str, Any] | None = None,
        reuse: str | None = None,
        fork: str | None = None,
        chat: str | None = None,
        owner: str | None = None,
        account: str | None = None,
        tags: Mapping[str, str] | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        allow_changes: bool = False,
    ) -> Run[T]: ...
    async def run(
        self,
        team: Member[Any],
        task: Any = NO_TASK,
        *,
        model: ModelChoice | None = None,
        id: str | None = None,
        values: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        history: History | None = None,
        budget: Budget | str | None = None,
        answers: Mapping[str, Any] | None = None,
        reuse: str | None = None,
        fork: str | None = None,
        chat: str | None = None,
        owner: str | None = None,
        account: str | None = None,
        tags: Mapping[str, str] | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        allow_changes: bool = False,
        **unknown: Never,
    ) -> Run[Any]:
        """Run a team on a task, as `coterie.run` does. Cancelling the call cancels a local run.

        Args:
            team: An agent, a pattern, a loaded team file or a function.
            task: What to do: text, a list of chat messages, or any value that JSON can hold.
            model: The model for agents that have none of their own, in place of the runner's.
            id: The run's name. The same id again continues the run, or returns it if it is done.
            values: Values for the `{placeholders}` in prompts.
            overrides: New fields for agents, by name, as in `{"writer": {"model": "local"}}`.
            history: The conversation so far, such as an earlier run's `history`.
            budget: Caps on the run's total. They replace the runner's caps of the same kinds.
            answers: Answers to the run's questions, by the id of the question.
            reuse: The whole id of an earlier run. This run is then a rerun, which pays only for what has
                changed.
            fork: With `reuse`, a path in the earlier run. That work, and what follows from it, is done again.
            chat: The name of a conversation that Coterie keeps for you. Each call is its next turn.
            owner: The person whose data the run holds. `id`, `reuse` and `history` must then be theirs.
            account: The account that pays for the run, which `set_budget` has made.
            tags: Labels by which `list_runs` finds the run, such as {"plan": "pro"}.
            deps: What tools get as `call.deps`, such as a database. It is never stored.
            on_event: An observer of this call, beside the runner's.
            allow_changes: Whether to continue the run `id` although the team has changed since it began.
            **unknown: Any other keyword is refused, with the name that you may have meant.

        Returns:
            The run. Its `status` is "done", or says why it paused, as "waiting" and "out_of_budget" do.

        Raises:
            ConfigError: For a mistake in the team or in an option, an unknown account, or another owner's
                run. Nothing has been called or stored by then.
            Diverged: If `id` names a run that this team can no longer continue.
            CoterieError: If the run fails. The error's `run` holds the work so far.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    run = await runner.run(Agent("poet"), "Describe the sea.", owner="u17")
                    print(run.output)


            asyncio.run(main())
            ```
        """
        return await self._run(RunRequest.from_arguments(locals()), on_event)

    async def stream(
        self,
        team: Member[Any],
        task: Any = NO_TASK,
        *,
        model: ModelChoice | None = None,
        id: str | None = None,
        values: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        history: History | None = None,
        budget: Budget | str | None = None,
        answers: Mapping[str, Any] | None = None,
        reuse: str | None = None,
        fork: str | None = None,
        chat: str | None = None,
        owner: str | None = None,
        account: str | None = None,
        tags: Mapping[str, str] | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        allow_changes: bool = False,
        **unknown: Never,
    ) -> AsyncGenerator[Event, None]:
        """Run a team, and yield its events as they happen, as `coterie.stream` does.

        Closing the iterator early cancels a local run. A cluster's run goes on, and yields no "text" events.

        Args:
            team: An agent, a pattern, a loaded team file or a function.
            task: What to do: text, a list of chat messages, or any value that JSON can hold.
            model: The model for agents that have none of their own, in place of the runner's.
            id: The run's name. The same id again continues the run, or returns it if it is done.
            values: Values for the `{placeholders}` in prompts.
            overrides: New fields for agents, by name, as in `{"writer": {"model": "local"}}`.
            history: The conversation so far, such as an earlier run's `history`.
            budget: Caps on the run's total. They replace the runner's caps of the same kinds.
            answers: Answers to the run's questions, by the id of the question.
            reuse: The whole id of an earlier run. This run is then a rerun, which pays only for what has
                changed.
            fork: With `reuse`, a path in the earlier run. That work, and what follows from it, is done again.
            chat: The name of a conversation that Coterie keeps for you. Each call is its next turn.
            owner: The person whose data the run holds. `id`, `reuse` and `history` must then be theirs.
            account: The account that pays for the run, which `set_budget` has made.
            tags: Labels by which `list_runs` finds the run, such as {"plan": "pro"}.
            deps: What tools get as `call.deps`, such as a database. It is never stored.
            on_event: An observer of this call, beside the runner's.
            allow_changes: Whether to continue the run `id` although the team has changed since it began.
            **unknown: Any other keyword is refused, with the name that you may have meant.

        Yields:
            Events, which `event.type` tells apart. The last is "run_ended", whose `run` is the `Run`.

        Raises:
            CoterieError: As `run` does. The error of a run that fails is raised after its "run_ended" event.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    async for event in runner.stream(Agent("poet"), "Describe the sea."):
                        if event.type == "text":
                            print(event.text, end="")


            asyncio.run(main())
            ```
        """
        request = RunRequest.from_arguments(locals())
        async with aclosing(stream_events(lambda listen: self._run(request, on_event, listen))) as events:
            async for event in events:
                yield event

    @overload
    async def resume(
        self,
        team: AsyncMember[T],
        id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        model: ModelChoice | None = None,
        budget: Budget | str | None = None,
        owner: str | None = None,
        account: str | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        allow_changes: bool = False,
    ) -> Run[T]: ...
    @overload
    async def resume(
        self,
        team: Member[T],
        id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        model: ModelChoice | None = None,
        budget: Budget | str | None = None,
        owner: str | None = None,
        account: str | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        allow_changes: bool = False,
    ) -> Run[T]: ...
    async def resume(
        self,
        team: Member[Any],
        id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        model: ModelChoice | None = None,
        budget: Budget | str | None = None,
        owner: str | None = None,
        account: str | None = None,
        deps: Any = None,
        on_event: OnEvent | None = None,
        allow_changes: bool = False,
        **unknown: Never,
    ) -> Run[Any]:
        """Continue a run on the task that it recorded. A run that is done is only returned.

        Args:
            team: The run's team.
            id: The run's whole id.
            answers: Answers to the run's questions, by the id of the question.
            model: The model for agents that have none of their own. By default it is the one that the run's
                first call named, or else the runner's.
            budget: Caps on the run's total. They replace its caps of the same kinds.
            owner: The person on whose behalf this is done. Leave it out to act on any run, as the host.
            account: The account that the run must be under. A run cannot be moved to another.
            deps: What tools get as `call.deps`. By default `make_deps` builds it.
            on_event: An observer of this call, beside the runner's.
            allow_changes: Whether to go on although the team has changed since the run began.
            **unknown: Any other keyword is refused, with the name that you may have meant.

        Returns:
            The run, as `run` returns it.

        Raises:
            ConfigError: If there is no such run, it is not this owner's, or an answer does not fit.
            Diverged: If this team can no longer continue the run. Nothing is changed.
            StoreError: If the run is being run right now.
            CoterieError: If the run fails. The error's `run` holds the work so far.

        Example:
            ```python
            import asyncio

            from coterie import Context, Runner


            async def greet(ctx: Context, task: str) -> str:
                name = await ctx.ask("What is your name?")
                return f"Hello, {name}."


            async def main():
                async with Runner() as runner:
                    run = await runner.run(greet, "Say hello.", owner="u17")
                    answers = {run.questions[0].id: "Ada"}
                    run = await runner.resume(greet, run.id, answers=answers, owner="u17")
                    assert run.output == "Hello, Ada."


            asyncio.run(main())
            ```
        """
        refuse_unknown_keywords(locals())
        engine = self._open.engine

        async def drive(host: HostOptions) -> Run[Any]:
            return await engine.resume(
                team,
                id,
                host,
                model=model or await self._default_model(id),
                budget=budget,
                answers=answers,
                owner=owner,
                account=account,
                deps=deps,
                allow_changes=allow_changes,
            )

        return await self._open.drive(drive, self._host, on_event)

    async def _run(
        self, request: RunRequest, on_event: OnEvent | None, listener: Listener | None = None
    ) -> Run[Any]:
        engine = self._open.engine

        async def drive(host: HostOptions) -> Run[Any]:
            if request.reuse:  # The engine would also take the beginning of an id, or "last".
                await read_own_run(self._store, request.reuse, request.owner, stop=1)
            if request.model is None:
                request.model = await self._default_model(request.id)
            else:
                host = host._replace(origin={_OWN_MODEL: True})
            return await engine.run(request, host)

        return await self._open.drive(drive, self._host._replace(listener=listener), on_event)

    async def _default_model(self, id: object) -> ModelChoice | None:
        """Return the runner's model, or None for a stored run that is to keep the one that its call named."""
        if self._model is not None and isinstance(id, str) and id.isprintable():
            events = await self._store.read(id, stop=1)
            if events and _OWN_MODEL in start_of(events).origin:
                return None
        return self._model

    # Finding and ending runs

    async def get(self, id: str, *, owner: str | None = None) -> Run[Any]:
        """Read a run from the store. No team code runs, so a typed output comes as its JSON value.

        Args:
            id: The run's whole id.
            owner: The person on whose behalf this is done. Leave it out to act on any run, as the host.

        Returns:
            The run as it stands.

        Raises:
            ConfigError: If there is no such run, or it is not this owner's.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    run = await runner.run(Agent("poet"), "Describe the sea.", owner="u17")
                    stored = await runner.get(run.id, owner="u17")
                    assert stored.output == run.output


            asyncio.run(main())
            ```
        """
        events = await self._open.call(lambda: read_own_run(self._store, id, owner))
        return make_run(RunRecord(events))

    async def list_runs(
        self,
        *,
        status: str | None = None,
        owner: str | None = None,
        account: str | None = None,
        tags: Mapping[str, str] | None = None,
        team: str | None = None,
        chat: str | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> list[RunSummary]:
        """Return a page of the runs that pass every filter that is given, newest first.

        Args:
            status: Keep the runs whose summary has this status, such as "waiting".
            owner: Keep this owner's runs.
            account: Keep the runs that spend from this account.
            tags: Keep the runs that have all of these tags, with these values.
            team: Keep the runs of the team of this name.
            chat: Keep the turns of the chat of this name. That is the `owner`'s, or else one with no owner.
            before: The id of the last run of the previous page.
            limit: The most runs to return, from 1 to 10,000.

        Returns:
            A summary of each run. A page with fewer than `limit` is the last.

        Raises:
            ConfigError: For an unknown status, or if `before` names no run, or none of this owner's.

        Example:
            ```python
            import asyncio

            from coterie import Context, Runner


            async def greet(ctx: Context, task: str) -> str:
                name = await ctx.ask("What is your name?")
                return f"Hello, {name}."


            async def main():
                async with Runner() as runner:
                    await runner.run(greet, "Say hello.", owner="u17")
                    for found in await runner.list_runs(status="waiting", owner="u17"):
                        run = await runner.get(found.id)
                        print(run.questions[0].text)


            asyncio.run(main())
            ```
        """
        check_labels(owner, account, tags)
        check_count("limit", limit, MAX_PAGE)
        for option, text in {"status": status, "team": team, "chat": chat, "before": before}.items():
            if text is not None and not (isinstance(text, str) and text and text.isprintable()):
                raise ConfigError(f"{option} is printable text, or None, and not {text!r:.60}.")
        turns_of = Chat(chat, owner) if chat else None
        return await self._open.call(
            lambda: self._store.list_runs(
                status=status,
                owner=owner,
                account=account,
                tags=tags,
                team=team,
                chat=turns_of,
                before=before,
                limit=limit,
            )
        )

    async def cancel(self, id: str, *, owner: str | None = None) -> Run[Any]:
        """Stop a run, in whichever process it is, and withdraw its questions. `resume` would ask them again.

        A run exists once it is stored. To stop one that still waits for its turn to begin, cancel its task.

        Args:
            id: The run's whole id.
            owner: The person on whose behalf this is done. Leave it out to act on any run, as the host.

        Returns:
            The run once it has stopped. It is "cancelled", unless it finished first.

        Raises:
            ConfigError: If there is no such run, it is not this owner's, or it has already ended.
            StoreError: If the run's process does not respond within 10 seconds.

        Example:
            ```python
            import asyncio

            from coterie import Context, Runner


            async def greet(ctx: Context, task: str) -> str:
                name = await ctx.ask("What is your name?")
                return f"Hello, {name}."


            async def main():
                async with Runner() as runner:
                    run = await runner.run(greet, "Say hello.")
                    run = await runner.cancel(run.id)
                    assert run.status == "cancelled"


            asyncio.run(main())
            ```
        """
        opened = self._open

        async def cancel() -> Run[Any]:
            await read_own_run(self._store, id, owner, stop=1)
            await opened.engine.cancel(id, opened.observers.feed())
            return make_run(RunRecord(await read_own_run(self._store, id, owner)))

        return await opened.call(cancel)

    async def delete(self, id: str, *, owner: str | None = None) -> None:
        """Delete a run. Its account gets nothing back.

        Args:
            id: The run's whole id.
            owner: The person on whose behalf this is done. Leave it out to act on any run, as the host.

        Raises:
            ConfigError: If there is no such run, it is not this owner's, or an unfinished rerun needs it.
            StoreError: If the run is being run right now. Cancel it first.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    run = await runner.run(Agent("poet"), "Describe the sea.", owner="u17")
                    await runner.delete(run.id, owner="u17")


            asyncio.run(main())
            ```
        """
        engine = self._open.engine

        async def delete() -> None:
            started = start_of(await read_own_run(self._store, id, owner, stop=1))
            await engine.remove([id], started.owner or None)

        await self._open.call(delete)

    # Accounts

    async def set_budget(
        self, account: str, budget: Budget | str, *, per: Literal["day", "month", "same"] | None = "same"
    ) -> None:
        """Make an account, or change its caps. They hold for all its runs together, in every process.

        Args:
            account: The account's name, which a run gives as `account=`.
            budget: Caps such as "$20" or "500 calls". They replace its caps of the same kinds, and its others
                stay.
            per: How often the caps start afresh: each "day" or "month" in UTC, or never if it is None. By
                default an account keeps its period, and a new one has none.

        Raises:
            ConfigError: For a mistake in an argument, or a cap on time. Nothing is then changed.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    await runner.set_budget("acme", "500 calls", per="day")
                    await runner.run(Agent("poet"), "Describe the sea.", account="acme")


            asyncio.run(main())
            ```
        """
        accounts = self._open.engine.accounts
        if per == "same":
            await self._open.call(lambda: accounts.set_caps(account, require_budget(budget)))
        else:
            await self._open.call(lambda: accounts.set_budget(account, budget, per))

    async def spent(self, account: str) -> Usage:
        """Return what an account has used in its present period, by runs that have been deleted too.

        Args:
            account: The account's name.

        Returns:
            Its calls, tokens and cost.

        Raises:
            ConfigError: If there is no such account.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    await runner.set_budget("acme", "500 calls", per="day")
                    await runner.run(Agent("poet"), "Describe the sea.", account="acme")
                    print((await runner.spent("acme")).calls)


            asyncio.run(main())
            ```
        """
        accounts = self._open.engine.accounts
        return await self._open.call(lambda: accounts.spent(account))

    @property
    def _open(self) -> OpenRunner:
        if self._opened is None:
            raise ConfigError("This Runner is not open. Use it within `async with Runner(...) as runner:`.")
        return self._opened

    @property
    def _store(self) -> Store:
        return self._open.engine.store
