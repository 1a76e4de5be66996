"""Coterie always streams, and always keeps its journal: here in a SQLite file, fully synced.

Unless its variant is "plain", the model has a list price, and the run a cap in dollars.
"""

import asyncio
import os

import coterie
from coterie import Agent, Context, Model, run

from . import BEGIN, GO_ON, INSTRUCTIONS, URL

VARIANT = os.environ["VARIANT"]
LISTED = "openai-chat:gpt-4o-mini"
PRICE = {"input": 1, "output": 4}
WINDOW = 4000
writer = Agent("writer", INSTRUCTIONS, prompt="{input}")
long_writer = Agent("writer", INSTRUCTIONS, prompt="{input}", max_tokens=30_000)


def options(folder, calls=1, model=LISTED):
    """No cap is reached. A run with no cap on calls stops after 500, so a longer one needs one."""
    if VARIANT == "plain":
        budget = "1m calls" if calls > 500 else None
        return {"model": Model(name="mock", base_url=URL), "store": folder / "store.db", "budget": budget}
    return {"model": model, "store": folder / "store.db", "budget": "$1,000, 1m calls"}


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
    events = coterie.stream(long_writer, BEGIN, **options(folder))
    return [event.text async for event in events if event.type == "text"]


async def disk(folder, count):
    async def talk(ctx: Context, prompt: str) -> str:
        history = []
        for _ in range(count):
            text = await ctx.run(writer, prompt, history=history)
            history += {"role": "user", "content": prompt}, {"role": "assistant", "content": text}
        return text

    async def hand_on(ctx: Context, prompt: str) -> str:
        """Give the agent its last three replies within a value, which it is shown as JSON."""
        replies = [prompt]
        for _ in range(count):
            recent = replies[-3:]
            task = (
                recent
                if VARIANT == "list"
                else {"goal": prompt, "drafts": [{"text": each} for each in recent]}
            )
            replies.append(await ctx.run(writer, task))
        return replies[-1]

    # A listed model has a window, which this conversation would outgrow.
    given = options(folder, count, Model(name="mock", base_url=URL, price=PRICE))
    if VARIANT != "chat":
        return (await run(hand_on if VARIANT in ("list", "object") else talk, GO_ON, **given)).output
    for _ in range(count):
        done = await run(writer, GO_ON, chat="talk", **given)
    return done.output


# The other workloads are Coterie's alone. Each returns its replies.


async def runs(folder, count, stream):
    """Begin many runs at once through one `Runner`."""
    async with coterie.Runner(**options(folder)) as runner:
        tasks = []
        for number in range(count):
            tasks.append(asyncio.create_task(runner.run(writer, f"Topic {number}.")))
            if number % 100 == 0:
                await asyncio.sleep(0)  # The benchmark's own loop must not be the one that stalls.
        return [(await task).output for task in tasks]


async def chat(folder, count, stream):
    """Hold one chat in a small window, so that it is summarised again and again."""
    model = Model(name="mock", base_url=URL, price=PRICE, context_window=WINDOW)
    async with coterie.Runner(**options(folder, model=model)) as runner:
        return [(await runner.run(writer, GO_ON, chat="talk")).output for _ in range(count)]


async def appends(folder, count, stream):
    """Add each reply to a list in the shared state."""

    async def collect(ctx: Context, text: str) -> list[str]:
        ctx.state.merge("replies", lambda old, new: old + new)
        for _ in range(count):
            ctx.state["replies"] = [await ctx.run(writer, text)]
        return ctx.state["replies"]

    return (await run(collect, BEGIN, **options(folder, count))).output


async def rows(folder, count, stream):
    data = [{"topic": f"Topic {number}."} for number in range(count)]
    done = await coterie.batch(writer, data, task="topic", concurrency=32, **options(folder))
    return [row.output for row in done.rows]


async def result(folder, value):
    """Have an agent call a tool that returns a large value."""
    from coterie.testing import ScriptedModel, call

    def fetch() -> list:
        return value

    model = ScriptedModel(call("fetch"), "Done.")
    return [(await run(Agent("reader", tools=[fetch]), BEGIN, model=model, store=folder / "store.db")).output]
