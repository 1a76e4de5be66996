"""How `runs.db`, `runs.sql.gz` and `expected.json` were made: `python -m tests.store.format_1.make`.

It only ever runs against the released commit, bc745a1. What it wrote stands for what users have stored, so it
is never made again. A new format gets a folder of its own.
"""

import asyncio
import gzip
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from coterie.runtime.control import cancel_run, leave_answer
from coterie.store import open_store
from coterie.store.memories import Embedding, Record

from coterie import Agent, CoterieError, Memory, run
from tests.cluster.servers import Postgres
from tests.support.model_server import Server

from .teams import TASK, TEAM_FILE, TEAMS, model

HERE = Path(__file__).parent


async def record_teams(store):
    for name, team in TEAMS.items():
        options = {"store": store, "values": {"place": "Fundy"}}
        for status in ("done", "waiting", "failed", "out_of_budget"):
            id, budget = f"{name}-{status}", "1 call" if status == "out_of_budget" else None
            with suppress(CoterieError):
                answers = {}
                while True:
                    played = model(failing=status == "failed")
                    done = await run(
                        team, TASK, id=id, model=played, budget=budget, answers=answers, **options
                    )
                    if status == "waiting" or not done.questions:
                        break
                    answers = {each.id: "yes" for each in done.questions}
    for id in ("pipeline-rerun", "pipeline-cancelled", "pipeline-answered"):
        done = await run(TEAMS["pipeline"], TASK, id=id, reuse="pipeline-waiting", model=model(), store=store)
    await run(TEAMS["function"], TASK, id="function-crashed", model=model(), store=store)
    async with open_store(store) as opened:
        await opened.submit(crash_in_a_step, opened.database, "function-crashed")
        await cancel_run(opened, "pipeline-cancelled")
        await leave_answer(opened, done.id, done.questions[0], "yes")


def crash_in_a_step(database, id):
    ((number,),) = database.rows("SELECT number FROM runs WHERE id = ?", id)
    begun = "SELECT position FROM events WHERE run = ? AND type = 'step_started'"
    with database.transaction():
        database.rows(f"DELETE FROM events WHERE run = ? AND position > ({begun})", number, number)
        database.rows("UPDATE runs SET status = 'running', calls = 3 WHERE number = ?", number)


async def record_the_rest(store):
    for message in ("I am Ada.", "Who am I?"):
        await run(Agent("c"), message, chat="talk", model=model(), store=store)
    memory = Memory(store, scope="notes")
    await memory.remember_all([("The card was declined abroad.", {"ticket": 17}), "The parcel is late."])
    await memory.learn("plan", {"tier": "premium"})
    vectors = Embedding("axes", [struct.pack("<2f", 1, 0), struct.pack("<2f", 0, 1)])
    async with open_store(store) as opened:
        await opened.memories(
            lambda held: held.add("compass", [Record("east"), Record("north")], vectors, None)
        )


def record_a_command(store):
    Path("team.yaml").write_text(TEAM_FILE, encoding="utf-8")
    with Server() as server:
        server.says("A draft.", '{"feedback": "", "approved": true}')
        command = [
            sys.executable,
            "-m",
            "coterie",
            "run",
            "team.yaml",
            TASK,
            "--id",
            "file",
            "--store",
            store,
        ]
        assert subprocess.run(command, env=os.environ | {"OPENAI_BASE_URL": server.url}).returncode == 3


async def describe(store):
    async with open_store(store) as opened:
        listed = {each.id: each for each in await opened.runs(limit=1000)}
        return {
            id: {"status": each.status, "calls": each.usage.calls, "events": len(await opened.read(id))}
            for id, each in sorted(listed.items())
        }


def record(store):
    asyncio.run(record_teams(store))
    asyncio.run(record_the_rest(store))
    record_a_command(store)
    return asyncio.run(describe(store))


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Postgres() as postgres:
        expected = record("runs.db")
        assert record(postgres.url) == expected
        shutil.copyfile("runs.db", HERE / "runs.db")
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", postgres.url], text=True)
    statements = re.sub(r"(?m)^(\\(un)?restrict|-- Dumped) .*\n", "", dump)
    (HERE / "runs.sql.gz").write_bytes(gzip.compress(statements.encode()))
    (HERE / "expected.json").write_text(json.dumps(expected).replace("}, ", "},\n ") + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
