import asyncio
import os
import pty
import re
import subprocess
import sys
from contextlib import aclosing

import pytest

from coterie import (
    Agent,
    ConfigError,
    Context,
    Diverged,
    Human,
    ModelError,
    Pipeline,
    TeamError,
    Unfinished,
    load,
    run,
    run_sync,
    stream,
)
from coterie.testing import ScriptedModel, forbid_real_calls
from tests.conftest import ROOT
from tests.support.journals import recorded, until
from tests.support.model_server import Say, prompt

a, b = Agent("a"), Agent("b")


async def test_a_run_counts_what_the_server_served_by_agent(server):
    model = server.says("one two", "three", "four").model(price={"input": 1.0, "output": 4.0})
    done = await run(Pipeline(a, b, a), "Go.", model=model)
    usage = done.usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (3, server.input_tokens, 4)
    assert usage.cost == pytest.approx((server.input_tokens + 16) / 1e6)
    assert {name: used.output_tokens for name, used in done.usage_by_agent.items()} == {"a": 3, "b": 1}


async def test_an_unknown_price_is_not_zero(server):
    assert (await run(a, "Go.", model=server.says("hi").model())).usage.cost is None


async def test_run_sync_works_inside_a_running_loop():
    assert run_sync(a, "Go.", model=ScriptedModel("hi")).output == "hi"
    with pytest.raises(ModelError):
        run_sync(a, "Go.", model=ScriptedModel(ModelError("down")))
    assert type(asyncio.get_running_loop()).__module__.startswith("asyncio")


async def test_stream_gives_typed_events_from_every_depth(server):
    team = Pipeline(Pipeline(a, name="inner"), len)
    events = [event async for event in stream(team, "Go.", model=server.says("one two").model())]
    assert [(event.type, getattr(event, "path", None)) for event in events] == [
        ("run_started", None),
        ("member_started", "pipeline"),
        ("member_started", "pipeline/inner"),
        ("member_started", "pipeline/inner/a"),
        ("text", "pipeline/inner/a/model#1"),
        ("text", "pipeline/inner/a/model#1"),
        ("reply", "pipeline/inner/a/model#1"),
        ("member_ended", "pipeline/inner/a"),
        ("member_ended", "pipeline/inner"),
        ("member_started", "pipeline/len"),
        ("step_started", "pipeline/len/len#1"),
        ("step_ended", "pipeline/len/len#1"),
        ("member_ended", "pipeline/len"),
        ("member_ended", "pipeline"),
        ("run_ended", None),
    ]
    assert events[-1].run.output == 7
    assert recorded() == [event for event in events if event.type != "text"]


async def test_a_failed_stream_ends_with_its_event_and_then_its_error():
    seen = []
    with pytest.raises(ModelError, match="down"):
        async for event in stream(a, "Go.", model=ScriptedModel(ModelError("down"))):
            seen.append(event)
    assert seen[-1].status == "failed"


async def test_closing_a_stream_cancels_the_run(server):
    server.says("one", Say("two", delay=600))
    async with aclosing(stream(Pipeline(a, b), "Go.", model=server.model())) as events:
        async for event in events:
            if event.type == "member_ended":
                break
    assert recorded()[-1].status == "cancelled"


async def test_a_timeout_reaches_nested_work_and_no_call_starts_afterwards(server):
    async def arrived():
        while len(server.requests) < 2:
            await asyncio.sleep(0.005)

    async def workers(ctx: Context, task):
        return await ctx.map(Pipeline(a, b), ["x", "y"])

    async def team(ctx: Context, task):
        work = asyncio.create_task(ctx.run(workers, task))
        await ctx.step(arrived)
        try:
            await asyncio.wait_for(work, 0.01)
        except TimeoutError:
            await ctx.step(until_hung_up)
            return "too slow"

    def until_hung_up():
        until(lambda: server.hung_up == 2)

    done = await run(team, "Go.", model=server.says(lambda body: Say("late", delay=600)).model())
    assert (done.output, len(server.requests)) == ("too slow", 2)


