"""Agents, runs and errors can pass between processes."""

import pickle
from functools import partial

import pytest
from pydantic import BaseModel

from coterie import MCP, Agent, ConfigError, CoterieError, Files, Memory, ModelError, Pipeline, run_sync, tool
from coterie.testing import ScriptedModel, call


class Count(BaseModel):
    units: int


def count(item: str) -> int:
    return len(item)


@tool(approval=True)
def refund(order: str) -> str:
    return "Refunded."


class Shop:
    @tool(sensitive=True)
    def price(self, item: str) -> int:
        return 3


def copied(value):
    return pickle.loads(pickle.dumps(value))


def test_a_team_that_has_run_can_be_pickled_and_run_again(tmp_path):
    tools = [count, refund, Shop().price, tool(partial(count, "tea"), name="tea"), Files(tmp_path), "state"]
    team = Pipeline(Agent[Count]("a", tools=tools, output=Count, memory=Memory()))
    for _ in range(2):
        model = copied(ScriptedModel([call("count", item="tea"), call("price", item="x")], '{"units": 3}'))
        assert run_sync(team, "Go.", model=model).output == Count(units=3)
        assert [result.text for result in model.requests[-1].messages[-1].results] == ["3", "3"]
        team = copied(team)
    server = MCP("python shop.py")
    assert copied(Agent("a", tools=[server])).tools == (server,)


@pytest.mark.parametrize("flagged", [refund, tool(refund, name="undo"), tool(count, timeout=1), Shop().price])
def test_a_pickled_tool_keeps_its_flags(flagged):
    assert copied(flagged).flags == flagged.flags
    assert copied(flagged)("x") == flagged("x")


def test_a_run_can_be_pickled_whether_done_or_waiting():
    agent = Agent("a", tools=[count, refund], output=Count)
    done = run_sync(agent, "Go.", model=ScriptedModel(call("count", item="tea"), '{"units": 3}'))
    copy = copied(done)
    assert (copy.output, copy.usage, copy.history) == (Count(units=3), done.usage, done.history)
    assert copy._repr_html_()
    assert copied(done.history).after == done.id
    waiting = run_sync(agent, "Go.", model=ScriptedModel(call("refund", order="1")), answers={})
    assert copied(waiting).questions == waiting.questions


def test_an_error_can_be_pickled_with_its_run():
    with pytest.raises(ConfigError) as mistake:
        Agent("a", max_turns=0)
    with pytest.raises(ModelError) as outage:
        run_sync(Agent("a"), "Go.", model=ScriptedModel(ModelError("Down.", status=400)))
    with pytest.raises(CoterieError) as failed_step:
        run_sync(lambda task: 1 / 0, "Go.")
    for error in (mistake.value, outage.value, failed_step.value):
        copy = copied(error)
        assert (type(copy), str(copy), copy.args) == (type(error), str(error), error.args)
        assert vars(copy) | {"run": None} == vars(error) | {"run": None}
    assert copied(outage.value).run.status == "failed"
