import gc
import json
import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import asdict
from pathlib import Path

import pytest

from coterie import Agent, replay, run, stream
from coterie._store import open_store
from coterie.testing import ScriptedModel
from tests.store import growth
from tests.support.journals import recorded

WORKER = """
import asyncio, sys
from coterie import Agent, Pipeline, run

async def main():
    team = Pipeline(*[Agent("a")] * 10)
    for wave in range(2):
        await asyncio.gather(*(run(team, "Go.", model="openai-chat:mock") for _ in range(3)))

print("ready", flush=True)
sys.stdin.read()
asyncio.run(main())
"""


def test_eight_processes_share_one_new_store_and_lose_no_row(server, coterie):
    server.says(lambda body: "word " * 50)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], text=True, **pipes) for _ in range(8)]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 8
    for worker in workers:
        worker.stdin.close()
        worker.stdin = None
    assert [worker.communicate() for worker in workers] == [("", "")] * 8
    listed = json.loads(coterie("runs", "--json", "--limit", "99").stdout)
    assert [each["status"] for each in listed] == ["done"] * 48
    assert sum(len(recorded(each["id"], "reply")) for each in listed) == len(server.requests)


@pytest.mark.parametrize(("way", "turns"), [("relay", 1000), ("conversation", 300), ("chat", 200)])
async def test_a_turn_of_1_kb_takes_at_most_3_kb_even_with_the_whole_history(way, turns):
    assert await growth.megabytes(way, turns, "s.db", growth.kilobytes()) <= 0.003 * turns


async def test_removing_a_run_frees_its_space_and_spares_what_others_share():
    shared = ScriptedModel(lambda request: "shared " * 500)
    first = await run(Agent("a"), "Hi.", model=shared, store="s.db")
    second = await run(
        Agent("a"), {"long": ["x" * 200] * 9}, model=shared, history=first.history, store="s.db"
    )
    size = Path("s.db").stat().st_size
    await run(growth.relay, 200, model=growth.kilobytes(), id="big", store="s.db")
    async with open_store("s.db") as store:
        await store.remove([first.id, "big"])
        assert [each.id for each in await store.list_runs(limit=9)] == [second.id]
    assert Path("s.db").stat().st_size <= size
    assert (await replay(Agent("a"), second.id, store="s.db")).history == second.history


async def test_a_growing_conversation_takes_memory_in_proportion_to_its_turns():
    async def held(turns):
        model = ScriptedModel(lambda request: model.requests.clear() or f"Reply {len(request.messages)}.")
        tracemalloc.start()
        try:
            done = await run(growth.conversation, turns, model=model, store=":memory:")
            assert done.output == turns
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    await held(2)  # imports and schemas
    assert await held(300) <= 12 * await held(30)


async def test_the_events_and_the_run_of_a_long_conversation_can_be_copied():
    events = [each async for each in stream(growth.conversation, 400, model=growth.kilobytes())]
    last = [each for each in events if each.type == "reply"][-1]
    assert len(json.loads(json.dumps(asdict(last)))["request"]["messages"]) == 799
    assert pickle.loads(pickle.dumps(events[-1].run)).usage.calls == 400
