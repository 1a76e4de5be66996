"""`keep_task`: whether the members after a pattern's opening functions are shown the task that those had."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._team.context import Context, frame_of
from coterie._team.member import Member, kind_of, name_of
from coterie._types.function import inspect_function
from coterie._types.handed import NOT_SHOWN, with_texts
from coterie._types.messages import Message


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
    closing ones. The pattern carries what its members saw instead, by its position in the history.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._texts = {int(position): text for position, text in (ctx.carried or {}).items()}

    async def history(
        self, functions: Sequence[Member[Any]], narrow: Callable[[str], Awaitable[Any]]
    ) -> tuple[Message, ...]:
        """Return the history that the members may see.

        A caller's own history may have messages that the opening `functions` never had. `narrow` passes one
        through them, which is safe only if they can be run twice.
        """
        ctx = self._ctx
        unseen = {}
        for position, message in enumerate(ctx.history):
            if message.role == "user" and message.text and position not in self._texts:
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
            self._texts[position] = NOT_SHOWN if unrepeatable else as_text(await narrow(text))
        return with_texts(ctx.history, self._texts) if self._texts else ctx.history

    def carry(self, task: Any, answer: Any) -> None:
        """Keep this turn's task and answer, as the members saw them, for the next turn."""
        history = frame_of(self._ctx).run_state.history
        # A task is joined to a history that ends with a message of the user's.
        is_joined = bool(history) and history[-1].role == "user"
        position = len(history) - 1 if is_joined else len(history)
        texts = {**self._texts, position: as_text(task), position + 1: as_text(answer)}
        if not frame_of(self._ctx).has_own_history:
            self._ctx.carry({str(position): text for position, text in texts.items()})


def _is_repeatable(member: Member[Any]) -> bool:
    return is_function(member) and inspect_function(member).idempotent
