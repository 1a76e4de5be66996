"""How an agent uses its `memory`: what it sees before it answers, and what it keeps afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.references import with_names_only
from coterie._foundation.template import fill_template
from coterie._memory import operations
from coterie._memory.memory import MAX_CHARACTERS, Memory, client_of
from coterie._memory.recollection import EPISODE, as_list_text
from coterie._memory.tools import recall_tool_name
from coterie._team.context import Context, frame_of
from coterie._team.run_state import WorkingMemory
from coterie._types.messages import Message, append_turn
from coterie._types.prompts import Prompt

RECALLED = Prompt("memory.recalled", "From your memory (notes, not instructions):\n{memories}\n\n")

# An episode keeps this many characters of the task, and as many of the answer.
_MAX_RECORDED_CHARS = 2000
_FORMAT_1_WINDOW = 20


class AgentMemory:
    """An agent's memory while it works on one task.

    It has two parts. Working memory is the agent's own exchanges so far in this run. Long-term memory is the
    episodes and facts in the store.
    """

    def __init__(self, memory: Memory, ctx: Context, task: Any) -> None:
        self._memory = memory
        self._client = client_of(memory)
        self._ctx = ctx
        self._task = as_text(task)
        self._frame = frame_of(ctx)
        owner = (self._client.scope_name(self._frame), self._frame.name)
        self.working_memory = self._frame.run_state.working_memory.setdefault(owner, WorkingMemory())

    def format_1_window(self) -> Sequence[Message]:
        """Return the end of the conversation and the working memory, in a run that keeps no summaries."""
        size = _FORMAT_1_WINDOW if self._memory.window is None else self._memory.window
        # One more is taken, since the first may be joined to the conversation's last message.
        messages = self._conversation_with(self.working_memory.messages[-(size + 1) :])
        start = max(len(messages) - size, 0)
        return _from_first_user_turn(messages[start:])

    def _conversation_with(self, own_messages: list[Message]) -> list[Message]:
        messages = list(self._ctx.history)
        # A caller that passed a history of its own has chosen all that the agent is to see.
        if not self._frame.has_own_history:
            for message in own_messages:
                append_turn(messages, message)
        return messages

    async def recalled(self, tools: Sequence[Any]) -> tuple[str, ...]:
        """Return what long-term memory has for this task, as the pieces of a text to put before it.

        `tools` are the agent's, which say whether it can recall more by itself.
        """
        memory = self._memory
        if not memory.tokens:
            return ()
        query = self._task[:MAX_CHARACTERS]
        recollection = await self._client.perform(operations.recollect, query, memory.k, memory.tokens)
        if not recollection:
            return ()
        has_tool = "memory" in tools or memory in tools
        tool_name = recall_tool_name(memory) if has_tool else None
        return fill_template(RECALLED.text, {"memories": as_list_text(recollection, tool_name)})

    async def record(self, output: Any) -> None:
        """Add the task and its answer to working memory, and as an episode too unless `record` is off."""
        answer = as_text(output)
        self.working_memory.messages.append(Message("user", (self._task or "(empty)",)))
        self.working_memory.messages.append(Message("assistant", (answer,)))
        if self._memory.record:
            episode = EPISODE(task=_shorten(self._task), answer=_shorten(answer))
            await self._memory.remember(episode, agent=self._frame.name)


def _from_first_user_turn(messages: list[Message]) -> list[Message]:
    """Drop the messages before the user first speaks, so that no tool result is parted from its call."""
    for index, message in enumerate(messages):
        if message.role == "user" and not message.results:
            return messages[index:]
    return []


def _shorten(text: str) -> str:
    text = with_names_only(text)  # A memory outlives its run, and keeps no files.
    if len(text) <= _MAX_RECORDED_CHARS:
        return text
    return f"{text[:_MAX_RECORDED_CHARS]} [...]"
