import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import mcp
import openai
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from coterie import Agent, create_app, tool
from coterie.testing import ScriptedModel, call
from tests.support.journals import recorded, until
from tests.support.model_server import Raw, prompt

CODE = """
import asyncio
async def asking(ctx, task):
    return await ctx.ask("How many?", output=int) + 1
async def add(numbers: list[int]) -> int:
    '''Adds numbers.'''
    return sum(numbers)
"""


@pytest.fixture
def serve(listening, server):
    Path("duo.yaml").write_text(
        "model: openai-chat:mock\nagents: {a: First., b: {prompt: '{input}'}}\nteam: {pipeline: [a, b]}",
        encoding="utf-8",
    )
    for name in ("asking", "add"):
        Path(f"{name}.py").write_text(CODE, encoding="utf-8")
    server.says(lambda body: prompt(body) + "!")
    return lambda *more, **options: listening(
        "serve", "duo.yaml", "asking.py:asking", "add.py:add", *more, **options
    )


def client(served, key="none"):
    return openai.OpenAI(base_url=f"{served.url}/v1", api_key=key, http_client=httpx2.Client(trust_env=False))


def chat(text, model="duo", **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


def status(served, id):
    return served.http.get(f"/runs/{id}").json()["status"]


def holding(server):
    """Replies to the second agent wait until the gate is set."""
    gate = threading.Event()

    async def reply(body):
        while prompt(body).endswith("!") and not gate.is_set():
            await asyncio.sleep(0.01)
        return prompt(body) + "!"

    server.says(reply)
    return gate


def test_the_openai_client_gets_answers_with_history_and_true_usage(serve, server):
    earlier = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
    ]
    with client(serve()) as api:
        assert ([each.id for each in api.models.list()], api.models.retrieve("duo").id) == (
            ["duo", "asking", "add"],
            "duo",
        )
        last = {"role": "user", "content": [{"type": "text", "text": "Tea"}]}
        done = api.chat.completions.create(model="duo", messages=[*earlier, last], temperature=1)
        assert (done.choices[0].message.content, done.choices[0].finish_reason) == ("Tea!!", "stop")
        assert (done.usage.prompt_tokens, done.usage.completion_tokens) == (
            server.input_tokens,
            server.output_tokens,
        )
        seen = [each["content"] for each in server.requests[0]["messages"]]
        assert seen == ["First.", "The client's instructions:\nBe brief.\n\nHi", "Hello", "Tea"]
        with api.chat.completions.stream(
            **chat("Ünï\n\ndata: x"), stream_options={"include_usage": True}
        ) as stream:
            whole = stream.get_final_completion()
        assert whole.choices[0].message.content == "Ünï\n\ndata: x!!"
        assert (
            done.usage.total_tokens + whole.usage.total_tokens == server.input_tokens + server.output_tokens
        )
    assert recorded(done.id, "run_ended")[0].output == "Tea!!"


def test_a_run_with_no_answer_is_an_error_that_the_client_does_not_pay_for_again(serve, server):
    with client(serve("--budget", "1 call")) as api:
        for model, script, code in (
            ("duo", ["One."], 402),
            ("duo", [Raw("no", 400)], 502),
            ("asking", [], 409),
        ):
            server.says(*script).requests.clear()
            with pytest.raises(openai.APIStatusError, match="Run served-") as raised:
                api.chat.completions.create(**chat("x", model))
            assert (raised.value.status_code, len(server.requests)) == (code, len(script))
        with pytest.raises(openai.APIError, match="How many"):
            list(api.chat.completions.create(**chat("x", "asking"), stream=True))


