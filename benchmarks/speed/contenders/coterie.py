"""Coterie always streams, and always keeps its journal: here in a SQLite file, fully synced.

This uses the public API alone, so that it can measure any release.
"""

import os

import coterie
from coterie import Agent, Context, Model, run

from . import BEGIN, GO_ON, INSTRUCTIONS, URL

VARIANT = os.environ["VARIANT"]
CAPPED = VARIANT == "capped"
OWN = Model(name="mock", base_url=URL, price={"input": 1, "output": 4} if CAPPED else None)
MODEL = "openai-chat:gpt-4o-mini" if VARIANT == "listed" else OWN
writer = Agent("writer", INSTRUCTIONS, prompt="{input}")


def options(folder, calls=1):
    """No cap is reached. A run with no budget stops after 500 calls, so a longer one needs a cap on them."""
    budget = None
    if CAPPED:
        budget = "$1,000, 1m calls"
    elif calls > 500:
        budget = "1m calls"
    return {"model": MODEL, "store": folder / "store.db", "budget": budget}


async def cold(folder):
    return (await run(writer, BEGIN, **options(folder))).output


async def step(folder, count, stream):
    async def chain(ctx: Context, text: str) -> str:
        for _ in range(count):
            text = await ctx.run(writer, text)
        return text

    return (await run(chain, BEGIN, **options(folder, count))).output


async def fan(folder, count, stream):
    async def crowd(ctx: Context, count: int) -> list[str]:
        return await ctx.map(writer, [f"Topic {n}." for n in range(count)])

    return (await run(crowd, count, **options(folder, count))).output


async def chunk(folder):
    events = coterie.stream(writer, BEGIN, **options(folder))
    return [event.text async for event in events if event.type == "text"]


async def disk(folder, count):
    async def talk(ctx: Context, prompt: str) -> str:
        history = []
        for _ in range(count):
            text = await ctx.run(writer, prompt, history=history)
            history += {"role": "user", "content": prompt}, {"role": "assistant", "content": text}
        return text

    if VARIANT != "chat":
        return (await run(talk, GO_ON, **options(folder, count))).output
    for _ in range(count):
        done = await run(writer, GO_ON, chat="talk", **options(folder))
    return done.output
