"""A program that migrates a store in forked processes, and prints what it finds as JSON.

`kill STORE` kills each process one statement later than the one before, until one gets through. `race STORE`
lets several begin at the same moment.
"""

import asyncio
import json
import multiprocessing
import os
import signal
import sys

from coterie import run_sync
from coterie._store import open_store
from coterie._store.sqlite import SQLite

RACERS = 6
# These hold all that a user has stored.
QUERIES = (
    "SELECT number, id, team, task, status, calls, cost FROM runs WHERE id NOT LIKE ? ORDER BY number",
    "SELECT run, position, type, data FROM events JOIN runs ON number = run WHERE id NOT LIKE ? "
    "ORDER BY run, position",
    "SELECT id, scope, key, text, fields FROM memories WHERE text NOT LIKE ? ORDER BY id",
    "SELECT hash, text FROM blobs WHERE text NOT LIKE ? ORDER BY hash",
)
fork = multiprocessing.get_context("fork")


async def state_of(name):
    """Return a store's format, and the rows that it had before any run of this program."""
    async with open_store(name) as store:
        database = store.database
        rows = [await store.submit(database.rows, query, "new-%") for query in QUERIES]
        return await store.submit(database.stored_format), rows


def database_class(name):
    if "://" not in name:
        return SQLite
    from coterie._store.postgres import Postgres

    return Postgres


def write_until_statement(name, last):
    cls = database_class(name)
    execute = cls.execute
    seen = set()

    def execute_and_die(database, *statement):
        result = execute(database, *statement)
        seen.add(statement[0])  # One that is repeated for each run counts once, to keep the test quick.
        if len(seen) == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    cls.execute = execute_and_die
    run_sync(str.upper, "x", id=f"new-{last}", store=name)


def kill(name):
    _, before = asyncio.run(state_of(name))
    version = 1
    last = 0
    while version == 1:
        last += 1
        process = fork.Process(target=write_until_statement, args=(name, last))
        process.start()
        process.join()
        version, rows = asyncio.run(state_of(name))
        assert process.exitcode == -signal.SIGKILL
        assert rows == before
    return {"kills": last, "output": run_sync(str.upper, "x", store=name).output}


def write_when_all_are_ready(name, barrier, number):
    barrier.wait()
    run_sync(str.upper, "x", id=f"new-{number}", store=name)


def race(name):
    _, before = asyncio.run(state_of(name))
    barrier = fork.Barrier(RACERS)
    processes = [
        fork.Process(target=write_when_all_are_ready, args=(name, barrier, n)) for n in range(RACERS)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    version, rows = asyncio.run(state_of(name))
    assert rows == before
    return {"format": version, "exit codes": [process.exitcode for process in processes]}


if __name__ == "__main__":
    print(json.dumps({"kill": kill, "race": race}[sys.argv[1]](sys.argv[2])))
