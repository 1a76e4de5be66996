"""A comparison's run sees the memory as it was, and leaves it so."""

from coterie import Agent, Context, Memory, compare
from coterie._runtime import Engine, HostOptions, RunRequest
from coterie._store import open_store
from tests.support.model_server import prompt


async def everything_remembered():
    async with open_store(None) as store:
        scopes = await store.memories(lambda memories: memories.scopes())
        return scopes, await store.memories(lambda memories: memories.newest("default", 100))


async def run_in_trial(team, **options):
    async with Engine() as engine:
        return await engine.run(RunRequest(team, "x", **options), HostOptions(trial="row"))


async def test_repeats_neither_see_one_anothers_answers_nor_keep_them(server):
    model = server.says(lambda body: "Oolong").model()
    await Memory().remember("The tea is green.")
    before = await everything_remembered()
    cases = [{"task": "Which tea?", "expected": "Oolong"}, {"task": "What tea?", "expected": "Oolong"}]
    await compare(
        Agent("aide", memory=Memory()),
        cases,
        task="{task}",
        expect="expected",
        score="exact",
        model=model,
        repeats=2,
    )

    assert sum("The tea is green." in prompt(body) for body in server.requests) >= 4
    assert not any("Answered" in prompt(body) for body in server.requests)
    assert await everything_remembered() == before


async def test_a_run_sees_its_own_changes_even_after_a_resume_and_no_other_does():
    memory = Memory()
    old_id = await memory.remember("old tea")
    await memory.remember("the kept tea")
    await memory.learn("city", "Oslo")
    await memory.learn("pet", "dog")
    before = await everything_remembered()

    async def look():
        return [[hit.text for hit in await memory.recall("tea")], await memory.facts()]

    async def write_in_a_step():
        await Memory(scope="new").remember("from a step")

    async def team(ctx: Context, task):
        seen = [await look()]
        await memory.remember("new tea")
        assert await memory.forget(await memory.remember("spilt tea"))
        assert await memory.forget(old_id)
        assert await memory.forget("pet")
        await memory.learn("city", "Bergen")
        await ctx.step(write_in_a_step)
        seen.append(await look())
        await ctx.ask("Go on?")
        await memory.remember("last tea")
        return [*seen, await look()]

    for id, reuse in (("first", None), ("second", None), ("rerun", "first")):
        finished = await run_in_trial(team, id=id, reuse=reuse)
        if finished.status == "waiting":
            finished = await run_in_trial(team, id=id, answers={finished.questions[0].id: "yes"})
        assert finished.output == [
            [["old tea", "the kept tea"], {"pet": "dog", "city": "Oslo"}],
            [["new tea", "the kept tea"], {"city": "Bergen"}],
            [["last tea", "new tea", "the kept tea"], {"city": "Bergen"}],
        ]
    assert await everything_remembered() == before
