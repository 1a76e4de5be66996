"""`RunRecord`: what the events of a run add up to."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

from coterie._documents.attachment import Attachment
from coterie._foundation.references import AttachmentTable
from coterie._foundation.usage import Usage
from coterie._types.events import (
    CANCELLED,
    Event,
    Failure,
    Note,
    Outcome,
    Question,
    Replied,
    RunEnded,
    RunResumed,
    RunStarted,
    Status,
    ended_by,
)
from coterie._types.warnings import RunWarning, warning_in

_NO_USAGE = Usage()


class RunRecord:
    """The state of a run, worked out from its events in one pass. Users see it through `Run`."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.started = start_of(events)
        self.events: list[Event] = []

        self.latest_start: RunStarted | RunResumed = self.started
        """The event that last started or resumed the run. It says which model and budget the run has."""
        self.placement: dict[str, Any] = {}
        """For a run on a cluster: the team, its version and its recipe, as they were last submitted."""

        self.origin = self.started.origin
        """Where the run and its present team came from."""
        self.pydantic = self.started.pydantic
        """The version of pydantic that wrote the schemas which the run's hashes cover."""

        self.status: Status = "running"
        self.ended: RunEnded | None = None
        """The event with which the run stopped, unless it has been resumed since."""
        self.blame: list[str] = []
        """The paths of the outcomes that made the run fail. Resuming it tries these again."""
        self.output: Any = None
        """The team's answer. It is JSON when read from a store, and has its own type once team code ran."""
        self.outputs: dict[str, Any] = {}
        self.running_seconds = 0.0
        """The time spent running, up to when the run last stopped."""

        self.usage = _NO_USAGE
        self.usage_by_agent: dict[str, Usage] = {}
        self.reused: list[str] = []
        self.reused_calls: set[str] = set()
        """The paths among `reused` that are model calls."""
        self.reused_usage = _NO_USAGE
        """What the reused calls cost the runs that made them."""

        self.asked: dict[str, Question] = {}
        """Every question that the run has asked, by id."""
        self.open_questions: dict[str, Question] = {}
        self.answers: dict[str, Any] = {}
        """The answer to each question that got one, by the question's id."""
        self.withdrawn: dict[str, str] = {}
        """Why each question that can no longer be answered was withdrawn, by the question's id."""

        self.unreachable: dict[str, Failure] = {}
        """The calls for which no model could be reached at the last try, by path, with the latest last."""
        self.failed_steps: set[str] = set()
        self.side_effects: dict[str, str] = {}
        """The names of the functions that have run, or may have, and are not idempotent, by path."""

        self.carried: dict[str, Any] = {}
        """What members keep for the chat's next turn, by path."""
        self.untrusted = self.started.untrusted
        """The source of the untrusted text that has entered the run, or "" if none has."""

        self.attachments = AttachmentTable[Attachment](self.started.attachments)
        """The attachments that the run's references stand for."""

        self._warning_notes: list[tuple[Note, RunWarning]] = []
        self._estimated_paths: list[str] = []

        for event in events:
            self.add(event)

    @property
    def id(self) -> str:
        return self.started.id

    @property
    def questions(self) -> list[Question]:
        """The questions that wait for an answer."""
        return list(self.open_questions.values())

    @property
    def warnings(self) -> list[RunWarning]:
        """The ways in which the result is less than was asked for."""
        warnings = [warning for _, warning in self._warning_notes]
        if self._estimated_paths:
            count = len(self._estimated_paths)
            calls = "1 call" if count == 1 else f"{count:,} calls"
            text = f"The usage of {calls} never arrived, so the run's totals hold an estimate."
            warnings.append(RunWarning(self._estimated_paths[0], "estimated", text))
        return warnings

    def warnings_voided_by(self, retried_paths: Collection[str]) -> list[Note]:
        """Return the warnings that team code gave from the first of these outcomes on."""
        if not retried_paths or not self._warning_notes:
            return []
        outcomes = (event for event in self.events if isinstance(event, Outcome))
        times = {outcome.path: outcome.at for outcome in outcomes if outcome.path in retried_paths}
        first = min(times.values(), default=math.inf)
        return [note for note, _ in self._warning_notes if note.at >= first and _is_from_team_code(note)]

    @property
    def error(self) -> str | None:
        """Why the run failed, if it did."""
        if self.ended and self.ended.error:
            return str(self.ended.error)
        return None

    @property
    def needs(self) -> str | None:
        """What a paused run lacks, other than answers."""
        return self.ended.needs if self.ended else None

    @property
    def suggested_budget(self) -> str | None:
        """A budget with which a run that is out of budget could go on."""
        return self.ended.enough if self.ended else None

    @property
    def config_error(self) -> Failure | None:
        """The run's failure, if the cause was a setting, such as a missing key."""
        if self.ended and self.ended.error and self.ended.error.kind == "ConfigError":
            return self.ended.error
        return None

    @property
    def can_retry(self) -> bool:
        """Whether resuming a failed run, with its team unchanged, may end differently."""
        if not (self.ended and self.ended.error):
            return False
        if self.config_error:
            return True
        return bool(self.ended.blame) and self.ended.error.kind != "BudgetExceeded"

    @property
    def failed_by_accident(self) -> bool:
        """Whether the run failed through an outage, a setting or a function, and not by what a model said."""
        if self.config_error:
            return True
        return any(
            path in self.unreachable or path in self.failed_steps or self.timed_out_in_outage(path)
            for path in self.blame
        )

    def timed_out_in_outage(self, path: str) -> bool:
        """Return whether a path is that of a time limit which ran out while its member's calls were lost."""
        member = path.rpartition("/")[0]
        is_timer = False
        has_lost_call = False
        for event in reversed(self.events):
            if event is self.latest_start:
                break
            if event.type == "timer" and event.path == path:
                is_timer = True
            elif event.type == "abandoned" and event.reason != CANCELLED:
                has_lost_call = has_lost_call or event.path.startswith(f"{member}/")
        return is_timer and has_lost_call

    def add(self, event: Event) -> None:
        """Take the run's next event into account."""
        self.events.append(event)
        if event.type == "member_ended":
            if event.error is None:
                self.outputs[event.path] = event.output
        elif event.type == "reply":
            self._add_reply(event)
        elif event.type == "step_ended":
            self.attachments.add_stored(event.attachments)
            if event.reused:
                self.reused.append(event.path)
            if event.error and not ended_by(event, "BudgetExceeded"):
                self.failed_steps.add(event.path)
            if event.acted:
                self.side_effects[event.path] = event.acted
        elif event.type == "step_started":
            if not event.idempotent:
                self.side_effects[event.path] = event.name
        elif event.type == "abandoned" or event.type == "embedded" or event.type == "charged":
            self._charge(event.path, event.agent, event.usage)
        elif event.type == "note":
            warning = warning_in(event, is_format_1=self.started.defaults == 1)
            if warning:
                self._warning_notes.append((event, warning))
        elif event.type == "team_changed":
            self.pydantic = event.pydantic
            if not event.is_upgrade:
                self.origin = _after_change(self.origin, event.origin)
        elif event.type == "attached":
            self.attachments.add_stored(event.attachments)
        elif event.type == "carried":
            self.carried[event.path] = event.value
        elif event.type == "untrusted":
            self.untrusted = event.source
        elif event.type == "question":
            self.asked[event.id] = event
            self.open_questions[event.id] = event
            self.withdrawn.pop(event.id, None)
        elif event.type == "answer":
            self.open_questions.pop(event.id, None)
            if not event.withdrawn:
                self.answers[event.id] = event.value
            else:
                self.withdrawn[event.id] = "the run no longer asks it."
        elif event.type == "run_started" or event.type == "run_resumed":
            self._start_running(event)
        elif event.type == "run_ended":
            self._stop_running(event)

    def _add_reply(self, event: Replied) -> None:
        self.unreachable.pop(event.path, None)
        if event.error and event.error.kind == "ModelError":
            self.unreachable[event.path] = event.error
        if event.reused:
            self.reused.append(event.path)
            self.reused_calls.add(event.path)
            self.reused_usage += event.usage
        else:
            self._charge(event.path, event.request.agent, event.usage)

    def _charge(self, path: str, agent: str, usage: Usage) -> None:
        if usage.estimated:
            self._estimated_paths.append(path)
        self.usage += usage
        self.usage_by_agent[agent] = self.usage_by_agent.get(agent, _NO_USAGE) + usage

    def _start_running(self, event: RunStarted | RunResumed) -> None:
        if event.type == "run_resumed":
            voided = self.warnings_voided_by(event.retry)
            self._warning_notes = [entry for entry in self._warning_notes if entry[0] not in voided]
        self.latest_start = event
        self.placement = event.placed or self.placement
        self.status = "running"
        self.ended = None
        self.blame = []

    def _stop_running(self, event: RunEnded) -> None:
        self.status = event.status
        self.ended = event
        self.output = event.output
        # Cancelling a run that has failed must not lose track of what to try again.
        self.blame = event.blame or self.blame
        self.running_seconds += max(event.at - event.waited - self.latest_start.at, 0)
        if event.status == "cancelled":
            reason = f"run {self.id} was cancelled. If you resume the run, it asks again."
            self.withdrawn |= dict.fromkeys(self.open_questions, reason)
        if event.status in ("done", "failed", "cancelled"):
            self.open_questions.clear()


def _after_change(origin: dict[str, Any], new_team: dict[str, Any]) -> dict[str, Any]:
    """Return a run's origin without the copy of its old team's file, and with its new team's."""
    outdated = ["text", "hidden"]
    if "file" in new_team or "python" in new_team:
        outdated += ["file", "python"]
    return {key: value for key, value in origin.items() if key not in outdated} | new_team


def _is_from_team_code(note: Note) -> bool:
    """An executor's warning is at a path such as "writer/model#1/warning#1", and is never given again."""
    return not note.path.rpartition("/")[2].startswith("warning#")


def start_of(events: Sequence[Event]) -> RunStarted:
    """Return the first event of a run."""
    started = events[0]
    assert started.type == "run_started"
    return started
