"""The dispatch pattern: a pool of workers clears a list of jobs."""

from __future__ import annotations

import asyncio
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._patterns.failures import BadTask, as_result, catch_failure, pattern_error
from coterie._patterns.members import capabilities_of, require_unique_names
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._patterns.routing import same_name
from coterie._team.context import Context, run_defaults
from coterie._team.member import AnyMember, Member, Name, name_of
from coterie._types.budget import Budget

# A mapping with any of these keys says how its job is to be dispatched. "capabilities" is a likely slip for
# "capability", and is listed so that it is refused and not ignored.
_DISPATCH_KEYS = frozenset({"capability", "capabilities", "priority"})

_FENCED_JSON = re.compile(r"```(?:json)?\s*([\[{].*?)```", re.DOTALL)
# A bracket alone is not enough to tell, since a line of text may start with "[urgent]".
_START_OF_JSON = re.compile(r'\[\s*[\]{"\d]|\{\s*"')


@dataclass(eq=False)
class _Job:
    """One job, and how far it has got."""

    number: int  # Its place in the list, counted from 1.
    task: Any
    priority: float
    candidates: list[str]  # The names of the workers that can do it and have not tried yet.
    outcome: Any = None


class _Attempt(NamedTuple):
    """A worker's attempt at a job."""

    worker_name: str
    job: _Job


