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
    """Never gives the same reply twice."""
    numbers = itertools.count()
    return server.says(lambda body: Say(f"reply-{next(numbers)}", delay=random.random() / 100)).model()


def seven(**edits):
    return Pipeline(*(Agent(name, edits.get(name, "Work."), prompt="{input}") for name in "abcdefg"))


async def test_editing_the_last_prompt_buys_one_call(server, model):
    first = await run(seven(), "Go.", model=model)
    second = await run(seven(g="Edited."), "Go.", reuse=first.id)
    assert (len(server.requests), second.usage.calls, len(second.reused)) == (8, 1, 6)
    assert second.usage.output_tokens == 1
    assert (await replay(seven(g="Edited."), second.id)).output == second.output
    assert (await replay(seven(), first.id)).output == first.output != second.output


async def test_all_that_follows_a_changed_answer_is_bought_and_only_that(server, model):
    first = await run(seven(), "Go.", model=model)
    assert (await run(seven(d="Edited."), "Go.", reuse=first.id)).usage.calls == 4
    server.says(first.outputs["pipeline/d"])
    assert (await run(seven(d="Reworded."), "Go.", reuse=first.id)).output == first.output


async def test_an_unedited_rerun_of_workers_sharing_a_queue_buys_none(server, model):
    async def team(ctx: Context, size):
        queue, dealt = asyncio.Queue(), []
        for job in range(size):
            queue.put_nowait(job)

        async def worker(ctx: Context, name):
            while not queue.empty():
                dealt.append([name, await ctx.run(Agent("a"), queue.get_nowait())])

        await ctx.map(worker, list("abcde"))
        return dealt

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
    assert (len(set(first.output)), wider.output[:5], len(set(wider.output))) == (5, first.output, 6)
    assert len(server.requests) == 6


async def test_a_fork_buys_its_step_and_what_follows_but_not_its_siblings(server):
    async def team(ctx: Context, task):
        both = await asyncio.gather(ctx.run(seven(), "left", key="l"), ctx.run(seven(), "right", key="r"))
        return await ctx.run(Agent("merge"), both)

    first = await run(team, "Go.", model=server.says(lambda body: prompt(body)).model())
    forked = await run(team, "Go.", reuse=first.id, fork="pipeline[l]/f")
    assert list(forked.usage_by_agent) == ["f", "g", "merge"]
    assert len(server.requests) == 18
    for path, message in (("f", r"could be any of: team/pipeline\[.\]/f"), ("marge", "Did you mean 'merge'")):
        with pytest.raises(ConfigError, match=message):
            await run(team, "Go.", reuse=first.id, fork=path)


async def test_a_rerun_that_stops_early_loses_nothing_of_its_parent(server, model):
    async def team(ctx: Context, gate):
        await ctx.run(Agent("gate", prompt="{input}"), gate)
        return await ctx.run(seven(), "Go.")

    first = await run(team, "old", model=model)
    await run(team, "new", reuse=first.id, budget="0 calls", id="paused")
    assert (await run(team, "new", reuse="paused", budget="1 call")).output == first.output
    assert (await run(team, "new", id="paused", budget="1 call")).output == first.output
    assert len(server.requests) == 10


async def test_a_step_is_reused_until_its_source_or_arguments_change():
    ran = []

    def old(text):
        return ran.append("old") or text

    def new(text):
        return ran.append("new") or text

    def team(function):
        return Pipeline(tool(function, name="step"))

    first = await run(team(old), "x")
    assert (await run(team(old), "x", reuse=first.id)).reused == ["pipeline/step/step#1"]
    await run(team(old), "y", reuse=first.id)
    await run(team(new), "x", reuse=first.id)
    assert ran == ["old", "old", "new"]


async def test_failed_calls_are_tried_again():
    async def team(ctx: Context, task):
        with suppress(ModelError):
            return await ctx.run(Agent("a"), task)

    model = ScriptedModel(ModelError("down"), "up")
    first = await run(team, "Go.", model=model)
    assert (first.output, (await run(team, "Go.", model=model, reuse=first.id)).output) == (None, "up")


async def test_a_time_out_wins_again_for_free_unless_the_work_is_new(server):
    async def team(ctx: Context, task):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                return await ctx.run(Agent("a"), task)

    first = await run(team, "old", model=server.says(Say("late", delay=600), "quick").model())
    assert (await run(team, "old", reuse=first.id)).output is first.output is None
    assert len(server.requests) == 1
    assert (await run(team, "new", reuse=first.id)).output == "quick"


async def test_people_are_asked_again_only_where_the_question_changed():
    async def team(ctx: Context, task):
        return [await ctx.ask("Name?"), await ctx.ask(f"About {task}?")]

    done = await run(team, "tea", id="r")
    while done.questions:
        done = await run(team, "tea", id="r", answers={done.questions[0].id: "Ada"})
    assert (await run(team, "tea", reuse="r")).output == ["Ada", "Ada"]
    assert [each.text for each in (await run(team, "jam", reuse="r")).questions] == ["About jam?"]


async def test_an_approval_is_reused_only_with_its_result():
    ran = []
    pay = tool(lambda amount: ran.append(amount), name="pay", approval=True)
    [question] = (await run(pay, 5, id="r")).questions
    await run(pay, 5, id="r", answers={question.id: True})
    assert (await run(pay, 5, reuse="r")).status == "done"
    assert (await run(pay, 5, reuse="r", fork="pay")).status == "waiting"
    assert ran == [5]


@pytest.mark.parametrize("carrier", ["closure", "partial"])
async def test_a_step_that_carries_a_changed_value_is_not_reused(carrier):
    async def team(ctx: Context, task):
        drafts = [await ctx.run(Agent("a"), task)]
        return await ctx.step((lambda: drafts[0]) if carrier == "closure" else partial(max, drafts))

    model = ScriptedModel("v1", "v2")
    first = await run(team, "old", model=model)
    assert len((await run(team, "old", model=model, reuse=first.id)).reused) == 2
    assert (await run(team, "new", model=model, reuse=first.id)).output == "v2"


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


async def test_a_reused_result_that_no_longer_fits_is_not_made_again_unasked():
    def make(kind):
        def pay(task) -> kind:
            return "paid"

        return pay

    await run(make(str), "x", id="a")
    with pytest.raises(StepError, match="does not fit"):
        await run(make(int), "x", reuse="a", id="b")
    [question] = (await run(make(int), "x", id="b")).questions
    with pytest.raises(ConfigError, match="valid integer"):
        await run(make(int), "x", id="b", answers={question.id: "done"})


async def test_an_existing_id_is_not_mistaken_for_a_rerun():
    await run(len, "x", id="a")
    with pytest.raises(ConfigError, match="another run to reuse"):
        await run(len, "x", id="a", reuse="a")
