"""A PostgreSQL store can be read through a replica or a narrow role, and its loss is an error."""

import gzip
from contextlib import contextmanager
from pathlib import Path

import pytest

from coterie import Agent, Memory, StoreError, batch, replay, run
from coterie._store import Commit, open_store
from coterie.testing import ScriptedModel
from tests.cluster.servers import PASSWORD, Replica, url_of
from tests.memory.test_embeddings import embedder  # noqa: F401
from tests.store.format_1.teams import TEAMS
from tests.store.probing import echo
from tests.store.reading import read_in_every_way
from tests.store.test_format_1 import FOLDER

pytestmark = pytest.mark.cluster


@contextmanager
def role(postgres, rights):
    """Yield the URL of a role that has these rights to the store's tables, and may create none."""
    postgres.sql(
        f"CREATE ROLE narrow LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA coterie TO narrow; "
        f"GRANT {rights} ON ALL TABLES IN SCHEMA coterie TO narrow"
    )
    try:
        yield url_of(postgres.port, "narrow")
    finally:
        postgres.sql("DROP OWNED BY narrow; DROP ROLE narrow")


@contextmanager
def read_only(postgres, way):
    if way == "replica":
        with Replica(postgres) as replica:
            yield replica.url
    elif way == "role":
        with role(postgres, "SELECT") as url:
            yield url
    else:
        yield f"{postgres.direct_url}?options=-c%20default_transaction_read_only%3Don"


@pytest.mark.parametrize("way", ["replica", "role", "setting"])
def test_a_read_only_store_is_listed_shown_and_replayed_and_a_write_is_refused(postgres, coterie, way):
    Path("team.py").write_text("def team(task): return task.upper()", encoding="utf-8")
    coterie("run", "team.py:team", "kept", "--id", "r", "--store", postgres.url)
    with read_only(postgres, way) as url:
        seen = read_in_every_way(url, "r")
    assert all("kept" in seen[view].lower() for view in ("runs", "show", "replay", "viewer")), seen
    assert ("Name a role" if way == "role" else "read-only") in seen["rm"]


@pytest.mark.parametrize("way", ["replica", "role"])
async def test_a_read_only_store_of_format_1_is_replayed(postgres, way):
    postgres.sql(gzip.decompress((FOLDER / "runs.sql.gz").read_bytes()).decode())
    with read_only(postgres, way) as url:
        assert (await replay(TEAMS["parallel"], "parallel-done", store=url)).output == "yes"


async def test_a_role_that_owns_nothing_is_told_who_must_migrate_and_keeps_its_rights(postgres, coterie):
    postgres.sql(gzip.decompress((FOLDER / "runs.sql.gz").read_bytes()).decode())
    with role(postgres, "SELECT, INSERT, UPDATE, DELETE") as url:
        with pytest.raises(StoreError, match="owner of its tables, coterie, must first run `coterie migrate"):
            await run(str.upper, "x", store=url)
        assert "is up to date" in coterie("migrate", "--store", postgres.url).stderr

        options = {"task": "n", "budget": "9 calls", "model": ScriptedModel("Done."), "store": url}
        assert [row.output for row in (await batch(Agent("a"), [{"n": 1}], **options)).rows] == ["Done."]
        rights = postgres.sql(
            "SELECT DISTINCT string_agg(privilege_type, ' ' ORDER BY privilege_type) FROM pg_tables "
            "LEFT JOIN information_schema.table_privileges ON table_name = tablename AND grantee = 'narrow' "
            "WHERE schemaname = 'coterie' GROUP BY tablename"
        )
        assert rights == [("DELETE INSERT SELECT UPDATE",)]


async def test_a_new_run_mends_a_damaged_text_that_it_shares(postgres):
    text = "A long text about Lyon. " * 10
    await run(echo, text, id="old", store=postgres.url)
    postgres.sql("UPDATE coterie.blobs SET text = replace(text, 'Lyon', 'Lyom')")
    await run(echo, text, id="new", store=postgres.url)
    for id in ("old", "new"):
        assert (await replay(echo, id, store=postgres.url)).output == text


async def test_a_replica_calls_no_live_run_crashed(postgres):
    async with open_store(postgres.url) as store:
        await store.create("r", "team", "task", Commit())
        with Replica(postgres) as replica:
            async with open_store(replica.url) as copy:
                assert [summary.status for summary in await copy.list_runs()] == ["running"]


@pytest.mark.parametrize("rights", ["SELECT, INSERT, UPDATE, DELETE", "SELECT", None])
async def test_a_role_or_replica_that_may_create_nothing_still_recalls_once_pgvector_is_there(
    postgres,
    embedder,  # noqa: F811
    rights,
):
    if not postgres.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("this PostgreSQL has no pgvector")
    await Memory(postgres.url, embeddings=embedder.model()).remember_all(["aaa", "ab", "zz"])
    postgres.sql("CREATE EXTENSION vector")
    try:
        with role(postgres, rights) if rights else read_only(postgres, "replica") as url:
            hits = await Memory(url, embeddings=embedder.model()).recall("a")
        assert [hit.text for hit in hits] == ["aaa", "ab", "zz"]
    finally:
        postgres.sql("DROP EXTENSION vector CASCADE")


@pytest.mark.parametrize(
    ("statement", "message"),
    [("DROP SCHEMA coterie CASCADE", "deleted or replaced"), ("TRUNCATE coterie.runs", "removed")],
)
async def test_a_store_that_is_dropped_or_emptied_during_a_run_is_an_error(postgres, statement, message):
    def team(task):
        postgres.sql(statement)

    with pytest.raises(StoreError, match=message):
        await run(team, "x", store=postgres.url)


async def test_a_changed_event_is_named_as_damage(postgres):
    await run(str.upper, "paris", id="r", store=postgres.url)
    postgres.sql("UPDATE coterie.events SET data = replace(data, 'PARIS', 'PARIT')")
    with pytest.raises(StoreError, match=r"Run r in .* is damaged"):
        await replay(str.upper, "r", store=postgres.url)
