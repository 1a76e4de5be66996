"""`coterie rerun`, and `coterie replay` of a team that has changed."""

import json
import re
from pathlib import Path

from coterie import load, run_sync
from tests.cli.processes import edit_file
from tests.support.journals import recorded


def test_rerun_uses_the_file_as_it_is_and_says_what_it_reused_and_bought(coterie, team, server):
    server.says(lambda body: f"reply {len(server.requests)}")
    coterie("run", team, "Go.", "--id", "first")
    assert coterie("replay", "first").stdout == "reply 2\n"
    edit_file(team, "Write.", "Edited.")
    diverged = coterie("replay", "first")
    assert diverged.returncode == 1
    assert "-system: Write.\n+system: Edited." in diverged.stderr
    edited = coterie("rerun", "first", "--json")
    assert json.loads(edited.stdout)["usage"]["calls"] == 1
    assert len(server.requests) == 3
    assert "Reused 1 model call and bought 1." in edited.stderr
    assert re.search(r"model#1  reused", coterie("show", "last").stdout)
    assert "Reused 0 model calls and bought 2." in coterie("rerun", "last", "--from", "first").stderr


def test_a_rerun_takes_another_team_model_value_name_and_budget(coterie, team, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    run_sync(load(team), "Go.", id="first", store="s.db")
    text = "agents: {a: 'Speak {language}.'}\nteam: {pipeline: [a, a]}"
    Path("other.yaml").write_text(text, encoding="utf-8")
    command = (
        "rerun first --team other.yaml --model openai-chat:m --set language=Dutch --id second --store s.db"
    )
    paused = coterie(*command.split(), "--budget", "1 call", "--quiet")
    assert paused.returncode == 3
    assert "Speak Dutch." not in paused.stderr
    assert [event.reply.message.text for event in recorded("second", "reply", store="s.db")] == [
        "m: Speak Dutch."
    ]
