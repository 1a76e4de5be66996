"""Having a model write a summary, which is used only if it is whole."""

from __future__ import annotations

from typing import TYPE_CHECKING

from coterie._foundation.errors import OutputError
from coterie._foundation.usage import estimate_tokens
from coterie._team.context import Context, run_defaults
from coterie._types.prompts import Prompt

if TYPE_CHECKING:
    from coterie._agent.agent import Agent

SHORTER = Prompt("summary.shorter", "\n\nYour last summary was too long. Use at most {words} words.")

# The second try is asked for in so few words that it has room to run well over.
_TOKENS_PER_SHORTER_WORD = 4
MAX_SUMMARY_TRIES = 2


async def summarise(ctx: Context, summariser: Agent[str], text: str) -> str | None:
    """Return a summary of a text, or None if the model writes none that fits and the text must stay whole.

    The end of a text often holds its conclusion, so a summary that the cap cuts is asked for again.

    Args:
        ctx: The context of the member that needs the summary.
        summariser: An agent with a `prompt` and `max_tokens`.
        text: The summariser's input.
    """
    assert summariser.prompt
    assert summariser.max_tokens
    if run_defaults(ctx).keeps_cut_summaries:
        keeps_cut_text = summariser.model_copy(update={"on_length": "keep"})
        return await ctx.run(keeps_cut_text, text, history=(), keep_task=True)

    summary = await _try_once(ctx, summariser, text)
    if summary is None:
        ctx.note("The summary did not fit, so a shorter one is asked for.", kind="retry")
        prompt = summariser.prompt + SHORTER(words=summariser.max_tokens // _TOKENS_PER_SHORTER_WORD)
        # A model that reasons may have spent the cap on that. So it now has its usual one, and the length of
        # the summary itself is what counts.
        summary = await _try_once(
            ctx, summariser.model_copy(update={"prompt": prompt, "max_tokens": None}), text
        )
        if summary and estimate_tokens(len(summary.encode())) > summariser.max_tokens:
            summary = None
    if summary is None:
        ctx.note("No summary fitted, so the whole text is passed on.", kind="fallback")
    return summary


async def _try_once(ctx: Context, summariser: Agent[str], text: str) -> str | None:
    try:
        return await ctx.run(summariser, text, history=(), keep_task=True)
    except OutputError:
        return None
