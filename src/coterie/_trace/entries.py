"""A run as a list of entries: one for each reply, step, note, question and answer, in order.

The log, the Markdown document and the HTML page all show this list.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import unquote

from coterie._foundation.jsonvalue import as_text, encode_json, to_json_text
from coterie._trace.data import question_text
from coterie._trace.formatting import format_dollars, format_duration, format_usage
from coterie._trace.present_paths import at_present_paths
from coterie._types.answers import AlreadyDone, Denied, verdict_from_json
from coterie._types.assignments import is_assignment
from coterie._types.events import (
    Abandoned,
    Answered,
    Charged,
    Embedded,
    Event,
    Failure,
    Note,
    Question,
    Replied,
    RunResumed,
    RunStarted,
    StepEnded,
    StepStarted,
    Untrusted,
)
from coterie._types.messages import Message
from coterie._types.paths import last_part, parent_path

# The author of whatever belongs to no member.
_THE_RUN = "The run"
# The notes that record a use of shared state or of the bus, and the verb for each.
_SHARING_VERBS = {"state": "writes", "message": "sends"}


@dataclass
class Entry:
    """One thing that happened. A view shows it as "`author` `action`", followed by its `text`.

    Each kind of entry is a subclass, which gives `action` and `text`, and overrides whatever else it has.
    """

    kind: ClassVar[str]
    """The word for this kind of entry in the log, and its CSS class on the page."""

    position: int
    """The index of its first event among the run's events."""
    path: str
    author: str
    """The name of the member that did it."""
    started_at: float

    @property
    def action(self) -> str:
        """What the author did, such as "replies" or "runs search"."""
        raise NotImplementedError

    @property
    def text(self) -> str:
        """What came of it, such as a reply, a result or an error."""
        raise NotImplementedError

    @property
    def input(self) -> str:
        """What the work was given: a step's arguments, or the last message to a model."""
        return ""

    @property
    def stats(self) -> str:
        """The time, tokens and money that it took."""
        return ""

    @property
    def error(self) -> Failure | None:
        return None

    @property
    def has_problem(self) -> bool:
        """Whether the page marks it in red."""
        return self.error is not None

    @property
    def is_reused(self) -> bool:
        return False


@dataclass
class ReplyEntry(Entry):
    """A model call that ended in a reply or an error."""

    kind = "reply"
    event: Replied

    @property
    def action(self) -> str:
        reply = self.event.reply
        if not reply:
            return "gets no reply"
        if not reply.message.calls:
            return "replies"
        distinct_tools = dict.fromkeys(call.name for call in reply.message.calls)
        return f"calls {', '.join(distinct_tools)}"

    @property
    def text(self) -> str:
        if self.error:
            return str(self.error)
        assert self.event.reply
        return message_text(self.event.reply.message)

    @property
    def input(self) -> str:
        message = self.event.request.messages[-1]
        tool_results = [result.text for result in message.results]
        return "\n\n".join(text for text in [*tool_results, message.text] if text)

    @property
    def stats(self) -> str:
        if self.is_reused:
            return "reused"
        return format_usage(self.event.usage, self.event.usage.seconds)

    @property
    def error(self) -> Failure | None:
        return self.event.error

    @property
    def has_problem(self) -> bool:
        reply = self.event.reply
        return bool(self.error or (reply and reply.cut))

    @property
    def is_reused(self) -> bool:
        return self.event.reused


@dataclass
class AttemptEntry(Entry):
    """An attempt that was abandoned: at a model call, or at a call of a tool that has a price."""

    kind = "attempt"
    event: Abandoned

    @property
    def action(self) -> str:
        return "loses an attempt"

    @property
    def text(self) -> str:
        return self.event.reason

    @property
    def stats(self) -> str:
        return format_usage(self.event.usage, self.event.usage.seconds)

    @property
    def has_problem(self) -> bool:
        return True


@dataclass
class EmbeddingEntry(Entry):
    """A request that had a hosted model turn texts into vectors."""

    kind = "embedding"
    event: Embedded

    @property
    def action(self) -> str:
        return "embeds text"

    @property
    def text(self) -> str:
        return self.event.model

    @property
    def stats(self) -> str:
        return format_usage(self.event.usage, self.event.usage.seconds)


