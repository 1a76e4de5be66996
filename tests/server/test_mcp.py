import os
import signal
import subprocess
import sys
from pathlib import Path

import mcp
import pytest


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
            target = f"{serve().url}/mcp"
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
