"""A memory as the tools `recall`, `remember` and `learn`, which let a model use it as it sees fit."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from coterie._foundation.errors import ConfigError
from coterie._memory import operations
from coterie._memory.client import MemoryClient
from coterie._memory.recollection import as_list_text
from coterie._team.context import Context
from coterie._tools.toolbox import provider_safe_name
from coterie._types.tool import tool

if TYPE_CHECKING:
    from coterie._memory.memory import Memory

# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
DESCRIPTIONS = {
    "recall": "Search your long-term memory.",
    "remember": "Keep a note in your long-term memory.",
    "learn": "Keep a fact in your long-term memory, in place of any with the same key.",
}

# A memory's `k` or `tokens` may be 0, to keep it out of the prompt. The `recall` tool then uses these.
_FALLBACK_K = 5
_FALLBACK_TOKENS = 500


def make_tools(memory: Memory, client: MemoryClient) -> list[Callable[..., Any]]:
    """Return a memory's three tools.

    Their names and parameters are fixed, as their descriptions are. Each takes a `Context` so that it runs as
    team code, where the scope can use the run's values.
    """

    async def recall(ctx: Context, query: str) -> str:
        k = memory.k or _FALLBACK_K
        tokens = memory.tokens or _FALLBACK_TOKENS
        recollection = await client.perform(operations.recollect, query, k, tokens)
        return as_list_text(recollection, recall_tool_name(memory)) or "Nothing comes to mind."

    async def remember(ctx: Context, text: str) -> str:
        return await _confirm_write(memory.remember(text))

    async def learn(ctx: Context, key: str, value: str) -> str:
        return await _confirm_write(memory.learn(key, value))

    tools: list[Callable[..., Any]] = []
    for function in (recall, remember, learn):
        name = function.__name__
        tools.append(tool(function, name=memory.prefix + name, description=DESCRIPTIONS[name], team=True))
    return tools


def recall_tool_name(memory: Memory) -> str:
    """Return the name by which a model calls a memory's `recall`."""
    return provider_safe_name(f"{memory.prefix}recall")


async def _confirm_write(write: Awaitable[Any]) -> str:
    """Wait for a write to the memory, and return what the model is told."""
    try:
        await write
    except ConfigError as error:
        # A `ConfigError` would fail the run. The mistake is the model's, so the model is told of it instead.
        raise ValueError(error.message) from None
    return "Kept."
