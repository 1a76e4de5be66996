import csv
import json
import re
from base64 import b64decode
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import pytest
from openpyxl import Workbook, load_workbook

from coterie import Agent, ConfigError, Context, ModelError, Pipeline, Vote, compare
from coterie._evaluation.figures import arm_rows
from coterie.testing import ScriptedModel
from tests.support.journals import recorded
from tests.support.model_server import Raw, Say, prompt

DATA = [{"q": f"Question {number}", "a": str(number)} for number in range(12)]
OPTIONS = {"task": "q", "expect": "a", "score": "number"}


def solving(**knows):
    """Each agent is right on the questions that it `knows`. Every call uses a hundred tokens."""

    class Even(ScriptedModel):
        async def reply(self, request, on_text):
            reply, usage = await super().reply(request, on_text)
            return reply, type(usage)(1, 90, 10)

    def solve(request):
        number = int(re.search(r"Question (\d+)", request.messages[-1].text)[1])
        return f"Question {number}. The answer is {number if number in knows.get(request.agent, ()) else 99}"

    return Even(solve)


team = Pipeline(*(Agent(name, f"Be the {name}.") for name in ("planner", "worker", "checker")), name="trio")


async def test_it_adds_one_agent_and_a_vote_of_equal_spend_and_names_a_clear_winner():
    model = solving(checker=range(12), alone=range(2))
    found = await compare(team, DATA, model=model, **OPTIONS)
    figures = [(arm.name, arm.rows, round(arm.score * 12), arm.tokens, arm.cost) for arm in found.arms]
    assert figures == [
        ("trio", 12, 12, 3600, 0),
        ("one agent", 12, 2, 1200, 0),
        ("vote of 3", 12, 2, 3600, 0),
    ]
    assert (found.winner, found.arms[1].per_right, found.unit) == ("trio", 600, "tokens")
    assert found.verdict == "trio wins, 83.3 points ahead of one agent; trio cost 3.0 times as much."
    [told] = {request.system for request in model.requests if request.agent == "alone"}
    assert ("- worker: Be the worker." in told, told.endswith('"The answer is" and the number.')) == (
        True,
        True,
    )
    again = await compare(team, DATA[::-1], model=(model := solving()), **OPTIONS)
    assert (again.arms, model.requests) == (found.arms, [])


async def test_it_names_no_winner_where_the_data_do_not():
    found = await compare(team, DATA, model=solving(checker=range(7), alone=range(1, 7)), **OPTIONS)
    assert (found.winner, found.verdict) == (
        None,
        "trio is 8.33 points ahead of one agent, but that could be chance; trio cost 3.0 times as much; "
        "about 320 rows would detect 5 points.",
    )
    teams = {"a": Agent("a"), "b": Agent("b"), "c": Agent("c")}
    found = await compare(teams, DATA, model=solving(a=range(12), b=range(11)), baselines=False, **OPTIONS)
    assert found.verdict.startswith(
        "a beat c, and is 8.33 points ahead of b, but that could be chance; a cost"
    )
    model = solving(a=range(12), b=range(12))
    found = await compare(teams, DATA, model=model, baselines=False, id="tie", **OPTIONS)
    assert found.verdict.startswith("a beat c, but no difference shown between a and b; a cost 1.0 times")


async def test_a_priced_vote_is_given_the_same_dollars_and_the_baseline_has_the_teams_model(server):
    server.says(lambda body: Say("1", usage={"prompt_tokens": 100, "completion_tokens": 10}))
    cheap, dear = (server.model(name=f"m{n}", price={"input": n, "output": n}) for n in (1, 4))
    mixed = Pipeline(Agent("a", model=cheap), Agent("b", model=cheap), Agent("c", model=dear))
    found = await compare(mixed, DATA[:2], baseline="a", **OPTIONS)
    assert (found.arms[2].name, found.arms[2].cost) == ("vote of 6", pytest.approx(found.arms[0].cost))

    async def hidden(ctx: Context, task):
        return await ctx.run(Agent("a", model=dear), task)

    server.requests.clear()
    found = await compare(hidden, DATA[:2], id="other", **OPTIONS)
    assert [body["model"] for body in server.requests] == ["m4"] * 4
    assert found.notes[0].startswith("hidden spent about as much as one agent or less, so it is not")


