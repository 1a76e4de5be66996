"""An agent's `compact` field, and writing the summary that a chat keeps of its older messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from coterie._agent.summary import summarise
from coterie._foundation.errors import ContextOverflow
from coterie._foundation.usage import estimate_tokens
from coterie._team.context import Context
from coterie._types.messages import Message
from coterie._types.model import ModelField
from coterie._types.prompts import Prompt

if TYPE_CHECKING:
    from coterie._agent.agent import Agent

SUMMARISE_CHAT = Prompt(
    "compaction.summarise_chat",
    """\
{record}

That is the earlier part of a conversation, which your summary will replace. Summarise it in at most {words} \
words. Keep all that a later answer may depend on: who the user is, what they need and must avoid, names, \
figures, decisions, and whatever is still open. Write only the summary.""",
)
EARLIER_SUMMARY = Prompt("compaction.earlier_summary", "A summary of what came first:\n{summary}\n\n")

DEFAULT_KEEP = 10
MIN_SUMMARY_TOKENS = 400
MAX_SUMMARY_TOKENS = 2000
# Between those limits, a summary may have one token for this many that it replaces.
_COMPRESSION = 8
_TOKENS_PER_WORD = 2
MIN_PIECE_LENGTH = 2000

# It takes a summary's cap in tokens, and whether an input that nearly fills the window is to overflow.
MakeSummariser = Callable[[int, bool], "Agent[str]"]


@with_config(ConfigDict(extra="forbid"))
class Compaction(TypedDict, total=False):
    """How an agent summarises a conversation that has outgrown its model."""

    keep: Annotated[int, Field(ge=0, description="The most messages that stay whole; by default 10.")]
    model: Annotated[ModelField, Field(description="The model that summarises; by default the agent's.")]


async def summarise_chat(
    ctx: Context, make_summariser: MakeSummariser, earlier_summary: str, messages: Sequence[Message]
) -> str | None:
    """Return a summary of an earlier one and the messages since, or None if none fits."""
    return await _summarise_in_pieces(ctx, make_summariser, earlier_summary, as_record(messages))


async def _summarise_in_pieces(
    ctx: Context, make_summariser: MakeSummariser, earlier_summary: str, text: str
) -> str | None:
    """A text that is too long for the model is halved, and the first half's summary goes with the second."""
    record = EARLIER_SUMMARY(summary=earlier_summary) + text if earlier_summary else text
    share = int(estimate_tokens(len(record.encode())) / _COMPRESSION)
    tokens = min(max(share, MIN_SUMMARY_TOKENS), MAX_SUMMARY_TOKENS)
    request = SUMMARISE_CHAT(record=record, words=tokens // _TOKENS_PER_WORD)
    can_be_halved = len(text) > MIN_PIECE_LENGTH
    try:
        return await summarise(ctx, make_summariser(tokens, can_be_halved), request)
    except ContextOverflow:
        if not can_be_halved:
            raise
    middle = len(text) // 2
    # A word that was cut in two would be lost from both summaries.
    middle = max(text.rfind(" ", middle - MIN_PIECE_LENGTH // 10, middle), 0) or middle
    first = await _summarise_in_pieces(ctx, make_summariser, earlier_summary, text[:middle])
    if first is None:
        return None
    return await _summarise_in_pieces(ctx, make_summariser, first, text[middle:])


def as_record(messages: Iterable[Message]) -> str:
    """Return messages as a text for a model to summarise."""
    lines = []
    for message in messages:
        lines += [f"Result: {result.text}" for result in message.results]
        if message.text:
            lines.append(f"{message.role}: {message.text}")
        lines += [f"Called {call.name} with {call.arguments}" for call in message.calls]
    return "\n".join(lines)
