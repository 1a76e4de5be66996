"""Dropping the messages that have been summarised, so that a turn's work does not grow with its chat."""

from __future__ import annotations

from coterie._types.history.handed import handed_in_all
from coterie._types.history.state import ChatState, MessageNotes, Summary, summary_messages
from coterie._types.messages import Message

# A history of up to this many messages stays whole, whatever has been summarised.
MAX_WHOLE_HISTORY = 50


def trim(messages: list[Message], state: ChatState) -> None:
    """Replace the start of a long history with its summary, as far as every view has been summarised."""
    if len(messages) <= MAX_WHOLE_HISTORY:
        return
    by_view = _summaries_by_view(state)
    count = min((summary.covers for summary in by_view.values()), default=0)
    texts = {view: summary.text for view, summary in by_view.items()}
    opening = summary_messages(texts.get(""))
    if count <= len(opening):
        return

    notes: MessageNotes = {"summaries": texts}
    answered = [each for each in state.notes[:count] if not each.get("is_unanswered")]
    handed = handed_in_all([each.get("handed", {}) for each in answered])
    if handed:
        notes["handed"] = handed
    messages[:count] = opening
    state.notes[:count] = [notes, {"is_ours": True}]
    for reader, summary in state.summaries.items():
        if summary.view is None:
            continue
        if summary.covers > count:
            state.summaries[reader] = summary._replace(covers=summary.covers - count + len(opening))
        else:
            state.summaries[reader] = summary._replace(covers=0, text="")


def _summaries_by_view(state: ChatState) -> dict[str, Summary]:
    """Return the summary that goes furthest in each view. One for a window counts if there is no other."""
    ranked = sorted(state.summaries.values(), key=lambda each: (not each.is_for_window, each.covers))
    return {summary.view: summary for summary in ranked if summary.view is not None}
