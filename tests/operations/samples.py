"""Teams and probes that the tests of operations share."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from coterie import Agent, Context, Memory, tool
from coterie._store import contents, open_store
from coterie.testing import ScriptedModel
from tests.conftest import ROOT

# A text is kept apart from its event, and shared between runs, from 128 characters on.
PADDING = " and so on" * 20

parrot = Agent(
    "parrot", "Repeat it." + PADDING, model=ScriptedModel(lambda request: request.messages[-1].text + "!")
)
keeper = Agent(
    "keeper",
    "Repeat it.",
    memory=Memory(),
    model=ScriptedModel(lambda request: f"{request.messages[-1].text[-400:]}!"),
)


def echo(text: str) -> str:
    return text


async def ask(ctx: Context, task: str) -> str:
    return await ctx.ask(task)


async def fail(ctx: Context, task: str) -> str:
    raise ValueError(task)


@tool
def refund(order: str) -> str:
    with Path("refunds.txt").open("a", encoding="utf-8") as file:
        file.write(f"{order}\n")
    return f"Refunded {order}."


def rows_of(*texts):
    return [{"text": text} for text in texts]


def refunds():
    path = Path("refunds.txt")
    return path.read_text(encoding="utf-8").split() if path.exists() else []


def _in_store(work, store):
    async def main():
        async with open_store(store, create=False) as opened:
            return await opened.submit(work, opened.database)

    # The store is read on another thread, since the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, main()).result()


def sql(statement, *values, store=None):
    return _in_store(lambda database: database.rows(statement, *values), store)


def format_of(store):
    return _in_store(lambda database: database.stored_format(), store)


def tables_of(store=None):
    """Return all that a backup is to keep, by table."""

    def read(database):
        tables = {}
        for table in filter(database.columns, contents.TABLES):
            columns = sorted(set(contents.saved_columns(database, table)) - {"is_restored"})
            rows = database.rows(f"SELECT {', '.join(columns)} FROM {table}")
            tables[table] = sorted(rows, key=repr)
        return tables

    return _in_store(read, store)


def stored_bytes():
    """Return, in lower case, the bytes of the default SQLite store's files, or a dump of PostgreSQL."""
    url = os.environ.get("COTERIE_STORE")
    if url:
        from tests.cluster.servers import find_program

        return subprocess.run([find_program("pg_dump"), url], capture_output=True, check=True).stdout.lower()
    # Another process reads them, since closing a file would take this one's locks on it.
    files = [path for path in Path(".coterie").rglob("*") if path.is_file()]
    names = " ".join(map(str, files)).encode()
    return (names + subprocess.run(["cat", *files], capture_output=True, check=True).stdout).lower()


def make_old(days):
    """Have every run's last event be this many days ago."""

    def update(database):
        with database.transaction():
            database.rows("UPDATE runs SET updated = ?", time.time() - days * 86_400)

    _in_store(update, None)


def killed_at_each_step(*arguments):
    """Yield after each kill of a command, which comes one kind of statement later each time, to its end."""
    for step in range(1, 200):
        command = [sys.executable, "-m", "tests.operations.dying", str(step), *arguments]
        done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
        if done.returncode == 0:
            assert step > 3
            return
        assert done.returncode == -9, done.stderr
        yield
    raise AssertionError("It never ended.")
