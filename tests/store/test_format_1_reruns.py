"""Work that a user has stored in format 1 is never paid for or done twice. If these fail, mend the code."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

from coterie import Files, Human, Memory, Pipeline, replay, run
from coterie._store import open_store
from coterie._types.prompts import recorded_text
from coterie.testing import forbid_real_calls
from tests.store.format_1 import more_teams, teams
from tests.store.upgrading import UPGRADED_TEAMS

FOLDER = Path(__file__).parent / "format_1"
FIRST = json.loads((FOLDER / "expected.json").read_bytes())
MORE = json.loads((FOLDER / "more.json").read_bytes())
NAMES = [id.removesuffix("-done") for id in MORE["runs"] if id.endswith("-done")]
SCOPES = ["Fundy", "by-agent", "by-code", "by-vector", "by-chat"]


def restore(request, name):
    if not request.config.getoption("--postgres"):
        return str(shutil.copyfile(FOLDER / f"{name}.db", f"{name}.db"))
    postgres = request.getfixturevalue("_postgres")
    postgres.sql(gzip.decompress((FOLDER / f"{name}.sql.gz").read_bytes()).decode())
    return postgres.url


@pytest.fixture
def _errors_of_the_recorded_pydantic(monkeypatch):
    """One stored tool raised pydantic's own error, whose last line is a link with pydantic's version in it.

    A rerun shows the model a tool's error as it is now, so with another version it would ask something new.
    """

    def with_recorded_version(text):
        return recorded_text(re.sub(r"(?<=errors\.pydantic\.dev/)[\d.]+", "2.14", text))

    monkeypatch.setattr("coterie._tools.toolbox.recorded_text", with_recorded_version)


@pytest.fixture
def first_store(request, _errors_of_the_recorded_pydantic):
    return restore(request, "runs")


@pytest.fixture
def store(request, monkeypatch):
    monkeypatch.setenv("PATH", more_teams.furnish())
    with forbid_real_calls():
        yield restore(request, "more")


@pytest.fixture
def team_named(store):
    """`Files` is known by its absolute folder, so it gets the recorded one, which need not exist."""
    files = Files("handbook").model_copy(update={"folder": MORE["folder"]})
    return more_teams.teams(files) | more_teams.CHATS


async def events_of(id, store):
    async with open_store(store) as opened:
        return await opened.read(id)


async def listing(store):
    async with open_store(store) as opened:
        return {each.id: (each.status, each.usage.calls) for each in await opened.list_runs(limit=1000)}


async def episodes(store):
    """Each stored episode has one of these words."""
    found = [await Memory(store, scope=scope).recall("Asked note", k=1000) for scope in SCOPES]
    return sorted((hit.id, hit.text) for hits in found for hit in hits)


def steps_run(events):
    ended = [each for each in events if each.type == "step_ended"]
    return [each.path.rpartition("/")[2].partition("#")[0] for each in ended if not each.reused]


async def rerun(team, id, played, store):
    """The rerun, and the steps that it ran itself."""
    task = (await events_of(id, store))[0].task
    done = await run(team, task, reuse=id, model=played, store=store)
    return done, steps_run(await events_of(done.id, store))


async def check_that_a_rerun_is_free(team, id, played, store):
    before = await episodes(store)
    recorded = await replay(team, id, store=store)
    done, steps = await rerun(team, id, played, store)
    # A dispatch now records which worker had each job.
    assert [step for step in steps if not step.startswith("assign job")] == []
    assert done.outputs == recorded.outputs
    assert done.output == recorded.output
    assert await episodes(store) == before


@pytest.mark.parametrize("id", [id for id, each in FIRST.items() if each["status"] == "done"])
async def test_a_rerun_from_the_first_store_buys_no_reply_and_runs_no_step(id, first_store):
    team = teams.c if id.startswith("talk.") else UPGRADED_TEAMS[id.partition("-")[0]]
    played = teams.model()
    await check_that_a_rerun_is_free(team, id, played, first_store)
    # A request that overflowed the context got no reply that could be reused. A dispatch's workers and a
    # function's members are no longer shown the whole task, so what they are asked is new.
    bought = {"compaction-done": ["crowded"], "dispatch-done": ["a", "b"], "function-done": ["c", "c"]}
    assert [each.agent for each in played.requests] == bought.get(id, [])


@pytest.mark.parametrize(
    "id", [f"{name}-done" for name in NAMES] + [id for id in MORE["runs"] if "_chat." in id]
)
async def test_a_rerun_from_the_second_store_buys_no_reply_and_runs_no_step(id, team_named, store):
    team = team_named[id.removesuffix("-done").partition(".")[0]]
    played = more_teams.model()
    await check_that_a_rerun_is_free(team, id, played, store)
    assert played.requests == []
    assert not Path("started").exists(), "an MCP server was started"


async def test_a_rerun_of_a_batchs_or_a_comparisons_row_buys_no_reply(store):
    rows = [id for id in MORE["runs"] if id.startswith(("whole.", "short.")) or ".solvers." in id]
    played = more_teams.model()
    for id in rows:
        if MORE["runs"][id]["status"] == "done":
            await check_that_a_rerun_is_free(more_teams.SOLVERS, id, played, store)
    assert played.requests == []


async def test_every_run_and_episode_is_there(store):
    found = await listing(store)
    assert found == {id: (each["status"], each["calls"]) for id, each in MORE["runs"].items()}
    for id, each in MORE["runs"].items():
        assert len(await events_of(id, store)) == each["events"]
    assert len(await episodes(store)) == 12


@pytest.mark.parametrize("name", NAMES)
async def test_a_waiting_run_goes_on_and_buys_only_what_is_left(name, team_named, store):
    if name == "mcp":
        pytest.importorskip("mcp")
    id = f"{name}-waiting"
    before = await episodes(store)
    played = more_teams.model()
    done = await replay(team_named[name], id, store=store)
    assert done.status == "waiting"
    while done.questions:
        answers = {each.id: "yes" for each in done.questions}
        done = await run(team_named[name], more_teams.TASK, id=id, answers=answers, model=played, store=store)
    assert done.output == "Said closer."
    assert len(played.requests) == MORE["runs"][f"{name}-done"]["calls"] - MORE["runs"][id]["calls"]
    assert steps_run(await events_of(id, store)) == steps_run(await events_of(f"{name}-done", store))
    assert await episodes(store) == before


async def test_an_approved_mcp_call_reaches_the_server(team_named, store):
    pytest.importorskip("mcp")
    played = more_teams.model()
    waiting = await replay(team_named["mcp"], "mcp-waiting", store=store)
    answers = {waiting.questions[0].id: "yes"}
    await run(team_named["mcp"], more_teams.TASK, id=waiting.id, answers=answers, model=played, store=store)
    assert played.requests[0].messages[-1].results[0].text == "There are 4071 of tea in stock."


async def test_a_rerun_on_a_moved_folder_reads_it_again_and_buys_only_the_reply_to_a_new_result(store):
    played = more_teams.model()
    _, steps = await rerun(more_teams.teams()["files"], "files-done", played, store)
    assert steps == ["list_files", "read_file", "search_files"] * 2
    # A search gave single lines then, and gives whole passages now.
    [request] = played.requests
    assert request.messages[-1].results[-1].text.startswith("tides.md:1-2: High tide is at noon.\nLow tide")


@pytest.mark.parametrize(("change", "step"), [({"name": "Grace"}, "sign"), ({"times": 3}, "repeat")])
async def test_a_rerun_runs_only_the_step_whose_bound_value_changed(change, step, store):
    team = Pipeline(more_teams.stepping(more_teams.own_functions(**change)), Human("reader"))
    _, steps = await rerun(team, "own_steps-done", more_teams.model(), store)
    assert steps == [step]


async def test_a_chat_goes_on_with_the_member_that_answered_last(store):
    played = more_teams.model()
    done = await run(more_teams.CHATS["swarm_chat"], "More?", chat="swarm_chat", model=played, store=store)
    assert done.id == "swarm_chat.3"
    assert [each.agent for each in played.requests] == ["billing"]


@pytest.mark.parametrize("score", MORE["comparisons"])
async def test_a_comparison_run_again_buys_nothing_and_finds_the_same(score, store):
    pytest.importorskip("scipy")
    before = await listing(store)
    played = more_teams.model()
    found = await more_teams.run_comparison(score, played, store)
    assert played.requests == []
    assert {arm.name: [arm.score, arm.tokens] for arm in found.arms} == MORE["comparisons"][score]
    assert await listing(store) == before


async def test_a_finished_batch_run_again_buys_nothing(store):
    played = more_teams.model()
    done = await more_teams.run_batch("whole", "20 calls", played, store)
    assert played.requests == []
    assert [row.output for row in done.rows] == ["Said third."] * 4
    assert (done.usage.calls, done.changed) == (12, 0)


async def test_a_batch_that_has_spent_its_budget_stays_stopped(store):
    played = more_teams.model()
    done = await more_teams.run_batch("short", "7 calls", played, store)
    assert played.requests == []
    assert [row.status for row in done.rows] == ["done", "done", "out_of_budget", "out_of_budget"]


async def test_a_batch_given_more_budget_buys_only_what_is_left(store):
    played = more_teams.model()
    done = await more_teams.run_batch("short", "12 calls", played, store)
    assert len(played.requests) == 5
    assert [row.status for row in done.rows] == ["done"] * 4
    assert (done.usage.calls, done.changed) == (12, 0)
