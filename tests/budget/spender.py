"""A team that spends from the account "acme" until it has no room, and a program that runs it three times.

The program takes the URL of a model's server, and the start of its runs' ids.
"""

import asyncio
import sys

from coterie import Agent, Context, Model, Runner

agent = Agent("a", prompt="{input}", max_tokens=50)


async def spender(ctx: Context, task: str) -> str:
    while True:
        await ctx.run(agent, task)


async def main(url, name):
    model = Model(name="mock", base_url=url, price={"input": 1, "output": 4})
    async with Runner(model=model) as runner:
        ids = [f"{name}-{number}" for number in range(3)]
        runs = await asyncio.gather(*[runner.run(spender, "Go.", id=id, account="acme") for id in ids])
    assert all(run.needs.startswith("Account 'acme'") for run in runs), [run.needs for run in runs]


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