async def test_the_baseline_has_the_teams_tools_and_form_of_answer():
    def look_up(word: str): ...

    sorter = Pipeline(Agent("reader", tools=[look_up, "state"]), Agent("sorter", output=Literal["x", "y"]))
    model = ScriptedModel(lambda request: {"value": "x"} if request.output else "x")
    found = await compare(sorter, [{"q": "?", "a": "X"}], task="q", expect="a", score="exact", model=model)
    alone = next(request for request in model.requests if request.agent == "alone")
    assert ([tool.name for tool in alone.tools], bool(alone.output)) == (["look_up"], True)
    assert [arm.score for arm in found.arms][:2] == [1, 1]


async def test_a_failed_row_scores_zero_and_only_an_outage_is_tried_again():
    def flaky(request):
        return {"Question 0": "", "Question 1": ModelError("down")}.get(request.messages[0].text, "2")

    first = await compare(Agent("a"), DATA[:3], baselines=False, model=ScriptedModel(flaky), **OPTIONS)
    assert (first.arms[0].rows, first.arms[0].failed, first.arms[0].score) == (2, 1, 1 / 2)
    assert first.notes[0].startswith("a failed 1 of its runs, which score 0.")
    again = await compare(Agent("a"), DATA[:3], baselines=False, model=solving(a=range(3)), **OPTIONS)
    assert (again.arms[0].failed, again.arms[0].score) == (1, 2 / 3)


async def test_a_budget_drops_the_same_rows_from_every_arm_and_a_larger_one_goes_on():
    model = solving(checker=range(12))
    found = await compare(team, DATA, model=model, budget="50 calls", concurrency=2, **OPTIONS)
    [rows] = {arm.rows for arm in found.arms}
    assert (len(model.requests), len(found.arms), rows in (6, 7), found.dropped) == (50, 3, True, 12 - rows)
    assert found.verdict.startswith(f"Incomplete: {rows} of 12 rows were finished by every arm. On those: ")
    whole = await compare(team, DATA, model=model, budget="500 calls", **OPTIONS)
    assert (len(model.requests), whole.dropped) == (84, 0)
    none = await compare(team, DATA, model=model, budget="2 calls", id="tiny", report="r.html", **OPTIONS)
    assert (none.winner, none.verdict) == (
        None,
        "Incomplete: 0 of 12 rows were finished by every arm, so nothing can be compared.",
    )


async def test_an_edited_team_is_charged_for_the_calls_that_it_reuses():
    await compare(team, DATA, model=solving(), **OPTIONS)
    edited = Pipeline(*team.members[:2], Agent("checker", "Be careful."), name="trio")
    found = await compare(edited, DATA, model=(model := solving()), baselines=False, **OPTIONS)
    assert (len(model.requests), found.arms[0].tokens, found.arms[0].latency) == (12, 3600, None)


async def test_repeats_are_samples_and_a_seed_picks_the_same_rows_in_any_order():
    async def picked(data, **options):
        model = solving()
        found = await compare(
            Agent("a"), data, baselines=False, model=model, store=":memory:", **OPTIONS, **options
        )
        assert found.arms[0].rows == options["limit"]
        return Counter(request.messages[0].text for request in model.requests)

    assert await picked(DATA, limit=2, repeats=3) == {"Question 0": 3, "Question 1": 3}
    sample = await picked(DATA, limit=4, seed=1)
    assert sample == await picked(DATA[::-1], limit=4, seed=1) != await picked(DATA, limit=4, seed=2)
    assert sample < await picked(DATA, limit=6, seed=1)


