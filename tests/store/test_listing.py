"""Listing runs by their owner, account, tags, team and status, a page at a time."""

import itertools

import pytest

from coterie import ConfigError, run
from coterie._operations.removal import remove_runs
from coterie._store import Commit, open_store
from coterie._store.listing import STATUSES
from tests.store.many_runs import fill
from tests.store.test_format_1_reruns import restore
from tests.store.test_migration import stored_format

FILTERS = [
    {"owner": "big"},
    {"account": "a3"},
    {"status": "failed"},
    {"status": "crashed"},
    {"tags": {"plan": "free", "region": "eu"}},
    {"team": "desk"},
]


@pytest.fixture
async def store():
    async with open_store(None) as opened:
        yield opened


async def ids(store, **filters):
    return [summary.id for summary in await store.list_runs(**filters)]


def passes(summary, filters):
    fields = {name: value for name, value in filters.items() if name != "tags"}
    has_tags = filters.get("tags", {}).items() <= summary.tags.items()
    return has_tags and all(getattr(summary, name) == value for name, value in fields.items())


async def test_a_summary_has_the_labels_of_its_run(store):
    tags = {"plan": "pro", "note": "'; DROP TABLE runs; -- %s ?", "long": "é" * 200, "empty": ""}
    await run(str.upper, "x", owner="@o'hara %", tags=tags)
    await run(str.upper, "x")
    plain, labelled = await store.list_runs()
    assert (plain.owner, plain.account, plain.tags) == (None, None, {})
    assert (labelled.owner, labelled.tags) == ("@o'hara %", tags)
    assert await store.list_runs(owner="@o'hara %", tags=tags) == [labelled]
    assert await store.list_runs(owner="%") == []
    assert await store.list_runs(owner="") == []


async def test_any_two_filters_give_every_matching_run_once_over_their_pages(store):
    await store.submit(fill, store.database, 1500)
    everything = await store.list_runs()
    for first, second in itertools.combinations_with_replacement(FILTERS, 2):
        filters = first | second
        listed = []
        before = None
        while page := await store.list_runs(**filters, limit=100, before=before):
            listed += page
            before = page[-1].id
        assert listed == [summary for summary in everything if passes(summary, filters)], filters


async def test_a_page_stays_the_same_while_runs_are_added(store):
    for id in "abcd":
        await run(str.upper, "x", id=id, owner="ada")
    assert await ids(store, owner="ada", limit=2) == ["d", "c"]
    await run(str.upper, "x", id="e", owner="ada")
    assert await ids(store, owner="ada", limit=2, before="c") == ["b", "a"]


@pytest.mark.parametrize("before", ["nothing", "adas", ""])
async def test_a_page_cannot_follow_an_unknown_run_or_another_owners(store, before):
    await run(str.upper, "x", id="adas", owner="ada")
    with pytest.raises(ConfigError, match=f"before: there is no run '{before}' of the owner 'bob'"):
        await store.list_runs(owner="bob", before=before)


async def test_an_unknown_status_gets_a_hint(store):
    with pytest.raises(ConfigError, match="Did you mean 'waiting'"):
        await store.list_runs(status="wating")


async def test_each_status_gets_full_pages_of_its_own_runs(store):
    shown = {status: [] for status in STATUSES}
    # Each is a stored status, whether the run is still held, and the status that a summary then shows.
    kinds = [("running", True, "running"), ("queued", True, "running"), ("running", False, "crashed")]
    kinds += [(status, False, status) for status in STATUSES if status not in ("running", "crashed")]
    for stored, is_held, status in kinds:
        for number in range(3):
            id = f"{stored}-{is_held}-{number}"
            lease = await store.create(id, "team", "task", Commit(status=stored))
            await store.release(lease)
            if is_held:
                await store.acquire(id)
            shown[status].insert(0, id)
    for status, expected in shown.items():
        assert await ids(store, status=status) == expected
        assert await ids(store, status=status, limit=2) == expected[:2]
        assert await ids(store, status=status, limit=1, skip=1) == expected[1:2]
        assert await ids(store, status=status, limit=2, before=expected[0]) == expected[1:3]

    # Here the newest rows that are stored as running are not the crashed ones.
    for number in range(6):
        await store.create(f"live-{number}", "team", "task", Commit())
    assert await ids(store, status="crashed", limit=1) == shown["crashed"][:1]


async def test_removing_a_run_removes_its_tags(store):
    await run(str.upper, "x", id="kept", tags={"plan": "free"})
    await run(str.upper, "x", id="gone", tags={"plan": "pro"})
    await remove_runs(store, ["gone"])
    await run(str.upper, "x")  # SQLite gives it the removed run's number.
    assert await ids(store, tags={"plan": "pro"}) == []
    assert await store.submit(store.database.rows, "SELECT name, value FROM tags") == [("plan", "free")]


async def test_a_format_1_store_is_listed_without_being_migrated(request):
    name = restore(request, "runs")
    async with open_store(name) as store:
        everything = await store.list_runs()
        done = [summary for summary in everything if summary.status == "done"]
        assert await store.list_runs(status="done", before=done[0].id) == done[1:] != []
        assert {(summary.owner, summary.account) for summary in everything} == {(None, None)}
        for filters in ({"owner": "ada"}, {"account": "acme"}, {"tags": {"plan": "pro"}}):
            assert await store.list_runs(**filters) == []
    assert await stored_format(name) == 1


async def plan_of(store, monkeypatch, filters):
    """Return how the database reads a page of 50, as text."""
    database = store.database
    statements = []
    rows = database.rows

    def note_and_run(statement, *values):
        statements.append((statement, *values))
        return rows(statement, *values)

    with monkeypatch.context() as patch:
        patch.setattr(database, "rows", note_and_run)
        await store.list_runs(limit=50, **filters)
    select, *values = next(each for each in statements if "OFFSET" in each[0])
    explain = "EXPLAIN" if store.is_shared else "EXPLAIN QUERY PLAN"
    return "\n".join(row[-1] for row in await store.submit(rows, f"{explain} {select}", *values))


async def test_a_page_is_read_from_the_index_of_its_rarest_filter(store, monkeypatch):
    await store.submit(fill, store.database, 5000)
    by_tag = "tags_pkey" if store.is_shared else "SEARCH tags USING PRIMARY KEY"
    for filters, index in [
        ({"owner": "u7"}, "runs_by_owner"),
        ({"account": "nobody"}, "runs_by_account"),
        ({"status": "cancelled"}, "runs_by_status"),
        ({"status": "crashed"}, "runs_by_status"),
        ({"tags": {"flag": "abuse"}}, by_tag),
        ({"owner": "u7", "status": "done", "tags": {"plan": "pro"}}, "runs_by_owner"),
        ({"owner": "big", "status": "cancelled"}, "runs_by_status"),
        ({"status": "done", "tags": {"plan": "pro", "flag": "abuse"}}, by_tag),
    ]:
        for before in (None, *await ids(store, **filters, limit=1)):
            plan = await plan_of(store, monkeypatch, filters | {"before": before})
            if store.is_shared:
                assert index in plan
                assert "Seq Scan" not in plan
            else:
                assert index in plan.replace("TABLE ", "").splitlines()[0]
                assert "SCAN" not in plan
                assert "TEMP B-TREE" not in plan
