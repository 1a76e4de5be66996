"""The one agent and the vote that a team is compared with."""

from typing import Literal

import pytest

from coterie import Agent, Context, Pipeline, compare
from coterie.testing import ScriptedModel
from tests.evaluation.quiz import DATA, OPTIONS, solving, team
from tests.support.model_server import Say


async def test_it_adds_one_agent_and_a_vote_of_equal_spend_and_names_a_clear_winner():
    model = solving(checker=range(12), alone=range(2))
    comparison = await compare(team, DATA, model=model, **OPTIONS)
    figures = [(arm.name, arm.rows, round(arm.score * 12), arm.tokens, arm.cost) for arm in comparison.arms]
    assert figures == [
        ("trio", 12, 12, 3600, 0),
        ("one agent", 12, 2, 1200, 0),
        ("vote of 3", 12, 2, 3600, 0),
    ]
    assert comparison.winner == "trio"
    assert comparison.arms[1].per_right == 600
    assert comparison.unit == "tokens"
    assert comparison.verdict == "trio wins, 83.3 points ahead of one agent; trio cost 3.0 times as much."
    [told] = {request.system for request in model.requests if request.agent == "alone"}
    assert "- worker: Be the worker." in told
    assert told.endswith('"The answer is" and the number.')
    model = solving()
    again = await compare(team, DATA[::-1], model=model, **OPTIONS)
    assert again.arms == comparison.arms
    assert model.requests == []


async def test_a_priced_vote_is_given_the_same_dollars_and_the_baseline_has_the_teams_model(server):
    server.says(lambda body: Say("1", usage={"prompt_tokens": 100, "completion_tokens": 10}))
    cheap, dear = (server.model(name=f"m{n}", price={"input": n, "output": n}) for n in (1, 4))
    mixed = Pipeline(Agent("a", model=cheap), Agent("b", model=cheap), Agent("c", model=dear))
    comparison = await compare(mixed, DATA[:2], baseline="a", **OPTIONS)
    assert comparison.arms[2].name == "vote of 6"
    assert comparison.arms[2].cost == pytest.approx(comparison.arms[0].cost)

    async def hidden(ctx: Context, task):
        return await ctx.run(Agent("a", model=dear), task)

    server.requests.clear()
    comparison = await compare(hidden, DATA[:2], id="other", **OPTIONS)
    assert [body["model"] for body in server.requests] == ["m4"] * 4
    assert comparison.notes[0].startswith("hidden spent about as much as one agent or less, so it is not")


async def test_the_baseline_has_the_teams_tools_and_form_of_answer():
    def look_up(word: str): ...

    sorter = Pipeline(Agent("reader", tools=[look_up, "state"]), Agent("sorter", output=Literal["x", "y"]))
    model = ScriptedModel(lambda request: {"value": "x"} if request.output else "x")
    comparison = await compare(
        sorter, [{"q": "?", "a": "X"}], task="q", expect="a", score="exact", model=model
    )
    alone = next(request for request in model.requests if request.agent == "alone")
    assert [tool.name for tool in alone.tools] == ["look_up"]
    assert bool(alone.output) is True
    assert [arm.score for arm in comparison.arms][:2] == [1, 1]


async def test_the_baseline_keeps_values_backstories_and_a_closing_function():
    def last_word(text: str) -> str:
        return text.split()[-1]

    stages = Agent("a", backstory="Terse.", prompt="In {language}: {task}"), Agent("b"), last_word
    for number, pipeline in enumerate((Pipeline(*stages), Pipeline(stages[0], last_word))):
        model, options = ScriptedModel(lambda request: "It is 1"), OPTIONS | {"score": lambda o, e: o == e}
        comparison = await compare(
            pipeline, DATA[1:2], model=model, values={"language": "French"}, id=f"c{number}", **options
        )
        assert {arm.score for arm in comparison.arms} == {1}
        assert all(
            "French" in str(each) and "Terse." in each.system for each in model.requests if each.agent != "b"
        )


async def test_a_vote_of_another_size_reuses_its_ballots():
    options, pair = OPTIONS | {"baseline": Agent("one")}, Pipeline(*team.members[:2])
    await compare(team, DATA, model=solving(), **options)
    model = solving()
    comparison = await compare([pair, team], DATA, model=model, **options)
    assert [(arm.name, arm.tokens) for arm in comparison.arms[3:]] == [
        ("vote of 2", 2400),
        ("vote of 3", 3600),
    ]
    assert {request.agent for request in model.requests} == {"planner", "worker"}
