"""`Conversation`: the messages of one use of an agent, and compacting them when they outgrow the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from coterie._agent.compaction import MIN_PIECE_LENGTH, as_record, note_of_attachments
from coterie._agent.history import ShownHistory
from coterie._agent.summary import summarise
from coterie._documents.attachment import Attachment
from coterie._foundation.template import fill_template
from coterie._team.context import Context, frame_of
from coterie._types.messages import Message, ToolResult, append_turn, texts_of
from coterie._types.prompts import Prompt
from coterie._types.provider import messages_size

if TYPE_CHECKING:
    from coterie._agent.agent import Agent

TRY_AGAIN = Prompt("agent.try_again", "That reply cannot be used: {reason}\nReply again.")
LAST_TURN = Prompt(
    "agent.last_turn",
    "You cannot call any more tools. Give the best final answer that you can from what you have.",
)
COMPACT = Prompt(
    "compaction.compact",
    """\
{input}

That is part of the record of some work on this task: {task}
Summarise it briefly. Keep every fact, figure and decision that the task may still need.""",
)
SO_FAR = Prompt("compaction.so_far", "\n\nA summary of the conversation and of your work so far:\n")

# The record is summarised in pieces, since each piece must fit where the whole did not.
_PIECES = 3
# A conversation that is near its model's window is sent all the same if a summary would replace fewer bytes.
_MIN_SIZE_TO_COMPACT = 2000


class Conversation:
    """What a model is shown: the system prompt, examples, any history, the prompt, and the work since.

    `make_summariser` returns the agent that summarises a piece of the conversation. In a run of format 1,
    which keeps no summaries, `history` is only its messages.
    """

    def __init__(
        self,
        ctx: Context,
        *,
        system: str,
        examples: Sequence[Message],
        history: ShownHistory | Sequence[Message],
        prompt: Message,
        make_summariser: Callable[[], Agent[str]],
    ) -> None:
        self.system = system
        self._ctx = ctx
        self._examples = examples
        self._example_count = len(examples)
        self._prompt = prompt
        self._make_summariser = make_summariser
        self._history = history if isinstance(history, ShownHistory) else None
        self.messages = self._opening(history.messages() if isinstance(history, ShownHistory) else history)
        self._work_start = len(self.messages)
        self._is_compacted = False

    def _opening(self, history: Sequence[Message]) -> list[Message]:
        messages = list(self._examples)
        if history:
            append_turn(messages, history[0])
            messages += history[1:]
        append_turn(messages, self._prompt)
        return messages

    def note_tool_calls(self, reply: Message, results: Sequence[ToolResult]) -> None:
        if self._history:
            self._history.note_tool_calls(reply, results)

    def add_tool_results(self, reply: Message, results: Sequence[ToolResult]) -> None:
        self.messages.append(reply)
        self.messages.append(Message("user", tuple(results)))

    def send_back(self, reply: Message, reason: str) -> None:
        """Add a reply that cannot be used, and a request to try again."""
        # Providers refuse a tool call that has no result, and a turn that is empty.
        refusals = [ToolResult(call.id, "You have no tools.", error=True) for call in reply.calls]
        if not refusals and not reply.text.strip():
            reply = Message("assistant", ("(empty)",))
        self.messages.append(reply)
        self.messages.append(Message("user", (*refusals, *fill_template(TRY_AGAIN.text, {"reason": reason}))))

    def mentions(self, tag: str) -> bool:
        """Return whether the model has been shown a tag in its instructions, its input or a tool's result."""
        if tag in self.system:
            return True
        for number, message in enumerate(self.messages):
            if message.role == "assistant" and number >= self._example_count:
                continue
            if tag in message.text or any(tag in result.text for result in message.results):
                return True
        return False

    def attachments(self) -> tuple[Attachment, ...]:
        """Return the attachments that the model has been shown."""
        return frame_of(self._ctx).run_state.attachments.named_in([self.system, texts_of(self.messages)])

    def announce_last_turn(self) -> None:
        """Tell the model that its tools are off, unless the last message does so already."""
        if self.messages[-1].parts[-1] != LAST_TURN.text:
            append_turn(self.messages, Message("user", (LAST_TURN.text,)))

    def can_be_compacted(self) -> bool:
        """Return whether there is anything, beside examples and prompt, that a summary could replace."""
        if len(self.messages) > self._example_count + 1:
            return True
        # A history that ends in a user's turn has been merged with the prompt into one message.
        return bool(self._ctx.history) and SO_FAR.text not in self.messages[-1].parts

    def is_worth_compacting(self) -> bool:
        """Return whether a summary is worth a call even before the model has refused the request."""
        if not self.can_be_compacted():
            return False
        size = -messages_size([*self._examples, self._prompt])
        if self._history and not self._is_compacted:
            size -= self._history.summary_size()
        for message in reversed(self.messages):  # A long conversation need not be measured to its end.
            size += messages_size([message])
            if size >= _MIN_SIZE_TO_COMPACT:
                return True
        return False

    def size_of_kept_history(self) -> int:
        """Return the bytes of history that a summary would save in this turn and all later ones."""
        if self._history is None or not self._history.is_kept or len(self.messages) > self._work_start:
            return 0
        size = self._history.whole_size()
        return size if size >= _MIN_SIZE_TO_COMPACT else 0

    async def summarise_history(self) -> bool:
        """Summarise the history's older messages if they outweigh the work since. Return whether it did."""
        history = self._history
        work = self.messages[self._work_start :]
        if history is None or self._is_compacted or history.whole_size() <= messages_size(work):
            return False
        if not await history.shrink():
            return False
        self._show(history)
        return True

    def hide_unanswered(self) -> bool:
        """Leave out the earlier messages whose turns did not finish. Return whether there were any."""
        if self._history is None or self._is_compacted or not self._history.hide_unanswered():
            return False
        self._show(self._history)
        return True

    def note_rejected(self) -> None:
        assert self._history
        self._history.note_rejected()

    def _show(self, history: ShownHistory) -> None:
        opening = self._opening(history.messages())
        self.messages[: self._work_start] = opening
        self._work_start = len(opening)

    async def compact(self) -> None:
        """Replace all that follows the examples with the prompt, word for word, and a summary of the rest."""
        summariser = self._make_summariser()
        others = [message for message in self.messages[self._example_count :] if message is not self._prompt]
        record = as_record(others)
        length = max(len(record) // _PIECES + 1, MIN_PIECE_LENGTH)
        summaries = []
        for start in range(0, len(record), length):
            piece = record[start : start + length]
            summaries.append(await summarise(self._ctx, summariser, piece) or piece)
        self._ctx.note(f"Summarised {len(others)} messages to fit the model's context.", kind="summary")
        summary = "\n".join(summaries) + note_of_attachments(others)
        compacted = Message("user", (*self._prompt.parts, SO_FAR.text, summary))
        self.messages[self._example_count :] = [compacted]
        self._is_compacted = True