@dataclass
class StepEntry(Entry):
    """A step or a tool call, from its start to its end."""

    kind = "step"
    event: StepStarted | StepEnded
    """The step's latest event."""
    start: StepStarted | None = None
    """None for a step that ended without running, as a reused one does."""
    price: float | None = None
    """What the call was charged, if its tool has a price."""

    @property
    def action(self) -> str:
        escaped_name = re.sub(r"#\d+$", "", last_part(self.path))
        return f"runs {unquote(escaped_name)}"

    @property
    def text(self) -> str:
        if self.event.type == "step_started":
            return "(No result yet.)"
        if self.error:
            return str(self.error)
        return as_text(self.event.result)

    @property
    def input(self) -> str:
        return encode_json(self.start.arguments).decode() if self.start else ""

    @property
    def stats(self) -> str:
        if self.is_reused:
            return "reused"
        duration = format_duration(self.event.at - self.started_at)
        if self.price:
            return f"{duration}, {format_dollars(self.price)}"
        return duration

    @property
    def error(self) -> Failure | None:
        return self.event.error if self.event.type == "step_ended" else None

    @property
    def is_reused(self) -> bool:
        return self.event.type == "step_ended" and self.event.reused


@dataclass
class NoteEntry(Entry):
    """A note or a warning from team code, or the notice that untrusted text has entered the run."""

    kind = "note"
    _plain_action = "notes"
    event: Note | Untrusted

    @property
    def action(self) -> str:
        if self.event.type == "note" and self.event.kind in _SHARING_VERBS:
            return _SHARING_VERBS[self.event.kind]
        return self._plain_action

    @property
    def text(self) -> str:
        return str(self.event.text)

    @property
    def has_problem(self) -> bool:
        return self.event.type == "note" and self.event.is_warning


class HandoffEntry(NoteEntry):
    """The note that one member has handed the conversation to another."""

    kind = "handoff"
    _plain_action = "hands off"


@dataclass
class QuestionEntry(Entry):
    """A question to a person, or a request for approval."""

    kind = "question"
    event: Question

    @property
    def action(self) -> str:
        return "asks"

    @property
    def text(self) -> str:
        text = question_text(self.event)
        if self.event.kind == "question" and self.event.show is not None:
            text += f"\n\n{as_text(self.event.show)}"
        return text


@dataclass
class AnswerEntry(Entry):
    """A person's answer, or the withdrawal of the question."""

    kind = "answer"
    event: Answered
    is_verdict: bool = False

    @property
    def action(self) -> str:
        return "is answered"

    @property
    def text(self) -> str:
        if self.event.withdrawn:
            return "(No longer asked.)"
        return describe_answer(self.event.value, is_verdict=self.is_verdict)


class ResumeEntry(Entry):
    """The point at which a stopped run went on."""

    kind = "resume"

    @property
    def action(self) -> str:
        return "goes on"

    @property
    def text(self) -> str:
        return ""


class ChangeEntry(ResumeEntry):
    """The point from which a run has had a changed team."""

    @property
    def action(self) -> str:
        return "takes a changed team"


# The entries that take time, and so have a bar on the timeline.
WorkEntry = ReplyEntry | AttemptEntry | EmbeddingEntry | StepEntry


def list_entries(events: Sequence[Event]) -> list[Entry]:
    """Return the entries of a run, in the order of their first events."""
    reader = _EntryReader()
    entries: list[Entry] = []
    for position, event in enumerate(at_present_paths(events)):
        if event.type == "run_resumed":
            if not is_worker_pickup(events, position):
                entries.append(ResumeEntry(position, "", _THE_RUN, event.at))
            continue
        entry = reader.read(position, event)
        if entry:
            entries.append(entry)
    return entries


def is_worker_pickup(events: Sequence[Event], position: int) -> bool:
    """Return whether the resume at `position` is only a cluster's worker taking up a submitted run."""
    previous = events[position - 1]
    return isinstance(previous, RunStarted | RunResumed) and bool(previous.placed)


