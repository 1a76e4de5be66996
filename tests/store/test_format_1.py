"""What a user stored in format 1 must work in every later Coterie. If these fail, mend the code."""

import ast
import gzip
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import coterie
from coterie import Agent, CoterieError, Diverged, Human, Memory, ModelError, Parallel, Pipeline, replay, run
from coterie._store import open_store
from coterie._store.memories import Embedding
from coterie._trace.data import run_data
from coterie._trace.log import log_lines
from coterie._trace.markdown import markdown_lines
from coterie._trace.page import RunPage
from coterie._trace.surroundings import read_surroundings
from coterie._types.run import record_of
from coterie.testing import ScriptedModel
from tests.conftest import ROOT
from tests.store.format_1.teams import TASK, TEAMS, model

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())
OF_TEAMS = {id: TEAMS[id.partition("-")[0]] for id in EXPECTED if "-" in id}


@pytest.fixture
def store(request):
    if not request.config.getoption("--postgres"):
        return str(shutil.copyfile(FOLDER / "runs.db", "runs.db"))
    postgres = request.getfixturevalue("_postgres")
    postgres.sql(gzip.decompress((FOLDER / "runs.sql.gz").read_bytes()).decode())
    return postgres.url


async def test_every_run_is_listed_read_whole_and_shown(store):
    async with open_store(store) as opened:
        found = {}
        for each in await opened.list_runs(limit=1000):
            events = await opened.read(each.id)
            found[each.id] = {"status": each.status, "calls": each.usage.calls, "events": len(events)}
            views = ["\n".join(view(events, each.status)) for view in (markdown_lines, log_lines)]
            views += (
                RunPage(events, await read_surroundings(opened, events, each.status)).render(),
                str(run_data(events)),
            )
            assert all(events[0].task.split()[0] in view for view in views)
    assert found == EXPECTED


async def test_every_run_replays_to_where_it_stopped(store):
    for id, team in OF_TEAMS.items():
        if id.endswith("failed"):
            with pytest.raises(CoterieError, match="It is down"):
                await replay(team, id, store=store)
        else:
            status = EXPECTED[id]["status"]
            assert (await replay(team, id, store=store)).status == {"crashed": "running"}.get(status, status)


async def test_every_run_goes_on_to_its_end_and_buys_no_recorded_reply_again(store):
    for id, team in OF_TEAMS.items():
        played, answers = model(), {}
        options = {"id": id, "model": played, "budget": "99 calls", "store": store}
        while (done := await run(team, TASK, answers=answers, **options)).questions:
            answers = {each.id: "yes" for each in done.questions}
        whole = EXPECTED[f"{id.partition('-')[0]}-done"]["calls"]
        had = whole if record_of(done).started.reuse else EXPECTED[id]["calls"] - id.endswith("failed")
        assert (id, done.output, len(played.requests)) == (id, "yes", whole - had)


def test_a_run_of_a_team_file_is_shown_and_answered_without_the_file(store, coterie, server):
    assert "A draft." in coterie("show", "file", "--store", store).stdout
    server.says("The end.")
    assert coterie("answer", "file", "Shorter.", "--store", store).stdout == "The end.\n"
    assert len(server.requests) == 1


async def test_a_chat_goes_on(store):
    played = ScriptedModel("Ada.")
    assert (await run(Agent("c"), "Again?", chat="talk", model=played, store=store)).id == "talk.3"
    assert [each.text for each in played.requests[0].messages][::2] == ["I am Ada.", "Who am I?", "Again?"]


async def test_memories_are_recalled_and_added_to(store):
    notes = Memory(store, scope="notes")
    await notes.remember("A card was lost.")
    found = await notes.recall("declined card")
    assert [(hit.text, hit.fields) for hit in found] == [
        ("The card was declined abroad.", {"ticket": 17}),
        ("A card was lost.", {}),
    ]
    assert await notes.facts() == {"plan": {"tier": "premium"}}
    assert await Memory(store, scope="Fundy").fact("drink") == "tea"


async def test_vectors_are_searched(store):
    pytest.importorskip("numpy")
    north = Embedding("axes", [struct.pack("<2f", 0, 1)])
    async with open_store(store) as opened:
        found = await opened.memories(lambda held: held.search_vectors("compass", north, 2))
    assert [(each.text, each.score) for each in found] == [("north", 1), ("east", 0)]


async def test_a_users_own_edit_is_still_refused(store):
    edited = Pipeline(Pipeline(Agent("long", "Be brief.")), Agent("closer"), Human("reader"))
    with pytest.raises(Diverged, match="Be brief"):
        await run(edited, TASK, id="pipeline-waiting", model=model(), store=store)


def reword(path):
    """Adds a word to each constant of the file that reads as a phrase, and returns how many it has."""
    tree, count = ast.parse(path.read_bytes()), 0
    for node in tree.body:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "_")[0].isupper():
            text = node.value.args[-1] if ast.unparse(node.value).startswith("Prompt(") else node.value
            if isinstance(text, ast.Constant) and " " in str(text.value):
                text.value, count = f"Kindly. {text.value}", count + 1
    path.write_text(ast.unparse(tree), encoding="utf-8")
    return count


@pytest.mark.sqlite
def test_all_of_that_holds_after_every_built_in_prompt_is_reworded():
    later = shutil.copytree(Path(coterie.__file__).parent, Path("later/coterie").absolute())
    files = [
        file for name in ("_agent", "_patterns", "_memory", "_tools") for file in (later / name).glob("*.py")
    ]
    assert sum(map(reword, files)) > 35

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": f"{later.parent}{os.pathsep}{ROOT}"}
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env)

    new_run = """if True:
        from coterie import run_sync
        from tests.store.format_1.teams import TEAMS, model
        run_sync(TEAMS["reflect"], "Go.", model=(played := model()), values={"place": "x"})
        print(played.requests[-1].messages[-1].text)
    """
    assert python("-c", new_run).stdout.startswith("Kindly.")
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "not reworded")
    assert done.returncode == 0, done.stdout


async def test_a_run_outlives_a_change_in_how_errors_are_worded(store, monkeypatch):
    for module in ("coterie._agent.output", "coterie._tools.signature"):
        monkeypatch.setattr(f"{module}.describe_validation_error", lambda error: "It is put differently now.")
    monkeypatch.setattr("coterie._types.events.Failure.__str__", lambda failure: "So is this.")
    for name in ("agent", "guards", "parallel", "plan"):
        assert (await replay(TEAMS[name], f"{name}-done", store=store)).output == "yes"


async def test_a_retry_that_fails_differently_is_not_told_in_the_old_words():
    team = Parallel(Agent("a"), Agent("b"), merge=Agent("c"), quorum=1)
    first = ScriptedModel(a="Fine.", b=ModelError("It is down."), c=ModelError("So am I."))
    with pytest.raises(ModelError):
        await run(team, "Go.", id="r", model=first)
    second = ScriptedModel(b=ModelError("It is gone."), c="Merged.")
    await run(team, "Go.", reuse="r", model=second)
    assert "It is gone" in second.requests[-1].messages[-1].text
