"""What team functions handed to their members in the earlier turns of a chat.

A chat's history holds each task as the user wrote it. If a function kept part of a task from a member, the
history must not show it to that member in the next turn. So the member reads what it was handed instead.
"""

from __future__ import annotations

from collections.abc import Sequence

from coterie._foundation.jsonvalue import as_text
from coterie._types.history.state import ChatState
from coterie._types.history.views import NOT_SHOWN, View, narrower_view, with_texts
from coterie._types.paths import parent_path
from coterie._types.record import RunRecord

# What one function first handed to each member, by name. None stands for a text that holds the whole task.
HandedByName = dict[str, str | None]
# Those of the functions that kept something back, by path.
Handed = dict[str, HandedByName]

# No member has these names. The first stands for the members that are not listed, and the second for the
# functions that are not.
_OTHER_MEMBERS = ""
_OTHER_FUNCTIONS = ""


def handed_in(record: RunRecord) -> Handed:
    """Return what a run's team functions handed on, where that was less than the run's task."""
    functions = _handed_by_function(record)
    if record.status != "done":
        # Nobody knows what the rest of an unfinished turn would have handed on.
        functions[_OTHER_FUNCTIONS] = {}
        return {path: {_OTHER_MEMBERS: NOT_SHOWN, **handed} for path, handed in functions.items()}
    return {path: handed for path, handed in functions.items() if set(handed.values()) != {None}}


def handed_in_all(turns: Sequence[Handed]) -> Handed:
    """Return the entry for a summary of several turns. It is for the members that saw all of them whole."""
    merged: Handed = {}
    for path in {path: None for turn in turns for path in turn}:
        names = {name: None for turn in turns for name in turn.get(path, ())}
        merged[path] = {_OTHER_MEMBERS: NOT_SHOWN}
        for name in names:
            if all(_text_for(name, path, turn) is None for turn in turns):
                merged[path][name] = None
    return merged


def view_as_handed(view: View, state: ChatState, function_path: str, member_name: str) -> View:
    """Return a view with each earlier task replaced by what a function handed to this member then."""
    if not function_path:  # This is the run itself, which hands its team the whole task.
        return view
    texts = {}
    for position, notes in enumerate(state.notes):
        text = _text_for(member_name, function_path, notes.get("handed", {}))
        if text is not None:
            texts[position] = text
    if all(state.notes[position].get("is_unanswered") for position in texts):
        # No summary has the messages of unfinished turns, so this member can still share the others'.
        return View(view.name, with_texts(view.messages, texts)) if texts else view
    return narrower_view(view, f"{function_path}/{member_name}", texts, state)


def _handed_by_function(record: RunRecord) -> Handed:
    task = as_text(record.started.task)
    refused = {
        event.path
        for event in record.events
        if event.type == "member_ended" and event.error and event.error.kind == "InputRefused"
    }
    functions: Handed = {}
    # The team code beneath an agent is one of its tools, which is given the agent's own history.
    within_agents: set[str] = set()
    for event in record.events:
        if event.type != "member_started":
            continue
        parent = parent_path(event.path)
        if parent in functions and event.kind != "function":
            text = NOT_SHOWN if event.path in refused else as_text(event.input)
            functions[parent].setdefault(event.name, None if task in text else text)
        if event.kind == "agent" or parent in within_agents:
            within_agents.add(event.path)
        elif event.kind == "team":
            functions.setdefault(event.path, {})
    return functions


def _text_for(member_name: str, function_path: str, turn: Handed) -> str | None:
    """Return what a member reads in place of one turn's task, or None if it reads the task itself."""
    handed = turn.get(function_path, turn.get(_OTHER_FUNCTIONS))
    if handed is None:
        return None
    if member_name in handed:
        return handed[member_name]
    # A member that had no part in a turn reads what the first member without the whole task was handed.
    return next((text for text in handed.values() if text is not None), NOT_SHOWN)
