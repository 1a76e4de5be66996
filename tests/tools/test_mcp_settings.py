"""An MCP server's settings from Python, team files and clients' own files, its resources and questions."""

import json
import sys
from functools import partial
from pathlib import Path

import mcp
import pytest

from coterie import MCP, Agent, ConfigError, StepError, load, replay, run
from coterie._tools import mcp_transport
from coterie.testing import ScriptedModel, call

SCRIPT = str(Path(__file__).with_name("asking_server.py"))
TOKEN = "tok-81c7e2a9d4f6b3051e"


def stored_bytes():
    return b"".join(path.read_bytes() for path in Path(".coterie").rglob("*") if path.is_file())


async def settings_of(team):
    model = ScriptedModel(call("settings"), lambda request: request.messages[-1].results[0].text)
    output = (await run(team, "Look.", model=model)).output
    assert TOKEN.encode() not in stored_bytes()
    return output


@pytest.mark.parametrize(
    ("path", "section", "token", "encoding"),
    [
        ("shop/claude_desktop_config.json", "mcpServers", TOKEN, "utf-8-sig"),
        ("shop/.cursor/mcp.json", "mcpServers", "${env:SHOP_KEY}", "utf-8"),
        ("shop/.vscode/mcp.json", "servers", "${input:shop-key}", "utf-16"),
    ],
)
async def test_each_clients_file_starts_its_server(monkeypatch, path, section, token, encoding):
    monkeypatch.setenv("SHOP_KEY", TOKEN)
    entry = {"type": "stdio", "command": sys.executable, "args": [SCRIPT, "${workspaceFolderBasename}", 7]}
    servers = {"post": entry | {"env": {"SHOP": "north", "SHOP_TOKEN": token}}, "other": {"url": "x"}}
    Path(path).parent.mkdir(parents=True)
    Path(path).write_text(f'// Mine.\r\n{{"{section}": {json.dumps(servers)},\r\n}}', encoding=encoding)
    Path("team.yaml").write_text(
        f"agents: {{clerk: {{tools: [{{mcp: {{config: {path}, server: post}}}}]}}}}", encoding="utf-8"
    )
    assert await settings_of(load("team.yaml")) == f"['shop', '7'] north {len(TOKEN)} shop"


