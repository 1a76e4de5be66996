"""How long `usage`, `backup`, `restore`, `rm` and `erase` take on a large store, while other runs go on.

It measures SQLite, and PostgreSQL unless the argument is `sqlite`.
"""

import asyncio
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from coterie import Agent, Pipeline, Runner
from coterie._store import Commit, open_store
from coterie._store.codec import Packer
from coterie._store.ledger_entries import Spender, entry_for
from coterie._types.events import Billed
from coterie._types.messages import Message
from coterie._types.provider import Reply
from coterie.testing import ScriptedModel
from tests.store.many_runs import labels

RUNS = 100_000
RUNS_PER_TRANSACTION = 500
DAY = 86_400
WORDS = [f"word{number}" for number in range(2000)]
# The system's own count of a child's memory starts from that of its parent.
WITH_PEAK_MEMORY = """
import atexit, re, sys
from coterie._cli.app import main
atexit.register(lambda: print(re.search("VmHWM.*", open("/proc/self/status").read())[0], file=sys.stderr))
main()
"""

desk = Pipeline(Agent("triage", "Sort it. " * 50), Agent("writer", "Answer it. " * 50), name="desk")
model = ScriptedModel(lambda request: "An answer. " * 40)


def copy_of(template, index, rng):
    """Return a run's events with another id, time, labels and texts. The runs are spread over 30 days."""
    at = time.time() - 30 * DAY * (1 - index / RUNS)
    owner, _, tags = labels(rng)
    text = " ".join(rng.choices(WORDS, k=60))
    events = [replace(template[0], at=at, id=f"r{index}", task=text, owner=owner, tags=tags)]
    for event in template[1:]:
        copy = replace(event, at=at)
        if copy.type == "reply":
            copy.request = replace(copy.request, messages=(Message("user", (text,)),))
            text = " ".join(rng.choices(WORDS, k=60))
            copy.reply = Reply(Message("assistant", (text,)))
            copy.usage = replace(copy.usage, cost=0.001)
        elif copy.type == "run_ended":
            copy.output = text
        events.append(copy)
    return events


def add_runs(store, template, first):
    """Write runs as the journal does, but many in one transaction. Call it on the store's thread."""
    database = store.database
    rng = random.Random(first)
    with database.transaction(), patch.object(database, "transaction", nullcontext):
        database.allow_idling()
        for index in range(first, first + RUNS_PER_TRANSACTION):
            events = copy_of(template, index, rng)
            packer = Packer()
            rows = [(position, event.type, packer.pack(event)) for position, event in enumerate(events)]
            entries = [entry_for(each, Spender.of(events[0])) for each in events if isinstance(each, Billed)]
            commit = Commit(rows, packer.take_blobs(), spending=entries, at=events[0].at, status="done")
            store.runs.create(events[0].id, "desk", events[0].task[:100], commit)
    database.held_epochs.clear()


async def fill(name):
    async with Runner(":memory:", model=model) as runner:
        run = await runner.run(desk, "A question.")
        template = await runner._store.read(run.id)
    async with open_store(name) as store:
        for first in range(0, RUNS, RUNS_PER_TRANSACTION):
            await store.submit(add_runs, store, template, first)
        if store.is_shared:
            await store.submit(store.database.rows, "ANALYZE")


def command(*arguments):
    """Run a command, and return its seconds and its peak memory in MB."""
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", WITH_PEAK_MEMORY, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        messages = process.stderr.read().decode()
    assert process.returncode == 0, messages
    return time.perf_counter() - began, int(messages.split()[-2]) / 1000


async def measure(title, name, *arguments):
    """Time a command, while this process does one run after another."""
    waits = []
    async with Runner(name, model=model) as runner:
        work = asyncio.create_task(asyncio.to_thread(command, *arguments, "--store", name))
        while not work.done():
            began = time.perf_counter()
            await runner.run(desk, f"Live question {len(waits)}.")
            waits.append(time.perf_counter() - began)
            await asyncio.sleep(0.05)
    seconds, megabytes = work.result()
    live = f"The slowest of {len(waits)} live runs took {max(waits):.2f} s."
    print(f"{title}: {seconds:.1f} s, {megabytes:.0f} MB. {live}")


async def measure_store(name, empty):
    await fill(name)
    async with Runner(name) as runner:
        for by in ("model", "day,model", "owner", "day,model,team,agent,owner,account,tag:plan"):
            began = time.perf_counter()
            rows = await runner.usage(by=by, since="30d")
            seconds = time.perf_counter() - began
            whole, _ = command("usage", "--by", by, "--since", "30d", "--json", "--store", name)
            print(f"usage by {by}, {len(rows):,} rows: {seconds:.2f} s, and {whole:.2f} s as a command")
    await measure("backup", name, "backup", "nightly")
    print(f"The backup has {Path('nightly').stat().st_size / 1e6:.0f} MB.")
    await measure("rm of half the runs", name, "rm", "--older-than", "15d")
    await measure("erase of one owner", name, "erase", "--owner", "u7")
    print("restore: {:.1f} s, {:.0f} MB".format(*command("restore", "nightly", "--store", empty())))


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("SQLite")
        asyncio.run(measure_store("runs.db", lambda: "restored.db"))
        print(f"The restored store has {Path('restored.db').stat().st_size / 1e6:.0f} MB.")
        if sys.argv[1:] == ["sqlite"]:
            return

        from tests.cluster.servers import Postgres

        def emptied():
            postgres.empty()
            return postgres.url

        print("PostgreSQL")
        with Postgres() as postgres:
            asyncio.run(measure_store(postgres.url, emptied))


if __name__ == "__main__":
    main()
