"""What a shell offers on Tab, besides commands, options and files."""

from __future__ import annotations

import asyncio
import re

import typer

from coterie._foundation.errors import CoterieError
from coterie._store import open_store
from coterie._types.vendors import VENDORS

_MAX_OFFERED_RUNS = 50

# An id may be any text, and some shells evaluate what they are offered. Only ids of this form are offered.
_HARMLESS_ID = re.compile(r"[\w.-]+")


def complete_run_name(ctx: typer.Context, incomplete: str) -> list[str]:
    """Return "last", and the ids that begin with what has been typed."""
    try:
        ids = asyncio.run(_list_ids(ctx.params.get("store"), prefix=incomplete))
    except CoterieError:
        ids = []
    harmless_ids = [id for id in ids if _HARMLESS_ID.fullmatch(id)]
    return ["last", *harmless_ids]


def complete_model() -> list[str]:
    """Return "local", and each vendor's prefix."""
    prefixes = [f"{vendor}:" for vendor in VENDORS]
    return ["local", *prefixes]


async def _list_ids(store_name: str | None, prefix: str) -> list[str]:
    async with open_store(store_name, create=False) as store:
        summaries = await store.list_runs(prefix=prefix, limit=_MAX_OFFERED_RUNS)
    return [summary.id for summary in summaries]
