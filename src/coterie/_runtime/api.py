"""The functions that run a team from Python. Each opens a runner for the length of one call."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Never, TypeVar, overload

from coterie._foundation.blocking import block_on
from coterie._runtime.console import ConsoleInput, is_interactive
from coterie._runtime.engine import Engine, refuse_in_team_code
from coterie._runtime.observers import OnEvent, check_observer
from coterie._runtime.open_runner import OpenRunner
from coterie._runtime.request import HostOptions, RunRequest
from coterie._runtime.streaming import stream_events
from coterie._store.open import StoreName
from coterie._team.member import AsyncMember, Member
from coterie._team.task import NO_TASK
from coterie._types.budget import Budget
from coterie._types.events import Event
from coterie._types.messages import History
from coterie._types.model import ModelChoice
from coterie._types.run import Run

T = TypeVar("T")


@overload
async def run(
    team: AsyncMember[T],
    task: Any = NO_TASK,
    *,
    model: ModelChoice | None = None,
    store: StoreName = None,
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
    team: Member[T],
    task: Any = NO_TASK,
    *,
    model: ModelChoice | None = None,
    store: StoreName = None,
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
    team: Member[Any],
    task: Any = NO_TASK,
    *,
    model: ModelChoice | None = None,
    store: StoreName = None,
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
    """Run a team on a task, and record everything that it pays for.

    Args:
        team: An agent, a pattern, a loaded team file or a function.
        task: What to do: text, a list of chat messages, or any value that JSON can hold. A team that needs
            only `values` can go without.
        model: The model for agents that have none of their own. By default it is the team file's, then
            COTERIE_MODEL, then "local".
        store: Where the run is recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        id: The run's name. The same id again continues the run, or returns it if it is done.
        values: Values for the `{placeholders}` in prompts.
        overrides: New fields for agents, by name, as in `{"writer": {"model": "local"}}`.
        history: The conversation so far, such as an earlier run's `history`.
        budget: Caps on the run's total, such as "$0.50, 40 calls". At a cap, the run pauses.
        answers: Answers to the run's questions, by the id of the question.
        reuse: The id of an earlier run. This run is then a rerun, which pays only for what has changed.
        fork: With `reuse`, a path in the earlier run. That work, and what follows from it, is done again.
        chat: The name of a conversation that Coterie keeps for you. Each call is its next turn.
        owner: The person whose data the run holds. Another owner's run is then out of reach.
        account: The account that pays for the run, which `Runner.set_budget` has made.
        tags: Labels by which the run can be found, such as {"plan": "pro"}.
        deps: What tools get as `call.deps`, such as a database. It is never stored.
        on_event: A function, sync or async, that is told of each event once it is stored. If it takes a
            second argument, that is the run's `RunSummary`.
        allow_changes: Whether to continue the run `id` although the team has changed since it began.
        **unknown: Any other keyword is refused, with the name that you may have meant.

    Returns:
        The run. Its `status` is "done", or says why it paused, as "waiting" and "out_of_budget" do.

    Raises:
        ConfigError: For a mistake in the team or in an option.
        Diverged: If `id` names a run that this team can no longer continue.
        CoterieError: If the run fails. The error's `run` holds the work so far.

    Example:
        ```python
        import asyncio

        from coterie import Agent, run


        async def main():
            poet = Agent("poet", "Answer in one line.")
            result = await run(poet, "Describe the sea.", budget="5 calls")
            print(result.output)


        asyncio.run(main())
        ```
    """
    request = RunRequest.from_arguments(locals())
    return await _run_once(request, store, on_event, HostOptions())


@overload
def run_sync(
    team: AsyncMember[T],
    task: Any = NO_TASK,
    *,
    model: ModelChoice | None = None,
    store: StoreName = None,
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
def run_sync(
    team: Member[T],
    task: Any = NO_TASK,
    *,
    model: ModelChoice | None = None,
    store: StoreName = None,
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
def run_sync(
    team: Member[Any],
    task: Any = NO_TASK,
    *,
    model: ModelChoice | None = None,
    store: StoreName = None,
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
    """Run a team from code that is not async. It also works inside a running event loop, as in Jupyter.

    In a terminal, it asks the run's questions there and then. Pass `answers={}` to have the run wait instead.
    Calls that follow each other use one event loop, so async tools can share a client between them.

    Args:
        team: An agent, a pattern, a loaded team file or a function.
        task: What to do: text, a list of chat messages, or any value that JSON can hold. A team that needs
            only `values` can go without.
        model: The model for agents that have none of their own. By default it is the team file's, then
            COTERIE_MODEL, then "local".
        store: Where the run is recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        id: The run's name. The same id again continues the run, or returns it if it is done.
        values: Values for the `{placeholders}` in prompts.
        overrides: New fields for agents, by name, as in `{"writer": {"model": "local"}}`.
        history: The conversation so far, such as an earlier run's `history`.
        budget: Caps on the run's total, such as "$0.50, 40 calls". At a cap, the run pauses.
        answers: Answers to the run's questions, by the id of the question.
        reuse: The id of an earlier run. This run is then a rerun, which pays only for what has changed.
        fork: With `reuse`, a path in the earlier run. That work, and what follows from it, is done again.
        chat: The name of a conversation that Coterie keeps for you. Each call is its next turn.
        owner: The person whose data the run holds. Another owner's run is then out of reach.
        account: The account that pays for the run, which `Runner.set_budget` has made.
        tags: Labels by which the run can be found, such as {"plan": "pro"}.
        deps: What tools get as `call.deps`, such as a database. It is never stored.
        on_event: A function, sync or async, that is told of each event once it is stored. If it takes a
            second argument, that is the run's `RunSummary`.
        allow_changes: Whether to continue the run `id` although the team has changed since it began.
        **unknown: Any other keyword is refused, with the name that you may have meant.

    Returns:
        The run, as `run` returns it.

    Raises:
        CoterieError: As `run` does.

    Example:
        ```python
        from coterie import Agent, run_sync

        poet = Agent("poet", "Answer in one line.")
        print(run_sync(poet, "Describe the sea.", budget="5 calls").output)
        ```
    """
    request = RunRequest.from_arguments(locals())
    refuse_in_team_code()
    host = HostOptions()
    if answers is None and is_interactive() and threading.current_thread() is threading.main_thread():
        host = HostOptions(input_handler=ConsoleInput())
    return block_on(lambda: _run_once(request, store, on_event, host), keep_loop=True)


async def stream(
    team: Member[Any],
    task: Any = NO_TASK,
    *,
    model: ModelChoice | None = None,
    store: StoreName = None,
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
    """Run a team, and yield the events of all its members as they happen.

    Closing the iterator early cancels the run.

    Args:
        team: An agent, a pattern, a loaded team file or a function.
        task: What to do: text, a list of chat messages, or any value that JSON can hold. A team that needs
            only `values` can go without.
        model: The model for agents that have none of their own. By default it is the team file's, then
            COTERIE_MODEL, then "local".
        store: Where the run is recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        id: The run's name. The same id again continues the run, or returns it if it is done.
        values: Values for the `{placeholders}` in prompts.
        overrides: New fields for agents, by name, as in `{"writer": {"model": "local"}}`.
        history: The conversation so far, such as an earlier run's `history`.
        budget: Caps on the run's total, such as "$0.50, 40 calls". At a cap, the run pauses.
        answers: Answers to the run's questions, by the id of the question.
        reuse: The id of an earlier run. This run is then a rerun, which pays only for what has changed.
        fork: With `reuse`, a path in the earlier run. That work, and what follows from it, is done again.
        chat: The name of a conversation that Coterie keeps for you. Each call is its next turn.
        owner: The person whose data the run holds. Another owner's run is then out of reach.
        account: The account that pays for the run, which `Runner.set_budget` has made.
        tags: Labels by which the run can be found, such as {"plan": "pro"}.
        deps: What tools get as `call.deps`, such as a database. It is never stored.
        on_event: A function, sync or async, that is told of each event once it is stored. If it takes a
            second argument, that is the run's `RunSummary`.
        allow_changes: Whether to continue the run `id` although the team has changed since it began.
        **unknown: Any other keyword is refused, with the name that you may have meant.

    Yields:
        Events, which `event.type` tells apart. The last is "run_ended", whose `run` is the `Run`.

    Raises:
        CoterieError: As `run` does. The error of a run that fails is raised after its "run_ended" event.

    Example:
        ```python
        import asyncio

        from coterie import Agent, stream


        async def main():
            async for event in stream(Agent("poet"), "Describe the sea."):
                if event.type == "text":
                    print(event.text, end="")


        asyncio.run(main())
        ```
    """
    request = RunRequest.from_arguments(locals())
    events = stream_events(lambda listen: _run_once(request, store, on_event, HostOptions(listener=listen)))
    async with aclosing(events):
        async for event in events:
            yield event


@overload
async def replay(team: AsyncMember[T], id: str, *, store: StoreName = None) -> Run[T]: ...
@overload
async def replay(team: Member[T], id: str, *, store: StoreName = None) -> Run[T]: ...
async def replay(team: Member[Any], id: str, *, store: StoreName = None) -> Run[Any]:
    """Check that a team still does what a run recorded. This calls no model and writes nothing.

    Args:
        team: The team as it is now.
        id: The run's id, a unique beginning of it, or "last".
        store: Where the run is recorded, as for `run`.

    Returns:
        The run as it was recorded, with an output that has its Python type again.

    Raises:
        Diverged: If the team now asks for anything else, or returns anything else.
        CoterieError: The run's own error, if it failed.

    Example:
        ```python
        import asyncio

        from coterie import Agent, replay, run_sync

        poet = Agent("poet", "Answer in one line.")
        recorded = run_sync(poet, "Describe the sea.")
        replayed = asyncio.run(replay(poet, recorded.id))
        assert replayed.output == recorded.output
        ```
    """
    async with Engine(store, create_store=False) as engine:
        return await engine.replay(team, id)


async def _run_once(
    request: RunRequest, store: StoreName, on_event: OnEvent | None, host: HostOptions
) -> Run[Any]:
    check_observer(on_event)
    async with OpenRunner(Engine(store), on_event=on_event) as runner:
        return await runner.run(request, host)
