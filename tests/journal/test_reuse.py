"""A rerun takes from an earlier run every outcome whose request is the same, and buys the rest."""

import asyncio
import itertools
import random
from contextlib import suppress
from functools import partial

import pytest

from coterie import Agent, ConfigError, Context, ModelError, Pipeline, StepError, replay, run, tool
from coterie.testing import ScriptedModel
from tests.support.model_server import Say, prompt


@pytest.fixture
def model(server):
    """A model that never gives the same reply twice."""
    numbers = itertools.count()
    return server.says(lambda body: Say(f"reply-{next(numbers)}", delay=random.random() / 100)).model()


def seven_agents(**edits):
    """Return a pipeline of the agents "a" to "g", with other instructions for those that `edits` names."""
    return Pipeline(*(Agent(name, edits.get(name, "Work."), prompt="{input}") for name in "abcdefg"))


async def test_editing_the_last_prompt_buys_one_call(server, model):
    first = await run(seven_agents(), "Go.", model=model)
    second = await run(seven_agents(g="Edited."), "Go.", reuse=first.id)
    assert len(server.requests) == 8
    assert second.usage.calls == 1
    assert len(second.reused) == 6
    assert second.usage.output_tokens == 1
    replayed = await replay(seven_agents(g="Edited."), second.id)
    assert replayed.output == second.output
    replayed = await replay(seven_agents(), first.id)
    assert replayed.output == first.output
    assert first.output != second.output


async def test_all_that_follows_a_changed_answer_is_bought_and_only_that(server, model):
    first = await run(seven_agents(), "Go.", model=model)
    result = await run(seven_agents(d="Edited."), "Go.", reuse=first.id)
    assert result.usage.calls == 4
    server.says(first.outputs["pipeline/d"])
    result = await run(seven_agents(d="Reworded."), "Go.", reuse=first.id)
    assert result.output == first.output


async def test_an_unedited_rerun_of_workers_sharing_a_queue_buys_none(server, model):
    async def team(ctx: Context, size):
        queue = asyncio.Queue()
        finished = []
        for job in range(size):
            queue.put_nowait(job)

        async def worker(ctx: Context, name):
            while not queue.empty():
                reply = await ctx.run(Agent("a"), queue.get_nowait())
                finished.append([name, reply])

        await ctx.map(worker, list("abcde"))
        return finished

    runs = [await run(team, 40, model=model)]
    for _ in range(2):
        runs.append(await run(team, 40, reuse=runs[-1].id))
    assert len(server.requests) == 40
    assert runs[0].output == runs[1].output == runs[2].output


async def test_identical_agents_in_parallel_stay_separate_samples(server, model):
    async def team(ctx: Context, size):
        return await ctx.map(Agent("a", prompt="Pick."), ["same"] * size)

    first = await run(team, 5, model=model)
    wider = await run(team, 6, reuse=first.id)
    assert len(set(first.output)) == 5
    assert wider.output[:5] == first.output
    assert len(set(wider.output)) == 6
    assert len(server.requests) == 6


async def two_pipelines_merged(ctx: Context, task):
    both = await asyncio.gather(
        ctx.run(seven_agents(), "left", key="l"), ctx.run(seven_agents(), "right", key="r")
    )
    return await ctx.run(Agent("merge"), both)


async def test_a_fork_buys_its_step_and_what_follows_but_not_its_siblings(server):
    first = await run(two_pipelines_merged, "Go.", model=server.says(prompt).model())
    forked = await run(two_pipelines_merged, "Go.", reuse=first.id, fork="pipeline[l]/f")
    assert list(forked.usage_by_agent) == ["f", "g", "merge"]
    assert len(server.requests) == 18


@pytest.mark.parametrize(
    ("path", "message"),
    [("f", r"could be any of: two_pipelines_merged/pipeline\[.\]/f"), ("marge", "Did you mean 'merge'")],
)
async def test_a_fork_must_name_exactly_one_member(model, path, message):
    first = await run(two_pipelines_merged, "Go.", model=model)
    with pytest.raises(ConfigError, match=message):
        await run(two_pipelines_merged, "Go.", reuse=first.id, fork=path)


async def test_a_fork_spares_a_sibling_that_is_held_up_by_other_new_work():
    mailed = []

    async def sibling(ctx: Context, task):
        with suppress(ModelError):
            await ctx.run(Agent("flaky"), task)
        await ctx.step(mailed.append, await ctx.run(Agent("b"), task))

    async def team(ctx: Context, task):
        await asyncio.gather(ctx.run(Agent("f"), task), ctx.run(sibling, task))

    model = ScriptedModel(
        f=["1", "2"], b=["B"], flaky=lambda request: asyncio.sleep(0.05, ModelError("down"))
    )
    first = await run(team, "Go.", model=model)
    await run(team, "Go.", model=model, reuse=first.id, fork="f")
    assert mailed == ["B"]


