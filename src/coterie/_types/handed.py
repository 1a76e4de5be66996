"""What team functions handed to their members in the earlier turns of a chat.

A chat's history holds each task as the user wrote it. If a function kept part of a task from a member, the
history must not show it to that member in the next turn. So the member reads what it was handed instead.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._types.messages import Message, Part
from coterie._types.record import RunRecord

# This stands for a message that a member may not see. Models read it, so it is a part of stored hashes.
NOT_SHOWN = "(This message is not shown.)"

# Runs store the record among what is carried, under this key. No member has it as a path.
_CARRIED_KEY = "/handed"

# What one function first handed to each member, by name. None stands for a text that holds the whole task.
_HandedByName = dict[str, str | None]


def carry_what_was_handed(carried: dict[str, Any], record: RunRecord, position: int) -> None:
    """Add to `carried` what a run's team functions handed on. Its task is at `position` in the history."""
    withholding = {}
    for path, handed in _handed_by_function(record).items():
        if set(handed.values()) != {None}:
            withholding[path] = handed
    if withholding:
        carried[_CARRIED_KEY] = {**carried.get(_CARRIED_KEY, {}), str(position): withholding}


def history_as_handed(
    history: tuple[Message, ...], carried: Mapping[str, Any], function_path: str, member_name: str
) -> tuple[Message, ...]:
    """Return a chat's history with each task replaced by what a function handed to this member then."""
    replacements = {}
    for position, withholding in carried.get(_CARRIED_KEY, {}).items():
        if function_path in withholding:
            text = _text_for(member_name, withholding[function_path])
            if text is not None:
                replacements[int(position)] = text
    return with_texts(history, replacements) if replacements else history


def with_texts(history: Sequence[Message], texts: Mapping[int, str]) -> tuple[Message, ...]:
    """Return a history in which the messages at these positions have these texts."""
    messages = list(history)
    for position, message in enumerate(history):
        if position in texts:
            # Tool calls and their results stay, since providers refuse one without the other.
            parts: tuple[Part, ...] = (*message.results, texts[position] or "(empty)", *message.calls)
            messages[position] = replace(message, parts=parts, opaque=None)
    return tuple(messages)


def _handed_by_function(record: RunRecord) -> dict[str, _HandedByName]:
    task = as_text(record.started.task)
    functions: dict[str, _HandedByName] = {}
    # The team code beneath an agent is one of its tools, which is given the agent's own history.
    within_agents: set[str] = set()
    for event in record.events:
        if event.type != "member_started":
            continue
        parent = event.path.rpartition("/")[0]
        if parent in functions and event.kind != "function":
            text = as_text(event.input)
            functions[parent].setdefault(event.name, None if task in text else text)
        if event.kind == "agent" or parent in within_agents:
            within_agents.add(event.path)
        elif event.kind == "team":
            functions.setdefault(event.path, {})
    return functions


def _text_for(member_name: str, handed: _HandedByName) -> str | None:
    """A member that had no part in a turn reads what the first member without the whole task was handed."""
    if member_name in handed:
        return handed[member_name]
    return next((text for text in handed.values() if text is not None), NOT_SHOWN)
