"""`coterie chat`."""

import shlex
from pathlib import Path

from tests.cli.processes import edit_file
from tests.support.journals import recorded


def test_a_chat_can_be_left_and_picked_up(coterie, terminal, team, server):
    server.says(lambda body: f"reply {len(server.requests)}")
    first = coterie("chat", team, input="Hi.\n\nI am Ada.\n")
    assert first.stdout == "reply 2\nreply 4\n"
    session = terminal(*shlex.split(first.stderr.rpartition("up: ")[2])[1:])
    assert "you> I am Ada.\nteam> reply 4\n" in session.read("\n\nyou> ")
    session.type("Who am I?\n\x04")
    assert session.read().count("reply 6") == 1
    texts = [message["content"] for message in server.requests[4]["messages"][1:]]
    assert texts == ["Hi.", "reply 2", "I am Ada.", "reply 4", "Who am I?"]
    assert session.process.returncode == 0


def test_a_chat_goes_on_past_a_turn_that_cannot_finish(coterie, team, server):
    server.says("Notes.", "Other notes.", "The answer.")
    assert coterie("chat", team, "--id", "c", "--budget", "1 call", input="One.\n").returncode == 3
    edit_file(team, "Think.", "Edited.")
    assert coterie("chat", team, "--id", "c", "--budget", "2 calls", input="Two.\n").stdout == "The answer.\n"


def test_a_chat_takes_a_model_values_and_a_store_and_can_be_quiet(coterie, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    Path("t.yaml").write_text("agents: {a: 'Speak {language}.'}", encoding="utf-8")
    command = "chat t.yaml --id c --model openai-chat:m --set language=Dutch --store s.db --quiet"
    done = coterie(*command.split(), input="Hi.\n")
    assert done.stdout == "m: Speak Dutch.\n"
    assert recorded("c.1", store="s.db")[-1].status == "done"
    assert done.stderr == "\nTo pick this chat up: coterie chat t.yaml --id c --store s.db\n"
