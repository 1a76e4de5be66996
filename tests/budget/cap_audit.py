"""Drives 200 agents into a cap, and reads from the server's own counts how much of it was spent.

As a script, it is the process that `share_used_with_kills` kills.
"""

import asyncio
import subprocess
import sys
from contextlib import suppress

from coterie import Agent, Context, Model, ModelError, OutputError, run, run_sync
from tests.conftest import ROOT
from tests.support.journals import until
from tests.support.model_server import Raw, Say, Server

PRICE = {"input": 3.0, "output": 15.0}
CAPS = {"calls": 60, "tokens": 8000, "usd": 0.07}  # Each is worth about 60 calls.
AGENTS = 200
KILLS = 3


def share_billed(server, unit):
    """Return the part of the cap in `unit` that the server has billed."""
    billed = {
        "calls": len(server.requests),
        "tokens": server.input_tokens + server.output_tokens,
        "usd": (server.input_tokens * PRICE["input"] + server.output_tokens * PRICE["output"]) / 1e6,
    }
    return billed[unit] / CAPS[unit]


def make_team(max_tokens=None, impatient=False, tools=()):
    """Return a team of workers that each try three times. If `impatient`, every other one times out early."""
    agent = Agent("worker", "Work.", prompt="{input}", max_tokens=max_tokens, tools=tools)

    async def worker(ctx: Context, number: int):
        timeout = None
        if impatient and number % 2:
            timeout = 0.002 * number
        for _ in range(3):
            with suppress(ModelError, OutputError, TimeoutError):
                async with asyncio.timeout(timeout):
                    return await ctx.run(agent, f"job {number} " + "word " * 60)
        return None

    async def team(ctx: Context, size: int):
        return await ctx.map(worker, range(size))

    return team


def random_replies(rng, faults):
    """Return a server's script. With `faults`, some replies fail, are empty, break off or lack usage."""

    def reply(body):
        roll = rng.random() if faults else 1
        text = " ".join(["word"] * rng.randint(40, 90))
        if roll < 0.1:
            return Raw("Down.", 500, {})
        delay = rng.random() / 100
        if roll < 0.2:
            return Say("", delay=delay)
        if roll < 0.3:
            return Say(text, ended=False, delay=delay)
        if roll < 0.35:
            return Say(text, usage=False, delay=delay)
        return Say(text, delay=delay)

    return reply


async def share_used(unit, rng, *, max_tokens=None, faults=False, tools=()):
    """Return the part of the cap that the server had billed by the time that the run stopped for budget."""
    with Server() as server:
        model = server.says(random_replies(rng, faults)).model(price=PRICE)
        team = make_team(max_tokens, impatient=faults, tools=tools)
        result = await run(team, AGENTS, model=model, budget=f"{CAPS[unit]} {unit}")
        assert result.status == "out_of_budget"
        return share_billed(server, unit)


def share_used_with_kills(unit, rng, folder):
    """Return the same share, for a run whose process is killed several times with calls in flight."""
    with Server() as server:
        server.says(random_replies(rng, faults=True))
        command = [sys.executable, "-m", __name__, server.url, f"{CAPS[unit]} {unit}", folder / "runs.db"]
        for _ in range(KILLS):
            kill_at_request(command, server, len(server.requests) + rng.randint(1, 6))
        subprocess.run(command, cwd=ROOT, check=True, timeout=60)
        return share_billed(server, unit)


def kill_at_request(command, server, count):
    """Run a command until it ends by itself, or the server has had `count` requests."""
    with subprocess.Popen(command, cwd=ROOT) as process:
        until(lambda: process.poll() is not None or len(server.requests) >= count)
        process.kill()


if __name__ == "__main__":
    url, budget, store = sys.argv[1:]
    model = Model(name="mock", base_url=url, price=PRICE)
    team = make_team(max_tokens=100, impatient=True)
    result = run_sync(team, AGENTS, model=model, budget=budget, id="r", store=store, answers={})
    sys.exit(0 if result.status == "out_of_budget" else 1)
