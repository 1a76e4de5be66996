"""Views: a conversation as a member may see it.

Most members see the history as it is, and that view's name is "". A pattern with `keep_task=False`, or a team
function that hands on part of a message, gives its members another view, in which some texts are replaced.
A summary is made from one view, and is shown in no other.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from coterie._types.history.state import ChatState, summary_text
from coterie._types.messages import Message, Part

# This stands for a message that a member may not see. Models read it, so it is a part of stored hashes.
NOT_SHOWN = "(This message is not shown.)"


class View(NamedTuple):
    name: str
    messages: tuple[Message, ...]


def narrower_view(view: View, label: str, texts: Mapping[int, str], state: ChatState) -> View:
    """Return a view of another, in which the messages at these positions have these texts.

    If the history begins with a summary, the new view's own is put there. One that has none keeps the wider
    view's, unless `texts` has a replacement for it.
    """
    name = f"{view.name}>{label}"
    summaries = state.notes_on(0).get("summaries")
    if summaries is not None and (name in summaries or 0 in texts):
        texts = {**texts, 0: summary_text(summaries.get(name))}
    return View(name, with_texts(view.messages, texts))


def with_texts(history: Sequence[Message], texts: Mapping[int, str]) -> tuple[Message, ...]:
    """Return a history in which the messages at these positions have these texts."""
    messages = list(history)
    for position, message in enumerate(history):
        if position in texts:
            # Tool calls and their results stay, since providers refuse one without the other.
            parts: tuple[Part, ...] = (*message.results, texts[position] or "(empty)", *message.calls)
            messages[position] = replace(message, parts=parts, opaque=None)
    return tuple(messages)
