"""A task that is a list of chat messages. Its last message becomes the task, and the others the history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from coterie._documents.content_parts import with_attachments
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.references import using_attachments
from coterie._patterns import Graph, Parallel, Pipeline
from coterie._runtime.ownership import find_reused_run
from coterie._runtime.request import RunRequest
from coterie._store import Store
from coterie._team.member import DeclaredMember, Member, defaults_of, kind_of
from coterie._team.task import task_type
from coterie._types.messages import Message, content_as_text, to_messages
from coterie._types.record import RunRecord

# Stored runs hold this text in their history, by which they are recognised, so it may not be reworded.
INSTRUCTIONS = "Instructions for this conversation:\n"

# The fields that hold a message's role and content, for most providers and in ShareGPT's data sets.
_FIELDS = (("role", "content"), ("from", "value"), ("role", "parts"))
_ROLES = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
_CALL_FIELDS = ("tool_calls", "function_call")


def is_chat(task: Any) -> bool:
    """Return whether a task is a list of chat messages."""
    return isinstance(task, list | tuple) and bool(task) and all(map(_role_and_content, task))


def is_conversation_for(team: Member[Any], task: Any) -> bool:
    """Return whether a team is sent a task as a conversation. Its own code may want the list instead."""
    return is_chat(task) and not _takes_list(team)


def message_texts(task: Sequence[Any]) -> list[str]:
    """Return what each message of a chat says, without its role and other fields."""
    texts = []
    for entry in task:
        _, content = _role_and_content(entry) or ("", "")
        text = None
        with suppress(ConfigError):
            text = content_as_text(content)
        texts.append(as_text(content) if text is None else text)
    return texts


def read_conversation(task: Sequence[Any]) -> tuple[list[Message], str]:
    """Return a chat's earlier messages, and the text of its last one.

    Raises:
        ValueError: If it holds more than text and attachments, or leaves nothing to answer.
    """
    messages = []
    role = ""
    for number, entry in enumerate(task, 1):
        role, content = _role_and_content(entry) or ("", "")
        try:
            text = content_as_text(content)
        except ConfigError as error:
            raise ValueError(f"message {number}: {error.message}") from None
        if text is None or role == "tool" or any(entry.get(field) for field in _CALL_FIELDS):
            raise ValueError(
                f"message {number} holds more than text and attachments, so it cannot be sent as part of a "
                "chat."
            )
        if not text.strip():
            role = ""
        elif role == "system":
            messages.append(Message("user", (INSTRUCTIONS + text,)))
        else:
            messages.append(Message("user" if role == "user" else "assistant", (text,)))
    if role != "user":
        raise ValueError("the last message is not one from the user, so there is nothing to answer.")
    return messages[:-1], messages[-1].text


async def split_conversation(request: RunRequest, store: Store) -> RunRequest:
    """Return a request with a conversation split into history and task, and content parts as attachments."""
    if not is_conversation_for(request.team, request.task):
        return await _with_attachments(request, store)
    if is_chat(await _stored_task(request, store)):  # A run of format 1 was given the whole list.
        return request
    try:
        with using_attachments(request.attachments):
            earlier, last = read_conversation(request.task)
    except ValueError as error:
        raise ConfigError(f"task: {error} To show the messages as data, pass them as text.") from None
    if earlier and (request.history or request.chat):
        raise ConfigError("The task holds earlier messages, so it takes neither history nor chat.")
    split = copy(request)
    split.task = last
    if earlier:
        split.messages = to_messages(earlier)
        split.history = split.messages
    return split


async def _with_attachments(request: RunRequest, store: Store) -> RunRequest:
    if not isinstance(request.task, list | tuple | dict) or _takes_list(request.team):
        return request
    task = with_attachments(request.task)
    if task is request.task or (
        request.id and await _stored_task(request, store) == to_jsonable(request.task)
    ):
        return request
    converted = copy(request)
    converted.task = task
    with using_attachments(request.attachments):
        to_jsonable(task)
    return converted


async def _stored_task(request: RunRequest, store: Store) -> Any:
    """Return the task of the run to continue or reuse, or None if there is none."""
    events = await store.read(request.id, stop=1) if request.id else []
    if not events and request.reuse:
        events = await store.read(await find_reused_run(store, request.reuse, request.owner), stop=1)
    return RunRecord(events).started.task if events else None


def _takes_list(team: Member[Any]) -> bool:
    """Return whether a team's task goes straight to a function that does not ask for text."""
    team = defaults_of(team).inner or team
    if isinstance(team, Pipeline):
        return _takes_list(team.members[0])
    if isinstance(team, Parallel):
        return any(map(_takes_list, team.members))
    if isinstance(team, Graph):
        return any(_takes_list(team.tasks[name].member) for name in team._opening)
    if isinstance(team, DeclaredMember):
        return False
    # A team function passes its history on to its members. A plain function could not see it at all.
    text_types = (str, Any) if kind_of(team) == "team" else (str,)
    return task_type(team) not in text_types


def _role_and_content(entry: Any) -> tuple[str, Any] | None:
    """Return a message's role, by our name for it, and its content. Return None if it is no message."""
    if not isinstance(entry, Mapping):
        return None
    for role_field, content_field in _FIELDS:
        role = _ROLES.get(str(entry.get(role_field)).lower())
        has_content = content_field in entry or any(field in entry for field in _CALL_FIELDS)
        if role and has_content:
            return role, entry.get(content_field)
    return None