class Dispatch(Pattern):
    """Gives each job to an idle member that can do it, and to another if that one fails.

    The task is a list of jobs, or text that holds a JSON list or one job a line. A job may be a mapping of
    `task`, `capability` and `priority`. It then goes only to a member that has the capability, and the
    highest priority goes first. A worker is shown only its job.

    Args:
        *members: The workers, each with a name of its own. Each does one job at a time.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Has no effect, since nothing passes between workers.
        prompts: Has no effect, since a dispatch sends no prompt of its own.

    Returns:
        When it is run, a list of results in the order of the jobs. A job at which every able member failed
        has `{"error": message}` as its result.

    Raises:
        ConfigError: If two members share a name. When it is run, if a job cannot be read, or asks for a
            capability that no member has.
        OutputError: When it is run, if every job fails.

    Example:
        ```python
        from coterie import Agent, Dispatch, run_sync

        translator = Agent("translator", prompt="Translate into French: {input}", capabilities=["french"])
        programmer = Agent("programmer", prompt="Write it in Python: {input}", capabilities=["python"])
        jobs = [
            {"task": "Good morning.", "capability": "french"},
            {"task": "Reverse a string.", "capability": "python", "priority": 2},
        ]

        print(run_sync(Dispatch(translator, programmer), jobs).output)
        ```
    """

    _kind = "dispatch"
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(require_unique_names)] = Field(
        min_length=1, description="The workers."
    )
    name: Name = "dispatch"

    async def __call__(self, ctx: Context, task: Any, /) -> list[Any]:
        entries = _split_into_entries(task)
        jobs = [self._read_job(ctx, number, entry) for number, entry in enumerate(entries, start=1)]

        queue = sorted(jobs, key=lambda job: -job.priority)
        running: dict[asyncio.Task[Any], _Attempt] = {}
        try:
            while queue or running:
                self._start_idle_workers(ctx, queue, running)
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                _collect_finished(queue, running)
        finally:
            for unfinished in running:
                unfinished.cancel()

        outcomes = [job.outcome for job in jobs]
        if outcomes and all(isinstance(outcome, Exception) for outcome in outcomes):
            raise pattern_error(ctx, "Every job failed.", outcomes)
        return [as_result(outcome) for outcome in outcomes]

    def _start_idle_workers(
        self, ctx: Context, queue: list[_Job], running: dict[asyncio.Task[Any], _Attempt]
    ) -> None:
        """Start each idle worker on the first job in the queue that it can do."""
        # A chat's earlier messages hold whole lists of jobs and results, so a job is not shown those either.
        history = None if run_defaults(ctx).shows_task_to_all else ()
        busy_names = {attempt.worker_name for attempt in running.values()}
        for worker in self.members:
            name = name_of(worker)
            if name in busy_names:
                continue
            job = _take_job(queue, name)
            if job is not None:
                work = catch_failure(ctx, name, ctx.run(worker, job.task, history=history, key=job.number))
                running[asyncio.create_task(work)] = _Attempt(name, job)

    def _read_job(self, ctx: Context, number: int, entry: Any) -> _Job:
        """Return the job that an entry of the list describes. Raises `BadTask` if it cannot be done."""
        fields = to_jsonable(entry)
        if not isinstance(fields, Mapping) or _DISPATCH_KEYS.isdisjoint(fields):
            return _Job(number, entry, priority=0, candidates=self._able_workers(ctx, None))

        priority = fields.get("priority") or 0
        if "capabilities" in fields or not isinstance(priority, int | float):
            problem = (
                f"A job has a task, one capability and a number as its priority, unlike {fields!r:.100}."
            )
            raise BadTask(problem, path=ctx.path)
        candidates = self._able_workers(ctx, fields.get("capability"))

        # An entry with other fields than `task` is handed over whole, so that none of them is lost.
        has_only_a_task = fields.keys() - _DISPATCH_KEYS == {"task"}
        task = fields["task"] if has_only_a_task else entry
        return _Job(number, task, priority, candidates)

    def _able_workers(self, ctx: Context, capability: Any) -> list[str]:
        """Return the names of the workers that have a capability, or of all if none is asked for."""
        if not capability:
            return [name_of(worker) for worker in self.members]
        names = []
        all_capabilities: list[str] = []
        for worker in self.members:
            capabilities = capabilities_of(worker)
            all_capabilities.extend(capabilities)
            if any(same_name(capability, offered) for offered in capabilities):
                names.append(name_of(worker))
        if not names:
            hint = did_you_mean(str(capability), dict.fromkeys(all_capabilities))
            raise BadTask(f"No member has the capability {capability!r}. {hint}", path=ctx.path)
        return names

    def _uses(self) -> Iterable[MemberUse]:
        return [MemberUse(worker, math.inf) for worker in self.members]

    if TYPE_CHECKING:

        def __init__(
            self,
            *members: Member[Any],
            name: str = "dispatch",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...


def _take_job(queue: list[_Job], worker_name: str) -> _Job | None:
    """Remove and return the first job in the queue that a worker can do, if there is one."""
    for index, job in enumerate(queue):
        if worker_name in job.candidates:
            return queue.pop(index)
    return None


def _collect_finished(queue: list[_Job], running: dict[asyncio.Task[Any], _Attempt]) -> None:
    """Record each finished attempt. A failed job goes to the front of the queue if another worker can try."""
    finished = [work for work in running if work.done()]
    for work in finished:
        worker_name, job = running.pop(work)
        job.outcome = work.result()
        job.candidates.remove(worker_name)
        if isinstance(job.outcome, Exception) and job.candidates:
            queue.insert(0, job)


def _split_into_entries(task: Any) -> list[Any]:
    """Return the entries of a dispatch's task, one for each job."""
    if isinstance(task, str):
        return _parse_entries(task)
    if isinstance(task, list | tuple):
        return list(task)
    return [task]


def _parse_entries(text: str) -> list[Any]:
    """Read text as JSON, as one JSON value a line, or as one job a line. The JSON may be in a code fence."""
    fenced = _FENCED_JSON.search(text)
    if fenced:
        text = fenced[1]
    text = text.strip()
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not _START_OF_JSON.match(text):
        return lines

    with suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        return parsed if isinstance(parsed, list) else [parsed]
    with suppress(ValueError, RecursionError):
        return [json.loads(line) for line in lines]
    raise BadTask("The jobs begin like JSON, but are neither a JSON list nor one JSON value a line.")
