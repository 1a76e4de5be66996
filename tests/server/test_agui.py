"""AG-UI, as its official client speaks it."""

import json
import shutil
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.server.support_desk import ADA, agui_body, data_of, desk_reply, in_pieces, refunds, write_desk
from tests.support.journals import until
from tests.support.model_server import Raw

CLIENT = Path(__file__).with_name("agui_client")


@pytest.fixture
def start(listening, server):
    server.says(desk_reply)
    teams = write_desk()
    return lambda: listening("serve", *teams, "--authorize", "desk.py:authorize")


@pytest.fixture
def client():
    """A function that has the client run once on the thread "t", and returns what it saw."""
    if not shutil.which("node") or not (CLIENT / "node_modules").is_dir():
        pytest.skip("it needs Node, with which `make test` installs the AG-UI client")
    pipe = subprocess.PIPE
    command = ["node", CLIENT / "client.js", "t"]
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, encoding="utf-8"
    ) as node:

        def run(served, *say, resume=None, team="desk"):
            order = {"url": f"{served.url}/agui/{team}", "headers": ADA, "say": say, "resume": resume}
            print(json.dumps(order), file=node.stdin, flush=True)
            seen = json.loads(node.stdout.readline())
            assert seen["error"] is None
            return seen["events"][-1], [message["content"] for message in seen["messages"]]

        yield run


def approval(finished, **entry):
    [interrupt] = finished["outcome"]["interrupts"]
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}} | entry]


def post(served, body, team="desk"):
    return list(data_of(served.http.post(f"/agui/{team}", json=body, headers=ADA).text.splitlines()))


def test_the_client_finishes_a_run_that_pauses_for_approval_across_a_restart(start, client, server):
    served = start()
    paused, messages = client(served, "Refund order 1.")
    assert messages == ["Refund order 1.", "Billing will help."]
    assert paused["outcome"]["interrupts"][0]["metadata"]["show"] == {"order": 1}
    served.process.kill()
    served.process.wait()

    served = start()
    finished, messages = client(served, resume=approval(paused))
    assert (finished["type"], finished["outcome"]) == ("RUN_FINISHED", {"type": "success"})
    assert messages == ["Refund order 1.", "Billing will help.", "It is refunded."]
    assert (refunds(), len(server.requests)) == (["1"], 3)

    again, _ = client(served, resume=approval(paused))
    assert (again["type"], again["code"]) == ("RUN_ERROR", "invalid_answer")
    assert "already been answered" in again["message"]

    _, messages = client(served, "Thanks.", "Goodbye.")
    assert messages[-1] == "You said: Thanks.\n\nGoodbye."
    system, *history = [message["content"] for message in server.requests[-1]["messages"]]
    assert "billing" in system
    assert history[:2] == ["Refund order 1.", "Billing will help.\n\nIt is refunded."]
    assert refunds() == ["1"]


def test_a_cancelled_interrupt_refuses_the_call_and_a_new_message_may_come_with_it(start, client):
    served = start()
    paused, _ = client(served, "Refund order 1.")
    finished, messages = client(served, "Never mind.", resume=approval(paused, status="cancelled"))
    assert finished["outcome"] == {"type": "success"}
    assert (messages[-1], refunds()) == ("You said: Never mind.", [])


def test_a_reply_that_breaks_off_is_taken_back_and_a_failure_is_an_error(start, client, server):
    served = start()
    server.says(in_pieces("Half a", breaks=True), "Whole.", in_pieces("Half", breaks=True), Raw("no", 400))
    finished, messages = client(served, "One.")
    assert (finished["result"], messages) == ("Whole.", ["One.", "Whole."])
    failed, messages = client(served, "Two.")
    assert (failed["type"], failed["code"], messages[2:]) == ("RUN_ERROR", "failed", ["Two."])

    server.says("Back.")
    finished, messages = client(served)
    assert (finished["result"], messages[2:]) == ("Back.", ["Two.", "Back."])


def test_a_message_that_is_sent_again_gets_the_same_turn(start, server):
    served = start()
    for _ in range(2):
        assert post(served, agui_body("Hi."))[-1]["result"] == "You said: Hi."
    assert len(server.requests) == 1
    assert post(served, agui_body("Hi.", id="m2"))[-1]["result"] == "You said: Hi."
    assert len(server.requests) == 2


def test_a_new_thread_begins_with_the_clients_messages_and_an_old_one_with_its_own(start, server):
    served = start()
    earlier = [
        {"id": "a", "role": "user", "content": "One."},
        {"id": "b", "role": "assistant", "content": "1"},
    ]
    for id in ("m1", "m2"):
        body = agui_body(id, id=id)
        post(served, body | {"messages": earlier + body["messages"]})
        earlier[1]["content"] = "Forged."
    sent = [message["content"] for message in server.requests[-1]["messages"][1:]]
    assert sent == ["One.", "1", "m1", "You said: m1", "m2"]


