import json

from tests.server.clients import start_run, status_of
from tests.support.journals import recorded, until


def follow(served, id, headers=None):
    """Return the events that the server streams until a run stops."""
    lines = served.http.get(f"/runs/{id}/events", headers=headers).text.splitlines()
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def test_a_run_is_started_followed_and_answered(serve):
    served = serve()
    id = start_run(served, "asking")
    events = follow(served, id)
    assert [event["type"] for event in events] == ["run_started", "member_started", "question", "run_ended"]

    assert served.http.post(f"/runs/{id}/answers", json={"value": "many"}).status_code == 400
    answered = served.http.post(f"/runs/{id}/answers", json={"question": events[2]["id"], "value": 2})
    assert answered.status_code == 202
    assert answered.json()["status"] in ("running", "done")

    later_events = follow(served, id, {"Last-Event-ID": "3"})
    assert later_events[0]["type"] == "run_resumed"
    assert later_events[-1]["output"] == 3


def test_a_request_may_lower_its_budget_and_not_raise_it(serve):
    served = serve("--budget", "3 calls")
    for requested, granted in (("900 calls, 5 min", "3 calls, 5 min"), ("1 call", "1 call")):
        id = start_run(served, "duo", budget=requested)
        assert recorded(id)[0].budget == granted


def test_a_cancelled_run_takes_no_answer(serve):
    served = serve()
    id = start_run(served, "asking")
    until(lambda: status_of(served, id) == "waiting")
    assert served.http.post(f"/runs/{id}/cancel").json()["questions"] == []
    assert served.http.post(f"/runs/{id}/answers", json={"value": 1}).status_code == 409


def test_a_served_run_is_cancelled_by_its_whole_id_or_on_the_command_line_by_its_digits(serve, coterie):
    served = serve()
    id = start_run(served, "asking")
    until(lambda: status_of(served, id) == "waiting")

    assert served.http.post(f"/runs/{id[:-1]}/cancel").status_code == 404
    assert "give its whole id" in coterie("cancel", "served").stderr
    assert status_of(served, id) == "waiting"
    assert coterie("cancel", id[: len("served-") + 4]).returncode == 0