async def test_a_rerun_that_stops_early_loses_nothing_of_its_parent(server, model):
    async def team(ctx: Context, gate):
        await ctx.run(Agent("gate", prompt="{input}"), gate)
        return await ctx.run(seven_agents(), "Go.")

    first = await run(team, "old", model=model)
    await run(team, "new", reuse=first.id, budget="0 calls", id="paused")
    result = await run(team, "new", reuse="paused", budget="1 call")
    assert result.output == first.output
    result = await run(team, "new", id="paused", budget="1 call")
    assert result.output == first.output
    assert len(server.requests) == 10


async def test_a_step_is_reused_until_its_source_or_arguments_change():
    executed = []

    def old(text):
        executed.append("old")
        return text

    def new(text):
        executed.append("new")
        return text

    def team(function):
        return Pipeline(tool(function, name="step"))

    first = await run(team(old), "x")
    result = await run(team(old), "x", reuse=first.id)
    assert result.reused == ["pipeline/step/step#1"]
    await run(team(old), "y", reuse=first.id)
    await run(team(new), "x", reuse=first.id)
    assert executed == ["old", "old", "new"]


@pytest.mark.parametrize("carrier", ["closure", "partial"])
async def test_a_step_that_carries_a_changed_value_is_not_reused(carrier):
    async def team(ctx: Context, task):
        drafts = [await ctx.run(Agent("a"), task)]
        if carrier == "closure":
            return await ctx.step(lambda: drafts[0])
        return await ctx.step(partial(max, drafts))

    model = ScriptedModel("v1", "v2")
    first = await run(team, "old", model=model)
    result = await run(team, "old", model=model, reuse=first.id)
    assert len(result.reused) == 2
    result = await run(team, "new", model=model, reuse=first.id)
    assert result.output == "v2"


async def test_a_reused_result_that_no_longer_fits_is_not_made_again_unasked():
    def step_returning(kind):
        def pay(task) -> kind:
            return "paid"

        return pay

    await run(step_returning(str), "x", id="a")
    with pytest.raises(StepError, match="does not fit"):
        await run(step_returning(int), "x", reuse="a", id="b")
    waiting = await run(step_returning(int), "x", id="b")
    [question] = waiting.questions
    with pytest.raises(ConfigError, match="valid integer"):
        await run(step_returning(int), "x", id="b", answers={question.id: "done"})


async def test_failed_calls_are_tried_again():
    async def team(ctx: Context, task):
        with suppress(ModelError):
            return await ctx.run(Agent("a"), task)

    model = ScriptedModel(ModelError("down"), "up")
    first = await run(team, "Go.", model=model)
    assert first.output is None
    result = await run(team, "Go.", model=model, reuse=first.id)
    assert result.output == "up"


async def test_a_time_out_wins_again_for_free_unless_the_work_is_new(server):
    async def team(ctx: Context, task):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                return await ctx.run(Agent("a"), task)

    first = await run(team, "old", model=server.says(Say("late", delay=600), "quick").model())
    assert first.output is None
    result = await run(team, "old", reuse=first.id)
    assert result.output is None
    assert len(server.requests) == 1
    result = await run(team, "new", reuse=first.id)
    assert result.output == "quick"


async def test_people_are_asked_again_only_where_the_question_changed():
    async def team(ctx: Context, task):
        return [await ctx.ask("Name?"), await ctx.ask(f"About {task}?")]

    done = await run(team, "tea", id="r")
    while done.questions:
        done = await run(team, "tea", id="r", answers={done.questions[0].id: "Ada"})
    result = await run(team, "tea", reuse="r")
    assert result.output == ["Ada", "Ada"]
    waiting = await run(team, "jam", reuse="r")
    assert [question.text for question in waiting.questions] == ["About jam?"]


async def test_an_approval_is_reused_only_with_its_result():
    executed = []
    pay = tool(lambda amount: executed.append(amount), name="pay", approval=True)
    waiting = await run(pay, 5, id="r")
    [question] = waiting.questions
    await run(pay, 5, id="r", answers={question.id: True})
    result = await run(pay, 5, reuse="r")
    assert result.status == "done"
    result = await run(pay, 5, reuse="r", fork="pay")
    assert result.status == "waiting"
    assert executed == [5]


async def test_an_existing_id_is_not_mistaken_for_a_rerun():
    await run(len, "x", id="a")
    with pytest.raises(ConfigError, match="another run to reuse"):
        await run(len, "x", id="a", reuse="a")
