"""How the stores, the backup and `expected.json` were made: `python -m tests.store.format_2.make`.

What it wrote stands for what users have stored in format 2, so it is never made again once that format is
released. A new format gets a folder of its own.
"""

import asyncio
import gzip
import json
import multiprocessing
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, suppress
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

from coterie import Agent, Attachment, Memory, ModelError, Runner, batch, compare, run_sync
from coterie._store import open_store, search
from tests.store.format_1.teams import TASK
from tests.store.format_2 import teams
from tests.store.format_2.teams import model
from tests.support.model_server import Raw, Server

HERE = Path(__file__).parent
ADA = {"owner": "ada", "account": "acme", "tags": {"channel": "web", "plan": "gold"}}
BOB = {"owner": "bob", "account": "daily", "tags": {"channel": "mail"}}


def command(store, *arguments, status=0, env=None):
    words = [sys.executable, "-m", "coterie", *arguments]
    done = subprocess.run(words, env=os.environ | {"COTERIE_STORE": store} | (env or {}), input="", text=True)
    assert done.returncode == status


def yes_to(waiting):
    return {question.id: "yes" for question in waiting.questions}


async def record_a_restored_run(runner, team):
    """Only an empty store takes a backup, so this comes first."""
    async with Runner("earlier.db", model=model()) as earlier:
        await earlier.run(team, "My cup is cracked.", id="refund-restored")
        await earlier.backup("earlier.backup")
    await runner.restore("earlier.backup")


async def record_customers(runner, store, named):
    await runner.set_budget("acme", "$500, 200 calls")
    await runner.set_budget("daily", "3 calls", per="day")
    await runner.set_budget("monthly", "100 calls", per="month")

    waiting = await runner.run(named["refund"], "My teapot from Łódź broke.", id="refund-done", **ADA)
    await runner.resume(named["refund"], waiting.id, answers=yes_to(waiting))
    await runner.run(named["refund"], "My kettle leaks.", id="refund-waiting", **ADA)
    await runner.run(named["essay"], "Explain zeppelins.", id="essay-done", **BOB)
    await index_the_runs(store)

    await runner.run(named["essay"], "Explain kettles.", id="essay-capped", **BOB)
    await runner.run(named["refund"], "My lid is missing.", id="refund-answered", account="monthly")
    command(store, "answer", "refund-answered", "yes")
    await runner.run(named["refund"], "My spoon is bent.", id="refund-cancelled")
    await runner.cancel("refund-cancelled")
    await runner.run(named["essay"], "Explain quokkas.", owner="eve", id="essay-erased")
    await runner.erase(owner="eve")


async def index_the_runs(store):
    """Index the runs so far, as happens by itself once a store has over a thousand."""
    async with open_store(store) as opened:

        def catch_up():
            with opened.database.transaction():
                search.RunSearch(opened.database).catch_up()

        with patch.object(search, "LAG", 0):
            await opened.submit(catch_up)


async def record_teams(runner, named):
    for name in teams.PATTERNS:
        await runner.run(named[name], TASK, id=f"{name}-waiting", values={"place": "Fundy"})
    for name in ("typed", "survey", "cited", "workspace"):
        await runner.run(named[name], "Go.", id=f"{name}-run")
    task = ["What is this?", Attachment(teams.PICTURE, name="dot.png")]
    await runner.run(named["picture"], task, id="picture-run")

    with suppress(ModelError):
        await runner.run(named["essay"], "Explain tides.", id="essay-failed", model=teams.failing_model())
    await runner.run(named["mail"], "Welcome!", id="mail-done")
    await runner.run(
        named["edited"], "Explain zeppelins.", id="edited-rerun", reuse="essay-done", account="acme"
    )
    waiting = await runner.run(teams.BEFORE_THE_CHANGE, "My jug broke.", id="changed-run")
    await runner.resume(named["changed"], waiting.id, answers=yes_to(waiting), allow_changes=True)
    await runner.run(Agent("a"), "Hello.", id="greedy", model=teams.GreedyModel(), budget="$1")


async def record_chats(runner):
    for message in ("My dog is Biscuit.", "I live in Oslo.", "I like tea.", "I sail."):
        await runner.run(teams.ASSISTANT, message, chat="talk", **ADA)
    for item in ("tea", "milk"):
        await runner.run(teams.basket, item, chat="shopping")


async def record_batches(runner, store, named):
    options = {"model": model(), "store": store, "concurrency": 1}
    await batch(named["essay"], teams.TICKETS, task="text", id="tickets", budget="6 calls", **ADA, **options)
    mailed = await batch(named["mail"], teams.TICKETS[:2], task="text", id="mailing", **options)
    await runner.delete(mailed.rows[0].id)
    await compare(teams.ARMS, teams.CASES, **teams.COMPARISON, **options)