async def test_the_judge_is_blind_marks_an_answer_once_and_is_charged_to_no_arm():
    model = ScriptedModel(
        first=lambda request: "Right.",
        second=lambda request: "Right.",
        third=lambda request: "Wrong.",
        judge=lambda request: {"reason": "So.", "correct": request.messages[0].text.endswith("Right.")},
    )
    teams = [Agent(name) for name in ("first", "second", "third")]
    found = await compare(
        teams, DATA[:2], task="q", score="judge", rubric="Be fair.", baselines=False, model=model
    )
    papers = [f"{each.system} {each.messages}" for each in model.requests if each.agent == "judge"]
    assert (len(papers), [arm.score for arm in found.arms], found.usage.calls) == (4, [1, 1, 0], 10)
    assert all("Be fair." in paper and not re.search("second|third", paper) for paper in papers)
    assert {arm.tokens for arm in found.arms} == {6}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "numbr"}, "Did you mean 'number'"),
        ({"expect": None}, "needs the column of expected answers"),
        ({"expect": "answer"}, "Its columns are: q, a"),
        ({"data": [{"q": "?", "a": "none"}]}, "row 1 expects 'none', which holds no number"),
        ({"data": [{"q": "?", "a": "1,5"}]}, "Write decimals with a point"),
        ({"baseline": "wroker"}, "Did you mean 'worker'"),
        ({"rubric": "x"}, "only the scorer 'judge'"),
        ({"seed": 0}, "so it needs a limit"),
        ({"score": lambda output: 1}, r"should take \(output, expected\)"),
        ({"report": "r.csv"}, "should end in .html"),
        ({"out": "o.txt"}, "should end in .csv"),
        ({"out": "nowhere/o.csv"}, "Cannot write"),
        ({"teams": [team, team]}, "a name of its own"),
    ],
)
async def test_a_mistake_is_refused_before_any_call(options, message):
    with pytest.raises(ConfigError, match=message):
        await compare(**{"teams": team, "data": DATA, "model": ScriptedModel()} | OPTIONS | options)


@pytest.mark.parametrize(
    ("score", "message"), [(lambda o, e: 5, "gave 5 for row 1"), (lambda o, e: 1 / 0, "failed on row 1")]
)
async def test_a_scorer_that_goes_wrong_is_not_taken_for_a_wrong_answer(score, message):
    with pytest.raises(ConfigError, match=message):
        await compare(Vote(Agent("a")), DATA[:1], task="q", score=score, model=solving())


def test_the_command_prints_json_or_a_table_and_writes_a_page_on_which_text_stays_text(coterie, server):
    hostile = "<script>alert(1)</script>"
    server.says(lambda body: f"{hostile} {prompt(body).count('Question')}" if "alone" in str(body) else "2")
    Path("data.csv").write_text(f"Q;A\nQuestion {hostile};2\nQuestion;2\n", encoding="utf-8")
    text = "model: openai-chat:mock\nagents: {a: First., b: Second.}\nteam: {pipeline: [a, b]}"
    Path("$<b>$.yaml").write_text(text, encoding="utf-8")
    Path("marks.py").write_text("def half(output, expected):\n print('hi')\n return 0.5", encoding="utf-8")
    command = "compare", "$<b>$.yaml", "--data", "data.csv", "--task", "q", "--expect", "a", "--score"
    shown = coterie(*command, "number", "--report", "r.html")
    assert (shown.returncode, shown.stdout.splitlines()[-1][:42]) == (
        0,
        "$<b>$ is 100 points ahead of one agent, bu",
    )
    page = Path("r.html").read_text(encoding="utf-8")
    assert ("<script" in page, "$<b>" in page, "&lt;script" in page, "disagree: 2" in page) == (
        False,
        False,
        True,
        True,
    )
    drawn = ElementTree.fromstring(b64decode(re.search(r"base64,([^\"]+)", page)[1]))
    assert "$<b>$" in [each.text for each in drawn.iter()]
    printed = json.loads(coterie(*command, "marks.py:half", "--json", "--no-baselines").stdout)
    [arm] = printed["arms"]
    assert [arm[name] for name in ("name", "rows", "score", "cost")] == ["$<b>$", 2, 0.5, None]
    assert (printed["winner"], arm["low"] < 0.5 < arm["high"], arm["tokens"] > 0) == (None, True, True)