def test_bad_requests_get_the_protocols_error_and_change_nothing(start, server):
    served = start()
    for team, body, status in [
        ("desk", {"messages": []}, 400),
        ("desk", agui_body("Hi.", thread="a/b"), 400),
        ("nobody", agui_body("Hi."), 404),
    ]:
        response = served.http.post(f"/agui/{team}", json=body, headers=ADA)
        assert (response.status_code, response.json()["type"]) == (status, "RUN_ERROR")

    paused = post(served, agui_body("Refund order 1."))[-1]
    picture = [{"type": "image", "source": {"type": "url", "value": "data:,"}}]
    unknown = approval(paused, interruptId="t.1/nothing")
    for body, code in [
        (agui_body(None), "invalid_request"),
        (agui_body(" ", id="m2", resume=approval(paused)), "invalid_request"),
        (agui_body(picture, id="m2", resume=approval(paused)), "bad_attachment"),
        (agui_body(None, resume=approval(paused) + unknown), "unknown_interrupt"),
        (agui_body(None, resume=approval(paused) * 2), "invalid_request"),
        (agui_body(None, thread="other", resume=approval(paused)), "unknown_interrupt"),
        (agui_body(None, resume=approval(paused, payload={"approved": "no"})), "invalid_answer"),
        (agui_body(None, resume=approval(paused, payload=None)), "invalid_answer"),
        (
            agui_body(None, resume=approval(paused, payload={"approved": True, "editedArgs": {"order": 2}})),
            "forbidden",
        ),
    ]:
        last = post(served, body)[-1]
        assert (last["type"], last["code"]) == ("RUN_ERROR", code)
    chat = served.http.get("/chats/t", headers=ADA).json()
    assert [question["interrupt"] for question in chat["questions"]] == [approval(paused)[0]["interruptId"]]
    assert (len(chat["messages"]), len(server.requests), refunds()) == (1, 2, [])


def test_the_operator_may_change_a_calls_arguments(listening, server):
    server.says(desk_reply)
    served = listening("serve", *write_desk())

    def last_event(body):
        return list(data_of(served.http.post("/agui/desk", json=body).text.splitlines()))[-1]

    paused = last_event(agui_body("Refund order 1."))
    last_event(
        agui_body(None, resume=approval(paused, payload={"approved": True, "editedArgs": {"order": 2}}))
    )
    assert refunds() == ["2"]


def test_a_server_that_stops_ends_its_stream_in_an_error_and_the_next_finishes_the_turn(start, server):
    served = start()
    server.says(in_pieces("Half", threading.Event()), "Whole.")
    with served.http.stream("POST", "/agui/desk", json=agui_body("Hi."), headers=ADA) as response:
        events = data_of(response.iter_lines())
        next(event for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")
        served.process.terminate()
        until(lambda: "Stopping once" in served.log)
        served.process.terminate()
        last = list(events)[-1]
    assert (last["type"], last["code"]) == ("RUN_ERROR", "stopping")
    served.process.wait()

    served = start()
    until(lambda: served.http.get("/chats/t", headers=ADA).json()["messages"][-1]["content"] == "Whole.")


def test_a_thread_goes_on_after_an_approved_turn_runs_out_of_budget(listening, client, server):
    server.says(desk_reply)
    served = listening("serve", *write_desk(), "--authorize", "desk.py:authorize", "--budget", "2 calls")
    paused, _ = client(served, "Refund order 1.")
    assert client(served, resume=approval(paused))[0]["code"] == "out_of_budget"
    cancelled, _ = client(served, resume=approval(paused, status="cancelled"))
    assert cancelled["outcome"] == {"type": "cancelled"}
    assert client(served, "Hello?")[0]["result"] == "You said: Hello?"


def user(id, content=None):
    return {"id": id, "role": "user", "content": content or id}


def test_a_pictures_address_or_a_reused_id_is_refused_and_the_thread_goes_on(start):
    served = start()
    picture = user("p", [{"type": "image", "source": {"type": "url", "value": "data:,"}, "text": None}])
    assert post(served, agui_body(None, messages=[picture]))[-1]["code"] == "bad_attachment"
    assert post(served, agui_body(None, messages=[picture, user("One.")]))[-1]["result"].endswith("\n\nOne.")
    assert post(served, agui_body("Two.", id="One."))[-1]["code"] == "idempotency_key_reused"


def test_a_message_that_waits_for_its_turn_is_not_taken_for_a_new_one(start, server):
    served = start()
    gate = threading.Event()
    server.says(in_pieces(gate, "Yes."), desk_reply)
    with ExitStack() as open_streams:
        streams = []
        for messages in ("A", "AB", "ABC"):
            body = agui_body(None, messages=[user(id) for id in messages])
            response = open_streams.enter_context(
                served.http.stream("POST", "/agui/desk", json=body, headers=ADA)
            )
            streams.append(data_of(response.iter_lines()))
            next(streams[-1])
            until(lambda: server.requests)
            served.http.get("/chats/t", headers=ADA)  # By its end, the server has dealt with the message too.
        gate.set()
        assert [list(events)[-1]["result"] for events in streams] == ["Yes.", "You said: B", "You said: C"]


def test_what_was_said_before_a_pause_is_not_sent_after_the_answer(start):
    served = start()
    paused = post(served, agui_body("Refund order 1."))[-1]
    events = post(served, agui_body(None, resume=approval(paused)))
    assert "".join(event.get("delta", "") for event in events) == "It is refunded."
