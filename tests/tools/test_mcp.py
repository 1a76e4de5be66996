"""`MCP`, against a real server over stdio and HTTP."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import MCP, Agent, ConfigError, Context, StepError, load, replay, run, tool
from coterie.testing import ScriptedModel, call
from tests.conftest import ROOT
from tests.support.journals import cut_copy, recorded

COMMAND = [sys.executable, str(ROOT / "tests" / "mcp_server.py")]


def started_pids():
    """Return the id of each server process, which writes it to a file when it starts."""
    return [int(pid) for pid in Path("started").read_text(encoding="utf-8").split()]


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def results(model):
    return [result.text for message in model.requests[-1].messages for result in message.results]


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        number = listening.fileno()
        with subprocess.Popen([*COMMAND, str(number)], pass_fds=[number]) as process:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
            process.kill()


async def test_an_agent_uses_every_page_of_tools_on_one_process_and_a_replay_needs_none(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "t0ken-of-the-shop")
    monkeypatch.setenv("OTHER", "private")
    agent = Agent("a", tools=MCP(COMMAND, sensitive=False, env="SHOP_TOKEN"), must_call="shop.stock")
    acts = [call("act", how=how) for how in ("fail", "draw", "SHOP_TOKEN", "OTHER")]
    model = ScriptedModel(
        [call("add", a=2, b=3), call("shop_stock", item="tea"), *acts, call("add", a="x")], "Done."
    )
    done = await run(agent, "x", model=model)
    offered = model.requests[0].tools
    assert [schema.name for schema in offered] == ["add", "shop_stock", "act"]
    assert (offered[0].description, offered[0].parameters["required"]) == ("Add two numbers.", ["a", "b"])
    five, stock, failed, drawn, token, other, invalid = results(model)
    assert (five, stock, token, other) == ("5", "There are 4071 of tea in stock.", "[key]", "unset")
    assert "out of paper" in failed
    assert "integer" in invalid
    assert drawn == "[image left out: it is not text]"
    assert (await replay(agent, done.id)).output == "Done."
    [pid] = started_pids()
    assert is_gone(pid)


async def test_its_tools_are_untrusted_and_sensitive_until_the_team_says_otherwise():
    Path("team.yaml").write_text(
        f"agents:\n  a:\n    tools:\n      - mcp: {{command: {json.dumps(COMMAND)}, allow: [add]}}",
        encoding="utf-8",
    )
    model = ScriptedModel(call("act", how="die"), call("add", a=1, b=1), call("add", a=2, b=2), "Done.")
    waiting = await run(load("team.yaml"), "x", model=model, id="r")
    assert waiting.questions[0].show == {"a": 2, "b": 2}
    assert results(model)[1] == "2"
    assert results(model)[0] == "There is no tool called 'act'. The tools are: add."
    await run(load("team.yaml"), "x", model=model, id="r", answers={waiting.questions[0].id: "yes"})
    assert results(model)[2] == "4"


async def test_a_server_that_hangs_or_dies_in_a_call_fails_that_call_alone():
    server = MCP(COMMAND, untrusted=False)

    async def team(ctx: Context, task):
        errors = []
        await ctx.step(server.tool("add"), a=0, b=0)
        for how, limit in (("hang", 0.2), ("die", 60), ("block", 10)):
            with pytest.raises(StepError) as raised:
                await ctx.step(tool(server.tool("act"), timeout=limit), how=how)
            errors.append(raised.value.message)
        return errors, await ctx.step(server.tool("add"), a=1, b=2)

    (hung, died, _), three = (await run(team, "x")).output
    assert (hung, three) == ("TimeoutError: no result within 0.2 s", "3")
    assert "mcp_server.py went away before it answered" in died
    assert [step.unsure for step in recorded("last", "step_ended")] == [False, True, True, True, False]
    assert [is_gone(pid) for pid in started_pids()] == [True, True, True]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": "no-such-program --flag"}, "no-such-program could not be started: No such file"),
        (
            {"command": [sys.executable, "-c", "exit('bad licence')"]},
            "could not be started.*It last wrote: bad licence",
        ),
        (
            {"command": [sys.executable, "-c", "import time; time.sleep(99)"], "timeout": 0.5},
            r"tools within 0\.5 s",
        ),
        ({"command": COMMAND, "env": ["NOT_SET"]}, "NOT_SET is not set"),
        ({"command": COMMAND, "sensitive": ["ad"]}, "sensitive: .* has no tool 'ad'. Did you mean 'add'"),
    ],
)
async def test_a_server_that_cannot_be_used_fails_the_run_before_any_call_and_it_resumes(fields, message):
    model = ScriptedModel("Done.")
    with pytest.raises(StepError, match=message):
        await run(Agent("a", tools=[MCP(**fields)]), "x", model=model, id="r")
    assert model.requests == []
    if "timeout" in fields:
        assert (await run(Agent("a", tools=[MCP(COMMAND)]), "x", model=model, id="r")).output == "Done."


async def test_a_server_over_http_gets_its_token_and_the_store_does_not(url, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cret-t0ken")
    model = ScriptedModel(call("my_add", a=2, b=3), "Done.")
    await run(Agent("a", tools=[MCP(url=url, api_key_env="SHOP_TOKEN", prefix="my_")]), "x", model=model)
    assert results(model) == ["5"]
    with pytest.raises(StepError, match=f"{url} could not be reached"):
        await run(Agent("a", tools=[MCP(url=url)]), "x", model=model)
    assert b"s3cret" not in Path(".coterie/runs.db").read_bytes()


async def test_an_address_where_nothing_listens_fails_the_run():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = MCP(url=f"http://127.0.0.1:{unused.getsockname()[1]}/mcp")
        with pytest.raises(StepError, match="could not be reached"):
            await run(Agent("a", tools=[server]), "x", model=ScriptedModel())


async def test_a_cancelled_run_ends_its_server():
    model = ScriptedModel(call("act", how="hang"))
    running = asyncio.create_task(run(Agent("a", tools=[MCP(COMMAND)]), "x", model=model))
    while not model.requests:
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    assert is_gone(started_pids()[0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "either a command or a url"),
        ({"command": "https://example.org/mcp"}, "Give it as `url`"),
        ({"url": "example.org"}, "url"),
        ({"command": "x", "env": ["KEY=sk-123"]}, "names of environment variables, not values"),
    ],
)
def test_a_mistake_is_named(fields, message):
    with pytest.raises(ConfigError, match=message) as raised:
        MCP(**fields)
    assert "sk-123" not in str(raised.value)


@pytest.mark.model
@pytest.mark.timeout(1800)
async def test_an_agent_on_the_embedded_model_uses_a_real_server():
    server = MCP(COMMAND, allow="shop.stock", sensitive=False)
    agent = Agent(
        "clerk", "Use the tool.", tools=[server], must_call="shop.stock", settings={"temperature": 0}
    )
    done = await run(agent, "How much tea is in stock?", model="local")
    assert "4071" in done.output.replace(",", "")


async def test_a_misspelt_name_is_an_error_in_team_code_too():
    async def team(ctx: Context, task):
        await ctx.step(MCP(COMMAND, sensitive="shop_stock").tool("shop.stock"), item="tea")

    with pytest.raises(StepError, match=r"sensitive: .* has no tool 'shop_stock'"):
        await run(team, "x")


def test_a_command_keeps_its_backslashes():
    assert MCP(r'python "my tools\srv.py" a\b #1').command == ("python", r"my tools\srv.py", r"a\b", "#1")


async def test_a_server_starts_in_its_folder_and_a_long_result_is_cut():
    Path("shop").mkdir()
    model = ScriptedModel(call("shop_stock", item="tea"), "Done.")
    await run(Agent("a", tools=[MCP(COMMAND, cwd="shop", max_chars=14)]), "x", model=model)
    assert Path("shop/started").exists()
    assert not Path("started").exists()
    assert results(model)[0].startswith("There are 4071\n[Cut")


@pytest.mark.parametrize(
    ("fields", "ran"),
    [
        ({"approval": True}, 0),
        ({"approval": ["shop.stock"], "untrusted": False}, 1),
        ({"untrusted": ["shop.stock"]}, 2),
        ({"sensitive": ["add"]}, 2),
        ({"sensitive": False}, 3),
    ],
    ids=str,
)
async def test_a_guard_holds_for_all_of_its_tools_for_none_or_for_those_that_it_lists(fields, ran):
    model = ScriptedModel(
        call("add", a=1, b=1), call("shop_stock", item="tea"), call("add", a=2, b=2), "Done."
    )
    done = await run(Agent("a", tools=[MCP(COMMAND, **fields)]), "x", model=model)
    assert len(results(model)) == ran
    expected_questions = [] if ran == 3 else ["approval"]
    assert [question.kind for question in done.questions] == expected_questions


@pytest.mark.parametrize(("idempotent", "asked"), [(False, ["repeat"]), (["add"], [])])
async def test_a_lost_call_is_made_again_unasked_only_if_it_is_idempotent(idempotent, asked):
    async def team(ctx: Context, task):
        return await ctx.step(MCP(COMMAND, untrusted=False, idempotent=idempotent).tool("add"), a=1, b=2)

    await run(team, "x", id="r", store="whole.db")
    rows = [event.type for event in recorded("r", store="whole.db")].index("step_started") + 1
    resumed = await run(team, "x", id="r", store=cut_copy("whole.db", "cut.db", rows))
    assert [question.kind for question in resumed.questions] == asked
    assert resumed.outputs.get("team") == (None if asked else "3")


async def test_its_timeout_bounds_each_call_too():
    async def team(ctx: Context, task):
        await ctx.step(MCP(COMMAND, timeout=0.05).tool("act"), how="hang")

    with pytest.raises(StepError, match=r"no result within 0\.05 s"):
        await run(team, "x")


@pytest.mark.parametrize(
    "fields", [{"env": ["X"]}, {"cwd": "."}, {"url": None, "command": "x", "api_key_env": "X"}]
)
def test_a_field_of_the_other_transport_is_refused(fields):
    with pytest.raises(ConfigError, match="env and cwd serve a command, and api_key_env and headers"):
        MCP(**{"url": "http://127.0.0.1:1/"} | fields)