async def test_the_baseline_keeps_values_backstories_and_a_closing_function():
    def last_word(text: str) -> str:
        return text.split()[-1]

    stages = Agent("a", backstory="Terse.", prompt="In {language}: {task}"), Agent("b"), last_word
    for number, team in enumerate((Pipeline(*stages), Pipeline(stages[0], last_word))):
        model, options = ScriptedModel(lambda request: "It is 1"), OPTIONS | {"score": lambda o, e: o == e}
        found = await compare(
            team, DATA[1:2], model=model, values={"language": "French"}, id=f"c{number}", **options
        )
        assert {arm.score for arm in found.arms} == {1}
        assert all(
            "French" in str(each) and "Terse." in each.system for each in model.requests if each.agent != "b"
        )


async def test_a_function_that_failed_and_ballots_lost_to_an_outage_are_tried_again():
    down = [True]

    def post(text: str) -> str:
        return {}["broken"] if down else text

    def flaky(request):
        calls.append(request.agent)
        return ModelError("down") if down and calls.count("one") > 2 else "1"

    calls, team = [], Pipeline(Agent("a"), Agent("b"), Agent("c"), post)
    options = OPTIONS | {"baseline": Agent("one"), "model": ScriptedModel(flaky)}
    first = await compare(team, DATA[1:2], **options)
    assert (first.lost, first.dropped, "failed 1 of its runs" in first.notes[0]) == (1, 1, True)
    down.clear(), calls.clear()
    again = await compare(team, DATA[1:2], **options)
    samples = int(again.arms[2].name.split()[-1])
    assert ([arm.score for arm in again.arms], again.notes, calls) == ([1, 1, 1], [], ["one"] * (samples - 1))


async def test_a_vote_of_another_size_reuses_its_ballots():
    options, pair = OPTIONS | {"baseline": Agent("one")}, Pipeline(*team.members[:2])
    await compare(team, DATA, model=solving(), **options)
    found = await compare([pair, team], DATA, model=(model := solving()), **options)
    assert [(arm.name, arm.tokens) for arm in found.arms[3:]] == [("vote of 2", 2400), ("vote of 3", 3600)]
    assert {request.agent for request in model.requests} == {"planner", "worker"}


async def test_a_tie_that_rounding_could_break_has_a_verdict():
    counts = {"a": [0, 0, 2, 2, 3, 2, 3, 0, 2, 3], "b": [3, 0, 3, 2, 0, 2, 0, 3, 3, 1]}
    teams = {name: lambda task, right=right: right[int(task)] / 3 for name, right in counts.items()}
    data = [{"q": str(number)} for number in range(10)]
    found = await compare(teams, data, task="q", score=lambda output, _: output, baselines=False)
    assert found.verdict.startswith("No difference shown between a and b")


