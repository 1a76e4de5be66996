"""A store works through PgBouncer, and leaves nothing in the sessions that it borrows."""

import asyncio
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import psycopg
import pytest

from coterie import Agent, Memory, StoreError, Usage, batch, run
from coterie._operations.removal import remove_runs
from coterie._store import Commit, open_store
from coterie._store.accounts import Accounts
from coterie.testing import ScriptedModel
from tests.cluster.servers import PgBouncer
from tests.support.journals import until

pytestmark = pytest.mark.cluster

SESSION_STATE = (
    "SELECT name, setting FROM pg_settings ORDER BY name",
    "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
    "SELECT name FROM pg_prepared_statements",
    "SELECT name FROM pg_cursors WHERE name <> ''",
    "SELECT pg_listening_channels()",
    "SELECT pg_my_temp_schema()",
)
# This holds a run and a batch's lock until it is killed.
HOLDER = """
import asyncio, sys
from coterie._store import Commit, open_store, postgres_presence

postgres_presence.HEARTBEAT_INTERVAL = 0.1
postgres_presence.HEARTBEAT_LIFETIME = 2

async def main():
    async with open_store(sys.argv[1]) as store, store.exclusive("Batch b"):
        await store.create("r", "team", "task", Commit())
        print("holding", flush=True)
        sys.stdin.read()

asyncio.run(main())
"""


def seen_by_other_clients(pooler, count):
    """Return the state of `count` different sessions of the pool, as its other clients find them."""
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(pooler.url)) for _ in range(count)]
        return [[client.execute(query).fetchall() for query in SESSION_STATE] for client in clients]


@pytest.fixture
def brief_heartbeats(monkeypatch):
    monkeypatch.setattr("coterie._store.postgres_presence.HEARTBEAT_INTERVAL", 0.1)
    monkeypatch.setattr("coterie._store.postgres_presence.HEARTBEAT_LIFETIME", 0.5)


def heartbeats(postgres):
    return postgres.sql("SELECT expires FROM coterie.heartbeats WHERE expires > now()")


async def status_of_the_run(store):
    [summary] = await store.list_runs()
    return summary.status


async def test_other_clients_of_the_pool_see_nothing_of_ours_during_our_work_or_after_it(postgres):
    with PgBouncer(postgres, default_pool_size=3) as pooler:
        untouched, *_ = seen_by_other_clients(pooler, 3)
        seen = []

        def reply(request):
            seen.extend(seen_by_other_clients(pooler, 3))
            return "Done."

        options = {"task": "n", "budget": "99 calls", "concurrency": 1, "store": pooler.url}
        done = await batch(Agent("a"), [{"n": n} for n in range(8)], model=ScriptedModel(reply), **options)
        memory = Memory(pooler.url)
        await memory.remember("The pool is shared.")
        assert len(await memory.recall("pool")) == 1
        async with open_store(pooler.url) as store:
            await remove_runs(store, [row.id for row in done.rows])
            assert await store.memories(lambda memories: memories.purge())

        seen += seen_by_other_clients(pooler, 3)
        assert seen == [untouched] * 27


