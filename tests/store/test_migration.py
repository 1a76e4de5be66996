"""Bringing a store from format 1 to format 2 loses nothing, whatever happens meanwhile."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import replay, run
from coterie._store import open_store
from tests.store import migrating
from tests.store.format_1.teams import TEAMS
from tests.store.test_format_1_reruns import restore


def migrate(way, store):
    done = subprocess.run([sys.executable, migrating.__file__, way, store], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def stored_format(name):
    async with open_store(name) as store:
        return await store.submit(store.database.stored_format)


async def test_the_migrate_command_upgrades_a_store_and_may_be_run_again(request, coterie):
    store = restore(request, "runs")
    assert await stored_format(store) == 1
    for _ in range(2):
        assert "is up to date" in coterie("migrate", "--store", store).stderr
        assert await stored_format(store) == 2


@pytest.mark.parametrize("name", ["runs", "more"])
def test_a_migration_that_is_killed_after_any_statement_loses_nothing(name, request):
    found = migrate("kill", restore(request, name))
    assert found["kills"] > 5
    assert found["output"] == "X"


def test_processes_that_migrate_at_once_all_succeed(request):
    assert migrate("race", restore(request, "more")) == {"format": 2, "exit codes": [0] * migrating.RACERS}


async def test_a_store_is_migrated_by_its_first_write_and_not_by_reading_it(request):
    store = restore(request, "runs")
    assert (await replay(TEAMS["parallel"], "parallel-done", store=store)).output == "yes"
    assert await stored_format(store) == 1
    await run(str.upper, "x", store=store)
    assert await stored_format(store) == 2
    assert (await replay(TEAMS["parallel"], "parallel-done", store=store)).output == "yes"


async def test_a_run_keeps_the_defaults_that_it_began_with(request):
    store = restore(request, "runs")
    await run(str.upper, "x", id="new", store=store)
    async with open_store(store) as opened:
        starts = [(await opened.read(id))[0] for id in ("parallel-done", "new")]
    assert [started.defaults for started in starts] == [1, 2]


async def test_a_member_that_a_format_1_run_went_without_is_a_warning(request):
    replayed = await replay(TEAMS["parallel"], "parallel-done", store=restore(request, "runs"))
    assert "member_failed" in [warning.kind for warning in replayed.warnings]


@pytest.mark.sqlite
async def test_a_new_store_has_the_tables_of_a_migrated_one(request):
    async def tables_of(name):
        await run(str.upper, "x", store=name)
        async with open_store(name) as store:
            return set(await store.submit(store.database.rows, "SELECT name, sql FROM sqlite_master"))

    assert await tables_of(Path("new.db")) <= await tables_of(restore(request, "runs"))