def test_the_command_takes_a_baseline_a_judge_a_rubric_a_model_values_a_name_and_a_store(coterie, server):
    server.says(lambda body: '{"reason": "So.", "correct": true}' if body["model"] == "marker" else "Words.")
    Path("data.csv").write_text("q\nWhy?\n", encoding="utf-8")
    text = "agents: {a: First., b: 'Speak {language}.'}\nteam: {pipeline: [a, b]}"
    Path("t.yaml").write_text(text, encoding="utf-8")
    command = """compare t.yaml --data data.csv --task q --score judge --rubric Kindness. --baseline b --json
        --judge-model openai-chat:marker --model openai-chat:player --set language=Dutch
        --id mine --store s.db"""
    done = coterie(*command.split())
    found = json.loads(done.stdout)
    assert (found["id"], {arm["score"] for arm in found["arms"]}) == ("mine", {1})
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
        --limit 3 --seed 1 --repeats 2 --quiet --budget"""
    assert (coterie(*command.split(), "4 calls").returncode, len(server.requests)) == (3, 4)
    done = coterie(*command.split(), "40 calls")
    assert (done.returncode, done.stderr) == (0, "")
    await compare(Agent("a"), DATA, baselines=False, limit=3, seed=1, model=(model := solving()), **OPTIONS)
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
    found = json.loads(first.stdout)
    assert (first.returncode, found["winner"], {arm["failed"] for arm in found["arms"]}) == (1, None, {0})
    assert re.match(r"Incomplete: \d+ of 30 rows.*bad key.*run the same command again", found["verdict"])
    assert ("401" in first.stderr, "401" in Path("o.csv").read_text(encoding="utf-8")) == (True, True)
    server.says(answer)
    again = coterie(*command.split())
    assert (again.returncode, json.loads(again.stdout)["winner"]) == (0, "t")


async def test_a_judge_that_cannot_be_reached_is_an_outage_too():
    model = ScriptedModel(a=lambda request: "1", judge=lambda request: ModelError("down"))
    found = await compare(Agent("a"), DATA[:2], baselines=False, model=model, **OPTIONS | {"score": "judge"})
    assert (found.lost, "same command again" in found.verdict) == (2, True)


async def test_when_nothing_matches_it_shows_an_answer_and_a_scorer_that_would(caplog):
    model = solving(checker=range(3))
    found = await compare(team, DATA[:3], model=model, **OPTIONS | {"score": "exact"})
    assert found.verdict == (
        'Nothing matched: every answer scored 0 by the scorer exact. Row 1 was answered "Question 0. The '
        'answer is 0" where "0" was expected. Try --score number, which accepts 3 of these 9 answers.'
    )
    await compare(team, DATA[:3], model=model, **OPTIONS)
    assert re.search(r"one agent or its model has changed.*scorer changes its instructions", caplog.text)
    assert "alone" not in caplog.text
    mute = await compare(Agent("a"), DATA[:1], model=ScriptedModel(lambda request: ""), id="x", **OPTIONS)
    assert mute.verdict == "Every run failed, so there is no answer to score."


async def test_it_writes_each_arms_answer_and_score_and_calls_rows_by_the_sheets_numbers():
    book = Workbook()
    for row in (["Quiz"], [], ["q", "a"], ["Question 1", 1], [], ["Question 2", 2]):
        book.active.append(row)
    book.save("in.xlsx")
    options = OPTIONS | {"model": solving(checker=[1]), "report": "r.html"}
    for out in ("o.csv", "o.xlsx", "o.jsonl"):
        await compare(team, "in.xlsx", out=out, **options)
    header, first, second = load_workbook("o.xlsx").active.values
    assert header[:8] == (
        "q",
        "a",
        "row",
        "compared",
        "trio answer",
        "trio score",
        "trio error",
        "one agent answer",
    )
    assert (first[:6], second[2]) == (("Question 1", 1, 4, "yes", "Question 1. The answer is 1", 1), 6)
    lines = Path("o.csv").read_text(encoding="utf-8-sig").splitlines()
    assert [line["trio score"] for line in csv.DictReader(lines)] == ["1.0", "0.0"]
    line = json.loads(Path("o.jsonl").read_text(encoding="utf-8").splitlines()[1])
    assert (line["row"], line["arms"]["trio"]["runs"][0]["output"][-2:]) == (6, "99")
    split, missed = Path("r.html").read_text(encoding="utf-8").split("every arm got wrong: 1")
    assert ("Row 4:" in split, "Row 6:" in missed, "things compared" in split) == (True, True, True)
    await compare(team, "in.xlsx", out="o.xlsx", repeats=2, budget="20 calls", **options)
    assert next(load_workbook("o.xlsx").active.values)[4:6] == ("trio answer 1", "trio answer 2")
    book.active["B6"] = None
    book.save("in.xlsx")
    with pytest.raises(ConfigError, match="row 6 has no expected answer"):
        await compare(team, "in.xlsx", **options)
    with pytest.raises(ConfigError, match="is the input file"):
        await compare(team, "in.xlsx", out="in.xlsx", **options)


async def test_the_spend_per_right_answer_has_the_digits_to_tell_arms_apart():
    found = await compare(team, DATA[:1], model=solving(), **OPTIONS)
    arms = [
        replace(arm, per_right=n) for arm, n in zip(found.arms, (0.00012341, 0.00012344, None), strict=True)
    ]
    shown = [row[-1] for row in arm_rows(replace(found, arms=arms, unit="dollars"))]
    assert shown == ["$0.00012341", "$0.00012344", ""]