def test_an_idempotency_key_gives_the_same_run_and_past_the_limit_it_answers_429(serve, server):
    served, gate, same = serve("--concurrency", "1"), holding(server), {"Idempotency-Key": "k"}
    started = [served.http.post("/runs", json={"team": "duo", "task": "x"}, headers=same) for _ in range(2)]
    assert [(each.status_code, each.json()["status"]) for each in started] == [(202, "running")] * 2
    busy = served.http.post("/v1/chat/completions", json=chat("y"))
    assert (busy.status_code, busy.headers["retry-after"], busy.json()["error"]["type"]) == (
        429,
        "1",
        "rate_limit_error",
    )
    assert served.http.post("/v1/chat/completions", json=chat("y"), headers=same).status_code == 422
    gate.set()
    for _ in range(2):
        again = served.http.post("/v1/chat/completions", json=chat("x"), headers=same).json()
        assert (again["id"], again["choices"][0]["message"]["content"]) == (started[0].json()["id"], "x!!")
    assert served.http.post("/v1/chat/completions", json=chat("y"), headers=same).status_code == 422
    assert len(server.requests) == 2


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_after_a_restart_unfinished_runs_continue_and_cancelled_ones_do_not(serve, server, how):
    served, gate = serve(), holding(server)
    kept, dropped = (
        served.http.post("/runs", json={"team": "duo", "task": task}).json()["id"] for task in "ab"
    )
    until(lambda: len(server.requests) == 4)
    assert served.http.post(f"/runs/{dropped}/cancel").json()["status"] == "cancelled"
    getattr(served.process, how)()
    served.process.wait()
    gate.set()
    served = serve()
    until(lambda: status(served, kept) == "done")
    assert ([prompt(body) for body in server.requests[4:]], status(served, dropped)) == (["a!"], "cancelled")
    assert served.http.post(f"/runs/{kept}/cancel").status_code == 409


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_leaves_cancels_its_run(serve, server, streams):
    served = serve()
    holding(server)
    with pytest.raises(httpx2.ReadTimeout):
        served.http.post("/v1/chat/completions", json=chat("x", stream=streams), timeout=1.5)
    until(lambda: [each.status for each in recorded("last", "run_ended")] == ["cancelled"])


def test_runs_are_started_followed_and_answered_here_or_from_elsewhere(serve, coterie):
    served = serve()

    def follow(id, **headers):
        lines = served.http.get(f"/runs/{id}/events", headers=headers).text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]

    id, other = (
        served.http.post("/runs", json={"team": "asking", "task": "x"}).json()["id"] for _ in range(2)
    )
    first = follow(id)
    assert [each["type"] for each in first] == ["run_started", "member_started", "question", "run_ended"]
    assert served.http.post(f"/runs/{id}/answers", json={"value": "many"}).status_code == 400
    answered = served.http.post(f"/runs/{id}/answers", json={"question": first[2]["id"], "value": 2})
    assert (answered.status_code, answered.json()["status"] in ("running", "done")) == (202, True)
    rest = follow(id, **{"Last-Event-ID": "3"})
    assert (rest[0]["type"], rest[-1]["output"]) == ("run_resumed", 3)
    coterie("answer", other, "5")
    until(lambda: served.http.get(f"/runs/{other}").json()["output"] == 6)


def test_a_request_may_lower_its_budget_and_not_raise_it(serve):
    served = serve("--budget", "3 calls")
    for asked, given in (("900 calls, 5 min", "3 calls, 5 min"), ("1 call", "1 call")):
        id = served.http.post("/runs", json={"team": "duo", "task": "x", "budget": asked}).json()["id"]
        assert recorded(id)[0].budget == given


