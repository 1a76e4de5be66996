"""What the tests of budgets share."""

import asyncio

from coterie import Agent, Pipeline

PRICE = {"input": 1.0, "output": 4.0}
a = Agent("a", prompt="{input}")


def chain(length, agent=a):
    """Return a pipeline that makes `length` calls, one after another."""
    return Pipeline(*[agent] * length)


async def hang(body):
    """Answer a request never."""
    await asyncio.Future()


async def until(condition):
    """Wait until a function returns something true, which another thread or process may bring about."""
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def bill(server):
    """Return the dollars that a mock has billed at `PRICE`, for calls whose process was killed too."""
    return (server.input_tokens * PRICE["input"] + server.output_tokens * PRICE["output"]) / 1e6
