"""Hosted embeddings are reserved, recorded, limited and retried as model calls are."""

import asyncio
import json

import pytest

from coterie import Agent, BudgetExceeded, ConfigError, Context, Memory, Pipeline, batch, compare, run
from coterie.testing import ScriptedModel
from tests.budget.samples import PRICE
from tests.support.journals import recorded
from tests.support.model_server import Raw, Server

pytest.importorskip("numpy")


class Embeddings(Server):
    route = "/v1/embeddings"

    def _reject(self, body, headers):
        return None

    def answer(self, body):
        tokens = sum(len(text.split()) for text in body["input"])
        self.input_tokens += tokens
        rows = [{"index": index, "embedding": [1, len(text)]} for index, text in enumerate(body["input"])]
        return Raw(json.dumps({"data": rows, "usage": {"prompt_tokens": tokens}}))


@pytest.fixture
def embedder():
    with Embeddings() as server:
        yield server.says(server.answer)


def keeper(memory, notes=3):
    async def keep(ctx: Context, task: str) -> str:
        for number in range(notes):
            await memory.remember(f"note {number} of {task}")
        return "Kept."

    return keep


async def test_embeddings_count_in_a_runs_usage_and_pause_it_at_its_cap(embedder):
    team = keeper(Memory("m.db", embeddings=embedder.model(price=PRICE)))
    paused = await run(team, "tea", id="r", budget="$0.01, 2 calls")
    assert (paused.status, len(embedder.requests)) == ("out_of_budget", 2)

    done = await run(team, "tea", id="r", budget="3 calls")
    assert (done.status, done.warnings) == ("done", [])
    assert done.usage.calls == len(embedder.requests) == 3
    assert done.usage.cost == pytest.approx(embedder.input_tokens / 1e6)
    calls = [event.type for event in recorded("r") if "/embedding#" in getattr(event, "path", "")]
    assert calls == ["reserved", "embedded"] * 3


async def test_a_backlog_that_many_recalls_find_stays_under_the_cap(embedder):
    await Memory("m.db").remember_all([f"a b c d e f g h {number}" for number in range(2000)])
    memory = Memory("m.db", embeddings=embedder.model(price=PRICE))

    async def recall_eight(ctx: Context, task: str) -> int:
        return len(await asyncio.gather(*(memory.recall(f"note {number}") for number in range(8))))

    async with asyncio.timeout(60):
        paused = await run(recall_eight, "Go.", budget="$0.005")
    assert paused.status == "out_of_budget"
    assert 0 < embedder.input_tokens / 1e6 <= 0.005


async def test_a_members_cap_counts_its_embeddings(embedder):
    team = keeper(Memory("m.db", embeddings=embedder.model()))

    async def thrifty(ctx: Context, task: str) -> str:
        try:
            return await ctx.run(team, task, budget="2 calls")
        except BudgetExceeded:
            return "Enough."

    assert (await run(thrifty, "tea")).output == "Enough."
    assert len(embedder.requests) == 2


async def test_a_batchs_cap_counts_its_embeddings(embedder):
    team = keeper(Memory("m.db", embeddings=embedder.model()), notes=1)
    done = await batch(team, [{"n": f"n{number}"} for number in range(9)], task="n", budget="4 calls")
    assert done.usage.calls == len(embedder.requests) == 4


async def test_an_unpriced_embedding_model_is_refused_under_a_cap_in_dollars(embedder):
    agent = Agent("a", memory=Memory("m.db", embeddings=embedder.model()))
    await Memory("m.db").remember("Tea is hot.")
    with pytest.raises(ConfigError, match="needs the price of"):
        await run(agent, "Tea?", model=ScriptedModel("Hot."), budget="$1")
    assert embedder.requests == []


async def test_each_attempt_is_recorded(embedder):
    embedder.says(Raw("Busy.", 429, {}), Raw(b'{"data": [', drop=True), embedder.answer)
    done = await run(keeper(Memory("m.db", embeddings=embedder.model(price=PRICE)), notes=1), "tea")
    assert done.usage.calls == len(embedder.requests) == 3
    assert done.usage.estimated


async def test_a_sync_tool_is_metered_too(embedder):
    memory = Memory("m.db", embeddings=embedder.model())

    def keep(task: str) -> str:
        asyncio.run(memory.remember(task))
        return "Kept."

    assert (await run(keep, "tea")).usage.calls == len(embedder.requests) == 1


async def test_a_backlog_is_not_taken_for_what_a_team_costs(embedder):
    pytest.importorskip("scipy")
    for number in range(20):
        await Memory("m.db").remember(f"note {number} " * 200)
    memory = Memory("m.db", embeddings=embedder.model(price=PRICE))
    team = Pipeline(Agent("a", memory=memory), Agent("b"))
    rows = [{"q": f"Question {number}", "a": "1"} for number in range(2)]
    model = ScriptedModel(lambda request: "1")
    found = await compare(team, rows, task="q", expect="a", score="number", model=model)
    assert embedder.input_tokens > 8000
    assert found.arms[0].tokens < 1500