async def record_memories(store):
    notes = Memory(store, scope="notes")
    await notes.remember_all([("The card was declined abroad.", {"ticket": 17}), "退款会在五个工作日内到账"])
    await notes.learn("plan", {"tier": "premium"})
    with teams.EmbeddingServer() as server:
        server.says(server.embed, server.embed, Raw('{"error": {"message": "Not today."}}', 403))
        await Memory(store, scope="compass", embeddings=server.model()).remember_all(["east", "north"])
        with suppress(ModelError):
            await Memory(store, scope="backlog", embeddings=server.model()).remember_all(teams.NOTES)


def record_commands(store):
    Path("team.yaml").write_text(teams.TEAM_FILE, encoding="utf-8")
    with Server() as server:
        server.says("A draft.", "billing", "delivery")
        env = {"OPENAI_BASE_URL": server.url}
        command(store, "run", "team.yaml", "Tides", "--id", "file", status=3, env=env)
        command(store, *teams.BATCH_COMMAND, "--concurrency", "1", env=env)


def die(*arguments):
    os._exit(9)


def crash_in_a_call(store):
    team = teams.make_teams()["essay"]
    run_sync(team, "Explain comets.", id="essay-crashed", model=model(writer=die), store=store, **ADA)


def crash_in_a_tool(store):
    with patch.object(sys.stdout, "write", die):
        run_sync(teams.make_teams()["mail"], "Goodbye!", id="mail-crashed", model=model(), store=store)


def record_crashes(store):
    for crash in (crash_in_a_tool, crash_in_a_call):
        process = multiprocessing.get_context("spawn").Process(target=crash, args=[store])
        process.start()
        process.join()
        assert process.exitcode == 9


def hash_of_texts(events):
    """Return a hash of every text that a run's models were shown or gave."""
    texts = []
    for event in events:
        if event.type == "reply" and event.reply:
            texts.append(event.request.system)
            for message in (*event.request.messages, event.reply.message):
                texts += [message.text, *(result.text for result in message.results)]
    return sha256(json.dumps(texts).encode()).hexdigest()[:12]


async def describe_runs(store):
    """Return what `expected.json` has under "runs"."""
    runs = {}
    async with Runner(store) as runner, open_store(store) as opened:
        for summary in await runner.list_runs(limit=1000):
            events = await opened.read(summary.id)
            runs[summary.id] = {
                "status": summary.status,
                "calls": summary.usage.calls,
                "labels": [summary.owner, summary.account, dict(summary.tags)],
                "events": len(events),
                "texts": hash_of_texts(events),
            }
            if summary.status == "done":
                runs[summary.id]["output"] = (await runner.get(summary.id)).output
    return runs


async def record(store):
    teams.furnish()
    named = teams.make_teams()
    async with Runner(store, model=model()) as runner:
        await record_a_restored_run(runner, named["refund"])
        await record_customers(runner, store, named)
        await record_teams(runner, named)
        await record_chats(runner)
        await record_batches(runner, store, named)
        await record_memories(store)
    record_commands(store)
    record_crashes(store)
    return await describe_runs(store)


async def back_up(store, file):
    async with Runner(store) as runner:
        await runner.backup(file)


def record_sqlite():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runs = asyncio.run(record("runs.db"))
        asyncio.run(back_up("runs.db", "runs.backup"))
        # The crashed processes left their last commits in the log.
        with closing(sqlite3.connect("runs.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for name in ("runs.db", "runs.backup"):
            shutil.copyfile(name, HERE / name)
    return runs


def record_postgres():
    from tests.cluster.servers import Postgres, find_program  # It needs an extra.

    with tempfile.TemporaryDirectory() as folder, chdir(folder), Postgres() as postgres:
        runs = asyncio.run(record(postgres.url))
        words = [find_program("pg_dump"), "--inserts", "--rows-per-insert=500", "--no-owner", postgres.url]
        dump = subprocess.check_output(words, encoding="utf-8")
    statements = re.sub(r"(?m)^(\\(un)?restrict|-- Dumped) .*\n", "", dump)
    (HERE / "runs.sql.gz").write_bytes(gzip.compress(statements.encode()))
    return runs


def main():
    began = time.time()
    runs = record_sqlite()
    assert record_postgres() == runs
    made = int(time.time())
    assert made // 86_400 == began // 86_400, "All the spending must fall on one day in UTC."
    lines = ",\n".join(f"  {json.dumps(id)}: {json.dumps(runs[id])}" for id in sorted(runs))
    (HERE / "expected.json").write_text(f'{{"made": {made}, "runs": {{\n{lines}\n}}}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
