"""Real responses of many providers, and seeded damage done to them."""

import json
import random
from contextlib import ExitStack
from itertools import pairwise
from types import SimpleNamespace

import pytest

from coterie import Agent, ModelError, ModelRefused, OutputError, run, tool
from coterie._providers.formats import FORMATS
from coterie._providers.formats.wire_format import TargetModel
from coterie._providers.remote import RemoteProvider
from coterie._providers.transport.http import ConnectionPool
from coterie._providers.transport.stream import read_events
from coterie._types.messages import Message
from coterie._types.provider import Request
from coterie._types.vendors import COMPATIBLE
from tests.support.model_server import Raw, Server
from tests.support.vendors import Chat, Messages, Responses

REQUEST = Request("a", "", (Message("user", ("Hi.",)),), max_tokens=4096)
# Where the vendors' SDKs, whose reading each file records, leave tokens uncounted or miss a refusal.
CORRECTIONS = {
    "gemini-tool-empty-id": {"output_tokens": 12 + 62},
    "anthropic-stream-compaction": {"input_tokens": 181 + 55196, "output_tokens": 8 + 83},
    "openai-chat-stream-refusal": {"stop": "refusal"},
}


@pytest.fixture(scope="module")
def recordings(data):
    return {
        path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(data.glob("wire/*.json"))
    }


class LenientServer(Server):
    """Listens where a vendor's mock does, and accepts any request."""

    def __init__(self, mock):
        self.api = mock.api
        self.route = mock.route
        super().__init__()

    def _reject(self, body, headers):
        return None


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield {mock.api: stack.enter_context(LenientServer(mock)) for mock in (Chat, Responses, Messages)}


def pieces(body, rng, most):
    """Split a body at fewer than `most` random places."""
    cuts = []
    if body:
        count = min(rng.randrange(most), len(body) - 1)
        cuts = sorted(rng.sample(range(1, len(body)), count))
    return [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]


def check(name, recording, outcome):
    """Assert that an error, or a reply and its usage, is what the recording expects."""
    expect = recording["expect"] | CORRECTIONS.get(name, {})
    if expect.get("error"):
        assert type(outcome) is ModelError, name
        assert "not a model's reply" not in str(outcome), name
        return
    if expect["stop"] == "refusal":
        assert isinstance(outcome, ModelRefused), name
        usage = outcome.usage
    else:
        reply, usage = outcome
        assert reply.message.text == expect["text"], name
        assert reply.cut == (expect["stop"] in ("length", "max_tokens")), name
        if not reply.cut:
            calls = [
                {"name": call.name, "arguments": json.loads(call.arguments)} for call in reply.message.calls
            ]
            assert calls == expect["tool_calls"], name
        assert all(call.id for call in reply.message.calls), name
    counted = (usage.input_tokens, usage.output_tokens) if usage else (0, 0)
    assert counted == (expect["input_tokens"], expect["output_tokens"]), name


async def test_every_recording_reads_right_through_a_socket(recordings, servers):
    rng = random.Random(1)
    connections = ConnectionPool()
    assert len(recordings) >= 63
    for name, recording in recordings.items():
        server = servers[recording["api"]]
        server.says(
            Raw(pieces(recording["body"].encode(), rng, 30), recording["status"], recording["headers"])
        )
        try:
            outcome = await RemoteProvider(server.model(), connections).reply(REQUEST, lambda text: None)
        except ModelError as error:
            outcome = error
        check(name, recording, outcome)
    await connections.close()


async def parse(api, chunks):
    """Return what the client makes of exactly these chunks, which a socket would merge."""
    remaining = iter([*filter(None, chunks), b""])

    async def readany():
        return next(remaining)

    wire = FORMATS[api](TargetModel("m", "m", COMPATIBLE), REQUEST, lambda text: None)
    content = SimpleNamespace(readany=readany, total_bytes=0)
    try:
        end_was_marked = await read_events(content, wire.read_event, max_bytes=10**9, idle_timeout=60)
        return wire.finish(end_was_marked), wire.usage
    except ModelError as error:
        return error