def test_bad_requests_get_a_4xx_in_the_apis_own_form(serve, server, coterie):
    served, picture = serve(), [{"type": "image_url", "image_url": {"url": "http://127.0.0.2/a"}}]
    coterie("run", "add.py:add", "[1]", "--id", "private")
    bodies = [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b"[" * 100_000,
        b'{"model": "duo", "messages": [{"role": "user", "content": "\\ud800"}]}',
    ]
    bodies += [chat(" "), chat(picture), chat("x", n=2), chat("x", "add"), chat("x") | {"messages": []}]
    bodies += [chat("x") | {"messages": [{"role": role, "content": "x"}]} for role in ("assistant", "tool")]
    cases = [(400, "/v1/chat/completions", body, {}) for body in bodies]
    cases += [
        (404, "/v1/chat/completions", chat("x", name), {}) for name in ("duo.yaml", "add.py:add", "../x")
    ]
    cases += [
        (400, "/runs", {"team": "duo", "task": "x", "model": "local:/etc"}, {}),
        (400, "/runs", {"team": "duo", "task": "x", "budget": "lots"}, {}),
        (400, "/runs", {"team": "duo", "task": "x", "values": {"task": 1}}, {}),
        (413, "/runs", b" " * (4 * 2**20 + 1), {}),
        (413, "/runs", iter([b" " * 2**20] * 5), {}),
        (404, "/runs/private/cancel", b"", {}),
        (404, "/nothing", b"", {}),
        (405, "/v1/models", b"", {}),
        *((403, path, chat("x"), {"Host": "rebound.example"}) for path in ("/runs", "/mcp")),
        (403, "/v1/chat/completions", chat("x"), {"Origin": "http://elsewhere.example"}),
    ]
    for code, path, body, headers in cases:
        reply = served.http.post(
            path, content=json.dumps(body) if isinstance(body, dict) else body, headers=headers
        )
        assert (reply.status_code, bool(reply.json()["error"]["message"])) == (code, True), body
    assert (
        served.http.post(
            "/mcp", content=b"{", headers={"Content-Type": "application/json", "Accept": "*/*"}
        ).status_code
        == 400
    )
    assert (served.http.get("/runs/private").status_code, server.requests) == (404, [])


def test_another_address_needs_a_key_which_every_route_then_requires(serve, coterie):
    refused = coterie("serve", "add.py:add", "--host", "0.0.0.0")
    assert (refused.returncode, "set COTERIE_API_KEY" in refused.stderr) == (2, True)
    served = serve(env={"COTERIE_API_KEY": "s3cret-key"})
    for path in ("/v1/models", "/runs/x", "/mcp", "/nothing"):
        assert served.http.get(path, headers={"Authorization": b"Bearer wr\xf6ng"}).status_code == 401
    with client(served, "s3cret-key") as api:
        assert api.chat.completions.create(**chat("[1, 2]", "add")).choices[0].message.content == "3"


