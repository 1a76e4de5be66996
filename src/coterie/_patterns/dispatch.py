"""The dispatch pattern: a pool of workers clears a list of jobs."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._patterns.assignment import recorded_worker
from coterie._patterns.failures import (
    BadTask,
    OnError,
    as_result,
    catch_failure,
    pattern_error,
    require_enough,
)
from coterie._patterns.job_lists import split_into_entries
from coterie._patterns.members import capabilities_of, require_unique_names
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._patterns.routing import same_name
from coterie._team.context import Context, run_defaults
from coterie._team.member import AnyMember, Member, Name, name_of
from coterie._types.budget import Budget

# A mapping with any of these keys says how its job is to be dispatched. "capabilities" is a likely slip for
# "capability", and is listed so that it is refused and not ignored.
_DISPATCH_KEYS = frozenset({"capability", "capabilities", "priority"})


@dataclass(eq=False)
class _Job:
    """One job, and how far it has got."""

    number: int  # Its place in the list, counted from 1.
    task: Any
    priority: float
    candidates: list[str]  # The names of the workers that can do it and have not tried yet.
    outcome: Any = None
    failures: list[Exception] = field(default_factory=list)
    reserved_for: str | None = None  # This worker had the job before the run was resumed or rerun.


class _Attempt(NamedTuple):
    """A worker's attempt at a job."""

    worker_name: str
    job: _Job


class Dispatch(Pattern):
    """Gives each job to an idle member that can do it, and to another if that one fails.

    The task is a list of jobs, or text that holds a JSON list or one job a line. A job may be a mapping of
    `task`, `capability` and `priority`. It then goes only to a member that has the capability, and the
    highest priority goes first. A worker is shown only its job.

    If every able member fails a job, the other jobs are finished, and then the pattern fails. Resuming buys
    only what was lost.

    Args:
        *members: The workers, each with a name of its own. Each does one job at a time.
        on_error: With "collect", a job that fails has `{"error": message}` as its result, and the run has a
            warning. With "fail", the first job that fails cancels the others.
        quorum: The fewest jobs that must succeed. The failures of the others are collected.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Refused, since nothing passes between workers.
        prompts: Has no effect, since a dispatch sends no prompt of its own.

    Returns:
        When it is run, a list of results in the order of the jobs.

    Raises:
        ConfigError: If two members share a name. When it is run, if a job cannot be read, or asks for a
            capability that no member has.
        OutputError: When it is run, if a job fails, or with `quorum` or "collect" if too few succeed.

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
    on_error: OnError | None = Field(
        default=None, description="Report a failed job as {error: ...}, or stop at the first."
    )
    quorum: int | None = Field(
        default=None, ge=1, description="The fewest jobs that must succeed; by default all."
    )
    name: Name = "dispatch"

    async def __call__(self, ctx: Context, task: Any, /) -> list[Any]:
        entries = split_into_entries(task)
        jobs = [self._read_job(ctx, number, entry) for number, entry in enumerate(entries, start=1)]

        queue = sorted(jobs, key=lambda job: -job.priority)
        running: dict[asyncio.Task[Any], _Attempt] = {}
        try:
            while queue or running:
                self._start_idle_workers(ctx, queue, running)
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                self._collect_finished(ctx, queue, running)
        finally:
            for unfinished in running:
                unfinished.cancel()

        outcomes = {f"job {job.number}": job.outcome for job in jobs}
        # Every worker's failure at a job is a cause, since any of them may be back when the run is resumed.
        causes = [failure for job in jobs for failure in job.failures]
        require_enough(ctx, outcomes, causes, of="jobs", quorum=self.quorum, on_error=self.on_error)
        return [as_result(outcome) for outcome in outcomes.values()]

    def _start_idle_workers(
        self, ctx: Context, queue: list[_Job], running: dict[asyncio.Task[Any], _Attempt]
    ) -> None:
        """Start each idle worker on the first job in the queue that it can do."""
        busy_names = {attempt.worker_name for attempt in running.values()}
        for worker in self.members:
            name = name_of(worker)
            if name in busy_names:
                continue
            job = _take_job(queue, name)
            if job is not None:
                running[asyncio.create_task(self._attempt(ctx, worker, job))] = _Attempt(name, job)

    def _attempt(self, ctx: Context, worker: Member[Any], job: _Job) -> Coroutine[Any, Any, Any]:
        if run_defaults(ctx).goes_on_without_members:
            return catch_failure(ctx, name_of(worker), ctx.run(worker, job.task, key=job.number))
        return self._attempt_unless_reserved(ctx, worker, job)

    async def _attempt_unless_reserved(self, ctx: Context, worker: Member[Any], job: _Job) -> Any:
        """Return a worker's outcome of a job. If another had it before, reserve it for that one instead."""
        name = name_of(worker)
        if job.reserved_for is None and len(job.candidates) > 1:
            earlier_worker = await recorded_worker(ctx, job.number, name)
            if earlier_worker != name and earlier_worker in job.candidates:
                job.reserved_for = earlier_worker
                return None
        job.reserved_for = None
        # A chat's earlier messages hold whole lists of jobs and results, so a worker is not shown those.
        return await catch_failure(ctx, name, ctx.run(worker, job.task, history=(), key=job.number))

    def _collect_finished(
        self, ctx: Context, queue: list[_Job], running: dict[asyncio.Task[Any], _Attempt]
    ) -> None:
        """Record each finished attempt. A job that is left for another worker goes to the queue's front."""
        finished = [work for work in running if work.done()]
        for work in finished:
            worker_name, job = running.pop(work)
            outcome = work.result()
            if job.reserved_for:
                # Reserved jobs keep their order, which a worker with a memory depends on.
                queue.insert(sum(other.reserved_for is not None for other in queue), job)
                continue
            job.outcome = outcome
            job.candidates.remove(worker_name)
            if not isinstance(outcome, Exception):
                job.failures.clear()
                continue
            job.failures.append(outcome)
            if job.candidates:
                queue.insert(0, job)
            elif self.on_error == "fail":
                raise pattern_error(ctx, f"Job {job.number} failed.", job.failures)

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

    def _why_brief_is_useless(self) -> str | None:
        return "nothing passes between its workers"

    def _uses(self) -> Iterable[MemberUse]:
        return [MemberUse(worker, math.inf) for worker in self.members]

    if TYPE_CHECKING:

        def __init__(
            self,
            *members: Member[Any],
            on_error: OnError | None = None,
            quorum: int | None = None,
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
        if worker_name in job.candidates and job.reserved_for in (None, worker_name):
            return queue.pop(index)
    return None
