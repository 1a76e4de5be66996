"""Stored runs depend on the order in which the released kernel started tasks."""

import asyncio
import itertools

from coterie import Context, run


async def test_maps_in_a_set_start_in_the_order_of_the_release():
    arrivals = itertools.count(1)

    async def arrive(ctx: Context, name: str) -> str:
        return f"{name}{next(arrivals)}"

    async def team(ctx: Context, task: str) -> list[str]:
        maps = {ctx.map(arrive, names) for names in (["a", "b"], ["c", "d"], ["e", "f"])}
        return [name for finished in asyncio.as_completed(maps) for name in await finished]

    assert (await run(team, "Go.")).output == ["e1", "f2", "a3", "b4", "c5", "d6"]