@pytest.mark.parametrize(
    ("text", "server", "message"),
    [
        ('{"servers": {"post": {"command": "x"}}}', "pots", "no server 'pots'.*post"),
        ('{"servers": {"a": {}, "b": {}}}', None, "has a, b. Say which"),
        ('{"servers": {"a": {"url": "http://x", "type": "sse"}}}', None, "old transport"),
        ('{"servers": {"a": {"command": "x", "args": "y"}}}', None, "a: args"),
        ('{\n"servers": oops}', None, "mcp.json:2: this is not valid JSON"),
        ("[]", None, "lists no server"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, server, message):
    Path("mcp.json").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=message):
        MCP(config="mcp.json", server=server)


async def test_args_and_env_are_passed_on_and_not_stored(monkeypatch):
    expected = f"['a b'] north {len(TOKEN)} {Path.cwd().name}"
    server = MCP([sys.executable], args=[SCRIPT, "a b"], env={"SHOP": "north", "SHOP_TOKEN": TOKEN})
    assert TOKEN not in repr(server)
    assert await settings_of(Agent("clerk", tools=[server])) == expected

    monkeypatch.setenv("SHOP_KEY", TOKEN)
    fields = {"command": [sys.executable], "args": [SCRIPT, "a b"]}
    fields["env"] = {"SHOP": "north", "SHOP_TOKEN": "${SHOP_KEY}"}
    text = json.dumps({"agents": {"clerk": {"tools": [{"mcp": fields}]}}})
    Path("team.yaml").write_text(text, encoding="utf-8")
    assert await settings_of(load("team.yaml")) == expected
    Path("team.yaml").write_text(text.replace("${SHOP_KEY}", TOKEN), encoding="utf-8")
    with pytest.raises(ConfigError, match="SHOP_TOKEN seems to hold a secret"):
        load("team.yaml")


async def test_resources_are_offered_as_two_tools():
    model = ScriptedModel(call("list_resources"), call("read_resource", uri="post://rates"), "Four.")
    await run(Agent("clerk", tools=[MCP([sys.executable, SCRIPT], sensitive=False)]), "Cost?", model=model)
    results = [result.text for message in model.requests[-1].messages for result in message.results]
    assert results == ["post://rates  What a parcel costs.", "A parcel costs 4."]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_servers_questions_become_the_runs_though_it_is_restarted_for_each(monkeypatch, mode):
    monkeypatch.setattr(mcp_transport, "Client", partial(mcp.Client, mode=mode))
    clerk = Agent("clerk", tools=[MCP([sys.executable, SCRIPT])])
    model = ScriptedModel(call("order", item="pens"), lambda request: request.messages[-1].results[0].text)
    ordering = await run(clerk, "Order.", model=model, answers={})
    for _ in range(2):
        [question] = ordering.questions
        assert ("from its start" in question.text) == (mode == "legacy")
        answer = "3" if "order asks: How many?" in question.text else '{"street": "Elm Row"}'
        ordering = await run(clerk, "Order.", model=model, id=ordering.id, answers={question.id: answer})
    assert ordering.output == (await replay(clerk, ordering.id)).output == "3 pens to Elm Row"
    assert Path("orders.txt").read_text(encoding="utf-8") == "pens\n"


async def test_a_person_may_decline():
    clerk = Agent("clerk", tools=[MCP([sys.executable, SCRIPT])])
    model = ScriptedModel(call("order", item="pens"), "It was declined.")
    ordering = await run(clerk, "Order.", model=model, answers={})
    while ordering.questions:
        answers = {ordering.questions[0].id: "decline"}
        ordering = await run(clerk, "Order.", model=model, id=ordering.id, answers=answers)
    assert ordering.output == "It was declined."
    assert not Path("orders.txt").exists()


async def test_an_older_servers_form_keeps_its_limits_and_declining_it_calls_nothing(monkeypatch):
    monkeypatch.setattr(mcp_transport, "Client", partial(mcp.Client, mode="legacy"))
    clerk = Agent("clerk", tools=[MCP([sys.executable, SCRIPT])])
    model = ScriptedModel(call("charge"), "It was declined.")
    waiting = await run(clerk, "Charge.", model=model, answers={})
    [question] = waiting.questions
    assert "Boxes of 12, maximum 5." in question.text
    with pytest.raises(ConfigError):
        await run(clerk, "Charge.", model=model, id=waiting.id, answers={question.id: "99"})
    assert (await run(clerk, "Charge.", model=model, id=waiting.id, answers={question.id: "decline"})).output
    assert Path("orders.txt").read_text(encoding="utf-8") == "charged\n"


@pytest.mark.parametrize(("option", "is_password"), [("--password", False), ("--with", True)])
async def test_a_secret_that_is_filled_into_arguments_is_not_stored(monkeypatch, option, is_password):
    secret = f"hunter2hunter{len(option)}pw"
    monkeypatch.setenv("DB", secret)
    Path("bad.py").write_text("import sys\nsys.exit(str(sys.argv))", encoding="utf-8")
    entry = {"command": sys.executable, "args": ["bad.py", option, "${input:db}"]}
    document = {"inputs": [{"id": "db", "password": is_password}], "servers": {"db": entry}}
    Path("mcp.json").write_text(json.dumps(document), encoding="utf-8")
    with pytest.raises(StepError, match="last wrote") as failure:
        await run(Agent("clerk", tools=[MCP(config="mcp.json")]), "Go.", model=ScriptedModel())
    assert secret.encode() not in str(failure.value).encode() + stored_bytes()
