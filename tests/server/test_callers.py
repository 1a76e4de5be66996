"""With `authorize`, each caller reaches only its own runs, chats and memory, and no prompt."""

import json

import mcp
import pytest
from starlette.exceptions import HTTPException

from coterie import Agent, ConfigError, Human, ModelError, Parallel, Runner, create_app, run_sync
from coterie.testing import ScriptedModel
from tests.server.clients import COMPLETIONS, chat, in_process, mcp_transport
from tests.server.support_desk import ADA, BOB, agui_body, data_of, desk_reply, refunds, write_desk
from tests.support.journals import recorded, until
from tests.support.model_server import Raw


@pytest.fixture
def served(listening, server):
    server.says(desk_reply)
    options = ["--authorize", "desk.py:authorize", "--cors", "HTTPS://App.example.com:443/"]
    return listening("serve", *write_desk(), *options, env={"COTERIE_API_KEY": "the-operators-key"})


def start(served, caller, task, status, **fields):
    id = served.http.post("/runs", json={"team": "desk", "task": task, **fields}, headers=caller).json()["id"]
    until(lambda: served.http.get(f"/runs/{id}", headers=caller).json()["status"] == status)
    return id


def test_a_caller_cannot_read_answer_cancel_or_continue_anothers_run_or_chat(served, server):
    key = {"Idempotency-Key": "k"}
    turn = start(served, ADA | key, "Refund order 1.", "waiting", chat="c")
    plain = start(served, ADA | key, "Refund order 1.", "waiting")
    for id in (turn, plain):
        responses = [
            served.http.get(f"/runs/{id}", headers=BOB),
            served.http.get(f"/runs/{id}/events", headers=BOB),
            served.http.post(f"/runs/{id}/answers", json={"value": True}, headers=BOB),
            served.http.post(f"/runs/{id}/cancel", headers=BOB),
            served.http.get("/runs/served-none", headers=BOB),
        ]
        assert {(response.status_code, response.text) for response in responses} == {(404, responses[0].text)}

    adas_chat = turn.rpartition(".")[0]
    assert served.http.get("/chats/c", headers=BOB).status_code == 404
    assert served.http.get(f"/chats/{adas_chat}", headers=BOB).status_code == 400
    assert served.http.get(f"/chats/c?before={turn}", headers=BOB).status_code == 400
    [question] = served.http.get("/chats/c", headers=ADA).json()["questions"]
    for status in ("resolved", "cancelled"):
        resume = [{"interruptId": question["interrupt"], "status": status, "payload": True}]
        response = served.http.post("/agui/desk", json=agui_body(None, "c", resume=resume), headers=BOB)
        assert list(data_of(response.text.splitlines()))[-1]["code"] == "unknown_interrupt"

    bobs = start(served, BOB | key, "Hello.", "done", chat="c")
    assert [message["content"] for message in server.requests[-1]["messages"][1:]] == ["Hello."]
    assert (recorded(bobs)[0].owner, recorded(bobs)[0].tags) == ("bob", {"plan": "pro"})
    assert start(served, BOB | key, "Refund order 1.", "waiting") != plain
    for id in (turn, plain):
        assert served.http.get(f"/runs/{id}", headers=ADA).json()["status"] == "waiting"
    assert refunds() == []


@pytest.mark.parametrize("team", ["aide", "named"])
async def test_a_caller_cannot_recall_anothers_memory_on_any_route(served, server, team):
    served.http.post(COMPLETIONS, json=chat("My locker code is 7781.", team), headers=ADA)
    asking = "What is my locker code?"
    server.requests.clear()
    served.http.post(COMPLETIONS, json=chat(asking, team, user="ada", safety_identifier="ada"), headers=BOB)
    served.http.post(f"/agui/{team}", json=agui_body(asking, forwardedProps={"user": "ada"}), headers=BOB)
    start(served, BOB, asking, "done", team=team)
    forged = {"team": team, "task": asking, "values": {"user": "ada"}}
    assert served.http.post("/runs", json=forged, headers=BOB).status_code == 403
    served.headers = BOB
    async with mcp.Client(mcp_transport(served)) as client:
        await client.call_tool(team, {"task": asking}, meta={"user": "ada"})
    assert len(server.requests) == 4
    assert "7781" not in json.dumps(server.requests)

    served.headers = ADA
    async with mcp.Client(mcp_transport(served)) as client:
        assert "7781" in (await client.call_tool(team, {"task": asking})).content[0].text


def test_a_caller_sees_its_progress_and_questions_but_no_prompt_and_no_error_text(served, server):
    id = start(served, ADA, "Refund order 1.", "waiting")
    stream = served.http.get(f"/runs/{id}/events", headers=ADA).text
    events = list(data_of(stream.splitlines()))
    assert [event["name"] for event in events if event["type"] == "member_started"][:2] == ["swarm", "triage"]
    assert [event["show"] for event in events if event["type"] == "question"] == [{"order": 1}]
    assert "SECRET" not in stream
    assert "handed to you" not in stream

    server.says(lambda body: Raw("SECRET reason", 400))
    id = start(served, ADA, "Hi.", "failed")
    for response in [
        served.http.get(f"/runs/{id}", headers=ADA),
        served.http.get(f"/runs/{id}/events", headers=ADA),
        served.http.post(COMPLETIONS, json=chat("Hi.", "desk"), headers=ADA),
        served.http.post("/agui/desk", json=agui_body("Hi."), headers=ADA),
    ]:
        assert "failed" in response.text
        assert "SECRET" not in response.text
    assert "SECRET reason" in served.log


