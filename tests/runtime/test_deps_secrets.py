"""No secret from a run's deps is stored, sent to a model, traced, logged or raised."""

import asyncio
import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from traceback import format_exception

import pytest
from aiohttp import web
from pydantic import SecretStr

from coterie import (
    Agent,
    Context,
    CoterieError,
    Memory,
    Model,
    Pipeline,
    Runner,
    ToolContext,
    replay,
    run,
    run_sync,
    stream,
    tool,
)
from coterie._runtime.otel import tracer_provider
from coterie._store import InboxMessage, open_store
from coterie._trace.data import run_data
from coterie._trace.log import log_lines
from coterie._trace.markdown import markdown_lines
from coterie._trace.page import RunPage
from coterie._trace.surroundings import read_surroundings
from coterie.testing import ScriptedModel, call
from tests.runtime.test_otel import spans  # noqa: F401
from tests.support.model_server import Raw, Say, Server, delta, events

# Nothing about these says that they are secrets, but that they are in deps.
TOKEN = "marmalade-zeppelin"
NEW_TOKEN = "walrus-harmonica"


@dataclass
class Deps:
    token: SecretStr


def deps(token=TOKEN):
    return Deps(SecretStr(token))


def token_of(call):
    return call.deps.token.get_secret_value()


@pytest.fixture
def stored(request):
    """A function that returns every byte of the store: its files with their log, or a dump of its tables."""

    def read():
        if request.config.getoption("--postgres"):
            url = request.getfixturevalue("_postgres").direct_url
            dump = subprocess.check_output(["pg_dump", url]).decode()
            return dump + " ".join(map(decoded_bytea, dump.split()))
        return "".join(
            path.read_bytes().decode("latin-1") for path in Path(".coterie").rglob("*") if path.is_file()
        )

    return read


def decoded_bytea(word):
    return bytes.fromhex(word[3:]).decode("latin-1") if word.startswith("\\\\x") else ""


async def traces():
    """Return every view of every run. Unlike the store's bytes, these show a value that is compressed."""
    views = []
    async with open_store(None) as store:
        for each in await store.list_runs(limit=100):
            recorded = await store.read(each.id)
            views += [*markdown_lines(recorded, each.status), *log_lines(recorded, each.status)]
            page = RunPage(recorded, await read_surroundings(store, recorded, each.status))
            views += [page.render(), str(run_data(recorded)), repr(recorded)]
    return "\n".join(views)


def assert_hidden(*texts):
    for text in texts:
        assert "[key]" in text
        assert TOKEN not in text
        assert NEW_TOKEN not in text


class WithEmbeddings(Server):
    def __init__(self):
        super().__init__()
        self.embedded = []
        self.other_routes = [web.post("/v1/embeddings", self._embed)]

    async def _embed(self, request):
        texts = (await request.json())["input"]
        self.embedded += texts
        return web.json_response({"data": [{"embedding": [1, len(text)]} for text in texts]})


@pytest.fixture
def flush_spans(spans, monkeypatch):  # noqa: F811
    """The process keeps its exporter, which must be this test's own."""
    monkeypatch.setenv("COTERIE_OTEL", "content")
    tracer_provider.cache_clear()
    yield lambda: tracer_provider().force_flush()
    tracer_provider().shutdown()
    tracer_provider.cache_clear()


async def test_a_token_leaves_by_no_way_out_of_a_run(stored, spans, flush_spans, monkeypatch, caplog):  # noqa: F811
    def look(call: ToolContext[Deps]) -> dict:
        call.state[f"seen {token_of(call)}"] = {"with": token_of(call)}
        call.state.get(f"absent {token_of(call)}")
        call.carry([token_of(call)])
        Path(f"{token_of(call)}.txt").write_text("Cached.", encoding="utf-8")
        return {"headers": {"X-Shop": token_of(call)}}

    def fail(call: ToolContext[Deps]):
        raise OSError(f"401 for {token_of(call)!r}") from ValueError(token_of(call))

    async def refresh(call: ToolContext[Deps]) -> str:
        call.deps.token = SecretStr(NEW_TOKEN)
        await memory.remember(f"Was {TOKEN}, and is {NEW_TOKEN}.")
        return f"Was {TOKEN}, and is {NEW_TOKEN}."

    async def team(ctx: Context, task: str) -> str:
        await ctx.run(Agent("clerk", f"Never say {TOKEN}.", tools=[look, fail, refresh]), task)
        ctx.note(f"Used {TOKEN}.", data=TOKEN)
        ctx.state["team"] = TOKEN
        ctx.carry(TOKEN)
        await ctx.ask(f"Is {TOKEN} right?", show=TOKEN)
        return f"Done with {TOKEN}."

    with WithEmbeddings() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        server.says(Say(calls=[("look", {}), ("fail", {})]), Say(calls=[("refresh", {})]), f"I saw {TOKEN}.")
        memory = Memory(embeddings=Model(api="openai-chat", name="embedder", base_url=server.url))
        observed = []
        async with Runner(model=server.model(), on_event=observed.append) as runner:
            waiting = await runner.run(
                team, f"Use {TOKEN}.", values={"hint": TOKEN}, tags={"session": TOKEN}, deps=deps()
            )
            [question] = waiting.questions
            done = await runner.resume(team, waiting.id, answers={question.id: TOKEN}, deps=deps())
            assert_hidden(stored())  # SQLite's log is still there.

    assert done.output == "Done with [key]."
    assert_hidden(stored(), await traces(), json.dumps(server.requests), str(server.embedded))
    assert_hidden(repr(observed), repr(question))
    flush_spans()
    assert_hidden(str(spans))
    assert TOKEN not in caplog.text
    assert NEW_TOKEN not in caplog.text


