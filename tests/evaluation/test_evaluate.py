"""`evaluate` and `coterie eval`, as the gate of a nightly job."""

import json
import random
import re
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Memory, compare, evaluate, tool
from coterie._evaluation import evaluating
from coterie._evaluation.gate import chance_of_doing_worse
from coterie._evaluation.results import ALPHA
from coterie.testing import ScriptedModel, call
from tests.support.any_api import refusal
from tests.support.model_server import Say, prompt

ROWS = [{"q": str(number), "a": number} for number in range(20)]
OPTIONS = {"task": "q", "expect": "a", "score": "number"}
SOLVER = Agent("solver")


def right_from(lowest):
    return ScriptedModel(lambda request: text if int(text := request.messages[0].text) >= lowest else "-1")


@pytest.mark.parametrize(
    ("lost", "gained", "least", "most"), [(0.12, 0.12, 0, 50), (0.03, 0.03, 0, 50), (0.2, 0.05, 800, 1000)]
)
def test_of_a_thousand_nights_few_fail_by_chance_and_most_fail_for_a_real_loss(lost, gained, least, most):
    chance = random.Random(22)
    nights = [chance.choices([-1, 1, 0], [lost, gained, 1 - lost - gained], k=100) for _ in range(1000)]
    assert least <= sum(chance_of_doing_worse(night) <= ALPHA for night in nights) <= most


def test_the_command_fails_a_build_and_lists_the_cases_that_got_worse(server, coterie):
    Path("team.yaml").write_text("model: openai-chat:mock\nagents: {solver: Solve.}", encoding="utf-8")
    Path("rows.json").write_text(json.dumps(ROWS), encoding="utf-8")
    command = [
        "eval",
        "team.yaml",
        "--data",
        "rows.json",
        "--task",
        "q",
        "--expect",
        "a",
        "--score",
        "number",
    ]
    server.says(prompt)
    assert coterie(*command, "--out", "last.jsonl", "--fail-under", "1").returncode == 0

    server.says(lambda body: prompt(body) if int(prompt(body)) > 6 else "-1")
    worse = coterie(*command, "--against", "last.jsonl")
    assert worse.returncode == 1
    assert "Row 7 got worse: 6\n  It was 6 (1), and is -1 (0)" in worse.stdout
    assert re.search(r"^Failed\. .* team scored 65\.0% on 20 cases", worse.stdout, re.MULTILINE)
    low = coterie(*command, "--fail-under", "0.66", "--json")
    assert (low.returncode, json.loads(low.stdout)["passed"]) == (1, False)
    assert len(server.requests) == 60


async def test_a_small_loss_passes_and_a_new_case_counts_only_in_the_score():
    await evaluate(SOLVER, ROWS[:-1], model=right_from(0), out="last.jsonl", **OPTIONS)
    result = await evaluate(SOLVER, ROWS[::-1], model=right_from(2), against="last.jsonl", **OPTIONS)
    assert (result.passed, result.p, [case.task for case in result.worse]) == (True, 0.25, ["1", "0"])
    assert "1 cases are not in the saved result" in result.notes[0]


@pytest.mark.parametrize(("hours", "calls"), [(12, 15), (0, 20)])
async def test_only_a_recent_unfinished_evaluation_is_continued(monkeypatch, hours, calls):
    stopped = await evaluate(SOLVER, ROWS, model=right_from(0), budget="5 calls", out="a.jsonl", **OPTIONS)
    assert (stopped.passed, stopped.unfinished, Path("a.jsonl").exists()) == (False, 15, False)
    monkeypatch.setattr(evaluating, "HOURS_TO_CONTINUE", hours)
    model = right_from(0)
    assert (await evaluate(SOLVER, ROWS, model=model, budget="99 calls", **OPTIONS)).passed
    assert len(model.requests) == calls


