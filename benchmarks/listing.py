"""How long a page of runs takes in a large store, and what the indexes cost each run.

It measures SQLite, and PostgreSQL unless the argument is `sqlite`.
"""

import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from coterie._runtime import Engine, RunRequest
from coterie._store import open_store
from tests.store.many_runs import fill

RUNS = 100_000
PAGE = 50
TRIALS = 21
WRITTEN_RUNS = 30

PRO = {"plan": "pro"}
FLAGGED = {"flag": "abuse"}
CASES = {
    "No filter": {},
    "An owner": {"owner": "u7"},
    "A large owner": {"owner": "big"},
    "An account": {"account": "a3"},
    "done": {"status": "done"},
    "queued": {"status": "queued"},
    "waiting": {"status": "waiting"},
    "cancelled": {"status": "cancelled"},
    "crashed": {"status": "crashed"},
    "running": {"status": "running"},
    "An owner of the oldest runs": {"owner": "early"},
    "A common tag": {"tags": PRO},
    "A rare tag": {"tags": FLAGGED},
    "An owner, waiting": {"owner": "u7", "status": "waiting"},
    "An owner, done, a common tag": {"owner": "u7", "status": "done", "tags": PRO},
    "A large owner, waiting": {"owner": "big", "status": "waiting"},
    "A large owner, a rare tag": {"owner": "big", "tags": FLAGGED},
    "A common tag, done": {"tags": PRO, "status": "done"},
    "A common tag, cancelled": {"tags": PRO, "status": "cancelled"},
    "A rare tag, done": {"tags": FLAGGED, "status": "done"},
    "Two common tags": {"tags": PRO | {"region": "eu"}},
    "A large owner, a common tag that none of its runs has": {"owner": "big", "tags": PRO},
    "A team that has no runs": {"team": "other"},
}


async def cpu_clock(store):
    """Return a function that gives the seconds of CPU used by this process and by its server's, if any."""
    if not store.is_shared:
        return time.process_time
    pid = await store.submit(store.database.scalar, "SELECT pg_backend_pid()")
    statistics_file = Path(f"/proc/{pid}/schedstat")
    return lambda: time.process_time() + int(statistics_file.read_bytes().split()[0]) / 1e9


async def timing(store, filters, before):
    """Return the median time and CPU of a page, from the call to its summaries."""
    clock = await cpu_clock(store)
    times = []
    cpu_times = []
    for _ in range(TRIALS):
        cpu_before = clock()
        began = time.perf_counter()
        await store.list_runs(**filters, limit=PAGE, before=before)
        times.append(time.perf_counter() - began)
        cpu_times.append(clock() - cpu_before)
    return f"{statistics.median(times) * 1000:.1f} ms ({statistics.median(cpu_times) * 1000:.1f} of CPU)"


async def measure_pages(name):
    async with open_store(name) as store:
        await store.submit(fill, store.database, RUNS)
        for crashed in (await store.list_runs(status="crashed"))[::5]:
            await store.acquire(crashed.id)
        await print_pages(store)


async def print_pages(store):
    for title, filters in CASES.items():
        matches = await store.list_runs(**filters)
        line = f"{title} ({len(matches):,} runs): {await timing(store, filters, None)}"
        if len(matches) > PAGE:
            # This page is the last full one.
            before = matches[-PAGE - 1].id
            line += f", and {await timing(store, filters, before)} for the last page"
        print(line, flush=True)


async def cpu_of_runs(engine, labels):
    began = time.process_time()
    for _ in range(WRITTEN_RUNS):
        await engine.run(RunRequest(str.upper, "x", **labels))
    return (time.process_time() - began) / WRITTEN_RUNS * 1000


async def measure_writing(folder):
    """Compare runs in a store as it is with runs in one that has only the indexes of format 1."""
    async with Engine(folder / "new.db") as new, Engine(folder / "old.db") as old:
        for engine in (new, old):
            await engine.store.submit(fill, engine.store.database, RUNS)
        for index in ("runs_by_owner", "runs_by_account", "runs_by_status"):
            await old.store.submit(old.store.database.rows, f"DROP INDEX {index}")
        unfinished = "CREATE INDEX unfinished ON runs (id) WHERE status <> 'done'"
        await old.store.submit(old.store.database.rows, unfinished)
        cases = {
            "without the indexes": (old, {}),
            "with them": (new, {}),
            "with an owner and two tags": (new, {"owner": "u7", "tags": PRO | {"region": "eu"}}),
        }
        times = {title: [] for title in cases}
        for _, title in itertools.product(range(TRIALS), cases):
            times[title].append(await cpu_of_runs(*cases[title]))
        for title, each in times.items():
            print(f"A run of one step, {title}: {statistics.median(each):.2f} ms of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("SQLite")
        asyncio.run(measure_pages(Path(scratch, "runs.db")))
        asyncio.run(measure_writing(Path(scratch)))
    if sys.argv[1:] != ["sqlite"]:
        from tests.cluster.servers import Postgres

        with Postgres() as postgres:
            print("PostgreSQL")
            asyncio.run(measure_pages(postgres.url))
