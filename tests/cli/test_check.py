"""`coterie check` and `coterie schema`."""

import json
import re
from pathlib import Path

import pytest


def test_check_finds_mistakes_without_running_code(coterie):
    Path("work.py").write_text("open('ran', 'w')\ndef search(q): ...\nclass Out: ...", encoding="utf-8")
    text = (
        "model: openai-chat:m\nagents:\n  a: {tools: work.py:search, output: work.py:Out, prompt: '{topic}'}"
    )
    Path("t.yaml").write_text(text, encoding="utf-8")
    Path("bad.yaml").write_text(text.replace("search", "serach"), encoding="utf-8")
    bound = "Model calls: at most 12, if every answer is unfit and is asked for again."
    good = coterie("check", "t.yaml", "--set", "topic=x")
    assert good.returncode == 0
    assert good.stdout == f"t.yaml is valid.\nModels: openai-chat:m\n{bound}\n"
    assert "OPENAI_API_KEY is not set" in good.stderr
    for file, message in (("t.yaml", "--set topic="), ("bad.yaml", "Did you mean 'search'")):
        bad = coterie("check", file)
        assert bad.returncode == 2
        assert re.search(f"{file}:3: .*{message}", bad.stderr)
    assert sorted(path.name for path in Path().iterdir()) == ["bad.yaml", "t.yaml", "work.py"]


def test_check_looks_at_the_model_that_it_is_given(coterie, team):
    assert "\nModels: ollama:other\n" in coterie("check", team, "--model", "ollama:other").stdout


@pytest.mark.parametrize(
    ("team", "bound"),
    [
        ("{pipeline: [a, {reflect: {author: a, critic: a, rounds: 2}}, {human: desk}]}", "at most 18,"),
        (
            "{pipeline: {members: [a, a, asks.py:pay], budget: 4 calls}}",
            "at most 4, because of its budget. Without that it could make 6.",
        ),
        ("{pipeline: [a, asks.py:two]}", "no bound"),
        ("{pipeline: [a, asks.py:two]}\nbudget: 40 calls", "at most 40, because of its budget. Without"),
    ],
)
def test_check_prints_the_max_calls(coterie, team, bound):
    Path("asks.py").write_text("def pay(amount: int): ...\nasync def two(ctx, task): ...", encoding="utf-8")
    Path("t.yaml").write_text(f"agents: {{a: Hi}}\nteam: {team}", encoding="utf-8")
    assert f"Model calls: {bound}" in coterie("check", "t.yaml").stdout


def test_schema_describes_the_fields(coterie):
    schema = json.loads(coterie("schema").stdout)
    assert schema["$defs"]["agent"]["anyOf"][0]["properties"]["max_turns"]["default"] == 10
