"""The methods of `Memory`, by themselves and in team code."""

import asyncio
import csv
import gc
import threading

import pytest

from coterie import ConfigError, Context, Memory, replay, run
from coterie._foundation.redaction import register_secret
from tests.memory.recalling import recalled_texts
from tests.support.journals import recorded


@pytest.mark.parametrize("store", ["m.db", ":memory:", None])
async def test_it_works_alone_with_no_download_and_no_key(store):
    memory = Memory(store)
    assert await memory.recall("anything") == []
    first = await memory.remember("The cat was running in the garden.", text="a field", tags=["pet"])
    await memory.remember_all(["Invoices are due in March.", ("The garden gate is red.", {"n": 1})])
    best, other = await memory.recall("a cat runs in gardens", k=2)
    assert best.id == first
    assert best.fields == {"text": "a field", "tags": ["pet"]}
    assert best.score > other.score

    await memory.learn("city", "Oslo")
    await memory.learn("city", {"name": "Bergen"})
    assert await memory.fact("city") == {"name": "Bergen"}
    assert await memory.fact("age", 0) == 0

    forgotten = [await memory.forget(which) for which in (first, first, "city", 2**70)]
    assert forgotten == [True, False, True, False]
    assert await recalled_texts(memory, "cat") == []
    assert await memory.facts() == {}


async def test_it_outlasts_its_object_and_lets_go_of_its_store():
    gc.collect()
    threads = threading.active_count()
    await asyncio.gather(*(Memory("m.db").remember(f"note {number}") for number in range(20)))
    assert len(await recalled_texts(Memory("m.db"), "note", 100)) == 20
    gc.collect()
    assert threading.active_count() <= threads


FINDS_NOTHING = ["", "  ", '"', "*", "(((", "-", "\0", "\ud800", "😀", "_", "NEAR("]


FINDS_THE_CAFE = [
    '"CAFE',
    "text:tea OR",
    "tea* NOT ^x",
    "and",
    "tea\u2014time",
    "\u201ctea\u201d",
    "tea " * 99_999,
    " ".join(f"w{number}" for number in range(9999)) + " cafés",
]


@pytest.mark.parametrize(
    ("query", "finds"),
    [
        *[(query, None) for query in FINDS_NOTHING],
        *[(query, "café AND tea") for query in FINDS_THE_CAFE],
        ("猫叫什么", "我的猫叫小白"),
        ("МОСКВА", "Я живу в городе Москва"),  # noqa: RUF001
    ],
    ids=lambda value: ascii(value)[:20],
)
async def test_any_text_is_a_query(query, finds):
    memory = Memory(":memory:")
    await memory.remember_all(["café AND tea", "我的猫叫小白", "Я живу в городе Москва"])
    assert await recalled_texts(memory, query) == ([finds] if finds else [])


async def test_what_cannot_be_kept_is_refused_whole_and_keys_are_never_kept():
    memory = Memory("m.db")
    for bad, message in (
        ("", "not empty"),
        ("x" * 100_001, "limit of 100,000"),
        (("x", {"a": object()}), "JSON"),
    ):
        with pytest.raises(ConfigError, match=message):
            await memory.remember_all(["good", bad])
    register_secret("sk-memory-1234")
    await memory.remember("good key sk-memory-1234")
    assert await recalled_texts(memory, "good") == ["good key [key]"]


async def test_team_code_uses_it_as_recorded_steps():
    memory = Memory(scope="{user}")

    async def team(ctx: Context, task):
        await memory.remember(task, kind="note")
        return await memory.recall(task)

    done = await run(team, "tea", values={"user": "a"}, store="other.db")
    steps = recorded(done.id, "step_started", store="other.db")
    assert [step.name for step in steps] == ["remember", "recall"]
    assert await Memory("other.db", scope="a").forget(done.output[0].id)
    assert (await replay(team, done.id, store="other.db")).output[0].fields == {"kind": "note"}


async def top_hit_accuracy(data, embeddings):
    def read(name):
        with (data / "banking77" / name).open(encoding="utf-8", newline="") as file:
            return [(row["text"], {"intent": row["category"]}) for row in csv.DictReader(file)]

    memory = Memory(":memory:", embeddings=embeddings)
    await memory.remember_all(read("train.csv"))
    queries = read("test.csv")
    right = 0
    for text, fields in queries:
        hits = await memory.recall(text, 1)
        if hits[0].fields == fields:
            right += 1
    return right / len(queries)


@pytest.mark.model
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("embeddings", "least"), [(None, 0.80), ("local", 0.91)])
async def test_the_top_hit_has_the_right_intent_on_banking77(data, embeddings, least):
    assert await top_hit_accuracy(data, embeddings) >= least