@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("http", "legacy"), ("stdio", "auto")])
async def test_the_mcp_client_calls_each_team_as_a_tool(serve, transport, mode, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    arguments = ["-m", "coterie", "serve", "duo.yaml", "asking.py:asking", "add.py:add", "--stdio"]
    where = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    with Path("errors").open("w", encoding="utf-8") as errors:
        target = f"{serve().url}/mcp" if transport == "http" else mcp.stdio_client(where, errlog=errors)
        async with mcp.Client(target, mode=mode) as api:
            tools = {each.name: each for each in (await api.list_tools()).tools}
            assert (tools["add"].description, tools["add"].input_schema["properties"]["task"]["type"]) == (
                "Adds numbers.",
                "array",
            )
            calls = (
                ("duo", {"task": "x"}),
                ("add", {"task": [1, 2]}),
                ("asking", {"task": "x"}),
                ("duo", {}),
                ("no", {}),
            )
            results = [await api.call_tool(*each) for each in calls]
    assert [each.is_error for each in results] == [False, False, True, True, True]
    assert [each.content[0].text for each in results[:2]] == ["x!!", "3"]


async def test_it_mounts_in_another_app_and_many_clients_each_get_their_own_answer():
    async def echo(request):
        await asyncio.sleep(0.01)
        return f"{request.system} {request.messages[-1].text}"

    @tool(sensitive=True)
    def pay(): ...

    teams = {
        "echo": Agent("echo", "{user}:", model=ScriptedModel(echo)),
        "payer": Agent("payer", tools=[pay], model=ScriptedModel(call("pay"))),
    }
    served = create_app(teams)
    transport = httpx2.ASGITransport(Starlette(routes=[Mount("/teams", served)]))
    async with (
        served.lifespan(),
        httpx2.AsyncClient(transport=transport, base_url="http://localhost/teams") as http,
    ):
        replies = await asyncio.gather(
            *(http.post("/v1/chat/completions", json=chat(f"n{n}", "echo", user=f"u{n}")) for n in range(200))
        )
        assert [each.json()["choices"][0]["message"]["content"] for each in replies] == [
            f"u{n}: n{n}" for n in range(200)
        ]
        assert "{user} has no value" in (await http.post("/v1/chat/completions", json=chat("x", "echo"))).text
        turns = [{"role": role, "content": "x"} for role in ("user", "assistant", "user")]
        guarded = await http.post("/v1/chat/completions", json={"model": "payer", "messages": turns})
        assert (guarded.status_code, "May pay run" in guarded.text) == (409, True)


@pytest.mark.model
@pytest.mark.timeout(1800)
async def test_both_official_clients_on_the_embedded_model(listening, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    text = "model: local:HuggingFaceTB/SmolLM2-360M-Instruct\nagents: {guide: {settings: {temperature: 0}}}"
    Path("guide.yaml").write_text(text, encoding="utf-8")
    served, question = listening("serve", "guide.yaml"), "What is the capital of France?"
    with client(served) as api:
        done = api.chat.completions.create(**chat(question, "guide"))
    assert ("Paris" in done.choices[0].message.content, done.usage.completion_tokens > 0) == (True, True)
    async with mcp.Client(f"{served.url}/mcp") as api:
        assert "Paris" in (await api.call_tool("guide", {"task": question})).content[0].text


def test_a_second_server_waits_for_a_keys_run_and_takes_it_over_when_the_first_stops(serve, server):
    (first, second), gate, same = (serve(), serve()), holding(server), {"Idempotency-Key": "k"}
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(first.http.post, "/v1/chat/completions", json=chat("x"), headers=same)
        until(lambda: len(server.requests) == 2)
        other = first.http.post("/runs", json={"team": "duo", "task": "y"}).json()["id"]
        assert second.http.post("/runs", json={"team": "duo", "task": "x"}, headers=same).status_code == 202
        until(lambda: len(server.requests) == 4)
        first.process.terminate()
        assert (stopped.result().status_code, "x-should-retry" in stopped.result().headers) == (503, False)
    gate.set()
    assert "x!!" in second.http.post("/v1/chat/completions", json=chat("x"), headers=same).text
    until(lambda: status(second, other) == "done")
    assert (
        second.http.post(
            "/runs", json={"team": "duo", "task": "x", "budget": "9 calls"}, headers=same
        ).status_code
        == 422
    )


def test_a_cancelled_run_takes_no_answer(serve):
    served = serve()
    id = served.http.post("/runs", json={"team": "asking", "task": "x"}).json()["id"]
    until(lambda: status(served, id) == "waiting")
    assert served.http.post(f"/runs/{id}/cancel").json()["questions"] == []
    assert served.http.post(f"/runs/{id}/answers", json={"value": 1}).status_code == 409


def test_ctrl_c_ends_stdio_though_its_input_is_open(serve):
    command, pipe = [sys.executable, "-m", "coterie", "serve", "add.py:add", "--stdio"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        process.stdin.flush()
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


def test_the_servers_model_values_and_store_serve_every_request(listening, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    Path("t.yaml").write_text("agents: {a: 'Speak {language}.'}", encoding="utf-8")
    options = "--model", "openai-chat:m", "--set", "language=Dutch", "--store", "s.db"
    reply = (
        listening("serve", "t.yaml", *options).http.post("/v1/chat/completions", json=chat("x", "t")).json()
    )
    assert reply["choices"][0]["message"]["content"] == "m: Speak Dutch."
    assert recorded(reply["id"], store="s.db")[-1].status == "done"
