"""`coterie compare`, run as a process."""

import json
import re
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import pytest

from coterie import Agent, compare
from tests.evaluation.quiz import DATA, OPTIONS, solving
from tests.support.journals import recorded
from tests.support.model_server import Raw, prompt


def test_the_command_prints_json_or_a_table_and_writes_a_page_on_which_text_stays_text(coterie, server):
    hostile = "<script>alert(1)</script>"
    server.says(lambda body: f"{hostile} {prompt(body).count('Question')}" if "alone" in str(body) else "2")
    Path("data.csv").write_text(f"Q;A\nQuestion {hostile};2\nQuestion;2\n", encoding="utf-8")
    text = "model: openai-chat:mock\nagents: {a: First., b: Second.}\nteam: {pipeline: [a, b]}"
    Path("$<b>$.yaml").write_text(text, encoding="utf-8")
    Path("marks.py").write_text("def half(output, expected):\n print('hi')\n return 0.5", encoding="utf-8")
    command = "compare", "$<b>$.yaml", "--data", "data.csv", "--task", "q", "--expect", "a", "--score"
    shown = coterie(*command, "number", "--report", "r.html")
    assert shown.returncode == 0
    assert shown.stdout.splitlines()[-1][:42] == "$<b>$ is 100 points ahead of one agent, bu"
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "$<b>" not in page
    assert "&lt;script" in page
    assert "disagree: 2" in page
    drawn = ElementTree.fromstring(b64decode(re.search(r"base64,([^\"]+)", page)[1]))
    assert "$<b>$" in [each.text for each in drawn.iter()]
    printed = json.loads(coterie(*command, "marks.py:half", "--json", "--no-baselines").stdout)
    [arm] = printed["arms"]
    assert [arm[name] for name in ("name", "rows", "score", "cost")] == ["$<b>$", 2, 0.5, None]
    assert printed["winner"] is None
    assert arm["low"] < 0.5 < arm["high"]
    assert arm["tokens"] > 0


def test_the_command_takes_a_baseline_a_judge_a_rubric_a_model_values_a_name_and_a_store(coterie, server):
    server.says(lambda body: '{"reason": "So.", "correct": true}' if body["model"] == "marker" else "Words.")
    Path("data.csv").write_text("q\nWhy?\n", encoding="utf-8")
    text = "agents: {a: First., b: 'Speak {language}.'}\nteam: {pipeline: [a, b]}"
    Path("t.yaml").write_text(text, encoding="utf-8")
    command = """compare t.yaml --data data.csv --task q --score judge --rubric Kindness. --baseline b --json
        --judge-model openai-chat:marker --model openai-chat:player --set language=Dutch
        --id mine --store s.db"""
    done = coterie(*command.split())
    comparison = json.loads(done.stdout)
    assert comparison["id"] == "mine"
    assert {arm["score"] for arm in comparison["arms"]} == {1}
    assert "Comparison mine has used" in done.stderr
    played = {body["messages"][0]["content"] for body in server.requests if body["model"] == "player"}
    assert played == {"First.", "Speak Dutch."}
    assert {"Kindness." in str(body) for body in server.requests if body["model"] == "marker"} == {True}
    assert recorded(store="s.db")[-1].status == "done"


async def test_the_command_samples_and_repeats_as_the_function_does_and_stops_at_its_budget(coterie, server):
    server.says(lambda body: "1")
    Path("data.json").write_text(json.dumps(DATA), encoding="utf-8")
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Solve.}", encoding="utf-8")
    command = """compare t.yaml --data data.json --task q --expect a --score number --no-baselines
        --limit 3 --seed 1 --repeats 2 --concurrency 1 --quiet --budget"""
    assert coterie(*command.split(), "4 calls").returncode == 3
    assert len(server.requests) == 4
    done = coterie(*command.split(), "40 calls")
    assert done.returncode == 0
    [note] = done.stderr.splitlines()
    assert note.startswith("2 rows were reused")
    model = solving()
    await compare(Agent("a"), DATA, baselines=False, limit=3, seed=1, model=model, **OPTIONS)
    sample = sorted(request.messages[0].text for request in model.requests)
    assert sample != [row["q"] for row in DATA[:3]]
    assert sorted(map(prompt, server.requests)) == sorted(sample * 2)


@pytest.mark.parametrize("good", [0, 70])
def test_runs_lost_to_a_bad_key_name_no_winner_and_the_same_command_mends_them(coterie, server, good):
    def answer(body):
        return "1" if "Second." in str(body) and "alone" not in str(body) else "0"

    server.says(
        lambda body: (
            answer(body)
            if len(server.requests) <= good
            else Raw(status=401, body='{"error": {"message": "Bad key"}}')
        )
    )
    Path("d.csv").write_text("q,a\n" + "".join(f"Q{n},1\n" for n in range(30)), encoding="utf-8")
    text = "model: openai-chat:mock\nagents: {a: First., b: Second.}\nteam: {pipeline: [a, b]}"
    Path("t.yaml").write_text(text, encoding="utf-8")
    command = "compare t.yaml --data d.csv --task q --expect a --score number --json --out o.csv"
    first = coterie(*command.split())
    comparison = json.loads(first.stdout)
    assert first.returncode == 1
    assert comparison["winner"] is None
    assert {arm["failed"] for arm in comparison["arms"]} == {0}
    assert re.match(r"Incomplete: \d+ of 30 rows.*bad key.*run the same command again", comparison["verdict"])
    assert "401" in first.stderr
    assert "401" in Path("o.csv").read_text(encoding="utf-8")
    server.says(answer)
    again = coterie(*command.split())
    assert again.returncode == 0
    assert json.loads(again.stdout)["winner"] == "t"
