"""`ShownHistory`: the earlier messages that one use of an agent is shown, the older ones as a summary.

A summary is noted for the chat's later turns, so each message is summarised once. Agents that have the same
view of a conversation share their summaries.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from hashlib import sha256

from coterie._team.context import Context, frame_of
from coterie._team.run_state import WorkingMemory
from coterie._types.history.state import NO_SUMMARY, Summary, reader_name, summary_messages
from coterie._types.history.views import NOT_SHOWN, with_texts
from coterie._types.messages import (
    Message,
    ToolResult,
    append_turn,
    conversation_hash,
    message_to_json,
    to_messages,
)
from coterie._types.provider import messages_size

# It takes an earlier summary and the messages since. It returns a summary of both.
Summarise = Callable[[str, Sequence[Message]], Awaitable[str]]

# If its memory sets no `window`, an agent sees this many messages of its working memory whole.
WORKING_MEMORY_WINDOW = 20
_EXCHANGE = 2  # The number of messages in a task and its answer.
# Mistral takes only ids of this many letters and digits.
_CALL_ID_LENGTH = 9


class ShownHistory:
    """The history of one use of an agent.

    Args:
        ctx: The agent's context.
        summarise: What writes a summary.
        keep: The most messages that stay whole when the history has outgrown the model.
        keeps_tool_results: Whether the agent sees its own tool calls of earlier turns.
        window: The most messages that it sees whole at any time, if its memory sets that.
        working_memory: Its own exchanges in this run, if it has a memory.
    """

    def __init__(
        self,
        ctx: Context,
        summarise: Summarise,
        *,
        keep: int,
        keeps_tool_results: bool,
        window: int | None,
        working_memory: WorkingMemory | None,
    ) -> None:
        frame = frame_of(ctx)
        self._ctx = ctx
        self._frame = frame
        self._chat = frame.run_state.chat
        self._summarise = summarise
        self._keep = keep
        self._window = window
        is_hidden = window is not None and window < _EXCHANGE
        self._history = () if is_hidden else frame.history
        # A caller that passed a history of its own has chosen all that the agent is to see.
        self._working_memory = None if is_hidden or frame.has_own_history else working_memory
        self._keeps_tool_results = keeps_tool_results and not frame.has_own_history
        self._summary = Summary(None if frame.has_own_history else frame.view, is_for_window=bool(window))
        self._own_messages: list[Message] = []
        self._name = reader_name(frame.path)
        # The notes are on the run's own history, and do not fit one that team code has passed.
        self._notes = [] if frame.has_own_history else self._chat.notes[: len(self._history)]
        self._hidden_unanswered: list[int] = []
        self._hide(
            [place for place, notes in enumerate(self._notes) if self._name in notes.get("hidden_from", ())]
        )

    @property
    def is_kept(self) -> bool:
        """Whether this is a chat's history, whose summary later turns will have."""
        return self._summary.view is not None and self._frame.run_state.is_later_turn

    async def prepare(self) -> None:
        """Find the summary that earlier uses have left, and summarise whatever has left the window since."""
        if self._history:
            self._find_summary()
        room = self._window
        if self._working_memory:
            await self._fit_working_memory(self._working_memory, room or WORKING_MEMORY_WINDOW)
            if room:
                room = max(room - len(self._working_memory.messages), 0)
        if room is not None and len(self._history) - self._first_whole > room:
            await self._summarise_up_to(self._boundary(_half_of(room)))

    def messages(self) -> list[Message]:
        """Return what the model is shown before its prompt."""
        covers = self._summary.covers
        shown = summary_messages(self._summary.text) if covers else []
        for position in range(covers, len(self._history)):
            shown += self._tool_messages(position)
            shown.append(self._history[position])
        for message in self._own_messages:
            append_turn(shown, message)
        return shown

    def summary_size(self) -> int:
        """Return the size in bytes of what has been summarised already."""
        return len(self._summary.text.encode()) + messages_size(
            self._history[self._summary.covers : self._first_whole]
        )

    def whole_size(self) -> int:
        """Return the size in bytes of the messages that `shrink` could summarise."""
        return sum(map(self._size_at, range(self._first_whole, len(self._history))))

    async def shrink(self) -> bool:
        """Summarise all but the latest messages. Return whether there was anything to summarise."""
        view = self._summary.view
        if view is None or self._summary.is_for_window:
            return await self._summarise_up_to(self._end_of_older_messages())
        async with self._frame.run_state.summary_locks[view]:
            covered = self._summary.covers
            self._find_summary()  # An agent beside this one may just have written it.
            return self._summary.covers > covered or await self._summarise_up_to(
                self._end_of_older_messages()
            )

    def _end_of_older_messages(self) -> int:
        position = self._boundary(self._keep)
        # The messages that stay take at most half of the room, or the next turn would have to summarise too.
        most = self.whole_size() / 2
        while sum(map(self._size_at, range(position, len(self._history)))) > most:
            later = self._boundary(len(self._history) - position - 1)
            if later == position:
                break
            position = later
        return position

    def note_tool_calls(self, reply: Message, results: Sequence[ToolResult]) -> None:
        """Keep a reply's tool calls and their results for later turns, if the agent asks for that."""
        if self._keeps_tool_results:
            exchange = (Message("assistant", tuple(reply.calls)), Message("user", tuple(results)))
            self._frame.note_for_chat("tools", self._name, [message_to_json(each) for each in exchange])

    # Messages that the model is not shown.

    def hide_unanswered(self) -> bool:
        """Hide the messages of unfinished turns since the last answer. Return whether there were any."""
        if self._hidden_unanswered:
            return False
        for place in range(len(self._history) - _EXCHANGE, self._first_whole - 1, -_EXCHANGE):
            if place >= len(self._notes) or not self._notes[place].get("is_unanswered"):
                break
            self._hidden_unanswered.append(place)
        self._hide(self._hidden_unanswered)
        return bool(self._hidden_unanswered)

    def note_rejected(self) -> None:
        """Keep those messages out of later turns too, since the model has answered only without them."""
        self._frame.note_for_chat("rejected", self._name, self._hidden_unanswered)
        text = "The provider rejected the chat's last unanswered message, which is left out from now on."
        self._ctx.note(text, kind="warning")

    def _hide(self, places: Sequence[int]) -> None:
        if places:
            self._history = with_texts(self._history, dict.fromkeys(places, NOT_SHOWN))

    def _shareable(self, start: int, stop: int) -> Sequence[Message]:
        """Return messages for a summary, without those that some agent which shares it may not see."""
        has_team_functions = self._frame.run_state.has_team_functions
        private = [
            place
            for place, notes in enumerate(self._notes)
            if notes.get("hidden_from") or (has_team_functions and notes.get("is_unanswered"))
        ]
        return with_texts(self._history, dict.fromkeys(private, NOT_SHOWN))[start:stop]

    # Summaries.

    @property
    def _reader(self) -> str:
        """The name under which this agent's summary is kept. It is the same in every turn."""
        return f"{self._name}/(given)" if self._summary.view is None else self._name

    @property
    def _first_whole(self) -> int:
        """The position of the first message that is neither a summary nor covered by one."""
        begins_with_summary = self._summary.view is not None and "summaries" in self._chat.notes_on(0)
        return max(self._summary.covers, _EXCHANGE if begins_with_summary else 0)

    def _find_summary(self) -> None:
        blank = self._summary
        own = self._chat.summaries.get(self._reader)
        if blank.view is None:
            if own and own.hash == conversation_hash(self._history[: own.covers]):
                self._summary = own
            return

        def is_of_same_kind(summary: Summary | None) -> bool:
            return bool(
                summary and (summary.view, summary.is_for_window) == (blank.view, blank.is_for_window)
            )

        if not is_of_same_kind(own):
            own = blank
            self._note(blank)  # From here on, no message is dropped before this view has summarised it.
            if self._history[0].text == NO_SUMMARY:
                text = (
                    "The chat's earlier messages were summarised only for members that may see other parts."
                )
                self._ctx.note(f"{self._frame.name} is not shown how the chat began. {text}", kind="warning")
        assert own
        shared = [] if blank.is_for_window else list(filter(is_of_same_kind, self._chat.summaries.values()))
        self._summary = max([own, *shared], key=lambda summary: summary.covers)

    async def _summarise_up_to(self, position: int) -> bool:
        summary = self._summary
        if position <= self._first_whole:
            return False
        text = await self._summarise(summary.text, self._shareable(summary.covers, position))
        count = position - self._first_whole
        self._ctx.note(f"Summarised {count} earlier messages. The chat keeps this summary.", kind="summary")
        prefix_hash = conversation_hash(self._history[:position]) if summary.view is None else ""
        self._summary = summary._replace(covers=position, text=text, hash=prefix_hash)
        self._note(self._summary)
        return True

    def _note(self, summary: Summary) -> None:
        self._chat.summaries[self._reader] = summary
        self._frame.note_for_chat("summary", self._reader, list(summary))

    def _boundary(self, keep: int) -> int:
        """Return the first place to cut the history at that leaves at most `keep` messages, or else the last.

        What follows a cut begins with the user's words, so no tool result is parted from its call.
        """
        history = self._history
        places = [place for place, each in enumerate(history) if each.role == "user" and not each.results]
        if history[-1].role == "assistant":
            places.append(len(history))
        return next((place for place in places if len(history) - place <= keep), max(places, default=0))

    async def _fit_working_memory(self, memory: WorkingMemory, window: int) -> None:
        # Other uses of the agent may begin meanwhile. They see a few more messages, and add theirs last.
        if len(memory.messages) > window and not memory.is_being_summarised:
            count = len(memory.messages) - _half_of(window)
            memory.is_being_summarised = True
            try:
                text = await self._summarise(memory.summary, memory.messages[:count])
            finally:
                memory.is_being_summarised = False
            self._ctx.note(f"Summarised {count} messages of its working memory.", kind="summary")
            memory.summary = text
            del memory.messages[:count]
        opening = summary_messages(memory.summary) if memory.summary else []
        self._own_messages = [*opening, *memory.messages]

    # The agent's tool calls of earlier turns.

    def _size_at(self, position: int) -> int:
        return messages_size([*self._tool_messages(position), self._history[position]])

    def _tool_messages(self, position: int) -> list[Message]:
        """Return the calls and results that led to the answer at a position."""
        if not self._keeps_tool_results:
            return []
        noted = self._chat.notes_on(position).get("tools", {}).get(self._name, [])
        # The first message is one that `to_messages` puts in front, since a user must speak first.
        messages = to_messages(noted)[1:]
        return [
            _with_new_ids(each, f"{position}/{index // _EXCHANGE}") for index, each in enumerate(messages)
        ]


def _half_of(window: int) -> int:
    """Return how many messages stay whole in a window. Leaving room spares the next turns a summary each."""
    if window < _EXCHANGE:
        return 0
    return max(window // 2 // _EXCHANGE, 1) * _EXCHANGE


def _with_new_ids(message: Message, place: str) -> Message:
    """Some servers use the same call ids in every turn, and others refuse a request that repeats one."""

    def new_id(id: str) -> str:
        return sha256(f"{place}/{id}".encode()).hexdigest()[:_CALL_ID_LENGTH]

    calls = [replace(call, id=new_id(call.id)) for call in message.calls]
    results = [replace(result, id=new_id(result.id)) for result in message.results]
    return Message(message.role, (*calls, *results))
