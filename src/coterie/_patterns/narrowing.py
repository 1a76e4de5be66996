"""`keep_task`: whether the members after a pattern's opening functions are shown the task that those had."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._team.context import Context, frame_of
from coterie._team.member import Member, kind_of, name_of
from coterie._types.events import ChatNoteKind
from coterie._types.function import inspect_function
from coterie._types.history.state import ChatState
from coterie._types.history.views import NOT_SHOWN, View, narrower_view


def is_function(member: Member[Any]) -> bool:
    """Return whether a member is a plain function."""
    return kind_of(member) == "function"


def must_say_keep_task(function: Member[Any]) -> str:
    """Return what is wrong with a pattern that begins with this function and does not say `keep_task`."""
    return (
        f"it begins with the function {name_of(function)}, so say whether the later members may see the task "
        "that the function is given. Set keep_task to false if it removes something or its result is the "
        "task, and to true if it looks something up for the task."
    )


class NarrowedChat:
    """A chat as the members after a pattern's opening functions have seen it.

    The run's history holds each task as it was before those functions, and each answer as it was after any
    closing ones. The pattern notes what its members saw instead, and they read that in later turns.
    """

    def __init__(self, ctx: Context, task: Any) -> None:
        """Begin a turn, whose task is what the opening functions have made of the user's message."""
        self._ctx = ctx
        self._frame = frame_of(ctx)
        # The notes are on the run's own history, and do not fit one that team code has passed.
        self._state = ChatState() if self._frame.has_own_history else self._frame.run_state.chat
        self._note("seen_task", as_text(task))

    async def view(self, functions: Sequence[Member[Any]], narrow: Callable[[str], Awaitable[Any]]) -> View:
        """Return the history that the members may see.

        A caller's own history may have messages that the opening `functions` never had. `narrow` passes one
        through them, which is safe only if they can be run twice.
        """
        ctx = self._ctx
        texts = {}
        unseen = {}
        for position, message in enumerate(ctx.history):
            notes = self._state.notes_on(position)
            if ctx.path in notes.get("seen", {}):
                texts[position] = notes["seen"][ctx.path]
            elif "summaries" in notes:
                texts[position] = NOT_SHOWN  # The view puts its own summary here.
            elif notes.get("is_unanswered"):
                texts[position] = NOT_SHOWN  # Its turn stopped before the opening functions had passed it.
            elif message.role == "user" and message.text and not notes.get("is_ours"):
                unseen[position] = message.text
        unrepeatable = [function for function in functions if not _is_repeatable(function)]
        if unseen and unrepeatable:
            name = name_of(unrepeatable[0])
            ctx.note(
                f"The earlier messages that did not pass through {name} are not shown to its members. If "
                f"{name} is a function that is safe to run on them, mark it with tool(idempotent=True).",
                kind="warning",
            )
        for position, text in unseen.items():
            texts[position] = NOT_SHOWN if unrepeatable else as_text(await narrow(text))
        if unseen:
            self._note("seen_earlier", [[position, texts[position]] for position in unseen])
        return narrower_view(View(self._frame.view, ctx.history), ctx.path, texts, self._state)

    def note_answer(self, answer: Any) -> None:
        """Keep this turn's answer, as it was before any closing functions, for the later turns."""
        self._note("seen_answer", as_text(answer))

    def _note(self, kind: ChatNoteKind, value: Any) -> None:
        if not self._frame.has_own_history:
            self._frame.note_for_chat(kind, self._ctx.path, value)


def _is_repeatable(member: Member[Any]) -> bool:
    return is_function(member) and inspect_function(member).idempotent
