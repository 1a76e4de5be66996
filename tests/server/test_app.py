import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import mcp
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from coterie import Agent, create_app, tool
from coterie.testing import ScriptedModel, call
from tests.server.clients import COMPLETIONS, chat, content_of, mcp_transport, openai_client

MIB = 2**20

INVALID_COMPLETIONS = [
    b"",
    b"{",
    b"[]",
    b"\xff",
    b"[" * 100_000,
    b'{"model": "duo", "messages": [{"role": "user", "content": "\\ud800"}]}',
    chat(" "),
    chat([{"type": "image_url", "image_url": {"url": "http://127.0.0.2/a"}}]),
    chat("x", n=2),
    chat("x", "add"),
    chat("x", messages=[]),
    chat("x", messages=[{"role": "assistant", "content": "x"}]),
    chat("x", messages=[{"role": "tool", "content": "x"}]),
]


@asynccontextmanager
async def mounted(teams):
    """Yield a client of an app that has the teams mounted under a path."""
    app = create_app(teams, no_key=True)
    transport = httpx2.ASGITransport(Starlette(routes=[Mount("/teams", app)]))
    async with (
        app.lifespan(),
        httpx2.AsyncClient(transport=transport, base_url="http://localhost/teams") as http,
    ):
        yield http


def test_bad_requests_get_a_4xx_in_the_apis_own_form(serve, server, coterie):
    served = serve("--no-key")
    coterie("run", "add.py:add", "[1]", "--id", "private")

    def assert_refused(status, path, body, headers=None):
        content = json.dumps(body) if isinstance(body, dict) else body
        response = served.http.post(path, content=content, headers=headers)
        assert response.status_code == status, body
        assert response.json()["error"]["message"], body

    for body in INVALID_COMPLETIONS:
        assert_refused(400, COMPLETIONS, body)
    for name in ("duo.yaml", "add.py:add", "../x"):
        assert_refused(404, COMPLETIONS, chat("x", name))
    assert_refused(400, "/runs", {"team": "duo", "task": "x", "model": "local:/etc"})
    assert_refused(400, "/runs", {"team": "duo", "task": "x", "budget": "lots"})
    assert_refused(400, "/runs", {"team": "duo", "task": "x", "values": {"task": 1}})
    assert_refused(413, "/runs", b" " * (32 * MIB + 1))
    assert_refused(413, "/runs", iter([b" " * MIB] * 33))
    assert_refused(404, "/runs/private/cancel", b"")
    assert_refused(404, "/nothing", b"")
    assert_refused(405, "/v1/models", b"")
    assert_refused(403, "/runs", chat("x"), {"Host": "rebound.example"})
    assert_refused(403, "/mcp", chat("x"), {"Host": "rebound.example"})
    assert_refused(403, COMPLETIONS, chat("x"), {"Origin": "http://elsewhere.example"})

    mcp_headers = {"Content-Type": "application/json", "Accept": "*/*"}
    assert served.http.post("/mcp", content=b"{", headers=mcp_headers).status_code == 400
    assert served.http.get("/runs/private").status_code == 404
    assert server.requests == []


def test_another_address_needs_a_key_and_every_route_requires_the_one_that_is_set(serve, coterie):
    refused = coterie("serve", "add.py:add", "--host", "0.0.0.0", "--no-key")
    assert refused.returncode == 2
    assert "loopback only" in refused.stderr

    served = serve("--no-key", env={"COTERIE_API_KEY": "s3cret-key"})
    for path in ("/v1/models", "/runs/x", "/mcp", "/nothing"):
        assert served.http.get(path, headers={"Authorization": b"Bearer wr\xf6ng"}).status_code == 401
    with openai_client(served, "s3cret-key") as client:
        completion = client.chat.completions.create(**chat("[1, 2]", "add"))
    assert completion.choices[0].message.content == "3"


async def test_it_mounts_in_another_app_and_many_clients_each_get_their_own_answer():
    async def echo(request):
        await asyncio.sleep(0.01)
        return f"{request.system} {request.messages[-1].text}"

    async with mounted({"echo": Agent("echo", "{user}:", model=ScriptedModel(echo))}) as http:
        requests = [http.post(COMPLETIONS, json=chat(f"n{n}", "echo", user=f"u{n}")) for n in range(200)]
        responses = await asyncio.gather(*requests)
        without_user = await http.post(COMPLETIONS, json=chat("x", "echo"))
    assert [content_of(response) for response in responses] == [f"u{n}: n{n}" for n in range(200)]
    assert "{user} has no value" in without_user.text


async def test_a_clients_copy_of_an_earlier_answer_is_untrusted():
    @tool(sensitive=True)
    def pay(): ...

    messages = [{"role": role, "content": "x"} for role in ("user", "assistant", "user")]
    async with mounted({"payer": Agent("payer", tools=[pay], model=ScriptedModel(call("pay")))}) as http:
        response = await http.post(COMPLETIONS, json={"model": "payer", "messages": messages})
    assert response.status_code == 409
    assert "May pay run" in response.text


@pytest.mark.model
@pytest.mark.timeout(1800)
async def test_both_official_clients_on_the_embedded_model(listening, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    team = "model: local:HuggingFaceTB/SmolLM2-360M-Instruct\nagents: {guide: {settings: {temperature: 0}}}"
    Path("guide.yaml").write_text(team, encoding="utf-8")
    served = listening("serve", "guide.yaml")
    question = "What is the capital of France?"

    with openai_client(served) as client:
        completion = client.chat.completions.create(**chat(question, "guide"))
    assert "Paris" in completion.choices[0].message.content
    assert completion.usage.completion_tokens > 0

    async with mcp.Client(mcp_transport(served)) as client:
        result = await client.call_tool("guide", {"task": question})
    assert "Paris" in result.content[0].text
