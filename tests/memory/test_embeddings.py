"""Recalling episodes with an embedding model."""

import asyncio
import json
import sys

import pytest

from coterie import ConfigError, Memory, ModelError
from coterie._memory.memory import client_of
from tests.support.model_server import Raw, Server


class Embeddings(Server):
    route = "/v1/embeddings"

    def _reject(self, body, headers):
        assert all(body["input"]), "OpenAI refuses an empty text"


def letters(body, alphabet="abcdefghijklmnopqrstuvwxyz"):
    """Embed each text as its count of each letter. The rows come in reverse, so their indexes matter."""
    rows = [
        {"index": index, "embedding": [text.count(letter) for letter in alphabet]}
        for index, text in enumerate(body["input"])
    ]
    return Raw(
        json.dumps({"object": "list", "data": rows[::-1]}), headers={"Content-Type": "application/json"}
    )


@pytest.fixture
def embedder():
    with Embeddings() as server:
        server.says(letters)
        yield server


async def test_any_compatible_server_embeds_and_earlier_episodes_catch_up(embedder):
    await Memory("m.db").remember("aaaa")
    await Memory("m.db", scope="other", embeddings=embedder.model()).remember("ab")
    memory = Memory("m.db", embeddings=embedder.model())
    await memory.remember_all(["bbb", "aab", *["zz"] * 5000])
    hits = await memory.recall("a", 2)
    assert [(hit.text, round(hit.score, 2)) for hit in hits] == [("aaaa", 1.0), ("aab", 0.89)]
    await memory.forget(hits[0].id)
    await memory.remember("aaab")
    assert [hit.text for hit in await memory.recall("a", 2)] == ["aaab", "aab"]
    assert len(await memory.recall("?", 10**12)) == 5003
    assert await memory.recall("") == []


async def test_a_change_of_model_is_refused_until_the_scope_is_embedded_again(embedder):
    old, new = (Memory("m.db", embeddings=embedder.model(name=name)) for name in ("old", "new"))
    await old.remember("tea")
    for attempt in (new.recall("tea"), new.remember("coffee")):
        with pytest.raises(ConfigError, match="embedded with old, and cannot be used with new"):
            await attempt
    assert len(embedder.requests) == 1
    embedder.script = [lambda body: letters(body, "tea")]
    with pytest.raises(ConfigError, match="another length"):
        await old.recall("tea")
    assert len(await Memory("m.db").recall("tea coffee")) == 1
    await new.embed_again()
    assert [(hit.text, round(hit.score, 3)) for hit in await new.recall("eat")] == [("tea", 1.0)]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Raw('{"error": {"message": "no such model"}}', 404), "no such model"),
        (Raw('{"data": []}'), "one vector for each text"),
        (Raw('{"data": [{"embedding": "x"}]}'), "one vector for each text"),
        (Raw("<html>"), "not a model's reply"),
    ],
)
async def test_a_server_that_fails_is_named_and_nothing_is_lost(embedder, reply, message):
    memory = Memory("m.db", embeddings=embedder.model())
    await memory.remember("tea")
    embedder.script = [reply, reply, Raw("busy", 503, {"Retry-After": "0"}), letters]
    for attempt in (memory.remember("coffee"), memory.embed_again()):
        with pytest.raises(ModelError, match=f"The embedding model mock .*{message}"):
            await attempt
    assert [hit.text for hit in await memory.recall("tea")] == ["tea"]


@pytest.mark.parametrize("name", ["anthropic:x", "local:other", "minilm"])
def test_a_model_that_cannot_embed_is_refused_at_once(name):
    with pytest.raises(ConfigError, match="Memory: embeddings: "):
        Memory(embeddings=name)


@pytest.mark.model
@pytest.mark.timeout(600)
async def test_the_local_model_recalls_by_meaning():
    memory = Memory(":memory:", embeddings="local")
    await memory.remember_all(["My puppy is named Biscuit.", "The invoice is overdue.", "word " * 9999])
    assert (await memory.recall("dog"))[0].text == "My puppy is named Biscuit."


async def test_the_command_embeds_and_searches_another_store_with_the_model_that_it_is_given(
    embedder, coterie, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", embedder.url)
    await Memory("m.db").remember_all(["tea", "treat", "zzz"])
    options = "--store", "m.db", "--embeddings", "openai-chat:letters", "--json"
    assert coterie("memory", "embed", *options).returncode == 0
    assert sorted(embedder.requests[-1]["input"]) == ["tea", "treat", "zzz"]
    found = json.loads(coterie("memory", "search", "eta", "--limit", "2", *options).stdout)
    assert [record["text"] for record in found] == ["tea", "treat"]
    newest = json.loads(coterie("memory", "list", "--limit", "1", "--store", "m.db", "--json").stdout)
    assert [record["text"] for record in newest] == ["zzz"]


async def test_a_short_key_that_the_server_echoes_stays_out_of_the_error(embedder, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "swordfish")
    embedder.script = [Raw('{"error": {"message": "swordfish is not a valid key"}}', 401)]
    memory = Memory("m.db", embeddings=embedder.model(api_key_env="LAB_KEY"))
    with pytest.raises(ModelError, match=r"\[key\] is not a valid key") as caught:
        await memory.remember("tea")
    assert "swordfish" not in str(caught.value)


BACKLOG = [f"old note {number}" for number in range(300)]


def embedded_backlog(embedder):
    return sorted(text for body in embedder.requests for text in body["input"] if text.startswith("old"))


@pytest.mark.parametrize("store", [None, ":memory:"])
async def test_eight_recalls_at_once_embed_a_backlog_once(embedder, store):
    memory = Memory(store, embeddings=embedder.model())
    await memory.remember_all(BACKLOG)
    await client_of(memory)._current_store().memories(drop_vectors)
    embedder.requests.clear()
    results = await asyncio.gather(*(memory.recall("note", 1000) for _ in range(8)))
    assert [len(hits) for hits in results] == [300] * 8
    assert embedded_backlog(embedder) == sorted(BACKLOG)


def drop_vectors(memories):
    memories.replace_vectors("default", "a source that has no vectors", "mock", 26 * 4)


async def test_two_processes_embed_a_backlog_once(embedder, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", embedder.url)
    await Memory().remember_all(BACKLOG)

    async def once_both_have_asked(body):
        while body["input"] != ["note"] and sum(sent["input"] == ["note"] for sent in embedder.requests) < 2:
            await asyncio.sleep(0.01)
        return letters(body)

    embedder.says(once_both_have_asked)
    command = (
        sys.executable,
        "-m",
        "coterie",
        "memory",
        "search",
        "note",
        "--embeddings",
        "openai-chat:mock",
    )
    processes = [await asyncio.create_subprocess_exec(*command) for _ in range(2)]
    assert [await process.wait() for process in processes] == [0, 0]
    assert embedded_backlog(embedder) == sorted(BACKLOG)


async def test_vectors_that_were_paid_for_outlast_a_failure(embedder):
    await Memory().remember_all(BACKLOG)
    memory = Memory(embeddings=embedder.model())
    embedder.says(letters, letters, letters, Raw('{"error": {"message": "no"}}', 403), letters)
    with pytest.raises(ModelError):
        await memory.recall("note")
    del embedder.requests[-1]
    await memory.recall("note")
    assert embedded_backlog(embedder) == sorted(BACKLOG)