async def test_cancelling_a_run_stops_its_work_and_keeps_what_was_recorded(server):
    server.says("one", Say("lost", delay=600), "two")
    running = asyncio.create_task(run(Pipeline(a, b), "Go.", model=server.model(), id="r"))
    await asyncio.to_thread(until, lambda: len(server.requests) == 2)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    until(lambda: server.hung_up == 1)
    assert recorded()[-1].status == "cancelled"
    assert (await run(Pipeline(a, b), "Go.", id="r")).output == "two"
    assert len(server.requests) == 3


async def test_an_exception_in_team_code_says_where_and_carries_the_work():
    async def broken(ctx: Context, task):
        return {}["key"]

    with pytest.raises(TeamError, match=r"^pipeline/broken: Team code failed: KeyError: 'key'") as caught:
        await run(Pipeline(a, broken), "Go.", model=ScriptedModel("one"), id="r")
    assert isinstance(caught.value.__cause__, KeyError)
    assert caught.value.run.outputs == {"pipeline/a": "one"}
    with pytest.raises(Unfinished, match=r"since it is failed.*id='r'"):
        _ = caught.value.run.output


async def test_the_same_id_returns_a_finished_run_without_a_key_or_a_call(server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "k")
    model = server.says('{"value": [1, 2]}').model(api_key_env="LAB_KEY")
    agent = Agent("a", output=tuple[int, int])
    await run(agent, "Go.", model=model, id="r")
    monkeypatch.delenv("LAB_KEY")
    again = await run(agent, "Go.", model=model, id="r")
    assert (again.output, again.usage.calls, len(server.requests)) == ((1, 2), 1, 1)


async def test_an_id_names_one_task_and_one_team():
    await run(a, "Go.", model=ScriptedModel("hi"), id="r", values={"x": 1})
    before = recorded()
    with pytest.raises(ConfigError, match="already exists, with another task"):
        await run(a, "Stop.", id="r")
    with pytest.raises(ConfigError, match="already exists, with other values"):
        await run(a, "Go.", id="r", values={"x": 2})
    with pytest.raises(Diverged, match=r"\+system: New\."):
        await run(Agent("a", "New."), "Go.", id="r")
    assert recorded() == before


def test_models_rank_agent_then_argument_then_file_then_environment(server, monkeypatch, tmp_path):
    server.says(lambda body: body["model"])
    monkeypatch.setenv("COTERIE_MODEL", "openai-chat:environment")
    (tmp_path / "t.yaml").write_text("model: openai-chat:file\nagents: {a: Hi}", encoding="utf-8")
    argument = "openai-chat:argument"
    assert run_sync(Agent("a", model="openai-chat:own"), "Go.", model=argument).output == "own"
    assert run_sync(load("t.yaml"), "Go.", model=argument).output == "argument"
    assert run_sync(load("t.yaml"), "Go.").output == "file"
    assert run_sync(Pipeline(load("t.yaml"), b), "Go.").outputs == {
        "pipeline/a": "file",
        "pipeline/b": "environment",
        "pipeline": "environment",
    }


def test_a_key_lying_in_the_environment_is_never_spent_unasked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-lying-around")
    with forbid_real_calls(), pytest.raises(ConfigError, match=r"local:HuggingFaceTB/SmolLM2-1\.7B-Instruct"):
        run_sync(a, "Go.")


