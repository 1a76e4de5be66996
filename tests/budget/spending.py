"""Drives 200 agents into a cap, and reads what was spent from the server's own books."""

import asyncio
import subprocess
import sys
from contextlib import suppress

from coterie import Agent, Context, Model, ModelError, OutputError, run, run_sync
from tests.conftest import ROOT
from tests.support.journals import until
from tests.support.model_server import Raw, Say, Server

PRICE = {"input": 3.0, "output": 15.0}
CAPS = {"calls": 60, "tokens": 8000, "usd": 0.07}  # each worth about 60 calls


def spent(server):
    dollars = (server.input_tokens * PRICE["input"] + server.output_tokens * PRICE["output"]) / 1e6
    return {
        "calls": len(server.requests),
        "tokens": server.input_tokens + server.output_tokens,
        "usd": dollars,
    }


def look(query: str): ...


def crowd(max_tokens=None, impatient=False, tools=()):
    agent = Agent("worker", "Work.", prompt="{input}", max_tokens=max_tokens, tools=tools)

    async def worker(ctx: Context, number: int):
        for _ in range(3):
            with suppress(ModelError, OutputError, TimeoutError):
                async with asyncio.timeout(0.002 * number if impatient and number % 2 else None):
                    return await ctx.run(agent, f"job {number} " + "word " * 60)
        return None

    async def team(ctx: Context, size: int):
        return await ctx.map(worker, range(size))

    return team


def replies(rng, faults):
    def reply(body):
        roll, text = rng.random() if faults else 1, " ".join(["word"] * rng.randint(40, 90))
        if roll < 0.1:
            return Raw("Down.", 500, {})
        empty, broken, unreported = 0.1 <= roll < 0.2, 0.2 <= roll < 0.3, 0.3 <= roll < 0.35
        return Say("" if empty else text, ended=not broken, usage=not unreported, delay=rng.random() / 100)

    return reply


async def share_used(unit, rng, *, max_tokens=None, faults=False, tools=()):
    """What part of the cap the server billed, by the time that the run stopped for budget."""
    with Server() as server:
        model = server.says(replies(rng, faults)).model(price=PRICE)
        done = await run(crowd(max_tokens, faults, tools), 200, model=model, budget=f"{CAPS[unit]} {unit}")
        assert done.status == "out_of_budget"
        return spent(server)[unit] / CAPS[unit]


def share_used_with_kills(unit, rng, folder):
    """The same, with the process killed three times while its calls are in flight."""
    with Server() as server:
        server.says(replies(rng, faults=True))
        command = [sys.executable, "-m", __name__, server.url, f"{CAPS[unit]} {unit}", folder / "runs.db"]
        for life in range(4):
            last = len(server.requests) + rng.randint(1, 6)
            with subprocess.Popen(command, cwd=ROOT) as process:
                until(lambda: process.poll() is not None or (life < 3 and len(server.requests) >= last))  # noqa: B023
                process.kill()
        assert process.returncode == 0
        return spent(server)[unit] / CAPS[unit]


if __name__ == "__main__":
    url, budget, store = sys.argv[1:]
    model = Model(name="mock", base_url=url, price=PRICE)
    ended = run_sync(
        crowd(100, impatient=True), 200, model=model, budget=budget, id="r", store=store, answers={}
    )
    sys.exit(ended.status != "out_of_budget")
