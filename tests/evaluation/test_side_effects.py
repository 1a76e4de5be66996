"""A comparison leaves memory as it was, and has each of a row's side effects once."""

import json
import re
import shlex
from pathlib import Path

import pytest

from coterie import Agent, Memory, Pipeline, compare, run, tool
from tests.support.model_server import Say

ROWS = [{"q": f"Refund order {number}", "a": "1"} for number in range(5)]
OPTIONS = {"task": "q", "expect": "a", "score": "number"}
SHOP = """
from coterie import Agent, Pipeline, tool

@tool(sensitive=True)
def refund(order: int) -> str:
    with open("refunds.txt", "a") as file:
        print(order, file=file)
    return "Refunded."

team = Pipeline(Agent("clerk", tools=[refund]), Agent("checker"), Agent("writer"))
"""


def clerk(body):
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    if body.get("tools") and body["messages"][-1]["role"] != "tool":
        order = int(re.search(r"order (\d)", str(body))[1])
        return Say(calls=[("refund", {"order": order})], usage=usage)
    return Say("1", usage=usage)


async def test_five_rows_are_refunded_five_times_whatever_the_arms_and_repeats(server):
    @tool
    def refund(order: int) -> str:
        with Path("refunds.txt").open("a", encoding="utf-8") as file:
            print(order, file=file)
        return "Refunded."

    server.says(clerk)
    team = Pipeline(Agent("clerk", tools=[refund]), Agent("checker"), Agent("writer"))
    comparison = await compare(team, ROWS, repeats=2, model=server.model(), **OPTIONS)
    assert [(arm.name, arm.rows) for arm in comparison.arms[1:]] == [("one agent", 5), ("vote of 2", 5)]
    assert sorted(Path("refunds.txt").read_text(encoding="utf-8").split()) == list("01234")


@pytest.mark.timeout(300)
def test_a_sensitive_tool_waits_and_one_answer_for_each_row_finishes_every_arm(coterie, server):
    server.says(clerk)
    Path("shop.py").write_text(SHOP, encoding="utf-8")
    Path("d.json").write_text(json.dumps(ROWS[:2]), encoding="utf-8")
    command = """compare shop.py:team --data d.json --task q --expect a --score number --repeats 2
        --model openai-chat:mock --store s.db --quiet --json""".split()  # noqa: SIM905
    waiting = coterie(*command)
    assert waiting.returncode == 3
    assert not Path("refunds.txt").exists()
    assert "2 rows wait for a person" in waiting.stderr
    assert [question["row"] for question in json.loads(waiting.stdout)["questions"]] == [1, 2]

    printed = re.findall(r"coterie (answer \S+ \S+ ANSWER.*)", waiting.stderr)
    for line, answer in zip(printed, ("yes", "no"), strict=True):
        assert coterie(*shlex.split(line.replace("ANSWER", answer))).returncode == 0
    done = coterie(*command)
    assert done.returncode == 0, done.stderr
    assert [arm["rows"] for arm in json.loads(done.stdout)["arms"]] == [2, 2, 2]
    assert Path("refunds.txt").read_text(encoding="utf-8").split() == ["0"]


async def test_each_run_sees_the_memory_as_it_was_and_leaves_it_so(server):
    agent = Agent("clerk", memory=Memory(), model=server.model())
    server.says("Order 0 was a lamp.", lambda body: "Trial answer 1")
    await run(agent, "Refund order 0")
    await compare(agent, ROWS[:1], repeats=2, baselines=False, concurrency=1, **OPTIONS)
    await run(agent, "Refund order 0")
    assert len(server.requests) == 4
    assert all("was a lamp" in str(body) for body in server.requests[1:])
    assert "Trial answer" not in str(server.requests)
