"""The history after a run: the one that it began with, and its own message and answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from coterie._documents.attachment import Attachment
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.references import AttachmentTable, count_references, with_names_only
from coterie._types.events import ChatNote, Event
from coterie._types.history.handed import handed_in
from coterie._types.history.state import ChatState, MessageNotes, Summary, reader_name
from coterie._types.history.trimming import trim
from coterie._types.history.views import NOT_SHOWN
from coterie._types.messages import Message, Transcript, append_turn, texts_of
from coterie._types.record import RunRecord

# These stand in a history for what a turn lacks.
WAITING = "(There is no answer yet. It waits for a person's approval or reply.)"
UNANSWERED = "(This message was not answered.)"
PARTLY_DONE = (
    "(This message was not answered, but tools had already been run for it. Do not repeat an action without "
    "checking whether it was done.)"
)
LATE_ANSWER = "(The answer to an earlier message is now ready.)"

# A chat looks for the answers to this many unfinished turns.
MAX_OPEN_TURNS = 100
# A message that was too large to be sent keeps this many characters, or it would fail every later turn too.
_SHORTENED_LENGTH = 2000
_REFUSALS = ("InputRefused", "ContentFiltered", "ModelRefused")


def history_after(record: RunRecord) -> Transcript:
    """Return the conversation up to and including a run's turn, whether or not that has finished."""
    messages = list(record.started.history)
    state = ChatState.from_json(record.started.chat_state)
    carried = dict(record.started.carried)
    chat_notes = _chat_notes_in(record.events)
    _add_what_was_read(messages, state, chat_notes)

    is_accepted = _was_accepted(record, chat_notes)
    if is_accepted:
        _add_task(messages, state, record, chat_notes)
        _add_answer(messages, state, record, chat_notes)
    if record.status == "done":
        carried |= record.carried
    else:
        state.open_turns[record.id] = len(record.events) if is_accepted else 0
        state.open_turns = dict(list(state.open_turns.items())[-MAX_OPEN_TURNS:])
    trim(messages, state)
    return _transcript(messages, state, carried, record, record.untrusted, record.attachments)


def with_late_answers(history: Transcript, last: RunRecord, finished: Sequence[RunRecord]) -> Transcript:
    """Return the history after a chat's last turn, with the answers of earlier turns that are now done."""
    messages = list(history)
    state = ChatState.from_json(history.chat_state)
    carried = dict(history.carried)
    untrusted = history.untrusted
    attachments = AttachmentTable(history.attachments)
    for record in sorted(finished, key=lambda record: record.events[-1].at):
        known_events = state.open_turns.pop(record.id)
        new_notes = _chat_notes_in(record.events[known_events:])
        if known_events:
            messages.append(Message("user", (LATE_ANSWER,)))
            state.add_notes(len(messages) - 1, {"is_ours": True})
        else:
            _add_task(messages, state, record, new_notes)
        _add_answer(messages, state, record, new_notes)
        untrusted = untrusted or record.untrusted
        attachments.add_stored(record.attachments)
        for path, value in record.carried.items():
            # What a later turn has carried stands, since this one knew nothing of it.
            if carried.get(path) == record.started.carried.get(path):
                carried[path] = value
    return _transcript(messages, state, carried, last, untrusted, attachments)


def _chat_notes_in(events: Sequence[Event]) -> list[ChatNote]:
    return [event for event in events if event.type == "chat_note"]


def _values(chat_notes: Sequence[ChatNote], kind: str) -> dict[str, Any]:
    """Return the latest value that was noted for each key."""
    return {note.key: note.value for note in chat_notes if note.kind == kind}


def _add_what_was_read(messages: list[Message], state: ChatState, chat_notes: Sequence[ChatNote]) -> None:
    """Take in what a turn's members have made of the earlier messages."""
    for reader, fields in _values(chat_notes, "summary").items():
        state.summaries[reader] = Summary(*fields)
    for path, texts in _values(chat_notes, "seen_earlier").items():
        for position, text in texts:
            state.add_notes(position, {"seen": state.notes_on(position).get("seen", {}) | {path: text}})
    for positions in _values(chat_notes, "rejected").values():
        for position in positions:
            messages[position] = Message("user", (NOT_SHOWN,))
            state.notes[position] = {"is_ours": True}


