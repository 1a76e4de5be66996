"""Embedding servers that take few texts or short ones, and changing a scope's model without loss."""

import json

import pytest

from coterie import Agent, ConfigError, Context, Memory, ModelError, run
from coterie._memory.memory import client_of
from coterie.testing import ScriptedModel
from tests.budget.samples import PRICE
from tests.memory.recalling import recalled_texts
from tests.support.model_server import Raw, Server

pytest.importorskip("numpy")


def error(status, message):
    return Raw(json.dumps({"error": {"message": message}}), status)


# The wordings follow users' public reports of these servers, but for the last two of each group.
TOO_MANY = {
    "DashScope": error(400, "Value error, batch size is invalid, it should not be larger than 10."),
    "Azure": error(400, "Too many inputs. The max number of inputs is 16."),
    "Gemini": Raw('[{"error": {"message": "at most 100 requests can be in one batch"}}]', 400),
    "Cohere": Raw('{"message": "invalid request: total number of texts must be at most 96"}', 400),
    "Voyage": Raw('{"detail": "The max allowed tokens per submitted batch is 120000."}', 400),
    "Mistral": Raw(
        '{"object": "error", "message": "Too many tokens overall, split into more batches."}', 400
    ),
    "Zhipu": error(400, "input数组最大不得超过64条"),
    "a proxy": Raw("<html><title>413 Request Entity Too Large</title></html>", 413),
    "a minute's allowance": error(429, "Request too large for mock on tokens per min (TPM)"),
}
TOO_LONG = {
    "TEI": Raw('{"message": "Input validation error: `inputs` must have less than 512 tokens."}', 413),
    "vLLM": error(400, "This model's maximum context length is 512 tokens. However, you requested 1451"),
    "llama.cpp": error(500, "input (992 tokens) is too large to process. increase the physical batch size"),
    "Ollama": error(400, "input length exceeds maximum context length"),
    "DashScope": error(400, "Range of input length should be [1, 8192]"),
    "a validator": Raw('{"detail": [{"msg": "String should have at most 2048 characters"}]}', 422),
    "no reason": error(400, "The parameter is invalid."),
}
TOO_LONG |= {
    "a count": error(400, "Input of 900 tokens is not supported; the limit is 512"),
    "a length": error(400, "Unsupported sequence length"),
    "a tensor": error(400, "900 tokens do not fit dimension 1 of the tensor"),
}
NOTES = [f"note {number}" for number in range(40)]
LONG_NOTE = "zzz " * 1500


class SmallServer(Server):
    """It takes 10 texts of 512 tokens, at four bytes to a token, and embeds each as its counts of letters."""

    route = "/v1/embeddings"

    def __init__(self):
        super().__init__()
        self.too_many = TOO_MANY["DashScope"]
        self.too_long = TOO_LONG["TEI"]
        self.letters = "notez"
        self.billed = []
        self.answers_left = 1000

    def _reject(self, body, headers):
        return None

    def answer(self, body):
        texts = body["input"]
        if len(texts) > 10:
            return self.too_many
        if any(len(text.encode()) > 2048 for text in texts):
            return self.too_long
        if not self.answers_left:
            return error(403, "Not today.")
        self.answers_left -= 1
        self.billed += texts
        rows = [{"embedding": [text.count(letter) for letter in self.letters]} for text in texts]
        return Raw(json.dumps({"data": rows, "usage": {"prompt_tokens": len(texts)}}))


@pytest.fixture
def small():
    with SmallServer() as server:
        yield server.says(server.answer)


def sizes(server):
    return [len(body["input"]) for body in server.requests]


@pytest.mark.parametrize("refusal", TOO_MANY)
async def test_a_batch_is_halved_until_it_is_taken_and_its_size_is_kept(small, refusal):
    small.too_many = TOO_MANY[refusal]
    await Memory(":memory:", embeddings=small.model()).remember_all(NOTES[:30])
    assert (sizes(small), small.billed) == ([30, 15, 8, 8, 8, 6], NOTES[:30])


@pytest.mark.parametrize("refusal", TOO_LONG)
async def test_a_text_is_halved_until_it_is_taken_and_is_stored_whole(small, refusal):
    small.too_long = TOO_LONG[refusal]
    memory = Memory(":memory:", embeddings=small.model())
    await memory.remember(LONG_NOTE)
    assert [len(body["input"][0]) for body in small.requests] == [6000, 3000, 1500]
    assert await recalled_texts(memory, "z " * 5000) == [LONG_NOTE]


async def test_requests_that_fit_are_sent_whole_and_once(small):
    await Memory(embeddings=small.model()).remember_all(["z" * 2000, *NOTES[:9]])
    assert [body["input"] for body in small.requests] == [["z" * 2000, *NOTES[:9]]]


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [
        (error(400, "API key not valid. Please pass a valid API key."), 1),
        (error(400, "This model does not support specifying dimensions."), 1),
        (error(400, "Unsupported parameter: max_tokens"), 1),
        (error(401, "Too large a favour."), 1),
        (error(429, "Too many tokens per minute."), 2),
        (error(500, "Oops."), 2),
    ],
)
async def test_another_failure_halves_nothing(small, refusal, requests):
    small.says(lambda body: refusal)
    with pytest.raises(ModelError):
        await Memory(":memory:", embeddings=small.model(retries=1)).remember_all([LONG_NOTE, "note"])
    assert sizes(small) == [2] * requests


