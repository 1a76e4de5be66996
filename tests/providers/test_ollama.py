"""A prompt that Ollama would cut is compacted or fails, and one that fits is sent."""

import pytest
from aiohttp import web

from coterie import Agent, ContextOverflow, Model, ModelError, run
from tests.support.journals import notes
from tests.support.model_server import Say, Server

agent = Agent("a")


class Ollama(Server):
    """Serves Ollama's own API too, as version 0.24 does, with one token to a word."""

    def __init__(self, context):
        super().__init__()
        self.context = context
        self.trials = []
        self.other_routes = [web.get("/api/ps", self.list_loaded), web.post("/api/chat", self.chat)]

    async def list_loaded(self, request):
        loaded = [{"name": "other:latest", "context_length": 10**6}]
        if self.requests or self.trials:
            loaded.append({"name": "m:latest", "context_length": self.context})
        return web.json_response({"models": loaded})

    async def chat(self, request):
        body = await request.json()
        self.trials.append(body)
        if body.get("truncate") is False and words_in(body) > self.context:
            return web.json_response({"error": "the input length exceeds the context length"}, status=400)
        return web.json_response({"done": True})


class OllamaWithOneAnswer(Ollama):
    """Gives the same answer to every trial."""

    def __init__(self, answer, status=200):
        super().__init__(4096)
        self.answer = answer
        self.status = status

    async def chat(self, request):
        self.trials.append(await request.json())
        return web.json_response(self.answer, status=self.status)


def words_in(body):
    return sum(len((message["content"] or "").split()) for message in body["messages"])


def model_on(server, name="m", **fields):
    return Model(provider="ollama", name=name, base_url=server.url, **fields)


@pytest.mark.parametrize("task", ["word " * 5000, "1 " * 4100], ids=["words", "short tokens"])
async def test_a_task_that_is_too_long_fails_unsent_whatever_the_user_believes(task, monkeypatch):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "64000")
    with (
        Ollama(4096) as server,
        pytest.raises(ContextOverflow, match=r"of 4,096 tokens\. Send less, or start"),
    ):
        await run(agent, task, model=model_on(server, context_window=64000))
    assert server.requests == []


@pytest.mark.parametrize(("context", "words", "trials"), [(4096, 100, 0), (4096, 4000, 1), (32768, 20000, 1)])
async def test_a_prompt_that_fits_is_sent(context, words, trials):
    with Ollama(context).says("ok") as server:
        assert (await run(agent, "word " * words, model=model_on(server))).output == "ok"
    assert (len(server.trials), notes()) == (trials, [])


async def test_a_prompt_that_surely_fits_a_loaded_model_is_not_tried_first():
    with Ollama(32768).says("ok", "ok") as server:
        await run(agent, "Go.", model=model_on(server))
        await run(agent, "word " * 5000, model=model_on(server))
    assert server.trials == []


@pytest.mark.parametrize("grows_by", ["history", "result"])
async def test_a_conversation_that_is_too_long_is_compacted(grows_by):
    def read() -> str:
        return "1 " * 4500

    with Ollama(4096) as server:
        if grows_by == "history":
            server.says(lambda body: "Short.")
            history = [{"role": role, "content": "1 " * 2300} for role in ("user", "assistant")]
        else:
            server.says(Say(calls=[("read", {})]), lambda body: "Short.")
            history = []
        done = await run(Agent("a", tools=[read]), "Go.", model=model_on(server), history=history)
    assert done.output == "Short."
    assert "Summarised" in str(notes())
    assert max(map(words_in, server.requests)) <= 4096


async def test_behind_a_gateway_the_prompt_is_estimated_against_what_the_user_says(server, monkeypatch):
    server.says(lambda body: "ok")
    task = "word " * 4000
    with pytest.raises(ContextOverflow, match="if its context is 4,096 tokens"):
        await run(agent, task, model=model_on(server))
    await run(agent, task, model=model_on(server, context_window=32768))
    await run(agent, task, model=model_on(server, name="gpt-oss:120b-cloud"))
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32768")
    await run(agent, task, model=model_on(server))
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("status", "message"),
    [(404, "model 'm' not found"), (400, "m does not support tools"), (500, "llama runner has terminated")],
)
async def test_an_error_of_ollama_is_reported_as_itself(status, message):
    with (
        OllamaWithOneAnswer({"error": message}, status) as server,
        pytest.raises(ModelError, match=message) as caught,
    ):
        await run(agent, "word " * 4000, model=model_on(server, retries=0))
    assert not isinstance(caught.value, ContextOverflow)


async def test_a_refused_trial_does_not_stop_a_prompt_that_seems_to_fit():
    with OllamaWithOneAnswer({"error": "forbidden"}, 403).says("ok") as server:
        assert (await run(agent, "word " * 1000, model=model_on(server))).output == "ok"


@pytest.mark.parametrize(("words", "tokens_read"), [(5000, None), (5000, 2048), (3000, 4096)])
async def test_a_cut_is_noticed_on_a_server_that_ignores_truncate(words, tokens_read):
    with (
        OllamaWithOneAnswer({"done": True, "prompt_eval_count": tokens_read}) as server,
        pytest.raises(ContextOverflow, match="of 4,096 tokens"),
    ):
        await run(agent, "word " * words, model=model_on(server))
    assert server.requests == []


@pytest.mark.parametrize("word", ["word", "không", "किताब"])
async def test_a_prompt_that_was_read_whole_is_sent_in_any_script(word):
    with OllamaWithOneAnswer({"done": True, "prompt_eval_count": 3020}).says("ok") as server:
        assert (await run(agent, f"{word} " * 3000, model=model_on(server))).output == "ok"
