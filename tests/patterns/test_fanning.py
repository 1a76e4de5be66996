"""Parallel, Graph and Dispatch."""

import asyncio

import pytest
from pydantic import BaseModel

from coterie import (
    Agent,
    ConfigError,
    Context,
    Dispatch,
    Graph,
    Human,
    ModelError,
    OutputError,
    Parallel,
    Pipeline,
    Reflect,
    run,
)
from coterie.testing import ScriptedModel
from tests.kernel.clock import on_a_fake_clock
from tests.support.journals import notes

FIVE = [Agent(name) for name in "abcde"]


def one_down():
    return ScriptedModel(
        lambda request: ModelError("down") if request.agent == "c" else request.agent.upper()
    )


async def test_a_failed_branch_is_reported_and_discards_nothing(every_api):
    done = await run(Parallel(*FIVE), "Go.", model=one_down())
    assert done.output == {"a": "A", "b": "B", "c": {"error": "parallel/c: down"}, "d": "D", "e": "E"}
    assert notes() == [("error", "c failed: parallel/c: down")]


async def test_the_policy_is_explicit_and_a_resume_retries_only_the_failure():
    with pytest.raises(ModelError):
        await run(Parallel(*FIVE, on_error="fail"), "Go.", model=one_down())
    team, mended = (
        Parallel(*FIVE, quorum=5, merge=Agent("m", prompt="{a}{c}")),
        ScriptedModel("C", lambda r: r.messages[0].text),
    )
    with pytest.raises(OutputError, match="4 of its members succeeded, and it needs 5"):
        await run(team, "Go.", model=one_down(), id="r")
    assert (await run(team, "Go.", model=mended, id="r")).output == "AC"


def taking(seconds, name, log=None, capabilities=()):
    async def work(ctx: Context, task):
        if log is not None:
            log.append((name, task, asyncio.get_running_loop().time()))
        await asyncio.sleep(seconds)
        return name

    work.__name__, work.capabilities = name, capabilities
    return work


def test_independent_work_takes_the_time_of_its_longest_chain():
    log = []
    crew = Graph(
        {"a": taking(0.1, "a"), "b": taking(2, "b"), "c": {"member": taking(1, "c", log), "needs": ["a"]}}
    )
    assert on_a_fake_clock(crew, "Go.") == ({"b": "b", "c": "c"}, 2)
    assert log == [("c", "a", 0.1)]
    assert on_a_fake_clock(Parallel(taking(1, "x"), Pipeline(taking(1, "y"), taking(2, "z"))), "Go.")[1] == 3
    assert on_a_fake_clock(Dispatch(taking(1, "quick"), taking(3, "slow")), [1, 2, 3, 4]) == (
        ["quick", "slow", "quick", "quick"],
        3,
    )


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
    a, b, c, d, _ = FIVE
    write = {"member": b, "needs": ["notes"], "description": "Write on {task}", "expected_output": "A line."}
    model = one_down()
    with pytest.raises(ModelError) as caught:
        await run(
            Graph({"bad": c, "after": {"member": d, "needs": ["bad"]}, "notes": a, "write": write}),
            "tea",
            model=model,
        )
    assert list(caught.value.run.outputs) == ["graph/a[notes]", "graph/b[write]"]
    assert (
        model.requests[-1]
        .messages[0]
        .text.endswith("The result of notes:\nA\n\nWrite on tea\n\nExpected output: A line.")
    )


def test_jobs_go_by_capability_and_priority_and_keep_their_order():
    log = []
    pool = Dispatch(taking(1, "fr", log, ["French"]), taking(1, "py", log, ["python"]))
    jobs = [
        {"task": n, "capability": need, "priority": n}
        for n, need in enumerate(["french", "python", "french"])
    ]
    assert on_a_fake_clock(pool, jobs) == (["fr", "py", "fr"], 2)
    assert [task for _, task, _ in log] == [2, 1, 0]


