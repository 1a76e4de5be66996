"""What every view puts first: the run's totals, what went wrong or nearly did, and who spent most."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from coterie._foundation.usage import all_priced, amount_spent
from coterie._trace.entries import is_worker_pickup
from coterie._trace.formatting import format_dollars, format_usage, one_line
from coterie._types.events import CANCELLED, Answered, Event, MemberEnded, Note, RunEnded, StepStarted
from coterie._types.paths import parent_path
from coterie._types.record import RunRecord
from coterie._types.warnings import RunWarning, warning_in

MAX_PROBLEMS = 12
# A member that calls one tool with the same arguments this many times is reported as repeating itself.
_REPEAT_THRESHOLD = 3
_PROBLEM_WIDTH = 400
# The kind of a problem that made a try fail, if a later try made it good.
_OVERCOME = "overcome"
# After the warnings, problems are listed in this order, and those of any other kind come last.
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
    is_warning: bool = False
    """Whether it is one of the run's warnings, which make its result less than was asked for."""
    times: int = 1

    @property
    def label(self) -> str:
        words = self.kind.replace("_", " ")
        if self.is_warning and self.kind != "warning":
            return f"warning: {words}"
        return words

    def __str__(self) -> str:
        label = one_line(self.label, 40)
        if self.path:
            label += f" at {one_line(self.path, 200)}"
        if self.times > 1:
            label += f" ({self.times:,} times)"
        return f"{label}: {self.text}"


def find_problems(record: RunRecord) -> list[Problem]:
    """Return a run's problems, its warnings first. One last item counts any beyond `MAX_PROBLEMS`."""
    problems = sorted(_ProblemFinder(record).find(), key=_severity_rank)
    listed = problems[:MAX_PROBLEMS]
    others = problems[MAX_PROBLEMS:]
    if others:
        listed.append(Problem("more", "", f"{len(others):,} others are marked below.", others[0].position))
    return listed


def _severity_rank(problem: Problem) -> int:
    if problem.is_warning:
        return -1
    if problem.kind in _KINDS_BY_SEVERITY:
        return _KINDS_BY_SEVERITY.index(problem.kind)
    return len(_KINDS_BY_SEVERITY)


class _ProblemFinder:
    """One pass over a run's events, which collects its problems in the order in which they happened."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._events = record.events
        self._warnings = set(record.warnings)
        self._noted_warnings: set[RunWarning] = set()
        self._problems: dict[tuple[str, str], Problem] = {}
        self._calls_by_member_and_hash: Counter[tuple[str, str]] = Counter()
        self._member_errors: set[str] = set()
        self._has_stopped = False

    def find(self) -> list[Problem]:
        for position, event in enumerate(self._events):
            if event.type == "note" and event.is_warning:
                self._check_note(position, event)
            elif event.type == "abandoned" and event.reason != CANCELLED:
                self._report(position, "retry", event.path, event.reason)
            elif event.type == "untrusted":
                self._report(position, "untrusted", parent_path(event.path), event.text)
            elif event.type == "team_changed" and not event.is_upgrade:
                self._report(position, "changed", "", "The team was changed, and the run went on with it.")
            elif event.type == "step_started":
                self._check_for_repeat(position, event)
            elif event.type == "member_ended":
                self._check_member_end(position, event)
            elif event.type == "run_resumed":
                self._check_for_crash(position)
            elif event.type == "run_ended":
                self._check_run_end(position, event)
        self._report_warnings_without_notes()
        return list(self._problems.values())

    def _check_note(self, position: int, note: Note) -> None:
        path = parent_path(note.path)
        warning = warning_in(note, is_format_1=self._record.started.defaults == 1)
        if warning is None:
            # A pattern notes "NAME failed: ERROR" for a member whose failure is listed already.
            is_listed = note.kind == "failed" and note.text.partition(" failed: ")[2] in self._member_errors
            if not is_listed:
                self._report(position, note.kind, path, note.text)
        elif warning in self._warnings:
            self._noted_warnings.add(warning)
            self._report(position, warning.kind, path, note.text, is_warning=True)
        else:
            self._report(position, _OVERCOME, path, note.text)

    def _report_warnings_without_notes(self) -> None:
        for warning in self._record.warnings:
            if warning not in self._noted_warnings:
                position = _first_position_at(self._events, warning.path)
                self._report(position, warning.kind, warning.path, warning.text, is_warning=True)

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
            kind = _OVERCOME if event.path in self._record.outputs else "failed"
            self._report(position, kind, event.path, error.removeprefix(f"{event.path}: "))

    def _check_for_crash(self, position: int) -> None:
        if not self._has_stopped and not is_worker_pickup(self._events, position):
            self._report(position, "crash", "", "Its process died, and the run was resumed.")
        self._has_stopped = False

    def _check_run_end(self, position: int, event: RunEnded) -> None:
        self._has_stopped = True
        if event.status == "out_of_budget":
            self._report(position, "budget", "", event.needs or "It ran out.")
        elif event.error and not self._member_errors:
            kind = _OVERCOME if self._record.status == "done" else "failed"
            self._report(position, kind, "", str(event.error))

    def _report(self, position: int, kind: str, path: str, text: str, *, is_warning: bool = False) -> None:
        """Add a problem, or count it with an earlier one whose text differs only in its digits."""
        text = one_line(text, _PROBLEM_WIDTH)
        without_digits = "".join([character for character in text if not character.isdigit()])
        key = (kind, without_digits)
        if key in self._problems:
            self._problems[key].times += 1
        else:
            self._problems[key] = Problem(kind, path, text, position, is_warning)


def _first_position_at(events: Sequence[Event], path: str) -> int:
    for position, event in enumerate(events):
        if event.type in ("reply", "abandoned", "embedded") and getattr(event, "path", None) == path:
            return position
    return 0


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
    elif any(usage.cost and not usage.calls for usage in record.usage_by_agent.values()):
        return ""  # A tool's price cannot be compared with tokens.
    else:
        amount = f"{spend[agent]:,} tokens"
    return f"{one_line(agent, 100)} spent most: {amount}, {spend[agent] / total:.0%} of the run."
