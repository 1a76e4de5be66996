"""What is PostgreSQL's own. `make test-cluster` also runs the suites of runs, memory and batches on it."""

import asyncio
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Memory, StoreError, batch, load, run
from coterie._budget.accounts import SharedAccount
from coterie._operations.removal import remove_runs
from coterie._store import Commit, open_store
from coterie.testing import ScriptedModel
from tests.cluster.servers import PASSWORD
from tests.memory.test_embeddings import embedder  # noqa: F401
from tests.support.journals import recorded

pytestmark = pytest.mark.cluster


async def test_a_newer_ticket_takes_a_held_run_and_fences_its_holder_and_an_older_one_does_not(postgres):
    async with open_store(postgres.url) as one, open_store(f"{postgres.url}&connect_timeout=9") as two:
        await one.create("r", "team", "task", Commit())
        with pytest.raises(StoreError, match="being run right now"):
            await two.acquire("r")
        old = await one.acquire("r", 1.0)
        new = await two.acquire("r", 2.0)
        with pytest.raises(StoreError, match="being run right now"):
            await one.acquire("r", 1.5)
        for store, lease, text in ((one, old, "old"), (two, new, "new")):
            done = asyncio.get_running_loop().create_future()
            store.append(lease, Commit(rows=[(0, "note", text)]), done.set_result)
            assert bool(await done) == (text == "old")
    assert postgres.sql("SELECT data FROM coterie.events") == [("new",)]


async def test_a_restart_in_the_middle_of_a_call_loses_nothing(postgres):
    async def reply(request):
        await asyncio.to_thread(postgres.restart)
        return "Kept."

    assert (await run(Agent("a"), "x", model=ScriptedModel(reply), store=postgres.url)).output == "Kept."


async def test_any_text_comes_back_and_the_password_is_never_stored(postgres):
    odd = "a\0b \ufdd00 %s ? ' \\ " * 20
    memory = Memory(postgres.url, scope="\0")

    async def team(ctx: Context, task):
        await memory.remember(task, raw=task)
        return (await memory.recall("b"))[0].text

    done = await run(team, odd, store=postgres.url)
    assert done.output == recorded(done.id, store=postgres.url)[0].task == odd
    assert PASSWORD not in str(
        postgres.sql("SELECT data FROM coterie.events UNION SELECT text FROM coterie.blobs")
    )
    Path("t.yaml").write_text(f"agents:\n  a:\n    memory: {{store: '{postgres.url}'}}", encoding="utf-8")
    with pytest.raises(ConfigError, match="put the password in PGPASSWORD"):
        load("t.yaml")


async def test_a_newer_format_or_a_strangers_schema_is_left_alone(postgres):
    postgres.sql("CREATE SCHEMA coterie; CREATE TABLE coterie.runs (mine int)")
    with pytest.raises(StoreError, match="is not ours"):
        await run(str.upper, "x", store=postgres.url)
    postgres.sql("CREATE TABLE coterie.format AS SELECT 99 AS version")
    with pytest.raises(StoreError, match="newer Coterie"):
        await run(str.upper, "x", store=postgres.url)


async def test_pgvector_is_used_once_it_is_there(postgres, embedder):  # noqa: F811
    if not postgres.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("this PostgreSQL has no pgvector")
    memory = Memory(postgres.url, embeddings=embedder.model())

    async def found():
        return [(hit.text, round(hit.score, 3)) for hit in await memory.recall("a")]

    first, *_ = await memory.remember_all(["aaa", "ab", "zz"])
    without = await found()
    postgres.sql("CREATE EXTENSION vector")
    try:
        assert await found() == without
        assert postgres.sql("SELECT count(*) FROM coterie.near") == [(3,)]
        await memory.forget(first)
        await memory.remember("aab")
        assert await found() == [("aab", 0.894), ("ab", 0.707), ("zz", 0)]
    finally:
        postgres.sql("DROP EXTENSION vector CASCADE")


async def test_a_crash_of_the_server_loses_no_reservation_and_removing_a_batchs_runs_gives_nothing_back(
    postgres, monkeypatch
):
    try_to_hold = SharedAccount._answer
    model = ScriptedModel(lambda request: "Done.")

    def then_crash(*arguments):
        granted = try_to_hold(*arguments)
        if not model.requests:
            postgres.restart()
        return granted

    monkeypatch.setattr(SharedAccount, "_answer", then_crash)
    for _ in range(2):
        options = {"task": "n", "budget": "3 calls", "concurrency": 1, "model": model, "store": postgres.url}
        done = await batch(Agent("a"), [{"n": n} for n in range(6)], **options)
        assert len(model.requests) == 3
        async with open_store(postgres.url) as store:
            await remove_runs(store, [row.id for row in done.rows if row.id])
