"""A server that ignores the cap on a reply, or bills more than was reserved."""

import asyncio
from itertools import count

import pytest

from coterie import Agent, OutputError, Parallel, batch, run
from coterie._providers.output_count import OutputCount
from tests.budget.samples import PRICE, until
from tests.support.model_server import Raw, Say, Server, delta, events

BLOCK = {"type": "content_block_delta", "index": 0}
# The event that carries one token, by API and by what the token is part of.
TOKENS = {
    ("openai-chat", "text"): delta(content="word "),
    ("openai-chat", "unbroken text"): delta(content="word"),
    ("openai-chat", "reasoning"): delta(reasoning_content="word "),
    ("openai-chat", "arguments"): delta(tool_calls=[{"index": 0, "function": {"arguments": "word "}}]),
    ("anthropic", "text"): BLOCK | {"delta": {"type": "text_delta", "text": "word "}},
    ("anthropic", "reasoning"): BLOCK | {"delta": {"type": "thinking_delta", "thinking": "word "}},
    ("anthropic", "arguments"): BLOCK | {"delta": {"type": "input_json_delta", "partial_json": "word "}},
    ("openai-responses", "text"): {"type": "response.output_text.delta", "delta": "word "},
    ("openai-responses", "reasoning"): {"type": "response.reasoning_text.delta", "delta": "word "},
    ("openai-responses", "arguments"): {"type": "response.function_call_arguments.delta", "delta": "word "},
}


class Endless(Server):
    """Streams on whatever `max_tokens` says, at its own pace, and bills until the client leaves."""

    route = "/v1/{rest:.*}"

    def __init__(self, api="openai-chat", part="text"):
        super().__init__()
        self.api = api
        self._tokens = events(*[TOKENS[api, part]] * 5, done=False)
        self.says(self._stream_on)

    @property
    def dollars(self):
        return (self.input_tokens * PRICE["input"] + self.output_tokens * PRICE["output"]) / 1e6

    def _reject(self, body, headers):
        return None

    def _stream_on(self, body):
        async def bill():
            await asyncio.sleep(0.004)
            self.output_tokens += 5

        self.input_tokens += 10
        return Raw([bill, self._tokens] * 12_800)


@pytest.mark.parametrize(("api", "part"), TOKENS)
async def test_a_stream_is_closed_once_it_has_passed_its_reservation(api, part):
    with Endless(api, part) as server:
        paused = await run(Agent("a"), "Go.", model=server.model(price=PRICE), budget="$0.004")
        await until(lambda: server.hung_up)
    assert paused.status == "out_of_budget"
    assert 0.003 < server.dollars <= 1.1 * 0.004
    assert any("ignored max_tokens" in warning.text for warning in paused.warnings)


async def test_a_parallel_team_stays_near_its_cap():
    team = Parallel(*(Agent(f"a{number}", max_tokens=400) for number in range(12)))
    with Endless() as server:
        paused = await run(team, "Go.", model=server.model(price=PRICE), budget="$0.01")
        await until(lambda: server.hung_up == len(server.requests))
    assert paused.status == "out_of_budget"
    assert 0.007 < server.dollars <= 1.1 * 0.01


async def test_a_batch_stays_near_its_cap():
    rows = [{"n": number} for number in range(30)]
    with Endless() as server:
        model = server.model(price=PRICE)
        done = await batch(Agent("a", max_tokens=400), rows, task="n", model=model, budget="$0.01")
        await until(lambda: server.hung_up == len(server.requests))
    assert done.needs
    assert 0.007 < server.dollars <= 1.1 * 0.01


async def test_many_short_streams_at_once_stay_near_the_cap():
    rows = [{"n": number} for number in range(60)]
    with Endless() as server:
        model = server.model(price=PRICE)
        await batch(Agent("a", max_tokens=50), rows, task="n", model=model, budget="$0.005", concurrency=50)
        await until(lambda: server.hung_up == len(server.requests))
    assert 0.002 < server.dollars <= 1.1 * 0.005


async def test_a_closed_stream_is_a_cut_reply_and_never_an_answer():
    with Endless() as server, pytest.raises(OutputError):
        await run(Agent("a", max_tokens=20), "Go.", model=server.model(price=PRICE), budget="$1")


@pytest.mark.parametrize("piece_size", [1, 3, 7])
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("An internationalisation of the sea. " * 50, 300),
        ("海是蓝色的因为水吸收红光" * 50, 300),
        ("=" * 30 + "\n" + " " * 600, 8),
    ],
    ids=["English", "Chinese", "layout"],
)
def test_the_count_is_never_over_what_a_tokeniser_would_make(text, tokens, piece_size):
    counted = OutputCount()
    for start in range(0, len(text), piece_size):
        counted.add(text[start : start + piece_size])
    assert 0 < counted.tokens <= tokens


@pytest.mark.parametrize(
    "tokens",
    [
        ["An", " intern", "ational", "isation", " of", " the", " sea", "."],
        ["def", " area", "(self", "):", " return", " self", ".width", "*self", ".height"],
        ["海", "是", "蓝色的", "因为", "水", "吸收"],
    ],
    ids=["English", "code", "Chinese"],
)
def test_a_stream_of_one_token_a_piece_is_counted_exactly(tokens):
    counted = OutputCount()
    for token in tokens * 50:
        counted.add(token)
    assert counted.tokens == len(tokens) * 50


async def test_an_honest_stream_that_fills_its_cap_a_character_at_a_time_is_left_open(server):
    text = " ".join(["extraordinary"] * 50)
    pieces = [events(delta(content=character), done=False) for character in text]
    usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 50}}
    server.says(Raw([*pieces, events(delta("stop"), usage)]))
    done = await run(Agent("a", max_tokens=50), "Go.", model=server.model(price=PRICE), budget="$1")
    assert (done.output, done.warnings) == (text, [])


FOUR = Parallel(*(Agent(name, max_tokens=100) for name in "abcd"))


async def test_an_unknown_servers_first_call_goes_alone_and_later_runs_know_its_excess(server):
    model = server.says(lambda body: Say("ok", usage={"completion_tokens": 2000})).model(price=PRICE)
    assert (await run(FOUR, "Go.", model=model, budget="$0.01")).status == "out_of_budget"
    assert len(server.requests) == 1
    assert (await run(FOUR, "Go.", model=model, budget="$0.005")).status == "out_of_budget"
    assert len(server.requests) == 1


async def test_a_server_that_the_store_knows_is_called_in_parallel(server):
    arrivals = count(1)

    async def answer_when_all_four_have_come(body):
        if next(arrivals) > 1:
            await until(lambda: len(server.requests) == 5)
        return "ok"

    model = server.says(answer_when_all_four_have_come).model(price=PRICE)
    await run(Agent("first"), "Go.", model=model)
    assert (await run(FOUR, "Go.", model=model, budget="$1")).status == "done"


async def test_one_odd_reply_is_forgotten_after_a_week(server, later):
    model = server.says(Say("ok", usage={"completion_tokens": 60_000}), "ok").model(price=PRICE)
    await run(Agent("a"), "Go.", model=model)
    assert (await run(Agent("a"), "Go.", model=model, budget="$0.02")).status == "out_of_budget"
    later(days=8)
    assert (await run(Agent("a"), "Go.", model=model, budget="$0.02")).status == "done"
