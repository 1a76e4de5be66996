"""What every view puts first: the run's totals, what went wrong or nearly did, and who spent most."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from coterie._foundation.usage import all_priced, amount_spent
from coterie._trace.entries import is_worker_pickup
from coterie._trace.formatting import format_dollars, format_usage, one_line
from coterie._trace.paths import parent_path
from coterie._types.events import CANCELLED, Answered, Event, MemberEnded, RunEnded, StepStarted
from coterie._types.record import RunRecord

MAX_PROBLEMS = 12
# A member that calls one tool with the same arguments this many times is reported as repeating itself.
_REPEAT_THRESHOLD = 3
_PROBLEM_WIDTH = 400
# A warning's kind is shown as it is, except for these.
_KIND_OF_WARNING = {"tool_error": "tool error", "error": "failed"}
# Problems are listed in this order, and those of any other kind after them.
_KINDS_BY_SEVERITY = ("failed", "budget", "limit", "cut", "repeat", "retry")


@dataclass(slots=True)
class Problem:
    """Something that went wrong in a run, or nearly did."""

    kind: str
    """A short label such as "failed" or "retry". A warning from team code may bring any label."""
    path: str
    text: str
    position: int
    """The index of the event at which it first happened."""
    times: int = 1

    def __str__(self) -> str:
        label = one_line(self.kind, 40)
        if self.path:
            label += f" at {one_line(self.path, 200)}"
        if self.times > 1:
            label += f" ({self.times:,} times)"
        return f"{label}: {self.text}"


def find_problems(events: Sequence[Event]) -> list[Problem]:
    """Return a run's problems, the most severe first. One last item counts any beyond `MAX_PROBLEMS`."""
    problems = sorted(_ProblemFinder(events).find(), key=_severity_rank)
    listed = problems[:MAX_PROBLEMS]
    others = problems[MAX_PROBLEMS:]
    if others:
        listed.append(Problem("more", "", f"{len(others):,} others are marked below.", others[0].position))
    return listed


def _severity_rank(problem: Problem) -> int:
    if problem.kind in _KINDS_BY_SEVERITY:
        return _KINDS_BY_SEVERITY.index(problem.kind)
    return len(_KINDS_BY_SEVERITY)


class _ProblemFinder:
    """One pass over a run's events, which collects its problems in the order in which they happened."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        self._problems: dict[tuple[str, str], Problem] = {}
        self._calls_by_member_and_hash: Counter[tuple[str, str]] = Counter()
        self._member_errors: set[str] = set()
        self._has_stopped = False

    def find(self) -> list[Problem]:
        for position, event in enumerate(self._events):
            if event.type == "note" and event.is_warning:
                kind = _KIND_OF_WARNING.get(event.kind, event.kind)
                self._report(position, kind, parent_path(event.path), event.text)
            elif event.type == "abandoned" and event.reason != CANCELLED:
                self._report(position, "retry", event.path, event.reason)
            elif event.type == "untrusted":
                self._report(position, "untrusted", parent_path(event.path), event.text)
            elif event.type == "step_started":
                self._check_for_repeat(position, event)
            elif event.type == "member_ended":
                self._check_member_end(position, event)
            elif event.type == "run_resumed":
                self._check_for_crash(position)
            elif event.type == "run_ended":
                self._check_run_end(position, event)
        return list(self._problems.values())

    def _check_for_repeat(self, position: int, step: StepStarted) -> None:
        member_path = parent_path(step.path)
        key = (member_path, step.hash)
        self._calls_by_member_and_hash[key] += 1
        if self._calls_by_member_and_hash[key] == _REPEAT_THRESHOLD and step.arguments:
            text = f"It keeps calling {step.name} with the same arguments."
            self._report(position, "repeat", member_path, text)

    def _check_member_end(self, position: int, event: MemberEnded) -> None:
        if not event.error or event.error.kind == "CancelledError":
            return
        error = str(event.error)
        # An error that has been seen before is only passing up through the member's parents.
        if error not in self._member_errors:
            self._member_errors.add(error)
            self._report(position, "failed", event.path, error.removeprefix(f"{event.path}: "))

    def _check_for_crash(self, position: int) -> None:
        if not self._has_stopped and not is_worker_pickup(self._events, position):
            self._report(position, "crash", "", "Its process died, and the run was resumed.")
        self._has_stopped = False

    def _check_run_end(self, position: int, event: RunEnded) -> None:
        self._has_stopped = True
        if event.status == "out_of_budget":
            self._report(position, "budget", "", event.needs or "It ran out.")
        elif event.error and not self._member_errors:
            self._report(position, "failed", "", str(event.error))

    def _report(self, position: int, kind: str, path: str, text: str) -> None:
        """Add a problem, or count it with an earlier one whose text differs only in its digits."""
        text = one_line(text, _PROBLEM_WIDTH)
        without_digits = "".join([character for character in text if not character.isdigit()])
        key = (kind, without_digits)
        if key in self._problems:
            self._problems[key].times += 1
        else:
            self._problems[key] = Problem(kind, path, text, position)


def format_totals(record: RunRecord) -> str:
    """Return what a run used, such as "3 calls, 1.2 s, 340 tokens, $0.0031"."""
    usage = record.usage
    noun = "call" if usage.calls == 1 else "calls"
    return f"{usage.calls:,} {noun}, {format_usage(usage, running_time(record.events))}"


def running_time(events: Sequence[Event]) -> float:
    """Return the seconds that a run has spent working, up to its latest event.

    The time between one process and the next is left out, and so is time spent only waiting for people.
    """
    intervals = []
    for previous, event in pairwise(events):
        if event.type == "run_resumed":
            continue
        seconds = event.at - previous.at
        if isinstance(event, Answered | RunEnded):
            seconds -= event.waited
        intervals.append(max(seconds, 0))
    return sum(intervals)


def spend_by_agent(record: RunRecord) -> dict[str, float]:
    """Return what each agent spent, the most first: in dollars, or in tokens if any was free or unpriced."""
    in_dollars = all_priced(record.usage_by_agent.values())
    spend = {agent: amount_spent(usage, in_dollars) for agent, usage in record.usage_by_agent.items()}
    return {agent: spend[agent] for agent in sorted(spend, key=lambda agent: -spend[agent])}


def describe_top_spender(record: RunRecord) -> str:
    """Return a sentence that names the agent that spent most, or "" unless there are agents to compare."""
    spend = spend_by_agent(record)
    total = sum(spend.values())
    if len(spend) < 2 or not total:
        return ""

    agent = next(iter(spend))
    if all_priced(record.usage_by_agent.values()):
        amount = format_dollars(spend[agent])
    else:
        amount = f"{spend[agent]:,} tokens"
    return f"{one_line(agent, 100)} spent most: {amount}, {spend[agent] / total:.0%} of the run."
