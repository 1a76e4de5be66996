"""A served agent keeps its users' memories apart."""

from pathlib import Path

from tests.server.clients import COMPLETIONS, chat
from tests.support.model_server import prompt
from tests.support.web import listening

__all__ = ["listening"]


def test_one_user_is_not_shown_anothers_pin(server, listening):
    Path("t.yaml").write_text("model: openai-chat:mock\nagents:\n  aide:\n    memory: true", encoding="utf-8")
    server.says(lambda body: "Noted.")
    http = listening("serve", "t.yaml").http
    for task, user in (
        ("My PIN is 4821.", "ada"),
        ("My PIN?", "bob"),
        ("My PIN?", "default"),
        ("My PIN?", None),
    ):
        assert http.post(COMPLETIONS, json=chat(task, "t", user=user)).status_code == 200
    started = http.post("/runs", json={"team": "t", "task": "My PIN?", "values": {"user": "ada"}})
    http.get(f"/runs/{started.json()['id']}/events")

    assert ["4821" in prompt(body) for body in server.requests] == [True, False, False, False, True]
