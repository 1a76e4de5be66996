"""Reading a response, however it is split and however long it goes on."""

import asyncio
import random
from itertools import pairwise

import pytest

from coterie import Agent, ModelError, run, stream
from coterie._providers.transport.stream import SseParser
from tests.support.model_server import Raw, delta, events

agent = Agent("a")


def test_events_read_the_same_however_the_bytes_are_split():
    body = "data: 1\r\n\r\n: note\n\nevent: x\ndata:é😀\ndata: more\n\ndata: [DONE]\n\n".encode()
    rng = random.Random(1)
    for _ in range(300):
        cuts = [0, *sorted(rng.sample(range(1, len(body)), rng.randrange(len(body)))), len(body)]
        parser = SseParser()
        read = [data for start, end in pairwise(cuts) for data in parser.feed(body[start:end])]
        assert read == [b"1", "é😀\nmore".encode(), b"[DONE]"]


async def test_half_an_emoji_in_each_of_two_chunks_is_joined(server):
    server.says(Raw(events(delta(content="\ud83d"), delta("stop", content="\ude00"))))
    assert [event async for event in stream(agent, "Go.", model=server.model())][-1].output == "😀"


@pytest.mark.parametrize("keepalive", ["", ": still here\n\n", 'data: {"type": "ping"}\n\n'])
async def test_a_server_that_says_nothing_times_out(server, keepalive):
    server.says(lambda body: Raw([keepalive, lambda: asyncio.sleep(0.01)] * 60_000))
    with pytest.raises(ModelError, match=r"sent nothing of a reply for 0\.05 s\. Gave up after 3"):
        await run(agent, "Go.", model=server.model(idle_timeout=0.05))


@pytest.mark.parametrize(
    "piece", [events(delta(content="x" * 9000), done=False), "x" * 9000, "{" * 9000], ids=range(3)
)
async def test_an_endless_response_is_cut_off(server, piece):
    with pytest.raises(ModelError, match=r"openai-chat:mock at .* sent over 1 MiB without ending"):
        await run(Agent("a", max_tokens=10), "Go.", model=server.says(Raw([piece] * 10**6)).model())