def describe_answer(answer: Any, *, is_verdict: bool) -> str:
    """Return an answer, which is in its stored form, as a person would say it."""
    if not is_verdict:
        return as_text(answer)
    verdict = verdict_from_json(answer)
    if isinstance(verdict, AlreadyDone):
        return f"done: {as_text(verdict.result)}"
    if isinstance(verdict, Denied):
        return f"no: {verdict.feedback}" if verdict.feedback else "no"
    if verdict.changes:
        return f"yes, with these arguments changed: {to_json_text(dict(verdict.changes))}"
    return "yes"


def message_text(message: Message) -> str:
    """Return a message's text, followed by a line for each tool call in it."""
    calls = [f"{call.name}({call.arguments})" for call in message.calls]
    return "\n".join(line for line in [message.text, *calls] if line)


class _EntryReader:
    """Turns events into entries, and remembers what the later events need from the earlier ones."""

    def __init__(self) -> None:
        self._member_names: dict[str, str] = {}
        self._unfinished_steps: dict[str, StepEntry] = {}
        self._question_paths: set[str] = set()
        self._approval_ids: set[str] = set()

    def read(self, position: int, event: Event) -> Entry | None:
        """Return the entry that an event begins, if it begins one."""
        if is_assignment(event):
            return None
        if event.type == "member_started":
            self._member_names[event.path] = event.name
        elif event.type == "reply":
            # A reused reply took no time in this run, whatever its usage says.
            seconds = 0 if event.reused else event.usage.seconds
            return ReplyEntry(position, event.path, self._author(event.path), event.at - seconds, event)
        elif event.type == "abandoned":
            started_at = event.at - event.usage.seconds
            return AttemptEntry(position, event.path, self._author(event.path), started_at, event)
        elif event.type == "embedded":
            started_at = event.at - event.usage.seconds
            return EmbeddingEntry(position, event.path, self._author(event.path), started_at, event)
        elif event.type == "step_started":
            step = StepEntry(position, event.path, self._author(event.path), event.at, event, start=event)
            self._unfinished_steps[event.path] = step
            return step
        elif event.type == "charged":
            self._add_price(event)
        elif event.type == "step_ended":
            return self._end_step(position, event)
        elif event.type == "note":
            return self._read_note(position, event)
        elif event.type == "team_changed" and not event.is_upgrade:
            return ChangeEntry(position, "", _THE_RUN, event.at)
        elif event.type == "untrusted":
            return NoteEntry(position, event.path, self._author(event.path), event.at, event)
        elif event.type == "question":
            if event.kind == "question":
                self._question_paths.add(event.path)
            else:
                self._approval_ids.add(event.id)
            return QuestionEntry(position, event.path, self._author(event.path), event.at, event)
        elif event.type == "answer":
            is_verdict = event.id in self._approval_ids
            return AnswerEntry(position, event.path, self._author(event.path), event.at, event, is_verdict)
        return None

    def _add_price(self, event: Charged) -> None:
        step = self._unfinished_steps.get(parent_path(event.path))
        if step:
            step.price = event.usage.cost

    def _end_step(self, position: int, event: StepEnded) -> StepEntry | None:
        step = self._unfinished_steps.pop(event.path, None)
        if step:
            step.event = event
            return None
        # A question ends with this event too, and its answer already has an entry.
        if event.path in self._question_paths:
            return None
        return StepEntry(position, event.path, self._author(event.path), event.at, event)

    def _read_note(self, position: int, note: Note) -> NoteEntry:
        author = self._author(note.path)
        if note.kind in _SHARING_VERBS and note.data.get("by"):
            author = str(note.data["by"])
        entry_type = HandoffEntry if "handoff" in note.data else NoteEntry
        return entry_type(position, note.path, author, note.at, note)

    def _author(self, path: str) -> str:
        """Return the name of the innermost member at or above a path."""
        while path and path not in self._member_names:
            path = parent_path(path)
        return self._member_names.get(path, _THE_RUN)
