"""Making room in a conversation that is nearing its model's window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coterie._team.context import Context
from coterie._team.member import Member
from coterie._types.messages import Message
from coterie._types.prompts import Prompt

COMPACT = Prompt(
    "compaction.compact",
    """\
{input}

That is part of the record of some work on this task: {task}
Summarise it briefly. Keep every fact, figure and decision that the task may still need.""",
)
SO_FAR = Prompt("compaction.so_far", "\n\nA summary of the conversation and of your work so far:\n")
_PIECES = 3  # each must fit where the whole did not


async def compacted(
    ctx: Context, summariser: Member[Any], asked: Message, others: Sequence[Message]
) -> Message:
    """One turn that holds what was `asked`, word for word, and a summary of the `others`."""
    lines = []
    for message in others:
        lines += [f"Result: {result.text}" for result in message.results]
        lines += [f"{message.role}: {message.text}"] if message.text else []
        lines += [f"Called {call.name} with {call.arguments}" for call in message.calls]
    record = "\n".join(lines)
    size = max(len(record) // _PIECES + 1, 2000)
    summaries = [
        await ctx.run(summariser, record[start : start + size], history=())
        for start in range(0, len(record), size)
    ]
    ctx.note(f"Summarised {len(others)} messages to fit the model's context.", kind="limit")
    return Message("user", (*asked.parts, SO_FAR.text, "\n".join(summaries)))
