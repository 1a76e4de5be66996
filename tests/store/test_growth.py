"""A store, and a run in memory, grow no faster than the run itself."""

import gc
import json
import pickle
import random
import tracemalloc
from dataclasses import asdict
from pathlib import Path

import pytest

from coterie import Agent, Pipeline, replay, run, stream
from coterie._operations.removal import remove_runs
from coterie._store import open_store
from coterie.testing import ScriptedModel
from tests.store import growth
from tests.store.probing import echo, run_sql


def bytes_on_disk(store):
    """Return the size of a SQLite store's file, with its write-ahead log."""
    return sum(path.stat().st_size for path in Path().glob(f"{store}*") if path.is_file())


@pytest.mark.parametrize(("team", "turns"), [(growth.relay, 1000), (growth.conversation, 300)])
async def test_a_turn_of_1_kb_takes_at_most_3_kb_even_with_the_whole_history(team, turns):
    finished = await run(team, turns, model=growth.kilobytes(), budget="1 h", store="s.db")
    assert finished.output == turns
    assert bytes_on_disk("s.db") <= 3000 * turns


async def test_a_turn_of_1_kb_takes_at_most_3_kb_in_a_chat():
    turns = 200
    model = growth.kilobytes()
    for turn in range(turns):
        await run(growth.writer, f"Turn {turn}.", chat="c", model=model, store="s.db")
        if turn == 0:
            with_one_turn = bytes_on_disk("s.db")
    # A new store has a page for each table and index, and at most three for its schema.
    [(trees,)] = run_sql("s.db", "SELECT count(*) FROM sqlite_master WHERE rootpage > 0")
    assert with_one_turn <= 4096 * (trees + 3)
    assert bytes_on_disk("s.db") - with_one_turn <= 2650 * (turns - 1)


async def test_a_long_text_is_stored_once_however_often_it_is_passed_on():
    text = "".join(random.Random(1).choices("abcdef ", k=5000)).strip()
    team = Pipeline(Agent("a"), echo, Agent("b"), Agent("c", prompt="Both: {a} {b}"))
    for _ in range(2):
        await run(team, "x", model=ScriptedModel(lambda request: text), store="s.db")
    stored = run_sql("s.db", "SELECT data FROM events UNION ALL SELECT text FROM blobs")
    assert sum(row.count(text) for (row,) in stored) == 1


@pytest.mark.parametrize(
    "pass_on",
    [list, lambda texts: {"drafts": [{"text": text} for text in texts]}, "\n--\n".join, "".join],
)
async def test_a_text_within_a_list_an_object_or_a_longer_text_is_not_stored_again(pass_on):
    replies = [f'Reply {number}: "é"\n\\' + f"{number}abc " * 60 + "end." for number in range(80)]

    async def team(ctx, task):
        texts = [task]
        for _ in replies:
            texts.append(await ctx.run(Agent("writer"), pass_on(texts[-3:])))

    model = ScriptedModel(*replies)
    finished = await run(team, "@Go.", model=model, store="s.db")
    stored = "".join(
        row for (row,) in run_sql("s.db", "SELECT data FROM events UNION ALL SELECT text FROM blobs")
    )
    assert [stored.count(f"Reply {number}:") for number in range(80)] == [1] * 80

    other = await run(Agent("a"), "Hi.", model=ScriptedModel("Hello."), store="s.db")
    async with open_store("s.db") as store:
        await remove_runs(store, [other.id])
        events = await store.read(finished.id)
    asked = [event.request.messages[-1].text for event in events if event.type == "reply"]
    assert asked == [request.messages[-1].text for request in model.requests]


async def test_removing_a_run_frees_its_space_and_spares_what_others_share():
    shared = ScriptedModel(lambda request: "shared " * 500)
    first = await run(Agent("a"), "Hi.", model=shared, store="s.db")
    second = await run(
        Agent("a"), {"long": ["x" * 200] * 9}, model=shared, history=first.history, store="s.db"
    )
    size = Path("s.db").stat().st_size
    await run(growth.relay, 200, model=growth.kilobytes(), id="big", store="s.db")
    async with open_store("s.db") as store:
        await remove_runs(store, [first.id, "big"])
        assert [summary.id for summary in await store.list_runs(limit=9)] == [second.id]
    assert Path("s.db").stat().st_size <= size
    assert (await replay(Agent("a"), second.id, store="s.db")).history == second.history


async def memory_after_conversation(turns):
    """Return how many bytes stay allocated while a finished conversation's run is kept."""

    def reply(request):
        # The scripted model's own record of requests is not the run's memory.
        model.requests.clear()
        return f"Reply {len(request.messages)}."

    model = ScriptedModel(reply)
    tracemalloc.start()
    try:
        finished = await run(growth.conversation, turns, model=model, store=":memory:")
        assert finished.output == turns
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


async def test_a_growing_conversation_takes_memory_in_proportion_to_its_turns():
    # The first run pays for imports and schemas.
    await memory_after_conversation(2)
    assert await memory_after_conversation(300) <= 12 * await memory_after_conversation(30)


async def test_the_events_and_the_run_of_a_long_conversation_can_be_copied():
    events = [event async for event in stream(growth.conversation, 400, model=growth.kilobytes())]
    last = [event for event in events if event.type == "reply"][-1]
    assert len(json.loads(json.dumps(asdict(last)))["request"]["messages"]) == 799
    assert pickle.loads(pickle.dumps(events[-1].run)).usage.calls == 400
