from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mcp

from coterie import Budget
from coterie._types.budget import require_budget
from tests.server.clients import (
    COMPLETIONS,
    chat,
    content_of,
    mcp_transport,
    openai_client,
    start_run,
    status_of,
    stop_at_once,
)
from tests.support.journals import recorded, until
from tests.support.model_server import Raw, Say

SAME_KEY = {"Idempotency-Key": "k"}
DUO_ON_X = {"team": "duo", "task": "x"}


def test_an_idempotency_key_gives_the_same_run_and_past_the_limit_it_answers_429(serve, server, gate):
    http = serve("--concurrency", "1").http
    first = http.post("/runs", json=DUO_ON_X, headers=SAME_KEY)
    retry = http.post("/runs", json=DUO_ON_X, headers=SAME_KEY)
    for response in (first, retry):
        assert response.status_code == 202
        assert response.json()["status"] == "running"

    busy = http.post(COMPLETIONS, json=chat("y"))
    assert busy.status_code == 429
    assert busy.headers["retry-after"] == "1"
    assert busy.json()["error"]["type"] == "rate_limit_error"
    assert http.post(COMPLETIONS, json=chat("y"), headers=SAME_KEY).status_code == 422

    gate.set()
    for _ in range(2):
        again = http.post(COMPLETIONS, json=chat("x"), headers=SAME_KEY)
        assert again.json()["id"] == first.json()["id"]
        assert content_of(again) == "x!!"
    assert http.post(COMPLETIONS, json=chat("y"), headers=SAME_KEY).status_code == 422
    assert len(server.requests) == 2


def test_a_retry_with_the_same_key_continues_a_failed_run_on_its_recorded_values(serve, server):
    server.says("One.", Raw("no", 400), "Two.")
    failed = serve("--set", "language=Dutch").http.post(COMPLETIONS, json=chat("x"), headers=SAME_KEY)
    assert failed.status_code == 502

    retry = serve("--set", "language=Welsh").http.post(COMPLETIONS, json=chat("x"), headers=SAME_KEY)
    assert content_of(retry) == "Two."
    assert recorded(retry.json()["id"])[0].values == {"language": "Dutch"}
    assert len(server.requests) == 3


def test_a_second_server_waits_for_a_keys_run_and_takes_it_over_when_the_first_stops(serve, server, gate):
    first = serve()
    second = serve()
    with ThreadPoolExecutor() as pool:
        interrupted = pool.submit(first.http.post, COMPLETIONS, json=chat("x"), headers=SAME_KEY)
        until(lambda: len(server.requests) == 2)
        run_without_key = start_run(first, "duo", "y")
        assert second.http.post("/runs", json=DUO_ON_X, headers=SAME_KEY).status_code == 202
        until(lambda: len(server.requests) == 4)
        stop_at_once(first)
        assert interrupted.result().status_code == 503
        assert "x-should-retry" not in interrupted.result().headers

    gate.set()
    assert "x!!" in second.http.post(COMPLETIONS, json=chat("x"), headers=SAME_KEY).text
    until(lambda: status_of(second, run_without_key) == "done")
    with_another_budget = DUO_ON_X | {"budget": "9 calls"}
    assert second.http.post("/runs", json=with_another_budget, headers=SAME_KEY).status_code == 422


def test_the_servers_model_values_and_store_serve_every_request(listening, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    Path("t.yaml").write_text("agents: {a: 'Speak {language}.'}", encoding="utf-8")
    options = ["--model", "openai-chat:m", "--set", "language=Dutch", "--store", "s.db"]
    response = listening("serve", "t.yaml", *options).http.post(COMPLETIONS, json=chat("x", "t"))
    assert content_of(response) == "m: Speak Dutch."
    assert recorded(response.json()["id"], store="s.db")[-1].status == "done"


def test_a_budget_of_the_server_or_a_request_leaves_the_other_kinds_of_cap(listening, teams, server):
    text = Path("duo.yaml").read_text(encoding="utf-8")
    Path("duo.yaml").write_text(f"{text}budget: 1 call\n", encoding="utf-8")
    served = listening("serve", "duo.yaml", "--budget", "5 min")

    assert served.http.post(COMPLETIONS, json=chat("x")).status_code == 402
    id = start_run(served, "duo", budget="9 calls, 2 min, 90000 tokens")
    until(lambda: status_of(served, id) == "out_of_budget")
    assert len(server.requests) == 2
    assert require_budget(recorded(id)[0].budget) == Budget(calls=1, seconds=120, tokens=90_000)


async def test_every_protocol_and_the_log_tell_of_a_runs_warnings(listening, server):
    server.says(lambda body: Say("Half a", finish="length"))
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: {on_length: keep}}", encoding="utf-8")
    served = listening("serve", "t.yaml")

    completion = served.http.post(COMPLETIONS, json=chat("x", "t")).json()
    [warning] = completion["warnings"]
    assert (warning["path"], warning["kind"]) == ("a", "cut")
    assert served.http.get(f"/runs/{completion['id']}").json()["warnings"] == [warning]
    assert f"Warning: Run {completion['id']}: a: {warning['text']}" in served.log

    with openai_client(served) as client:
        chunks = list(client.chat.completions.create(**chat("x", "t"), stream=True))
    assert chunks[-1].warnings == [warning]

    async with mcp.Client(mcp_transport(served)) as client:
        result = await client.call_tool("t", {"task": "x"})
    assert [part.text for part in result.content] == ["Half a", f"Warning: a: {warning['text']}"]
