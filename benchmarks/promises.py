"""The promises at full size, counted at a loopback server. The tests run the same audits, smaller."""

import asyncio
import random
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from coterie import run
from tests.budget import spending
from tests.providers import weather
from tests.runtime import crashing
from tests.store import growth
from tests.support.vendors import Chat, Messages, Responses

KILLS = 120


def scratch():
    return tempfile.TemporaryDirectory(dir=Path(__file__).parent)


def kills(rng):
    totals = Counter()
    while totals["kills"] < KILLS:
        with scratch() as folder:
            status, counts = crashing.audit(Path(folder), rng)
        assert status == "done"
        totals.update(counts, runs=1)
    print(
        f"{totals['kills']} kills in {totals['runs']} runs: all ended right, none bought a recorded reply or "
        f"repeated a side effect; {totals['asked']} lost results were asked about"
    )


def caps(rng):
    for unit in spending.CAPS:
        with scratch() as folder, chdir(folder):
            calm = [
                asyncio.run(spending.share_used(unit, rng, max_tokens=cap)) for cap in [None, 100, 2000] * 3
            ]
            rough = [
                asyncio.run(spending.share_used(unit, rng, max_tokens=100, faults=True)) for _ in range(5)
            ]
        killed = []
        for _ in range(3):
            with scratch() as folder:
                killed.append(spending.share_used_with_kills(unit, rng, Path(folder)))
        print(f"share of a cap in {unit}:", end="")
        for name, shares in (("calm", calm), ("with faults", rough), ("with kills", killed)):
            print(f"  {name} {min(shares):.1%} to {max(shares):.1%}", end="")
        print()
        assert min(calm) >= 0.8 and max(calm + rough + killed) <= 1


async def outages(rng):
    for mock in (Chat, Responses, Messages):
        with scratch() as folder, chdir(folder), mock() as server:
            finished = await weather.stormy_runs(server, rng)
            print(f"{server.api}, 30% of requests failing: {finished} of 200 runs finished, none cut")
            assert finished >= 198
    with scratch() as folder, chdir(folder), Chat() as server:
        narrow = weather.Narrow(server)
        done = await run(weather.crowd, 100, model=server.model())
        print(
            f"{len(done.output)} agents finished against 4 slots, with {narrow.refused} requests turned away"
        )


async def resuming():
    seconds = {}
    for steps in (1000, 10_000, 50_000):
        with scratch() as folder:
            options = {"id": "r", "store": f"{folder}/s.db"}
            paused = await run(
                growth.relay, steps + 1, model=growth.kilobytes(), budget=f"{steps} calls", **options
            )
            assert paused.status == "out_of_budget"
            began = time.perf_counter()
            done = await run(
                growth.relay, steps + 1, model=growth.kilobytes(), budget=f"{steps + 1} calls", **options
            )
            seconds[steps] = time.perf_counter() - began
            print(f"resuming {steps:,} steps: {seconds[steps]:.2f} s")
            assert done.output == steps + 1
    assert seconds[10_000] < 3 and seconds[50_000] < 7.5 * seconds[10_000]


if __name__ == "__main__":
    kills(random.Random(1))
    caps(random.Random(1))
    asyncio.run(outages(random.Random(1)))
    asyncio.run(resuming())
