"""The promises at full size, counted at a loopback server. The tests run the same audits, smaller."""

import asyncio
import random
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from coterie import run
from tests.budget import cap_audit
from tests.providers import weather
from tests.runtime import crash_audit
from tests.store import growth
from tests.support.vendors import Chat, Messages, Responses

KILLS = 120
RESUMED_STEPS = (1000, 10_000, 50_000)


def scratch():
    """Return a temporary folder on this disk. The system's own may be in memory, where a sync is free."""
    return tempfile.TemporaryDirectory(dir=Path(__file__).parent)


def kills(rng):
    audits = []
    kill_count = 0
    while kill_count < KILLS:
        with scratch() as folder:
            audit = crash_audit.audit(Path(folder), rng)
        assert audit.status == "done"
        audits.append(audit)
        kill_count += audit.kills
    questions = sum(audit.questions for audit in audits)
    print(
        f"{kill_count} kills in {len(audits)} runs: all ended right, none bought a recorded reply or "
        f"repeated a side effect; {questions} lost results were asked about"
    )


def caps(rng):
    for unit in cap_audit.CAPS:
        calm = []
        faulty = []
        killed = []
        with scratch() as folder, chdir(folder):
            for max_tokens in [None, 100, 2000] * 3:
                calm.append(asyncio.run(cap_audit.share_used(unit, rng, max_tokens=max_tokens)))
            for _ in range(5):
                faulty.append(asyncio.run(cap_audit.share_used(unit, rng, max_tokens=100, faults=True)))
        for _ in range(3):
            with scratch() as folder:
                killed.append(cap_audit.share_used_with_kills(unit, rng, Path(folder)))

        print(f"share of a cap in {unit}:", end="")
        for name, shares in (("calm", calm), ("with faults", faulty), ("with kills", killed)):
            print(f"  {name} {min(shares):.1%} to {max(shares):.1%}", end="")
        print()
        assert min(calm) >= 0.8
        assert max(calm + faulty + killed) <= 1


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


async def seconds_to_resume(steps):
    """Pause a run after `steps` calls, and return how long it takes to resume it for one more."""
    with scratch() as folder:

        def run_up_to(calls):
            model = growth.kilobytes()
            store = f"{folder}/s.db"
            return run(growth.relay, steps + 1, model=model, budget=f"{calls} calls", id="r", store=store)

        paused = await run_up_to(steps)
        assert paused.status == "out_of_budget"
        began = time.perf_counter()
        done = await run_up_to(steps + 1)
        seconds = time.perf_counter() - began
    assert done.output == steps + 1
    return seconds


async def resuming():
    timings = []
    for steps in RESUMED_STEPS:
        seconds = await seconds_to_resume(steps)
        print(f"resuming {steps:,} steps: {seconds:.2f} s")
        timings.append(seconds)
    _, medium, large = timings
    assert medium < 3
    assert large < 7.5 * medium


if __name__ == "__main__":
    kills(random.Random(1))
    caps(random.Random(1))
    asyncio.run(outages(random.Random(1)))
    asyncio.run(resuming())
