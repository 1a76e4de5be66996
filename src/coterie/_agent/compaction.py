"""An agent's `compact` field, and writing the summary that a chat keeps of its older messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from coterie._agent.summary import SHORTER
from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelRefused, OutputError
from coterie._foundation.references import references_in, with_names_only
from coterie._foundation.usage import estimate_tokens
from coterie._team.context import Context
from coterie._types.messages import Message, texts_of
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
LEFT_OUT = Prompt("compaction.left_out", "\n(Some messages after that are not known.)")
NO_LONGER_SHOWN = Prompt(
    "compaction.no_longer_shown",
    "\n(You can no longer see these attachments, and must ask for any you need: {names}.)",
)

DEFAULT_KEEP = 10
MIN_SUMMARY_TOKENS = 400
MAX_SUMMARY_TOKENS = 2000
# Between those limits, a summary may have one token for this many that it replaces.
_COMPRESSION = 8
_TOKENS_PER_WORD = 2
MIN_PIECE_LENGTH = 2000

# It takes a summary's cap in tokens, and whether an input that nearly fills the window is to overflow.
MakeSummariser = Callable[[int | None, bool], "Agent[str]"]


@with_config(ConfigDict(extra="forbid"))
class Compaction(TypedDict, total=False):
    """How an agent summarises a conversation that has outgrown its model."""

    keep: Annotated[int, Field(ge=0, description="The most messages that stay whole; by default 10.")]
    model: Annotated[ModelField, Field(description="The model that summarises; by default the agent's.")]


async def summarise_chat(
    ctx: Context, make_summariser: MakeSummariser, earlier_summary: str, messages: Sequence[Message]
) -> str:
    """Return a summary of an earlier one and the messages since."""
    summary = await _summarise_in_pieces(ctx, make_summariser, earlier_summary, as_record(messages))
    return summary + note_of_attachments(messages)


async def _summarise_in_pieces(
    ctx: Context, make_summariser: MakeSummariser, earlier_summary: str, text: str
) -> str:
    """A text that is too long for the model is halved, and the first half's summary goes with the second."""
    record = EARLIER_SUMMARY(summary=earlier_summary) + text if earlier_summary else text
    can_be_halved = len(text) > MIN_PIECE_LENGTH
    try:
        return await _write_summary(ctx, make_summariser, record, can_be_halved)
    except ContextOverflow:
        if not can_be_halved:
            raise
    except (OutputError, ContentFiltered, ModelRefused):
        # Every later turn would fail in the same way, so the chat goes on without this part.
        warning = "Some earlier messages are left out, since the model wrote no usable summary of them."
        ctx.note(f"{warning} Name another `model` in the agent's `compact`.", kind="warning")
        return earlier_summary.removesuffix(LEFT_OUT.text) + LEFT_OUT.text
    middle = len(text) // 2
    # A word that was cut in two would be lost from both summaries.
    middle = max(text.rfind(" ", middle - MIN_PIECE_LENGTH // 10, middle), 0) or middle
    first = await _summarise_in_pieces(ctx, make_summariser, earlier_summary, text[:middle])
    return await _summarise_in_pieces(ctx, make_summariser, first, text[middle:])


async def _write_summary(
    ctx: Context, make_summariser: MakeSummariser, record: str, can_be_halved: bool
) -> str:
    """Return a summary that is whole and short enough. Raises `OutputError` if the model writes none."""
    share = int(estimate_tokens(len(record.encode())) / _COMPRESSION)
    tokens = min(max(share, MIN_SUMMARY_TOKENS), MAX_SUMMARY_TOKENS)
    request = SUMMARISE_CHAT(record=record, words=tokens // _TOKENS_PER_WORD)
    with suppress(OutputError):
        return await ctx.run(make_summariser(tokens, can_be_halved), request, history=(), keep_task=True)

    # A model that reasons may have spent the cap on that, so it now has its usual one, and fewer words.
    ctx.note("The summary did not fit, so a shorter one is asked for.", kind="retry")
    request += SHORTER(words=tokens // _TOKENS_PER_WORD // 2)
    summary = await ctx.run(make_summariser(None, False), request, history=(), keep_task=True)
    if estimate_tokens(len(summary.encode())) > 2 * tokens:
        raise OutputError("It was far too long.", path=ctx.path)
    return summary


def as_record(messages: Iterable[Message]) -> str:
    """Return messages as a text for a model to summarise. It is not shown their attachments."""
    lines = []
    for message in messages:
        lines += [f"Result: {result.text}" for result in message.results]
        if message.text:
            lines.append(f"{message.role}: {message.text}")
        lines += [f"Called {call.name} with {call.arguments}" for call in message.calls]
    return with_names_only("\n".join(lines))


def note_of_attachments(messages: Iterable[Message]) -> str:
    """Return what a summary of these messages must say of their attachments, if they have any."""
    names = dict.fromkeys(reference["name"] for reference in references_in(texts_of(messages)))
    return NO_LONGER_SHOWN(names=", ".join(names)) if names else ""
