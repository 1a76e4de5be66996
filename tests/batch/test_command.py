"""`coterie batch`, run as a process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.journals import recorded, until
from tests.support.model_server import Say, prompt


def results():
    return [json.loads(line) for line in Path("o.jsonl").read_text(encoding="utf-8").splitlines()]


def test_a_waiting_row_stops_no_other_and_goes_on_once_answered(coterie):
    Path("in.csv").write_text("text\nask\nplain\n", encoding="utf-8")
    Path("team.py").write_text(
        "async def team(ctx, t):\n return await ctx.ask('Sure?') if t == 'ask' else t", encoding="utf-8"
    )
    command = "batch", "team.py:team", "in.csv", "--task", "text", "--out", "o.jsonl"
    first = coterie(*command)
    waiting, done = results()
    assert first.returncode == 3
    assert first.stdout == ""
    assert waiting["status"] == "waiting"
    assert done["output"] == "plain"
    assert f"coterie answer {waiting['id']} {waiting['questions'][0]['id']} ANSWER" in first.stderr
    coterie("answer", waiting["id"], "Yes")
    assert coterie(*command).returncode == 0
    assert [each["output"] for each in results()] == ["Yes", "plain"]


@pytest.mark.parametrize(("cap", "status"), [(340, 0), (150, 3)])
def test_killed_twice_it_ends_with_every_row_once_and_within_its_budget(server, coterie, cap, status):
    server.says(lambda body: Say(prompt(body).upper(), delay=0.001))
    Path("in.csv").write_text("\n".join(["text", *(f"row {n}" for n in range(300))]), encoding="utf-8")
    Path("team.yaml").write_text("model: openai-chat:mock\nagents: {shouter: Shout.}", encoding="utf-8")
    command = [
        "batch",
        "team.yaml",
        "in.csv",
        "--task",
        "text",
        "--out",
        "o.jsonl",
        "--budget",
        f"{cap} calls",
    ]
    for seen in (40, 90):
        with subprocess.Popen([sys.executable, "-m", "coterie", *command]) as process:
            until(lambda: len(server.requests) >= seen)  # noqa: B023
            process.kill()
        assert not Path("o.jsonl").exists()
    assert coterie(*command).returncode == status
    assert len(server.requests) <= min(cap, 300 + 2 * 8)
    assert [each["input"]["text"] for each in results()] == [f"row {n}" for n in range(300)]
    done = [each for each in results() if each["status"] == "done"]
    assert len(done) >= min(cap - 16, 300)
    assert all(each["output"] == each["input"]["text"].upper() for each in done)


def test_the_command_takes_a_model_values_a_name_and_a_store_and_keeps_rows_on_request(coterie, server):
    server.says(lambda body: f"{body['model']}: {body['messages'][0]['content']}")
    Path("in.csv").write_text("text\na\n", encoding="utf-8")
    command = "batch team.yaml in.csv --task text --out o.jsonl --model openai-chat:m --set language=Dutch"
    outputs = []
    for verb, more in (("Speak", []), ("Sing", ["--keep"]), ("Sing", [])):
        Path("team.yaml").write_text(f"agents: {{a: '{verb} {{language}}.'}}", encoding="utf-8")
        done = coterie(*command.split(), "--id", "mine", "--store", "s.db", *more)
        outputs += [each["output"] for each in results()]
    assert outputs == ["m: Speak Dutch.", "m: Speak Dutch.", "m: Sing Dutch."]
    assert "Batch mine has used 2 calls" in done.stderr
    assert recorded(results()[0]["id"], store="s.db")[-1].status == "done"


def test_the_command_names_a_failed_row_by_its_number_in_the_file(coterie):
    Path("in.csv").write_text("Title\n\ntext,n\na,1\n,2\n", encoding="utf-8")
    Path("team.py").write_text("def team(text):\n return text", encoding="utf-8")
    assert (
        "Row 5 failed"
        in coterie("batch", "team.py:team", "in.csv", "--task", "text", "--out", "o.csv").stderr
    )
