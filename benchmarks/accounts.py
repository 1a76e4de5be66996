"""How much CPU an account adds to a step that is under a dollar cap, on SQLite and a loopback mock.

The step is the speed benchmark's: a streamed call of a model, which is given the last reply. Runs with and
without the account take turns, so that a change in the machine's load falls on both.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.server import mock
from coterie import Agent, Context, Model, Runner

STEPS = 200
CAPS = "$1,000, 1m calls"  # No cap is reached.
# A call reserves $4, so an account of $50 counts as near its cap, though no run comes close to spending that.
ACCOUNTS = {"far from its caps": CAPS, "near its caps": "$50, 1m calls"}
writer = Agent("writer", "Continue the text.", prompt="{input}", max_tokens=1_000_000)


async def chain(ctx: Context, text: str) -> str:
    for _ in range(STEPS):
        text = await ctx.run(writer, text)
    return text


async def cpu_of_a_step(runner, account):
    """Return the milliseconds that a step takes of all this process's threads."""
    start = time.process_time()
    run = await runner.run(chain, "Begin. " * 150, budget=CAPS, account=account)
    seconds = time.process_time() - start
    assert run.usage.calls == STEPS
    return 1000 * seconds / STEPS


async def measure(url, store, rounds):
    model = Model(name="mock", base_url=url, price={"input": 1, "output": 4})
    async with Runner(store=store, model=model) as runner:
        for name, caps in ACCOUNTS.items():
            await runner.set_budget(name, caps, per="day")
            await cpu_of_a_step(runner, name)  # This warms up.
        figures = {name: [] for name in (None, *ACCOUNTS)}
        for _ in range(rounds):
            for name, milliseconds in figures.items():
                milliseconds.append(await cpu_of_a_step(runner, name))

    print(f"A capped step takes {median(figures[None]):.2f} ms of CPU, as the median of {rounds} runs.")
    for name in ACCOUNTS:
        added = [more / less - 1 for less, more in zip(figures[None], figures[name], strict=True)]
        low, middle, high = quantiles(added)
        print(f"An account that is {name} adds {middle:.0%}, with quartiles of {low:.0%} and {high:.0%}.")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.accounts", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21, help="how many runs of each kind; default 21")
    parser.add_argument("--store", help="a PostgreSQL URL, in place of a temporary SQLite file")
    options = parser.parse_args()
    with mock() as url, tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(url, options.store or Path(folder) / "store.db", options.rounds))


if __name__ == "__main__":
    main()