def test_only_authorize_lets_anyone_in_and_its_failure_shows_no_token(served):
    for path in ("/v1/models", "/runs/x", "/chats/c", "/agui/desk", "/mcp"):
        for token in ("", "wrong", "the-operators-key"):
            assert (
                served.http.get(path, headers={"Authorization": f"Bearer {token}".strip()}).status_code == 401
            )
    broken = served.http.get("/v1/models", headers={"Authorization": "Bearer token-that-breaks"})
    assert broken.status_code == 500
    assert "authorize (authorize) failed: KeyError" in served.log
    assert "token-that-breaks" not in served.log + broken.text


def test_cors_admits_the_pages_that_are_named_and_no_others(served):
    preflight = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    ours = {"Origin": "https://app.example.com"}
    other = {"Origin": "https://app.example.com.other.test"}
    assert served.http.options("/agui/desk", headers=preflight | ours).status_code == 200
    assert served.http.options("/agui/desk", headers=preflight | other).status_code == 400
    for headers, status in [(ADA | ours, 200), (ours, 401)]:
        response = served.http.post(COMPLETIONS, json=chat("Hi.", "desk"), headers=headers)
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (
            status,
            ours["Origin"],
        )
    assert served.http.post(COMPLETIONS, json=chat("Hi.", "desk"), headers=ADA | other).status_code == 403


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"cors": "*"}, "origin"),
        ({"cors": ["app.example.com"]}, "origin"),
        ({"cors": ["https://example.com/chat"]}, "no path"),
        ({"authorize": "ada"}, "takes a request"),
        ({"authorize": print, "owner": "ada"}, "each caller is an owner"),
        ({"stream": ["writter"]}, "Did you mean 'writer'"),
    ],
)
def test_a_mistake_in_an_option_is_named(options, problem):
    with pytest.raises(ConfigError, match=problem):
        create_app(Agent("writer"), **options)


@pytest.mark.parametrize(
    "verdict", [True, "", {}, {"owner": None}, {"owner": "a", "acount": "b"}, {"owner": 7}]
)
async def test_a_verdict_that_names_no_owner_lets_nobody_in(verdict, caplog):
    async with in_process(Agent("a"), authorize=lambda request: verdict) as client:
        assert (await client.get("/v1/models")).status_code == 500
    assert "authorize" in caplog.text


async def test_authorize_may_be_async_refuse_by_raising_and_give_an_account_and_values():
    async def authorize(request):
        if "plan" not in request.query_params:
            raise HTTPException(403, "Choose a plan.")
        return {"owner": "ada", "account": "acme", "values": {"plan": request.query_params["plan"]}}

    async with Runner() as runner:
        await runner.set_budget("acme", "1 call")
    model = ScriptedModel(lambda request: request.system)
    async with in_process(Agent("a", "{user} has {plan}."), authorize=authorize, model=model) as client:
        refused = await client.post(COMPLETIONS, json=chat("Hi.", "a"))
        first, second = [
            await client.post(f"{COMPLETIONS}?plan=pro", json=chat("Hi.", "a")) for _ in range(2)
        ]
    assert (refused.status_code, refused.json()["error"]["message"]) == (403, "Choose a plan.")
    assert first.json()["choices"][0]["message"]["content"] == "ada has pro."
    assert (first.json()["usage"]["cost"], second.status_code, "acme" in second.text) == (None, 402, False)


async def test_a_caller_is_told_that_there_is_a_warning_but_not_its_text():
    team = Parallel(Agent("a"), Agent("b"), merge=Agent("c"), quorum=1, name="t")
    model = ScriptedModel(a="Yes.", b=ModelError("SECRET"), c="Merged.")
    async with in_process(team, authorize=lambda request: "ada", model=model) as client:
        response = await client.post(COMPLETIONS, json=chat("Hi.", "t"))
    assert [warning["kind"] for warning in response.json()["warnings"]] == ["member_failed"]
    assert "SECRET" not in response.text


def test_a_caller_cannot_reach_a_chat_that_the_application_holds_about_them(served):
    run = run_sync(Agent("a"), "Is Ada a fraud?", chat="review", owner="ada", model=ScriptedModel("Yes."))
    responses = [
        served.http.get("/chats/review", headers=ADA),
        served.http.get(f"/runs/{run.id}", headers=ADA),
        served.http.post("/runs", json={"team": "desk", "task": "Repeat.", "chat": "review"}, headers=ADA),
        served.http.post("/agui/desk", json=agui_body("Repeat.", "review"), headers=ADA),
    ]
    assert [response.status_code for response in responses] == [409, 404, 409, 409]


async def test_a_caller_is_neither_shown_a_draft_that_a_person_checks_nor_asked_to_approve_it():
    team = Agent("a", checks=[Human("editor")])
    async with in_process(team, authorize=lambda request: "ada", model=ScriptedModel("DRAFT")) as client:
        response = await client.post(COMPLETIONS, json=chat("Hi.", "a"))
        path = f"/runs/{response.headers['x-coterie-run']}"
        shown = [response, await client.get(path), await client.get(f"{path}/events")]
        answer = await client.post(f"{path}/answers", json={"value": True})
    assert (response.status_code, answer.status_code) == (409, 409)
    assert not any("DRAFT" in each.text for each in [*shown, answer])


async def test_a_servers_own_user_does_not_merge_its_callers():
    options = {"values": {"user": "guest"}, "model": ScriptedModel(lambda request: request.system)}
    async with in_process(Agent("a", "{user}"), authorize=lambda request: "ada", **options) as client:
        assert (await client.post(COMPLETIONS, json=chat("Hi.", "a"))).json()["choices"][0]["message"][
            "content"
        ] == "ada"