@pytest.mark.parametrize("mode", ["transaction", "session"])
async def test_a_run_and_a_batch_are_held_while_their_process_lives_and_free_once_it_dies(postgres, mode):
    with PgBouncer(postgres, pool_mode=mode) as pooler:
        command = [sys.executable, "-c", HOLDER, pooler.url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"holding\n"
            for url in (pooler.url, postgres.direct_url):
                async with open_store(url) as store:
                    assert await status_of_the_run(store) == "running"
                    with pytest.raises(StoreError, match="Run r is being run right now"):
                        await store.acquire("r")
                    with pytest.raises(StoreError, match="Batch b is being run right now"):
                        async with store.exclusive("Batch b"):
                            pass
            holder.kill()
        # Whichever is asked for first waits until the heartbeat has expired.
        async with open_store(pooler.url) as store:
            if mode == "session":
                assert (await store.acquire("r")).epoch == 2
            async with store.exclusive("Batch b"):
                assert await status_of_the_run(store) == ("running" if mode == "session" else "crashed")


async def test_of_many_who_take_a_run_at_once_only_one_gets_it(postgres, monkeypatch):
    monkeypatch.setattr("coterie._store.postgres_presence.HEARTBEAT_INTERVAL", 0.1)
    with PgBouncer(postgres) as pooler:
        async with open_store(pooler.url) as store:
            await store.release(await store.create("r", "team", "task", Commit()))
        everyone_has_tried = asyncio.Barrier(6)

        async def take(number):
            async with open_store(f"{pooler.url}?application_name={number}") as store:
                [outcome] = await asyncio.gather(store.acquire("r"), return_exceptions=True)
                await everyone_has_tried.wait()
                return type(outcome).__name__

        assert sorted(await asyncio.gather(*map(take, range(6)))) == ["Lease"] + ["StoreError"] * 5


async def test_a_restart_of_the_pooler_loses_neither_a_reply_nor_the_hold_on_the_run(
    postgres, brief_heartbeats
):
    with PgBouncer(postgres, default_pool_size=1) as pooler:

        def reply(request):
            pooler.restart()
            before = heartbeats(postgres)
            until(lambda: heartbeats(postgres) not in ([], before))
            return "Kept."

        assert (await run(Agent("a"), "x", model=ScriptedModel(reply), store=pooler.url)).output == "Kept."
    assert postgres.sql("SELECT * FROM coterie.heartbeats") == []


@pytest.mark.parametrize(("mode", "count"), [("transaction", 3), ("session", 1)])
async def test_a_pool_of_one_session_is_enough(postgres, mode, count):
    everyone_is_running = asyncio.Barrier(count)

    async def meet(task):
        await everyone_is_running.wait()
        return task

    with PgBouncer(postgres, default_pool_size=1, pool_mode=mode) as pooler:
        runs = [run(meet, "x", store=f"{pooler.url}?application_name={n}") for n in range(count)]
        assert [done.output for done in await asyncio.gather(*runs)] == ["x"] * count


async def test_a_busy_pool_is_waited_for(postgres):
    with PgBouncer(postgres, default_pool_size=1) as pooler, psycopg.connect(pooler.url) as other_client:
        other_client.execute("SELECT 1")
        waiting = asyncio.create_task(run(str.upper, "x", store=pooler.url))
        finished, _ = await asyncio.wait([waiting], timeout=0.5)
        assert not finished
        other_client.commit()
        assert (await waiting).output == "X"


async def test_a_pool_that_stays_busy_for_longer_than_the_pooler_allows_is_named_as_the_cause(postgres):
    pooler = PgBouncer(postgres, default_pool_size=1, query_wait_timeout=0.3)
    with pooler, psycopg.connect(pooler.url) as other_client:
        other_client.execute("SELECT 1")
        with pytest.raises(StoreError, match="no connection to spare"):
            await run(str.upper, "x", store=pooler.url)


async def test_a_pooler_can_be_paused_during_a_run_which_then_goes_on(postgres):
    with PgBouncer(postgres, admin_users="coterie") as pooler:
        console_url = pooler.url.removesuffix("postgres") + "pgbouncer"

        def pause_and_resume(task):
            with closing(psycopg.connect(console_url, autocommit=True)) as console:
                console.execute("PAUSE")
                console.execute("RESUME")
            return task

        assert (await run(pause_and_resume, "x", store=pooler.url)).output == "x"


async def test_a_transaction_that_outlasts_the_heartbeat_keeps_its_process_alive(postgres, brief_heartbeats):
    with PgBouncer(postgres) as pooler:
        async with open_store(pooler.url) as store, open_store(postgres.direct_url) as other:
            await store.create("r", "team", "task", Commit())
            slow = store.submit(store.database.rows, "SELECT pg_sleep(1.5)")
            until(lambda: not heartbeats(postgres))
            assert await status_of_the_run(other) == "running"
            await slow
            assert await status_of_the_run(other) == "running"


async def test_a_holder_that_falls_silent_is_charged_its_worst_case_and_may_write_no_more(
    postgres, brief_heartbeats
):
    def reserve(database, lease):
        with database.transaction():
            Accounts(database).add("shared")
            Accounts(database).put_hold("shared", lease, "a/model", Usage(1, 100, 900), is_sent=False)

    def balance(database):
        with database.transaction():
            return Accounts(database).lock_balance("shared")

    with PgBouncer(postgres) as pooler:
        async with open_store(pooler.url) as silent, open_store(postgres.direct_url) as other:
            async with silent.exclusive("Batch b"):
                lease = await silent.create("r", "team", "task", Commit())
                await silent.submit(reserve, silent.database, lease)
                may_wake = threading.Event()
                silent.submit(may_wake.wait, 30)
                async with other.exclusive("Batch b"):
                    found = await other.submit(balance, other.database)
                    await other.acquire("r")
                    may_wake.set()
                    assert (found.spent.tokens, found.held.tokens) == (1000, 0)
                    assert await silent.submit(silent.database.has_lost, "Batch b")
            refusal = asyncio.Future()
            silent.append(lease, Commit(), refusal.set_result)
            assert "taken over" in str(await refusal)


async def test_a_database_that_wakes_behind_a_pooler_is_waited_for(postgres):
    with PgBouncer(postgres, server_login_retry=1, query_wait_timeout=0.3) as pooler:
        await run(str.upper, "x", store=pooler.url)
        postgres.stop()
        try:
            # The pooler now greets clients by itself, and refuses their first statement.
            until(lambda: "server login has been failing" in refusal_by(pooler))
        finally:
            postgres.start()
        assert (await run(str.upper, "x", store=pooler.url)).output == "X"


def refusal_by(pooler):
    with pytest.raises(psycopg.Error) as refusal, psycopg.connect(pooler.url) as client:
        client.execute("SELECT 1")
    return str(refusal.value)


async def test_a_pooler_in_statement_mode_is_refused_before_anything_is_changed(postgres):
    with PgBouncer(postgres, pool_mode="statement") as pooler:
        with pytest.raises(StoreError, match=r"statement mode.*direct address"):
            await run(str.upper, "x", store=pooler.url)
        assert postgres.sql("SELECT 1 FROM pg_namespace WHERE nspname = 'coterie'") == []


async def test_a_direct_connection_needs_no_second_one(postgres):
    def count_connections(task):
        return len(postgres.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'coterie'"))

    until(lambda: count_connections("x") == 0)
    assert (await run(count_connections, "x", store=postgres.direct_url)).output == 1