async def test_another_worker_covers_and_a_job_that_all_fail_is_reported():
    model = ScriptedModel(
        lambda r: ModelError("down") if r.agent == "a" or "hard" in r.messages[0].text else "ok"
    )
    pool = Dispatch(Agent("a", prompt="{input}"), Agent("b", prompt="{input}"))
    done = await run(pool, "easy\nhard\n", model=model)
    assert (done.output[0], list(done.output[1]), len(model.requests)) == ("ok", ["error"], 4)


async def test_a_job_that_nobody_can_do_is_refused_before_any_call():
    model = ScriptedModel()
    with pytest.raises(ConfigError, match="capability 'pyton'. Did you mean 'python'"):  # noqa: RUF043
        await run(
            Dispatch(Agent("a", capabilities=["python"])),
            '["x", {"task": "y", "capability": "pyton"}]',
            model=model,
        )
    assert model.requests == []


LONG = "word " * 100


@pytest.mark.parametrize(
    "make",
    [
        lambda long, reader, **brief: Pipeline(long, reader, **brief),
        lambda long, reader, **brief: Parallel(long, merge=reader, **brief),
        lambda long, reader, **brief: Graph({"x": long, "y": {"member": reader, "needs": ["x"]}}, **brief),
        lambda long, reader, **brief: Reflect(reader, long, rounds=1, **brief),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("brief", [None, 50])
async def test_brief_summarises_what_passes_on_and_the_trace_keeps_it_all(make, brief):
    model = ScriptedModel(long=[LONG], brief="The gist.", reader=lambda request: "ok")
    done = await run(make(Agent("long", output=str), Agent("reader"), brief=brief), "Go.", model=model)
    assert ("The gist." in (seen := model.requests[-1].messages[0].text), "word word" in seen) == (
        bool(brief),
        not brief,
    )
    assert LONG.strip() in done.outputs.values()


class Job(BaseModel):
    task: str
    capability: str
    priority: int | None = None


@pytest.mark.parametrize(
    "jobs",
    [
        [Job(task="x", capability="legal")],
        'Here:\n```json\n[{"task": "x", "capability": "legal"}]\n```',
        '{"task": "x", "capability": "legal"}\n',
    ],
)
def test_jobs_keep_their_capability_in_any_form(jobs):
    assert on_a_fake_clock(Dispatch(taking(1, "py"), taking(1, "law", None, ["legal"])), jobs)[0] == ["law"]


async def test_broken_json_is_not_taken_for_a_job_a_line():
    with pytest.raises(ConfigError, match="begin like JSON"):
        await run(Dispatch(str), '[\n "a",\n]')


async def test_one_resume_retries_every_failed_task():
    crew = Graph({"x": FIVE[0], "y": FIVE[1]})
    with pytest.raises(OutputError, match="2 tasks failed"):
        await run(crew, "Go.", model=ScriptedModel(lambda request: ModelError("down")), id="r")
    assert (await run(crew, "Go.", model=one_down(), id="r")).output == {"x": "A", "y": "B"}


async def test_brief_uses_the_teams_own_model_and_leaves_a_functions_input_whole():
    model = ScriptedModel(long=[LONG], brief="The gist.", reader=LONG)
    team = Pipeline(Pipeline(Agent("long", model=model)), Agent("reader", model=model), len, brief=20)
    assert ((await run(team, "Go.")).output, len(model.requests)) == (len(LONG) - 1, 3)


async def test_a_job_goes_to_the_pattern_or_the_person_with_its_capability():
    pool = Dispatch(
        str.lower, Pipeline(str.upper, capabilities=["shouting"]), Human("desk", capabilities=["signing"])
    )
    jobs = [{"task": "Hey", "capability": "shouting"}, {"task": "The deed.", "capability": "signing"}]
    [question] = (await run(pool, jobs, id="r")).questions
    assert question.show == "The deed."
    assert (await run(pool, jobs, id="r", answers={question.id: "Signed."})).output == ["HEY", "Signed."]
