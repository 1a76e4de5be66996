"""A store works through PgBouncer, and leaves nothing in the sessions that it borrows."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack

import psycopg
import pytest

from coterie import Agent, Memory, StoreError, batch, run
from coterie._store import Commit, open_store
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
from coterie._store import Commit, open_store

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


def pinned_sessions(postgres):
    """Return the process id and the oldest snapshot of each session that has a holder's lock."""
    return postgres.sql(
        "SELECT pid, backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid) "
        "WHERE locktype = 'advisory' AND state = 'idle in transaction'"
    )


async def status_of_the_run(store):
    [summary] = await store.list_runs()
    return summary.status


async def test_other_clients_of_the_pool_see_nothing_of_ours_during_our_work_or_after_it(postgres):
    with PgBouncer(postgres, default_pool_size=3) as pooler:
        untouched, *_ = seen_by_other_clients(pooler, 3)
        seen = []

        def reply(request):
            seen.extend(seen_by_other_clients(pooler, 2))
            return "Done."

        options = {"task": "n", "budget": "99 calls", "concurrency": 1, "store": pooler.url}
        done = await batch(Agent("a"), [{"n": n} for n in range(8)], model=ScriptedModel(reply), **options)
        memory = Memory(pooler.url)
        await memory.remember("The pool is shared.")
        assert len(await memory.recall("pool")) == 1
        async with open_store(pooler.url) as store:
            await store.remove([row.id for row in done.rows])
            assert await store.memories(lambda memories: memories.purge())

        seen += seen_by_other_clients(pooler, 3)
        assert seen == [untouched] * 19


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
        until(lambda: not pinned_sessions(postgres))
        async with open_store(pooler.url) as store, store.exclusive("Batch b"):
            assert await status_of_the_run(store) == "crashed"
            assert (await store.acquire("r")).epoch == 2


async def test_of_many_who_take_a_run_at_once_only_one_gets_it(postgres):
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


async def test_a_session_is_kept_only_while_a_run_is_held_and_holds_back_no_vacuum(postgres):
    with PgBouncer(postgres) as pooler:
        async with open_store(pooler.url) as store:
            await store.list_runs()
            assert pinned_sessions(postgres) == []
            lease = await store.create("r", "team", "task", Commit())
            until(lambda: [snapshot for _, snapshot in pinned_sessions(postgres)] == [None])
            await store.release(lease)
            assert pinned_sessions(postgres) == []


async def test_a_restart_of_the_pooler_loses_neither_a_reply_nor_the_hold_on_the_run(postgres):
    with PgBouncer(postgres) as pooler:

        def reply(request):
            until(lambda: pinned_sessions(postgres))
            before = postgres.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")
            pooler.restart()
            until(lambda: [pid for pid, _ in pinned_sessions(postgres) if (pid,) not in before])
            return "Kept."

        assert (await run(Agent("a"), "x", model=ScriptedModel(reply), store=pooler.url)).output == "Kept."


async def test_a_pool_with_no_session_to_spare_is_an_error_and_nobody_waits_for_ever(postgres, monkeypatch):
    monkeypatch.setattr("coterie._store.postgres_presence.FULL_POOL_TIMEOUT", 0.2)
    with PgBouncer(postgres, default_pool_size=1) as pooler:
        with pytest.raises(StoreError, match="connection pool is full"):
            await run(str.upper, "x", store=pooler.url)
        assert pinned_sessions(postgres) == []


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
