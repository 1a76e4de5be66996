"""`tune`, against a mock that serves several models."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Memory, Model, batch, load, run, tool, tune
from coterie.testing import ScriptedModel, call
from tests.support.any_api import refusal
from tests.support.journals import until
from tests.support.model_answers import read_set, serve_answers, team_file
from tests.support.model_server import Say, prompt

ROWS = [{"q": f"q{number}", "a": number} for number in range(48)]
OPTIONS = {
    "task": "q",
    "expect": "a",
    "score": "number",
    "margin": 10,
    "budget": "$50",
    "models": "small,tiny",
}

PIPELINE = """\
# The comment at the top.
model: large
agents:
  reader: Read.  # Why it reads.
  thinker: &thinker
    instructions: Think.
  writer:
    <<: *thinker
    instructions: Write.
team:
  pipeline: [reader, thinker, writer]
"""


def write_team(server, text):
    models = ""
    for name, price in (("large", 100), ("small", 10), ("tiny", 5)):
        fields = {"provider": "openai-chat", "name": name, "base_url": server.url}
        models += f"  {name}: {json.dumps(fields | {'price': {'input': price, 'output': price}})}\n"
    Path("team.yaml").write_text(f"{text}models:\n{models}", encoding="utf-8")
    return load("team.yaml")


def number_in(body):
    return int(prompt(body).split()[-1].lstrip("q"))


def serve(server, answer):
    """`answer` is given the model's name, the agent's instructions and the number that it was handed."""
    server.says(lambda body: answer(body["model"], body["messages"][0]["content"], number_in(body)))


def wrong_on_other_rows(model, _, number):
    is_wrong = {"large": False, "small": number % 4 == 0, "tiny": number % 4 == 1}[model]
    return str(-1 - number if is_wrong else number)


def repeats(server):
    return [body for body, count in Counter(map(json.dumps, server.requests)).items() if count > 1]


@pytest.mark.parametrize("needy", ["Read.", "Think.", "Write."])
async def test_it_finds_the_one_agent_of_three_that_needs_the_dear_model(server, needy):
    team = write_team(server, PIPELINE)
    serve(server, lambda model, job, n: str(n if model == "large" or job != needy else 1000 + len(model)))
    tuning = await tune(team, ROWS, out="tuned.yaml", **OPTIONS)
    assert not [body for body in repeats(server) if '"Write."' not in body or '"large"' in body]

    for tuned in (tuning.team, load("tuned.yaml")):
        server.requests.clear()
        assert (await run(tuned, "q7")).output == "7"
        used = {body["messages"][0]["content"]: body["model"] for body in server.requests}
        assert used == {"Read.": "tiny", "Think.": "tiny", "Write.": "tiny", needy: "large"}
    text = Path("tuned.yaml").read_text(encoding="utf-8")
    assert "# The comment at the top." in text
    assert "# Why it reads." in text


async def test_a_cascade_in_a_pipeline_costs_what_was_predicted(server):
    team = write_team(server, PIPELINE)
    serve(server, lambda model, job, n: wrong_on_other_rows(model, job, n) if job == "Write." else str(n))
    tuning = await tune(team, ROWS, out="tuned.yaml", **OPTIONS)
    assert tuning.change.endswith("writer on tiny and small, and on its own model if they differ")
    for id, tuned in (("python", tuning.team), ("file", load("tuned.yaml"))):
        done = await batch(tuned, ROWS, task="q", id=id)
        assert [row.output for row in done.rows] == [str(row["a"]) for row in ROWS]
        assert done.usage.cost / len(ROWS) == pytest.approx(tuning.cost_per_row)


async def test_the_rows_set_aside_are_not_seen_before_the_choice(server):
    team = write_team(server, "agents: {solver: {instructions: Solve., model: large}}\n")
    serve(server, lambda model, _, n: str(n))
    first = await tune(team, ROWS, **OPTIONS)
    set_aside = {number_in(body) for body in server.requests[-12:]}
    assert set_aside.isdisjoint(map(number_in, server.requests[:-24]))

    serve(server, lambda model, _, n: str(-1 if n in set_aside and model != "large" else n))
    second = await tune(team, ROWS, id="second", **OPTIONS)
    assert (second.change, second.points) == (first.change, -100)
    assert "clearly worse" in second.verdict


async def test_when_nothing_cheaper_is_as_good_the_team_is_kept(server):
    team = write_team(server, "agents: {solver: {instructions: Solve., model: large}}\n")
    serve(server, lambda model, _, n: str(n if model == "large" or n % 2 else -1))
    tuning = await tune(team, ROWS, out="tuned.yaml", **OPTIONS | {"models": "small,tiny,large"})
    assert (tuning.changed, tuning.cost_ratio, tuning.team) == (False, 1, team)
    assert tuning.verdict.startswith("Keep your team")
    assert Path("tuned.yaml").read_bytes() == Path("team.yaml").read_bytes()
    assert sum(body["model"] == "large" for body in server.requests) == 36


async def test_for_accuracy_it_finds_a_vote(server):
    team = write_team(server, "agents: {solver: {instructions: Solve., model: large}}\n")
    serve(server, lambda model, _, n: str(-1 if n % 3 == ("large", "small", "tiny").index(model) else n))
    rows = [{"q": f"q{number}", "a": number} for number in range(60)]
    tuning = await tune(team, rows, goal="accuracy", holdout=0, out="tuned.yaml", **OPTIONS)
    done = await batch(load("tuned.yaml"), rows, task="q")
    assert [row.output for row in done.rows] == [str(row["a"]) for row in rows]
    assert done.usage.cost / len(rows) == pytest.approx(tuning.cost_per_row)


async def test_the_budget_is_never_passed_and_a_larger_one_continues(server):
    team = write_team(server, PIPELINE)
    serve(server, lambda model, _, n: str(n))
    stopped = await tune(team, ROWS, out="tuned.yaml", **OPTIONS | {"budget": "150 calls"})
    assert (stopped.finished, Path("tuned.yaml").exists()) == (False, False)
    assert "out of budget" in stopped.verdict
    assert len(server.requests) <= 150
    assert (await tune(team, ROWS, **OPTIONS | {"budget": "2000 calls"})).changed
    assert not [body for body in repeats(server) if '"Write."' not in body]


def test_the_command_continues_after_a_kill_and_tunes_agents_in_python(server, coterie):
    code = "from coterie import Agent\nasync def team(ctx, task):\n"
    code += "    return await ctx.run(Agent('solver', 'Solve.'), task)\n"
    Path("own.py").write_text(code, encoding="utf-8")
    write_team(server, "model: large\nteam: own.py:team\n")
    Path("rows.json").write_text(json.dumps(ROWS), encoding="utf-8")
    serve(server, lambda model, _, n: Say(str(n), delay=0.01))
    arguments = ["tune", "team.yaml", "--data", "rows.json", "--out", "tuned.yaml", "--concurrency", "1"]
    arguments += [str(part) for name, value in OPTIONS.items() for part in (f"--{name}", value)]
    with subprocess.Popen([sys.executable, "-m", "coterie", *arguments]) as process:
        until(lambda: len(server.requests) > 50)
        process.kill()
    result = json.loads(coterie(*arguments, "--json", "--report", "report.html").stdout)
    assert len(repeats(server)) <= 1
    assert (result["changed"], result["cost_ratio"], result["points"]) == (True, pytest.approx(0.05), 0)
    assert {"low", "high", "pays_back_after", "frontier", "usage"} <= result.keys()
    assert "solver on tiny" in Path("report.html").read_text(encoding="utf-8")
    assert coterie("run", "tuned.yaml", "q7").stdout == "7\n"
    assert server.requests[-1]["model"] == "tiny"


async def test_a_row_that_is_always_rejected_is_named_and_blocks_nothing(server):
    team = write_team(server, "agents: {solver: {instructions: Solve., model: large}}\n")
    serve(server, lambda model, _, n: refusal("Bad prompt.") if n == 5 else str(n))
    tuning = await tune(team, ROWS, holdout=0, **OPTIONS)
    assert tuning.changed
    assert tuning.notes[0].startswith("Row 6 failed with the team")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"margin": 2}, r"at least 133 rows, and 36 are left.*177 rows or more.*--margin to 7 "),
        (
            {"models": [Model(name="mystery", base_url="http://127.0.0.1:9/v1")]},
            "price of .*mystery is not known",
        ),
        ({"models": "smal"}, "Did you mean 'small'"),
        ({"holdout": 48}, "from 0 to 47"),
        ({"budget": ""}, "needs a budget"),
        ({"out": "team.yaml"}, "team.yaml"),
    ],
)
async def test_bad_input_is_refused_before_any_call(server, changes, message):
    with pytest.raises(ConfigError, match=message):
        await tune(write_team(server, PIPELINE), ROWS, **OPTIONS | changes)
    assert not server.requests


async def test_no_sensitive_tool_runs_unasked_and_no_memory_is_written():
    sent = []
    send = tool(lambda: sent.append(1), name="send", sensitive=True)
    options = OPTIONS | {"models": [ScriptedModel(lambda request: "1")]}
    stopped = await tune(
        Agent("a", tools=[send], model=ScriptedModel(lambda request: call("send"))), ROWS, **options
    )
    assert (stopped.finished, sent) == (False, [])
    assert "May it run" in stopped.questions[0].text

    memory = Memory(scope="shared")
    await tune(
        Agent("b", memory=memory, model=ScriptedModel(lambda request: "1")), ROWS, holdout=0, **options
    )
    assert await memory.recall("q1") == []


@pytest.mark.timeout(900)
async def test_on_recorded_answers_the_bill_is_as_predicted_and_the_search_is_cheap(server, data):
    questions, prices = read_set(data, "gsm8k")
    serve_answers(server, questions)
    Path("team.yaml").write_text(
        team_file(server.url, questions, prices, "claude-3.5-sonnet"), encoding="utf-8"
    )
    rows = [{"q": row["question"], "a": row["expected"]} for row in questions]
    options = OPTIONS | {"margin": 2, "models": list(questions[0]["answers"]), "store": ":memory:"}
    tuning = await tune(load("team.yaml"), rows[:660], out="tuned.yaml", **options)
    assert tuning.cost_ratio < 0.3
    assert tuning.usage.cost <= 3 * 660 * tuning.cost_per_row / tuning.cost_ratio
    unseen = await batch(load("tuned.yaml"), rows[660:], task="q", store=":memory:")
    assert unseen.usage.cost / len(unseen.rows) == pytest.approx(tuning.cost_per_row, rel=0.15)


SOLVER = "model: large\nagents:\n  solver: Solve.\n"


def edit_team(old, new):
    path = Path("team.yaml")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    return load(path)


@pytest.mark.parametrize(("url", "price"), [("/other", 100), ("", 1)])
async def test_one_name_at_two_addresses_or_prices_is_refused(server, url, price):
    write_team(server, SOLVER)
    fields = {"provider": "openai-chat", "name": "large", "base_url": server.url + url}
    twin = json.dumps(fields | {"price": {"input": price, "output": price}})
    with pytest.raises(ConfigError, match="two addresses or two prices"):
        await tune(edit_team("models:\n", f"models:\n  twin: {twin}\n"), ROWS, **OPTIONS | {"models": "twin"})
    assert not server.requests


@pytest.mark.parametrize(
    "cap", ["budget: 2 calls\n", "team: {pipeline: {members: [solver], budget: 2 calls}}\n"]
)
async def test_no_cascade_is_chosen_that_would_pass_the_teams_own_budget(server, cap):
    serve(server, wrong_on_other_rows)
    tuning = await tune(write_team(server, SOLVER + cap), ROWS, **OPTIONS)
    assert not tuning.changed
    assert any("own budget" in note for note in tuning.notes)


async def test_a_corrected_price_counts_without_buying_the_answers_again(server):
    serve(server, lambda model, _, n: str(n))
    options = OPTIONS | {"models": "tiny"}
    assert (await tune(write_team(server, SOLVER), ROWS, **options)).cost_ratio == pytest.approx(0.05)
    server.requests.clear()
    tuning = await tune(edit_team('"input": 5, "output": 5', '"input": 500, "output": 500'), ROWS, **options)
    assert not tuning.changed
    assert [point.cost_ratio for point in tuning.frontier] == pytest.approx([1, 5])
    assert not server.requests


async def test_the_tuned_team_keeps_the_default_model_that_it_was_measured_on(server):
    team = write_team(server, PIPELINE.replace("model: large\n", ""))
    serve(server, lambda model, job, n: str(n if model == "large" or job != "Think." else -1))
    tuning = await tune(team, ROWS, model="large", **OPTIONS)
    assert (await run(tuning.team, "q7")).output == "7"


async def test_no_cascade_is_bought_while_its_model_alone_has_lost_no_row(server):
    serve(server, lambda model, _, n: str(n))
    tuning = await tune(write_team(server, SOLVER), ROWS, **OPTIONS)
    assert tuning.change == "solver on tiny"
    assert not repeats(server)
    assert [point.cost_ratio for point in tuning.frontier if point.status == "chosen"] == [tuning.cost_ratio]


AS_WRITTEN = """\
# The top.
model: large
agents:
  reader: Read.  # Beside the reader.
  # About the writer.
  writer:
    instructions: Write.
    examples:
      - {input: 2024-02-30, output: TRUE}
      - {input: +1_000.50, output: 0x1F}
    max_tokens: 500  # Beside the cap.

# About the team.
team:
  pipeline: [reader, writer]
"""


async def test_the_tuned_file_keeps_each_scalar_and_each_comment_in_its_place(server):
    team = write_team(server, AS_WRITTEN)
    serve(server, lambda model, job, n: wrong_on_other_rows(model, job, n) if "Write." in job else str(n))
    assert "if they differ" in (await tune(team, ROWS, out="tuned.yaml", **OPTIONS)).change
    text = Path("tuned.yaml").read_text(encoding="utf-8")
    assert "{input: 2024-02-30, output: TRUE}\n      - {input: +1_000.50, output: 0x1F}" in text
    assert re.search(r"Read\. +# Beside the reader\.\n  # About the writer\.\n  writer:", text)
    assert "500  # Beside the cap.\n" in text
    assert "\n\n# About the team.\nteam:" in text


async def test_a_pipeline_of_one_name_can_end_in_a_cascade(server):
    serve(server, wrong_on_other_rows)
    await tune(write_team(server, SOLVER + "team: {pipeline: solver}\n"), ROWS, out="tuned.yaml", **OPTIONS)
    assert "cascade" in Path("tuned.yaml").read_text(encoding="utf-8")
    assert (await run(load("tuned.yaml"), "q4")).output == "4"
