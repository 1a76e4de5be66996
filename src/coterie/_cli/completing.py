"""What a shell offers on Tab, beside commands, options and files."""

from __future__ import annotations

import asyncio
import re

import typer

from coterie._foundation.errors import CoterieError
from coterie._store import open_store
from coterie._types.vendors import VENDORS

_MOST = 50


def run_names(ctx: typer.Context, incomplete: str) -> list[str]:
    async def ids() -> list[str]:
        async with open_store(ctx.params.get("store"), create=False) as store:
            return [each.id for each in await store.list_runs(prefix=incomplete, limit=_MOST)]

    try:
        found = asyncio.run(ids())
    except CoterieError:
        found = []
    # An id may be any text, and some shells evaluate what they are offered.
    return ["last", *(id for id in found if re.fullmatch(r"[\w.-]+", id))]


def models() -> list[str]:
    return ["local", *(f"{prefix}:" for prefix in VENDORS)]
