"""`Files(embeddings=)` finds passages by meaning too, under the run's budget, and embeds none twice."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.search import questions_and_files, share_answered
from coterie import Agent, ConfigError, Context, Files, ModelError, batch, run
from coterie.testing import ScriptedModel, call
from tests.support.documents import saved
from tests.support.model_server import Raw, Server

TOPICS = [("holiday", "vacation"), ("rent", "lease"), ("bicycle", "bike")]


class Embeddings(Server):
    route = "/v1/embeddings"

    def _reject(self, body, headers):
        return None

    @property
    def texts(self):
        return [text for body in self.requests for text in body["input"]]


def by_topic(body, topics=TOPICS):
    rows = [
        {"embedding": [0.1, *(sum(word in text for word in words) for words in topics)]}
        for text in body["input"]
    ]
    reply = {"data": rows, "usage": {"prompt_tokens": len(rows)}}
    return Raw(json.dumps(reply), headers={"Content-Type": "application/json"})


@pytest.fixture
def embedder(tmp_path, monkeypatch):
    monkeypatch.setenv("COTERIE_CACHE", str(tmp_path / "cache"))
    saved("docs/leave.md", "Staff get 25 days of holiday.")
    saved("docs/office.md", "The rent is paid under code ZX81.")
    with Embeddings() as server:
        yield server.says(by_topic)


def files_on(embedder, folder="docs"):
    return Files(folder, embeddings=embedder.model(price={"input": 1e6, "output": 0}))


async def test_a_passage_is_found_by_its_meaning_or_by_its_words(embedder):
    files = files_on(embedder)
    assert await Files("docs").passages("vacation") == []
    assert (await files.passages("vacation"))[0].file == "leave.md"
    assert (await files.passages("ZX81"))[0].file == "office.md"


async def test_only_new_text_is_embedded_and_the_run_pays_for_it(embedder):
    model = ScriptedModel(call("search_files", words="vacation"), "Done.")
    done = await run(Agent("a", tools=[files_on(embedder)]), "x", model=model)
    assert model.requests[1].messages[-1].results[0].text.startswith("leave.md:1: Staff")
    assert done.usage.cost == pytest.approx(3)

    embedder.requests.clear()
    shutil.move("docs", "moved")
    saved("moved/shed.md", "Put your bicycle here.")
    assert (await files_on(embedder, "moved").passages("bike"))[0].file == "shed.md"
    assert embedder.texts == ["bike", "Put your bicycle here."]


async def test_a_budget_pauses_the_embedding_and_a_resume_goes_on(embedder):
    async def team(ctx: Context, task):
        return (await files.passages(task))[0].file

    files = files_on(embedder)
    paused = await run(team, "vacation", budget="$5")
    assert (paused.status, embedder.requests) == ("out_of_budget", [])
    assert (await run(team, "vacation", id=paused.id, budget="$500")).output == "leave.md"


async def test_a_finished_batch_embeds_nothing_until_the_folder_changes(embedder):
    async def team(ctx: Context, task):
        return (await files.passages(task))[0].text

    files = files_on(embedder)
    rows = [{"q": "vacation"}]
    await batch(team, rows, task="q")
    embedder.requests.clear()
    assert ((await batch(team, rows, task="q")).reused, embedder.requests) == (1, [])
    saved("docs/leave.md", "Staff get 30 days of holiday.")
    assert (await batch(team, rows, task="q")).rows[0].output == "Staff get 30 days of holiday."


async def test_a_model_whose_vectors_have_changed_is_refused(embedder):
    await files_on(embedder).passages("vacation")
    embedder.says(lambda body: by_topic(body, TOPICS[:1]))
    with pytest.raises(ModelError, match="now gives vectors of another length"):
        await files_on(embedder).passages("vacation")


def test_a_model_that_cannot_embed_is_refused_where_it_is_written():
    with pytest.raises(ConfigError, match="embeddings: Anthropic's API has no embeddings"):
        Files(".", embeddings="anthropic:claude-haiku-4-5")


@pytest.mark.model
async def test_the_local_model_finds_a_paraphrase_and_loses_nothing_on_xquad(data):
    saved("docs/leave.md", "Staff get 25 days of holiday.")
    saved("docs/office.md", "How much the office costs is a secret.")
    assert (await Files("docs", embeddings="local").passages("annual vacation allowance"))[
        0
    ].file == "leave.md"
    questions = questions_and_files(data / "xquad" / "xquad.en.json", Path("articles"))
    share, _ = await share_answered(Files("articles", embeddings="local"), questions[::4])
    assert share >= 0.96