@pytest.mark.parametrize(
    ("rows", "changes", "message"),
    [
        ([row | {"a": 99} for row in ROWS], {}, "from other cases: only 0 of these 20"),
        (ROWS, {"score": "exact"}, "was scored by number"),
        (ROWS, {"against": "none.jsonl"}, "There is no saved result"),
        (ROWS, {"out": "last.jsonl"}, "would become the standard"),
        (ROWS, {"fail_under": 90}, "such as 0.9"),
    ],
)
async def test_bad_input_is_refused_before_any_call(rows, changes, message):
    await evaluate(SOLVER, ROWS, model=right_from(0), out="last.jsonl", **OPTIONS)
    with pytest.raises(ConfigError, match=message):
        await evaluate(SOLVER, rows, model=ScriptedModel(), **OPTIONS | {"against": "last.jsonl"} | changes)


async def test_a_scorer_sees_the_run_and_the_row():
    def used_its_tool(output, expected, run, row):
        return [each.name for each in run.tool_calls] == [row["tool"]] and run.usage.calls == 2

    model = ScriptedModel(lambda request: "Done." if request.messages[-1].results else call("look"))
    rows = [{"q": "a", "tool": "look"}, {"q": "b", "tool": "send"}]
    agent = Agent("a", tools=[tool(lambda: "", name="look")], model=model)
    assert (await evaluate(agent, rows, task="q", score=used_its_tool)).score == 0.5


async def test_no_sensitive_tool_runs_unasked_and_no_memory_is_written():
    sent = []
    memory = Memory(scope="shared")
    agent = Agent("a", tools=[tool(lambda: sent.append(1), name="send", sensitive=True)], memory=memory)
    result = await evaluate(agent, ROWS[:2], model=ScriptedModel(call("send"), "1"), concurrency=1, **OPTIONS)
    assert (result.passed, result.rows, len(result.questions), sent) == (False, 1, 1, [])
    assert await memory.recall("1") == []


async def test_one_rejected_row_is_counted_and_named_and_all_rows_are_a_bad_setting(server):
    server.says(lambda body: refusal("Bad prompt.") if prompt(body) == "3" else prompt(body))
    comparison = await compare(SOLVER, ROWS, model=server.model(), **OPTIONS)
    assert (comparison.lost, comparison.dropped, [arm.score for arm in comparison.arms]) == (
        0,
        0,
        [0.95, 0.95],
    )
    assert any(note.startswith("Row 4 of solver scored 0") for note in comparison.notes)

    server.says(lambda body: refusal("Unknown setting."))
    result = await evaluate(SOLVER, ROWS, model=server.model(), out="a.jsonl", **OPTIONS)
    assert (result.passed, result.lost, Path("a.jsonl").exists()) == (False, 20, False)


async def test_a_gate_that_could_never_fail_is_refused_and_unchecked_cases_are_counted():
    await evaluate(SOLVER, ROWS, model=right_from(0), out="trusted.jsonl", **OPTIONS)
    with pytest.raises(ConfigError, match="at least 5 cases"):
        await evaluate(SOLVER, ROWS, model=right_from(99), against="trusted.jsonl", limit=4, **OPTIONS)
    result = await evaluate(SOLVER, ROWS, model=right_from(99), against="trusted.jsonl", limit=5, **OPTIONS)
    assert not result.passed
    assert any(note.startswith("15 cases of the saved result") for note in result.notes)


def test_an_unfinished_evaluation_is_not_continued_by_a_changed_team(server, coterie):
    team = "model: openai-chat:mock\nagents: {solver: {tools: [look.py:look]}}"
    Path("team.yaml").write_text(team, encoding="utf-8")
    Path("rows.json").write_text(json.dumps(ROWS), encoding="utf-8")
    server.says(
        lambda body: (
            prompt(body)
            if body["messages"][-1]["role"] == "tool"
            else Say(calls=[("look", {"n": int(prompt(body))})])
        )
    )
    command = "eval team.yaml --data rows.json --task q --expect a --score number --fail-under 0.5"
    for result, budget, code in (("n", "36 calls", 3), ("-1000", "99 calls", 1)):
        Path("look.py").write_text(f'def look(n: int):\n    "Look."\n    return {result}\n', encoding="utf-8")
        done = coterie(*command.split(), "--budget", budget, "--concurrency", "1")
        assert done.returncode == code
        assert "arm" not in done.stderr
    assert "scored 0.0% on 20 cases" in done.stdout
