"""What the command line and the server get when they send their runs to a cluster."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.servers import PASSWORD, find_program, free_port
from tests.server.support_desk import ADA, agui_body, data_of, desk_reply, refunds, write_desk
from tests.support.journals import recorded
from tests.support.model_server import Raw
from tests.support.web import listening  # noqa: F401

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def workflow_history(temporal, workflow_id):
    options = ["-o", "json", "--address", temporal.address, "-w", workflow_id]
    command = [find_program("temporal"), "workflow", "show", *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_run_gives_the_same_output_and_only_its_id_passes_through_temporal(
    team, team_name, workers, postgres, temporal, coterie, server
):
    workers.start(team)
    remote = coterie("run", team, "Secret", "--json", *workers.options)
    local = coterie("run", team, "Secret", "--json")
    result = json.loads(remote.stdout)
    assert result | {"id": ""} == json.loads(local.stdout) | {"id": ""}
    assert server.headers[0]["Authorization"] == "Bearer 0"
    assert "Secret++\n" in remote.stderr
    assert "died" not in coterie("show", "last", "--store", postgres.url).stdout

    started = recorded(result["id"], store=postgres.url)[0]
    history = workflow_history(temporal, f"coterie.{team_name}.{started.id}.{started.at}")
    for stored_name in ("coterie.run", "coterie.segment", "poke", f"coterie.{team_name}"):
        assert f'"{stored_name}"' in history
    assert "Secret" not in history
    assert "U2VjcmV0" not in history  # This is "Secret" in base64.


def test_a_failure_and_a_spent_budget_are_reported_and_resumed(team, workers, coterie, server):
    workers.start(team)
    server.says("a", Raw("no", 400), "b", "c")
    failed = coterie("run", team, "x", "--id", "r", "--budget", "3 calls", *workers.options)
    assert failed.returncode == 1
    assert "coterie resume r --temporal" in failed.stderr
    assert PASSWORD not in failed.stderr

    assert coterie("resume", "r", *workers.options).returncode == 3
    assert coterie("resume", "r", "--budget", "4 calls", *workers.options).stdout == "c\n"
    assert coterie("rerun", "r", *workers.options).stdout == "c\n"
    assert len(server.requests) == 4


def test_each_mistake_gets_a_clear_message_and_no_password_is_shown(team, postgres, temporal, coterie):
    address = temporal.address
    url = postgres.url
    mistakes = [
        (address, url, {}, "No worker is listening"),
        (address, "runs.db", {}, "runs.db is SQLite"),
        (f"127.0.0.1:{free_port()}", url, {}, "Cannot use Temporal at"),
        ("http://x", url, {}, "HOST:PORT"),
        (address, url, {"TEMPORAL_NAMESPACE": "other"}, "other is not found"),
        (address, url, {"TEMPORAL_API_KEY": PASSWORD}, "TEMPORAL_TLS"),
        (address, url.replace(PASSWORD, f"{PASSWORD}x"), {}, "password authentication failed"),
        (address, url.replace(str(postgres.port), str(free_port())), {}, "Connection refused"),
        (address, url.replace(PASSWORD, f"a@{PASSWORD}"), {}, "write @ as %40"),
    ]
    for tried_address, store, env, message in mistakes:
        refused = coterie("run", team, "x", "--temporal", tried_address, "--store", store, env=env)
        assert refused.returncode == 2, refused.stderr
        assert message in refused.stderr
        assert PASSWORD not in refused.stderr
    assert coterie("worker", team, "--temporal", address).returncode == 2


def test_the_server_submits_and_the_viewer_reads(team, team_name, workers, postgres, listening, server):  # noqa: F811
    workers.start(team)
    served = listening("serve", team, *workers.options)
    viewer = listening("ui", "--store", postgres.url)

    body = {"model": team_name, "messages": [{"role": "user", "content": "Grüße"}]}
    completion = served.http.post("/v1/chat/completions", json=body).json()
    assert completion["choices"][0]["message"]["content"] == "Grüße+++"
    assert server.headers[0]["Authorization"] == "Bearer 0"
    id = served.http.post("/runs", json={"team": team_name, "task": "x"}).json()["id"]
    assert '"output":"x+++"' in served.http.get(f"/runs/{id}/events").text

    assert completion["id"] in viewer.http.get("/?q=GRÜ&status=done").text
    assert "Grüße+++" in viewer.http.get("/run", params={"id": completion["id"]}).text


def test_workers_run_the_turns_of_a_served_chat_and_finish_one_that_was_approved(workers, listening, server):  # noqa: F811
    server.says(desk_reply)
    desk = write_desk()[0]
    workers.start(desk)
    served = listening("serve", desk, "--authorize", "desk.py:authorize", *workers.options)

    def last_event(text, **fields):
        response = served.http.post("/agui/desk", json=agui_body(text, id=text, **fields), headers=ADA)
        return list(data_of(response.text.splitlines()))[-1]

    [interrupt] = last_event("Refund order 1.")["outcome"]["interrupts"]
    with ThreadPoolExecutor() as pool:
        assert [event["result"] for event in pool.map(last_event, "xy")] == ["You said: x", "You said: y"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": True}]
    assert last_event(None, resume=resume)["result"] == "Billing will help.\n\nIt is refunded."
    last_event("Thanks.")
    sent = [message["content"] for message in server.requests[-1]["messages"]]
    assert {"x", "y", "Billing will help.\n\nIt is refunded."} <= set(sent)
    assert refunds() == ["1"]
