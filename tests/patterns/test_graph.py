"""The graph pattern."""

import pytest

from coterie import Agent, Graph, ModelError, OutputError, run
from coterie.testing import ScriptedModel
from tests.kernel.clock import on_a_fake_clock
from tests.patterns.fakes import model_with_c_down, sleeping_member

a = Agent("a")
b = Agent("b")
c = Agent("c")
d = Agent("d")


def test_independent_work_takes_the_time_of_its_longest_chain():
    log = []
    crew = Graph(
        {
            "a": sleeping_member(0.1, "a"),
            "b": sleeping_member(2, "b"),
            "c": {"member": sleeping_member(1, "c", log), "needs": ["a"]},
        }
    )
    output, seconds = on_a_fake_clock(crew, "Go.")
    assert output == {"b": "b", "c": "c"}
    assert seconds == 2
    assert log == [("c", "a", 0.1)]


@pytest.mark.parametrize(("first", "joined"), [("x", {"short": "s", "long3": "x"}), (None, {"short": "s"})])
async def test_a_join_runs_once_when_each_arm_has_finished_or_been_skipped(first, joined):
    joins = []
    tasks = {
        "top": str,
        "short": {"member": lambda _: "s", "needs": ["top"]},
        "long1": {"member": lambda _: first, "needs": ["top"]},
        "long2": {"member": str, "needs": ["long1"]},
        "long3": {"member": str, "needs": ["long2"]},
        "join": {"member": joins.append, "needs": ["short", "long3"]},
    }
    await run(Graph(tasks), "Go.")
    assert joins == [joined]


async def test_a_task_reads_its_needs_and_a_failure_stops_only_its_dependants(every_api):
    write = {"member": b, "needs": ["notes"], "description": "Write on {task}", "expected_output": "A line."}
    model = model_with_c_down()
    with pytest.raises(ModelError) as caught:
        await run(
            Graph({"bad": c, "after": {"member": d, "needs": ["bad"]}, "notes": a, "write": write}),
            "tea",
            model=model,
        )
    assert list(caught.value.run.outputs) == ["graph/a[notes]", "graph/b[write]"]
    assignment = model.requests[-1].messages[0].text
    assert assignment.endswith("The result of notes:\nA\n\nWrite on tea\n\nExpected output: A line.")


async def test_one_resume_retries_every_failed_task():
    crew = Graph({"x": a, "y": b})
    with pytest.raises(OutputError, match="2 tasks failed"):
        await run(crew, "Go.", model=ScriptedModel(lambda request: ModelError("down")), id="r")
    assert (await run(crew, "Go.", model=model_with_c_down(), id="r")).output == {"x": "A", "y": "B"}
