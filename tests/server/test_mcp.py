import os
import signal
import subprocess
import sys
from pathlib import Path

import mcp
import pytest

from coterie import MCP, run
from tests.server.clients import COMPLETIONS, chat, content_of, mcp_transport


@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("http", "legacy"), ("stdio", "auto")])
async def test_the_mcp_client_calls_each_team_as_a_tool(serve, teams, transport, mode, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    calls = [
        ("duo", {"task": "x"}),
        ("add", {"task": [1, 2]}),
        ("asking", {"task": "x"}),
        ("duo", {}),
        ("no", {}),
    ]
    with Path("errors").open("w", encoding="utf-8") as errors:
        if transport == "http":
            target = mcp_transport(serve())
        else:
            arguments = ["-m", "coterie", "serve", *teams, "--stdio"]
            command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
            target = mcp.stdio_client(command, errlog=errors)
        async with mcp.Client(target, mode=mode) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            results = [await client.call_tool(name, arguments) for name, arguments in calls]

    assert tools["add"].description == "Adds numbers."
    assert tools["add"].input_schema["properties"]["task"]["type"] == "array"
    assert [result.is_error for result in results] == [False, False, True, True, True]
    assert [result.content[0].text for result in results[:2]] == ["x!!", "3"]


def test_ctrl_c_ends_stdio_though_its_input_is_open(teams):
    command = [sys.executable, "-m", "coterie", "serve", "add.py:add", "--stdio"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        process.stdin.flush()
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


async def test_teams_whose_names_become_alike_are_still_two_tools(listening, teams):
    for name in ("tax desk", "tax_desk"):
        text = f"model: openai-chat:mock\nagents: {{a: {{prompt: '{name}'}}}}"
        Path(f"{name}.yaml").write_text(text, encoding="utf-8")
    served = listening("serve", "tax desk.yaml", "tax_desk.yaml")
    async with mcp.Client(mcp_transport(served)) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, {"task": "x"}) for name in names]
    assert names[1] == "tax_desk"
    assert [result.content[0].text for result in results] == ["tax desk!", "tax_desk!"]


async def test_the_user_reaches_the_team_from_an_mcp_client_and_as_a_safety_identifier(listening, teams):
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: {prompt: '{user}'}}", encoding="utf-8")
    served = listening("serve", "t.yaml")
    async with mcp.Client(mcp_transport(served)) as client:
        named = await client.call_tool("t", {"task": "x"}, meta={"user": "ann"})
        numbered = await client.call_tool("t", {"task": "x"}, meta={"user": 7})
    assert named.content[0].text == "ann!"
    assert numbered.is_error
    assert content_of(served.http.post(COMPLETIONS, json=chat("x", "t", safety_identifier="bob"))) == "bob!"


async def test_a_teams_question_reaches_a_client_over_http_or_under_the_older_protocol(serve, teams):
    async def answer(context, params):
        assert params.message == "How many?"
        return mcp.types.ElicitResult(action="accept", content={"answer": 41})

    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "coterie", "serve", *teams, "--stdio"], env=dict(os.environ)
    )
    for transport, mode in ((mcp_transport(serve()), "auto"), (command, "legacy")):
        async with mcp.Client(transport, mode=mode, elicitation_callback=answer) as client:
            assert (await client.call_tool("asking", {"task": "Count."})).content[0].text == "42"


async def test_one_team_answers_anothers_question_without_starting_it_twice(serve, coterie):
    served = serve()
    asking = MCP(url=f"{served.url}/mcp", headers=served.headers).tool("asking")

    async def team(ctx, task):
        return await ctx.step(asking, task=task)

    waiting = await run(team, "Count.", answers={}, store="own.db")
    answers = {waiting.questions[0].id: "41"}
    assert (await run(team, "Count.", id=waiting.id, answers=answers, store="own.db")).output == "42"
    assert coterie("runs").stdout.count("served-") == 1
