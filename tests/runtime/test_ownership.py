"""An owner reaches only their own runs, and no run leaves its account."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import SecretStr

from coterie import Agent, ConfigError, Runner, StepError, batch, compare, run, run_sync
from coterie.testing import ScriptedModel
from tests.support.journals import recorded

WRITER = Agent("writer")
ALICE = {"owner": "alice", "account": "acme", "tags": {"plan": "pro"}}


async def asks(ctx, task):
    await ctx.ask("A private question?")
    return await ctx.run(WRITER, task)


def labels(result):
    return {"owner": result.owner, "account": result.account, "tags": result.tags}


@pytest.fixture
def model():
    return ScriptedModel(lambda request: "hi")


@pytest.fixture
async def runner(model):
    async with Runner(model=model) as opened:
        await opened.set_budget("acme", "100 calls")
        await opened.set_budget("other", "100 calls")
        yield opened


@pytest.mark.parametrize("made_with", [ALICE, {}], ids=["another's", "nobody's"])
async def test_a_run_that_is_not_ones_own_is_refused_untold_and_unchanged(runner, model, made_with):
    waiting = await runner.run(asks, "private", id="r", **made_with)
    before = recorded("r")
    answers = {waiting.questions[0].id: "yes"}
    for call in (
        runner.get("r", owner="bob"),
        runner.cancel("r", owner="bob"),
        runner.delete("r", owner="bob"),
        runner.resume(asks, "r", answers=answers, owner="bob"),
        runner.run(asks, "a guess", id="r", owner="bob", account="other"),
        runner.run(asks, "private", id="r", answers=answers, owner="bob"),
        runner.run(asks, "private", reuse="r", fork="nothing", owner="bob"),
        runner.run(WRITER, "x", history=waiting.history, owner="bob"),
        run(WRITER, [{"role": "user", "content": "x"}], reuse="r", owner="bob"),
    ):
        with pytest.raises(ConfigError) as raised:
            await call
        assert (str(raised.value), raised.value.run) == ("Run r does not belong to the owner 'bob'.", None)
    with pytest.raises(ConfigError, match="no run 'last'"):
        await run(WRITER, "x", reuse="last", owner="bob")
    assert (recorded("r"), len(await runner.list_runs()), model.requests) == (before, 1, [])


async def test_the_host_continues_any_run_and_its_account_pays(runner):
    waiting = await runner.run(asks, "x", **ALICE)
    answers = {waiting.questions[0].id: "yes"}
    with pytest.raises(ConfigError, match="cannot change its account"):
        await runner.run(asks, "x", id=waiting.id, answers=answers, account="other")
    assert labels(await runner.resume(asks, waiting.id, answers=answers)) == ALICE
    assert (await runner.spent("acme")).calls == 1


async def test_a_rerun_and_a_next_turn_inherit(runner):
    first = await runner.run(WRITER, "x", **ALICE)
    assert labels(await runner.run(WRITER, "y", reuse=first.id)) == ALICE
    assert labels(await runner.run(WRITER, "y", history=first.history)) == ALICE
    await runner.run(WRITER, "x", chat="help", **ALICE)
    turn = await runner.run(WRITER, "y", chat="help", owner="alice", tags={"turn": "2"})
    assert labels(turn) == ALICE | {"tags": {"plan": "pro", "turn": "2"}}
    assert (await runner.spent("acme")).calls == 5


async def test_a_run_that_a_step_starts_inherits_and_finds_the_store(model):
    def from_a_thread(task):
        return labels(run_sync(WRITER, task, model=model))

    async def from_the_loop(task):
        return labels(await run(from_a_thread, task))

    async with Runner("elsewhere.db") as runner:
        await runner.set_budget("acme", "100 calls")
        assert (await runner.run(from_the_loop, "x", **ALICE)).output == ALICE
        assert [labels(found) for found in await runner.list_runs()] == [ALICE] * 3
        assert (await runner.spent("acme")).calls == 1


@pytest.mark.parametrize("options", [{"account": "other"}, {"owner": "bob"}, {"store": "another.db"}])
async def test_a_run_that_a_step_starts_cannot_leave(runner, model, options):
    async def step(task):
        return (await run(WRITER, task, model=model, **options)).output

    with pytest.raises((StepError, ConfigError), match="A run that a step starts"):
        await runner.run(step, "x", **ALICE)
    assert model.requests == []


async def test_each_owner_has_batches_of_their_own(runner, model, tmp_path):
    data = tmp_path / "rows.csv"
    data.write_text("text\na\nb\n", encoding="utf-8")
    first = await batch(WRITER, data, task="text", model=model, **ALICE)
    second = await batch(WRITER, data, task="text", model=model, owner="bob")
    assert first.id != second.id
    assert (await batch(WRITER, data, task="text", model=model, owner="alice")).reused == 2

    for options, message in (({"owner": "bob"}, "does not belong"), ({"account": "other"}, "cannot change")):
        with pytest.raises(ConfigError, match=message):
            await batch(WRITER, data, task="text", model=model, id=first.id, **options)
    with pytest.raises(ConfigError, match="nobody"):
        await batch(WRITER, data, task="text", model=model, account="nobody")

    grown = await batch(WRITER, [{"text": "c"}], task="text", model=model, id=first.id)
    assert labels(await runner.get(grown.rows[0].id)) == ALICE
    assert ((await runner.spent("acme")).calls, len(model.requests)) == (3, 5)


async def test_a_batch_stops_when_its_account_is_spent(runner, model):
    await runner.set_budget("acme", "2 calls")
    rows = [{"text": str(n)} for n in range(6)]
    result = await batch(WRITER, rows, task="text", model=model, account="acme", concurrency=1)
    assert [row.status for row in result.rows] == ["done"] * 2 + ["out_of_budget"] * 4
    assert "acme" in result.needs
    assert len(await runner.list_runs()) == 3


ROWS = [{"text": "a", "answer": "hi"}, {"text": "b", "answer": "hi"}]


async def as_batch(model, **options):
    return await batch(WRITER, ROWS, task="text", model=model, id="report", **options)


async def as_comparison(model, **options):
    scoring = {"expect": "answer", "score": "exact", "baselines": False}
    teams = [WRITER, Agent("other", "Be brief.")]
    return await compare(teams, ROWS, task="text", model=model, id="report", **scoring, **options)


@pytest.mark.parametrize("start", [as_batch, as_comparison])
async def test_a_batchs_labels_are_its_own_whatever_runs_come_and_go(runner, model, start):
    await runner.run(WRITER, "x", id="report.0", owner="bob", account="other")
    await start(model, **ALICE)
    for found in await runner.list_runs(owner="alice"):
        await runner.delete(found.id)
    with pytest.raises(ConfigError, match="does not belong"):
        await start(model, owner="bob")

    await start(model)
    rows = [found for found in await runner.list_runs() if found.id != "report.0"]
    assert rows
    assert all(labels(found) == ALICE for found in rows)


async def test_a_batch_keeps_no_secret_in_its_tags(runner, model):
    token = "a-long-token-from-the-deps"
    await as_batch(model, tags={"link": f"to {token}"}, deps={"token": SecretStr(token)})
    store = runner._store
    [(tags,)] = await store.submit(store.database.rows, "SELECT tags FROM batch_labels")
    assert "link" in tags
    assert token not in tags


async def test_a_batch_that_was_refused_is_bound_to_no_account(runner, model):
    with pytest.raises(ConfigError):
        await as_batch("nobody:nothing", account="other")
    await as_batch(model, account="acme")
    assert (await runner.spent("acme")).calls == 2


@pytest.mark.parametrize("owner", ["alice", None])
async def test_another_owners_run_is_no_row_whatever_its_id(runner, model, owner):
    def acts(task):
        return "bob's"

    first, second = [row.id for row in (await as_batch(model, owner=owner)).rows]
    await runner.delete(first)
    await runner.run(WRITER, "a", id=first, owner="bob", model=ScriptedModel("bob's"))
    await runner.run(acts, "b", id=f"{second}.v2", owner="bob")
    await runner.run(acts, "b", id=f"{second}.v9", owner="bob")
    await runner.delete(f"{second}.v9")

    again = await as_batch(model, owner=owner)
    assert [(row.id, row.output) for row in again.rows] == [(f"{first}.v2", "hi"), (second, "hi")]
    assert (await runner.run(WRITER, "b", reuse=second)).id == f"{second}.v3"


async def test_a_run_that_takes_a_rows_id_while_the_batch_runs_is_no_row(runner, model):
    taken = (await as_batch(model, store=":memory:")).rows[1].id

    async def meanwhile(request):
        await runner.run(WRITER, "b", id=taken, owner="bob")
        return "hi"

    result = await as_batch(ScriptedModel(meanwhile), concurrency=1)
    assert [row.status for row in result.rows] == ["done", "failed"]
    assert "Another owner's run" in result.rows[1].error


@pytest.mark.parametrize("start", [as_batch, as_comparison])
async def test_a_batch_that_a_step_starts_inherits_and_finds_the_store(model, start):
    async def step(task):
        return (await start(model)).id

    async with Runner("elsewhere.db") as runner:
        await runner.set_budget("acme", "100 calls")
        await runner.run(step, "x", **ALICE)
        assert all(labels(found) == ALICE for found in await runner.list_runs())
        assert (await runner.spent("acme")).calls == len(model.requests) > 0


async def test_a_steps_own_thread_inherits_if_it_is_given_the_context(runner, model):
    def step(task):
        with ThreadPoolExecutor() as pool:
            inner = pool.submit(contextvars.copy_context().run, run_sync, WRITER, task, model=model)
        return labels(inner.result())

    assert (await runner.run(step, "x", **ALICE)).output == ALICE
