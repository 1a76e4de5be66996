"""What went wrong in a run, or nearly did. Every view puts this first."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from coterie._trace.entries import is_worker_pickup
from coterie._trace.formatting import one_line
from coterie._trace.present_paths import at_present_paths
from coterie._types.events import CANCELLED, Event, MemberEnded, Note, RunEnded, StepStarted
from coterie._types.paths import parent_path
from coterie._types.record import RunRecord
from coterie._types.warnings import RunWarning, warning_in

MAX_PROBLEMS = 12
# If more members than this have the same problem, the others are only counted.
_MAX_MEMBERS_ALIKE = 5
# A member that calls one tool with the same arguments this many times is reported as repeating itself.
_REPEAT_THRESHOLD = 3
_PROBLEM_WIDTH = 400
# The kind of a problem that made a try fail, if a later try made it good.
_OVERCOME = "overcome"
# After the warnings, problems are listed in this order, and those of any other kind come last.
_KINDS_BY_SEVERITY = ("failed", "budget", "limit", "cut", "repeat", "retry")
# This matches a number, but not the digits in a name such as "agent2".
_NUMBER = re.compile(r"(?<![\w#-])\d+")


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
    problems = sorted(_with_crowds_counted(_ProblemFinder(record).find()), key=_severity_rank)
    listed = problems[:MAX_PROBLEMS]
    others = problems[MAX_PROBLEMS:]
    if others:
        listed.append(Problem("more", "", f"{len(others):,} others are marked below.", others[0].position))
    return listed


def _with_crowds_counted(problems: list[Problem]) -> list[Problem]:
    """Name the first few members that have had one problem, and put one item in place of the rest."""
    alike = defaultdict(list)
    for problem in problems:
        alike[problem.kind, _NUMBER.sub("", problem.text)].append(problem)
    listed = []
    for group in alike.values():
        if len(group) > _MAX_MEMBERS_ALIKE:
            rest = group[_MAX_MEMBERS_ALIKE - 2 :]
            count = replace(
                rest[0], path="", text=f"{len(rest):,} other members had the same: {rest[0].text}", times=1
            )
            listed += [*group[: -len(rest)], count]
        else:
            listed += group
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
        self._events = at_present_paths(record.events)
        self._warnings = set(record.warnings)
        self._noted_warnings: set[RunWarning] = set()
        self._problems: dict[tuple[str, str, str], Problem] = {}
        self._calls_by_member_and_hash: Counter[tuple[str, str]] = Counter()
        # These two have what an error is listed as, by the error and a member that it has ended or arisen
        # under.
        self._failures: dict[tuple[str, str], Problem] = {}
        self._failures_under: dict[tuple[str, str], Problem] = {}
        self._refused_answers: set[str] = set()
        self._has_stopped = False

    def find(self) -> list[Problem]:
        for position, event in enumerate(self._events):
            if event.type == "note" and event.is_warning:
                self._check_note(position, event)
            elif event.type == "abandoned" and event.reason != CANCELLED:
                self._report(position, "retry", event.path, event.reason, member=parent_path(event.path))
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
        return [problem for problem in self._problems.values() if problem.times]

    def _check_note(self, position: int, note: Note) -> None:
        path = parent_path(note.path)
        if note.kind == "answer":  # Format 1 could note one refused answer twice, at the same path.
            if note.path in self._refused_answers:
                return
            self._refused_answers.add(note.path)
        recorded = self._record.events[position]
        assert recorded.type == "note"
        warning = warning_in(recorded, is_format_1=self._record.started.defaults == 1)
        failure = self._failure_told_of(note)
        if warning in self._warnings:
            self._noted_warnings.add(warning)
            if failure:  # The warning takes the failure's place, and points to the same member.
                failure.times = 0
                path = failure.path
                position = failure.position
            self._report(position, warning.kind, path, note.text, is_warning=True)
        elif not failure:
            self._report(position, note.kind if warning is None else _OVERCOME, path, note.text)

    def _failure_told_of(self, note: Note) -> Problem | None:
        """Return the listed failure that a pattern's note repeats, as in "NAME failed: ERROR"."""
        if note.kind not in ("failed", "error", "member_failed"):
            return None
        subject, _, error = note.text.partition(": ")
        pattern = parent_path(note.path)
        name = subject.removeprefix("It went on without ").removesuffix(" failed")
        return self._failures.get((error, f"{pattern}/{name}")) or self._failures_under.get((error, pattern))

    def _report_warnings_without_notes(self) -> None:
        for warning in self._record.warnings:
            if warning not in self._noted_warnings:
                position = _first_position_at(self._record.events, warning.path)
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
        # If a member under this one had the same error, it is only passing up.
        problem = self._failures_under.get((error, event.path))
        if problem is None:
            kind = _OVERCOME if event.path in self._record.outputs else "failed"
            text = error.removeprefix(f"{event.path}: ")
            # A pattern's error quotes that of a member, which is listed already.
            own_words, _, quoted = text.partition(" The first error: ")
            if (quoted, event.path) in self._failures_under:
                text = own_words
            problem = self._report(position, kind, event.path, text)
        self._failures[error, event.path] = problem
        path = event.path
        while path := parent_path(path):
            self._failures_under[error, path] = problem

    def _check_for_crash(self, position: int) -> None:
        if not self._has_stopped and not is_worker_pickup(self._events, position):
            self._report(position, "crash", "", "Its process died, and the run was resumed.")
        self._has_stopped = False

    def _check_run_end(self, position: int, event: RunEnded) -> None:
        self._has_stopped = True
        if event.status == "out_of_budget":
            self._report(position, "budget", "", event.needs or "It ran out.")
        elif event.error and not self._failures:
            kind = _OVERCOME if self._record.status == "done" else "failed"
            self._report(position, kind, "", str(event.error))

    def _report(
        self,
        position: int,
        kind: str,
        path: str,
        text: str,
        *,
        is_warning: bool = False,
        member: str | None = None,
    ) -> Problem:
        """Add a problem, or count it with one of the same member whose text differs only in its numbers."""
        text = one_line(text, _PROBLEM_WIDTH)
        key = (kind, path if member is None else member, _NUMBER.sub("", text))
        if key in self._problems:
            self._problems[key].times += 1
        else:
            self._problems[key] = Problem(kind, path, text, position, is_warning)
        return self._problems[key]


def _first_position_at(events: Sequence[Event], path: str) -> int:
    for position, event in enumerate(events):
        if event.type in ("reply", "abandoned", "embedded") and getattr(event, "path", None) == path:
            return position
    return 0