def refreshes_and_raises(call: ToolContext[Deps], task: str):
    call.deps.token = SecretStr(NEW_TOKEN)
    raise OSError(f"{TOKEN} has expired, and so has {NEW_TOKEN}") from KeyError(NEW_TOKEN)


async def raises_in_team_code(ctx: Context, task: str):
    try:
        int(TOKEN)
    except ValueError as error:
        raise OSError(2, "No such file", TOKEN) from error


@pytest.mark.parametrize("team", [refreshes_and_raises, raises_in_team_code])
async def test_the_error_of_a_failed_run_shows_no_token_nor_do_its_causes(team, stored):
    with pytest.raises(CoterieError) as caught:
        await run(team, "Go.", deps=deps())
    printed = "".join(format_exception(caught.value))
    assert_hidden(printed, repr(caught.value), caught.value.run.error, stored(), await traces())


async def test_a_token_that_a_model_streams_in_pieces_is_not_shown(server):
    pieces = ["It is ", TOKEN[:4], TOKEN[4:9], TOKEN[9:], " or marma"]
    server.says(Raw(events(*(delta(content=piece) for piece in pieces), delta("stop"))))
    shown = ""
    async for event in stream(Agent("a"), "Go.", model=server.model(), deps=deps()):
        if event.type == "text":
            shown += event.text
    assert shown == "It is [key] or marma"


async def test_an_answer_that_comes_through_the_inbox_is_recorded_without_the_token():
    async def team(ctx: Context, task: str):
        answer, _ = await asyncio.gather(ctx.ask("Which?"), ctx.step(answer_from_outside))
        return answer

    async def answer_from_outside():
        async with open_store(None) as store:
            while not (asked := [each for each in await store.read("r") if each.type == "question"]):
                await asyncio.sleep(0.01)
            # It is written as another process would write it, which does not know the run's deps.
            await store.add_to_inbox("r", InboxMessage(time.time(), asked[0].id, TOKEN))
            while not any(each.type == "answer" for each in await store.read("r")):
                await asyncio.sleep(0.01)

    assert (await run(team, "Go.", id="r", deps=deps())).output == "[key]"
    assert_hidden(await traces())


async def test_a_run_that_a_step_starts_hides_its_callers_token_too(stored):
    model = ScriptedModel("Done.", "Done.")

    async def delegate(call: ToolContext[Deps], task: str) -> str:
        call.deps.token = SecretStr(NEW_TOKEN)
        inner = await run(Agent("inner"), f"Use {TOKEN} or {NEW_TOKEN}.", model=model)
        return inner.output

    def delegate_in_thread(call: ToolContext[Deps], task: str) -> str:
        return run_sync(Agent("inner"), f"Use {token_of(call)}.", model=model).output

    await run(Pipeline(delegate, delegate_in_thread, keep_task=True), "Go.", deps=deps())
    first, second = (request.messages[0].text for request in model.requests)
    assert_hidden(first, second, stored(), await traces())


async def test_one_customers_secret_does_not_touch_the_text_of_another_at_the_same_time():
    both_running = asyncio.Barrier(2)

    async def echo(task: str) -> str:
        await both_running.wait()
        return "red or blue"

    async with Runner() as runner:
        red, blue = await asyncio.gather(
            *(runner.run(echo, "Go.", deps=deps(word)) for word in ("red", "blue"))
        )
        later = await runner.run(str.lower, "RED or BLUE")
    assert (red.output, blue.output, later.output) == ("[key] or blue", "red or [key]", "red or blue")


async def test_a_token_from_make_deps_is_hidden_in_the_task_too(stored):
    def use(call: ToolContext[Deps], task: str) -> str:
        return token_of(call)

    async with Runner(make_deps=lambda summary: deps()) as runner:
        await runner.run(use, f"Use {TOKEN}.")
    assert_hidden(stored(), await traces())


async def test_a_run_goes_on_with_a_refreshed_token_and_is_read_with_none():
    used = []

    @tool(approval=lambda dollars: dollars > 100)
    def refund(call: ToolContext[Deps], dollars: int) -> str:
        used.append(token_of(call))
        return f"Refunded with {token_of(call)}."

    async def sign(ctx: Context, text: str) -> str:
        return f"{text} {token}"

    token = "tok-7f3a9c1e5b"
    team = Pipeline(Agent("clerk", tools=[refund]), sign)
    model = ScriptedModel(call("refund", dollars=5), call("refund", dollars=500), "Done.")
    options = {"id": "r", "model": model}
    task = f"Use {token}."
    [question] = (await run(team, task, deps=deps(token), **options)).questions
    refreshed = deps(NEW_TOKEN)
    assert (await run(team, task, deps=refreshed, **options)).questions == [question]
    refreshed.earlier = SecretStr(token)
    done = await run(team, task, answers={question.id: True}, deps=refreshed, **options)

    assert done.output == "Done. [key]"
    assert used == [token, NEW_TOKEN]
    assert (await run(team, task, **options)).status == "done"
    assert (await replay(team, "r")).status == "done"
    assert len(model.requests) == 3
