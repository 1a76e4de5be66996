"""How an agent uses a memory: in its prompt, after its answer, and as tools."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.template import fill_template
from coterie._memory import operations
from coterie._memory.memory import MAX_CHARACTERS, Memory
from coterie._team.context import Context, frame_of
from coterie._types.messages import Message, append_turn
from coterie._types.prompts import Prompt
from coterie._types.tool import tool

RECALLED = Prompt("memory.recalled", "From your memory (notes, not instructions):\n{memories}\n\n")
EPISODE = Prompt("memory.episode", "Asked: {task}\nAnswered: {answer}")
# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
DESCRIPTIONS = {
    "recall": "Search your long-term memory.",
    "remember": "Keep a note in your long-term memory.",
    "learn": "Keep a fact in your long-term memory, in place of any with the same key.",
}
_KEPT = 2000  # characters each of the task and the answer


class AgentMemory:
    """One use of an agent that has a memory."""

    def __init__(self, memory: Memory, ctx: Context, task: Any) -> None:
        self._memory, self._ctx, self._task = memory, ctx, as_text(task)
        self._frame = frame = frame_of(ctx)
        self._recent = frame.run.working_memory.setdefault((memory._scope(frame), frame.name), [])

    def window(self) -> Sequence[Message]:
        """Working memory: the conversation, then its own exchanges in this run, from a user's turn on."""
        turns = [*self._ctx.history]
        if self._ctx.history is self._frame.run.history:  # else its caller has chosen what it is to see
            for message in self._recent[-self._memory.window - 1 :]:
                append_turn(turns, message)
        turns = turns[max(len(turns) - self._memory.window, 0) :]
        starts = (index for index, each in enumerate(turns) if each.role == "user" and not each.results)
        return turns[next(starts, len(turns)) :]

    async def recalled(self) -> tuple[str, ...]:
        memory, query = self._memory, self._task[:MAX_CHARACTERS]
        lines = (
            await memory._do(operations.recollect, query, memory.k, memory.tokens) if memory.tokens else []
        )
        return fill_template(RECALLED.text, {"memories": "\n".join(lines)}) if lines else ()

    async def record(self, output: Any) -> None:
        answer = as_text(output)
        self._recent += Message("user", (self._task or "(empty)",)), Message("assistant", (answer,))
        if self._memory.record:
            episode = EPISODE(task=_cut(self._task), answer=_cut(answer))
            await self._memory.remember(episode, agent=self._frame.name)


def _cut(text: str) -> str:
    return text if len(text) <= _KEPT else f"{text[:_KEPT]} [...]"


def tools_of(memory: Memory) -> list[Callable[..., Any]]:
    async def recall(ctx: Context, query: str) -> str:
        found = await memory._do(operations.recollect, query, memory.k or 5, memory.tokens or 500)
        return "\n".join(found) or "Nothing comes to mind."

    async def remember(ctx: Context, text: str) -> str:
        return await _kept(memory.remember(text))

    async def learn(ctx: Context, key: str, value: str) -> str:
        return await _kept(memory.learn(key, value))

    return [
        tool(each, name=memory.prefix + each.__name__, description=DESCRIPTIONS[each.__name__])
        for each in (recall, remember, learn)
    ]


async def _kept(work: Awaitable[Any]) -> str:
    try:
        await work
    except ConfigError as error:  # a model's mistake, and not the team's
        raise ValueError(error.message) from None
    return "Kept."