def answered(recordings):
    """Yield the name, the recording and the body of each response whose status is 200."""
    for name, recording in recordings.items():
        if recording["status"] == 200:
            yield name, recording, recording["body"].encode()


async def test_a_recording_reads_the_same_however_its_bytes_are_split_or_its_lines_end(recordings):
    rng = random.Random(2)
    for name, recording, body in answered(recordings):
        splits = [[body], [bytes([byte]) for byte in body], *(pieces(body, rng, 200) for _ in range(5))]
        splits += [
            pieces(b"\xef\xbb\xbf" + body.replace(b"\n", ending), rng, 200) for ending in (b"\r\n", b"\r")
        ]
        for chunks in splits:
            check(name, recording, await parse(recording["api"], chunks))


async def test_a_recording_that_is_cut_anywhere_is_retried_or_whole(recordings):
    rng = random.Random(3)
    for name, recording, body in answered(recordings):
        whole = await parse(recording["api"], [body])
        ends = [index for index in range(len(body)) if body[index - 2 : index] == b"\n\n"]
        for end in [*ends[-12:], *rng.sample(range(len(body)), 25)]:
            outcome = await parse(recording["api"], [body[:end]])
            if isinstance(outcome, ModelError):
                assert outcome.retryable or isinstance(whole, ModelError), (name, end)
            elif not isinstance(whole, ModelError):
                assert outcome[0] == whole[0], (name, end)


def damage(value, rng):
    """Return a JSON value with one random part of it replaced by something unexpected."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = damage(value[key], rng)
        return value
    return rng.choice([None, -1, 1e308, True, "", "x", "\ud83d", [], [None], [[]], {}, {"type": {}}])


async def test_a_damaged_recording_gives_a_reply_or_a_model_error_and_nothing_else(recordings):
    rng = random.Random(4)
    for name, recording, body in answered(recordings):
        for _ in range(60):
            lines = body.split(b"\n") if body[:1] != b"{" else [body]
            events = [index for index, line in enumerate(lines) if line.startswith((b"data: {", b"{"))]
            index = rng.choice(events[-3:] if rng.random() < 0.5 else events)
            prefix, brace, rest = lines[index].partition(b"{")
            lines[index] = prefix + json.dumps(damage(json.loads(brace + rest), rng)).encode()
            outcome = await parse(recording["api"], [b"\n".join(lines)])
            if not isinstance(outcome, ModelError):
                assert outcome[0].message.text.encode().decode() == outcome[0].message.text, name
                assert outcome[1] is None or 0 <= outcome[1].output_tokens <= outcome[1].input_tokens + 2**40


async def test_agents_drop_inline_reasoning_and_never_run_a_cut_call(recordings, servers):
    ran = []

    async def ask(name):
        recording = recordings[name]
        server = servers[recording["api"]].says(Raw(recording["body"], headers=recording["headers"]))
        tools = [tool(lambda **rest: ran.append(1), name="make_file")]
        return await run(Agent("a", tools=tools, on_length="keep"), "Hi.", model=server.model())

    assert "think>" not in (await ask("groq-think-tags")).output
    for name in ("huggingface-length-open-think", "anthropic-stream-length-cut-tool"):
        with pytest.raises(OutputError, match="cut"):
            await ask(name)
    assert ran == []


@pytest.mark.parametrize(
    ("name", "echoed"),
    [
        ("deepseek-reasoning-tool", '"reasoning_content": "The user wants to play'),
        ("gemini-tool-empty-id", '"thought_signature": "AVSoXO4A'),
        ("anthropic-thinking-tool", '"signature": "'),
        ("openai-responses-stream-commentary-tool", '"phase": "commentary"'),
        ("openai-responses-stream-reasoning-tool", '"encrypted_content": "'),
        ("deepseek-responses-stream-reasoning-tool", '"reasoning_text"'),
    ],
)
async def test_recorded_reasoning_goes_back_with_the_tools_result(recordings, servers, name, echoed):
    recording = recordings[name]
    server = servers[recording["api"]].says(Raw(recording["body"]), Raw("Enough.", 400))
    with pytest.raises(ModelError, match="Enough"):
        await run(Agent("a", tools=[len]), "Hi.", model=server.model())
    assert echoed in json.dumps(server.requests[1])