async def test_a_server_that_refuses_everything_is_quoted_after_a_few_requests(small):
    small.says(lambda body: error(400, "No."))
    with pytest.raises(ModelError, match="answered 400: No") as caught:
        await Memory(":memory:", embeddings=small.model()).remember_all([LONG_NOTE, *NOTES])
    assert (type(caught.value), len(small.requests)) == (ModelError, 14)


async def test_long_episodes_block_no_scope_and_cut_no_other_text(small):
    fits = "t" * 2000
    await Memory().remember_all([LONG_NOTE, *NOTES[:20], "退款" * 3000, fits, *NOTES[20:]])
    assert len(await Memory(embeddings=small.model()).recall("z", 99)) == 43
    assert sorted(small.billed) == sorted(["z", LONG_NOTE[:1500], ("退款" * 188)[:375], fits, *NOTES])
    assert len(small.requests) < 30


async def test_each_refused_request_is_counted_and_costs_nothing(small):
    await Memory().remember_all([LONG_NOTE, *NOTES])
    agent = Agent("aide", memory=Memory(embeddings=small.model(price=PRICE)))
    done = await run(agent, "zzz", model=ScriptedModel("Done."), budget="$1")
    assert (done.status, done.warnings, done.usage.estimated) == ("done", [], False)
    assert done.usage.calls == len(small.requests) + 1
    assert done.usage.cost == pytest.approx(len(small.billed) / 1e6)


async def test_a_recall_that_passes_over_copies_buys_its_query_once(small):
    memory = Memory(embeddings=small.model(), record=False)
    await memory.remember_all(["note"] * 99)
    await run(Agent("aide", memory=memory), "not", model=ScriptedModel("Done."))
    assert small.billed == ["note", "not"]


@pytest.mark.parametrize("work", ["remember", "catch up", "embed again"])
async def test_a_run_that_its_cap_stops_between_requests_pays_for_no_episode_twice(small, work):
    memory = Memory(embeddings=small.model())
    if work != "remember":
        await Memory().remember_all(NOTES)

    async def team(ctx: Context, task):
        if work == "remember":
            await memory.remember_all(NOTES)
        elif work == "embed again":
            await memory.embed_again()
        return len(await memory.recall("z", 99))

    paused = await run(team, "x", id="r", budget="5 calls")
    assert (paused.status, len(small.requests)) == ("out_of_budget", 5)
    assert (await run(team, "x", id="r", budget="20 calls")).output == 40
    assert sorted(text for text in small.billed if text != "z") == sorted(NOTES)
    assert await count_pending(memory) == 0


async def count_pending(memory):
    store = client_of(memory)._current_store()
    return await store.submit(store.database.scalar, "SELECT count(*) FROM pending_vectors")


async def half_moved(small):
    """Return two memories of one scope, of which the second's model has failed after 20 episodes."""
    old = Memory(embeddings=small.model(name="old"))
    new = Memory(embeddings=small.model(name="new"))
    await old.remember_all(NOTES)
    small.letters = "zen"
    small.answers_left = 2
    with pytest.raises(ModelError, match="Not today"):
        await new.embed_again()
    small.answers_left = 1000
    small.billed.clear()
    return old, new


async def test_the_old_vectors_serve_until_all_the_new_ones_are_in(small):
    old, new = await half_moved(small)
    small.letters = "notez"
    assert len(await old.recall("z", 99)) == 40
    await old.remember("zz")
    with pytest.raises(ConfigError, match="embedded with old"):
        await new.recall("z")
    assert small.billed == ["z", "zz"]

    small.letters = "zen"
    await new.embed_again()
    assert await recalled_texts(new, "z", 1) == ["zz"]
    assert small.billed[2:] == [*NOTES[20:], "zz", "z"]


@pytest.mark.parametrize("change", ["name", "settings", "length"])
async def test_vectors_that_another_model_left_pending_are_not_used(small, change):
    await half_moved(small)
    fields = {"name": {"name": "third"}, "settings": {"settings": {"input_type": "passage"}}, "length": {}}
    if change == "length":
        small.letters = "ze"
    third = Memory(embeddings=small.model(**({"name": "new"} | fields[change])))
    await third.embed_again()
    assert len(await third.recall("z", 99)) == 40
    assert sorted(small.billed) == sorted([*NOTES, "z"])


async def test_forgetting_an_episode_deletes_its_pending_vector(small):
    old, _ = await half_moved(small)
    [hit] = await Memory().recall("7")
    await old.forget(hit.id)
    assert await count_pending(old) == 19