def _add_task(
    messages: list[Message], state: ChatState, record: RunRecord, chat_notes: Sequence[ChatNote]
) -> None:
    notes: MessageNotes = {}
    seen = _values(chat_notes, "seen_task")
    if seen:
        notes["seen"] = seen
    if record.status != "done":
        notes["is_unanswered"] = True
    refusing = [reader_name(path) for path, is_open in _values(chat_notes, "checking").items() if is_open]
    if refusing:
        notes["hidden_from"] = refusing
    handed = handed_in(record)
    if handed:
        notes["handed"] = handed
    task = as_text(record.started.task)
    # The cause of a `ConfigError` may be an attachment that a model cannot take, in this turn or any other.
    if _was_too_large(record) or (record.config_error and count_references(task)):
        task = _shortened(task)
        notes = _shortened(notes)
    append_turn(messages, Message("user", (task,)))
    state.add_notes(len(messages) - 1, notes)


def _add_answer(
    messages: list[Message], state: ChatState, record: RunRecord, chat_notes: Sequence[ChatNote]
) -> None:
    notes: MessageNotes = {}
    for note in chat_notes:
        if note.kind == "tools":
            notes.setdefault("tools", {}).setdefault(note.key, []).extend(note.value)
    if record.status == "done":
        text = as_text(record.output)
        seen = _values(_chat_notes_in(record.events), "seen_answer")
        if seen:
            notes["seen"] = seen
    elif record.questions:
        text = WAITING
    else:
        # A served chat shows its history to its user, so the remark names no tool.
        text = PARTLY_DONE if record.side_effects else UNANSWERED
    messages.append(Message("assistant", (text,)))
    state.add_notes(len(messages) - 1, notes)


def _was_accepted(record: RunRecord, chat_notes: Sequence[ChatNote]) -> bool:
    """Return whether later turns may read a turn's message. They must be no way around a guard."""
    if record.status == "done":
        return True
    if _kind_of_failure(record) in _REFUSALS or any(_values(chat_notes, "checking").values()):
        return False
    kinds = {event.path: event.kind for event in record.events if event.type == "member_started"}
    failed = {event.path for event in record.events if event.type == "member_ended" and event.error}
    if _kind_of_failure(record) == "StepError" and any(kinds.get(path) == "function" for path in failed):
        return False  # A function in a pattern refuses a message by raising.
    has_reached_reader = "agent" in kinds.values() or bool(record.asked)
    return has_reached_reader or not record.started.may_refuse_input


def _was_too_large(record: RunRecord) -> bool:
    failure = _kind_of_failure(record)
    could_not_pay = record.status == "out_of_budget" or failure == "BudgetExceeded"
    return failure == "ContextOverflow" or (could_not_pay and not record.usage.calls)


def _kind_of_failure(record: RunRecord) -> str | None:
    return record.ended.error.kind if record.ended and record.ended.error else None


def _shortened(value: Any) -> Any:
    """Return a text, or the texts within a mapping, without attachments and cut to `_SHORTENED_LENGTH`."""
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    text = with_names_only(value)
    if len(text) > _SHORTENED_LENGTH:
        return f"{text[:_SHORTENED_LENGTH]} [The rest of this message was too long to keep.]"
    return text


def _transcript(
    messages: list[Message],
    state: ChatState,
    carried: dict[str, Any],
    last: RunRecord,
    untrusted: str,
    attachments: AttachmentTable[Attachment],
) -> Transcript:
    if untrusted:
        messages = [replace(message, _untrusted=untrusted) for message in messages]
    transcript = Transcript(messages)
    transcript.after = last.id
    transcript.untrusted = untrusted
    transcript.carried = carried
    transcript.chat_state = state.to_json()
    transcript.owner = last.started.owner
    transcript.account = last.started.account
    transcript.tags = dict(last.started.tags)
    if attachments:
        transcript.attachments = attachments.named_in([texts_of(messages), carried, transcript.chat_state])
    return transcript