def test_forbid_real_calls_stops_agents_inside_functions_too(server):
    async def team(ctx: Context, task):
        return await ctx.run(a, task)

    server.says(lambda body: prompt(body))
    with forbid_real_calls(), pytest.raises(ConfigError, match="forbid_real_calls"):
        run_sync(team, "Go.", model=server.model())
    assert server.requests == []
    assert run_sync(team, "Go.", model=server.model()).output == "Go."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modle": "local"}, "no option 'modle'. Did you mean 'model'"),
        ({"model": "opnai-chat:x"}, "Did you mean 'openai-chat'"),
        ({"model": "openai-chat"}, "lacks a name"),
        ({"model": "openai-chat:x"}, "OPENAI_API_KEY is not set"),
        ({"id": "last"}, "not 'last'"),
        ({"values": {"task": "x"}}, "filled in by Coterie"),
        ({"values": {"x": object()}}, "values: cannot be recorded as JSON"),
        ({"history": [{"role": "system", "content": "x"}]}, "belongs in an agent's instructions"),
        ({"store": "mysql://me:secret@db/x"}, "not a URL"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_stored(options, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        run_sync(a, "Go.", **{"model": ScriptedModel()} | options)
    assert list(tmp_path.rglob("*.db")) == []


def test_text_that_utf8_cannot_hold_does_not_break_the_run():
    model = ScriptedModel(lambda request: request.messages[0].text)
    assert run_sync(a, "caf\udce9 \x00", model=model).output == "caf\ufffd \x00"


OFFLINE = """
import sys
watched = "socket.connect", "socket.getaddrinfo", "socket.sendto"
sys.addaudithook(lambda event, args: event in watched and print(event))
import coterie, coterie._cli, coterie.testing
print(coterie.run_sync(coterie.Agent("a"), "Go.", model=coterie.testing.ScriptedModel("hi")).output)
print(sorted({"aiohttp", "numpy", "huggingface_hub", "xllamacpp"} & sys.modules.keys()))
"""


def test_importing_and_running_attempts_no_connection():
    done = subprocess.run([sys.executable, "-c", OFFLINE], capture_output=True, text=True, env=os.environ)
    assert (done.stdout, done.stderr) == ("hi\n[]\n", "")


async def test_the_readmes_first_example_works_inside_a_running_loop(server, monkeypatch):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = re.search(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[1]
    server.says(lambda body: '{"feedback": "", "approved": true}' if "schema" in str(body) else "Words.")
    monkeypatch.setenv("COTERIE_MODEL", "openai-chat:mock")
    unpatched = asyncio.run, asyncio.Task, asyncio.get_running_loop().run_until_complete
    exec(example, {})
    assert recorded()[-1].output == "Words."
    assert (asyncio.run, asyncio.Task, asyncio.get_running_loop().run_until_complete) == unpatched


async def blocking(team, task, **options):
    return run_sync(team, task, **options)


async def streaming(team, task, **options):
    return [event async for event in stream(team, task, **options)][-1].run


@pytest.mark.parametrize("way", [blocking, streaming])
async def test_run_sync_and_stream_take_every_option_of_run(way):
    team = Pipeline(Agent("a", "Speak {language}."), Human("desk"), b)
    model = ScriptedModel(lambda request: "ok")
    common = {"model": model, "store": "s.db"}
    first = {"values": {"language": "Dutch"}, "history": [{"role": "user", "content": "Old."}]}
    [question] = (await way(team, "Go.", id="r", budget="1 call", **first, **common)).questions
    assert (model.requests[0].system, model.requests[0].messages[0].text) == ("Speak Dutch.", "Old.\n\nGo.")
    assert (await way(team, "Go.", id="r", answers={question.id: "Yes."}, **common)).status == "out_of_budget"
    assert (await way(team, "Go.", id="r", budget="9 calls", **common)).output == "ok"
    assert recorded("r", store="s.db")[-1].status == "done"
    assert list((await way(team, "Go.", reuse="r", fork="b", **common)).usage_by_agent) == ["b"]
    assert (await way(b, "Hi.", chat="c", **common)).id == "c.1"


@pytest.mark.parametrize(("options", "status"), [("", "done"), ("answers={}", "waiting")])
def test_run_sync_asks_on_a_terminal_unless_answers_are_given(options, status):
    program = f"import coterie\nprint(coterie.run_sync(coterie.Human('desk'), 'Help.', {options}).status)"
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"Yes?\n")
        done = subprocess.run(
            [sys.executable, "-c", program],
            stdin=terminal,
            stderr=terminal,
            stdout=subprocess.PIPE,
            text=True,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert done.stdout == f"{status}\n"
