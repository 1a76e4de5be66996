"""What a user stored in format 2 must work in every later Coterie. If these fail, mend the code."""

import gzip
import json
import shutil
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Diverged, Memory, ModelError, Runner, batch, compare, load, replay
from coterie._store import open_store
from coterie._store.batch_notes import BatchNotes
from coterie._trace.data import run_data
from coterie._trace.log import log_lines
from coterie._trace.markdown import markdown_lines
from coterie._trace.page import RunPage
from coterie._trace.surroundings import read_surroundings
from tests.store.format_2 import teams
from tests.store.format_2.make import ADA, describe_runs, yes_to

FOLDER = Path(__file__).parent / "format_2"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())
RUNS = EXPECTED["runs"]
# These teams need a library that an extra brings.
LIBRARY_OF_TEAM = {"picture": "PIL", "workspace": "pathspec"}

WRITTEN = "Said writer \N{WATER WAVE}."
RISKS = [teams.risk_of(area) for area in ("cost", "law", "staff")]
# For each unfinished run: the agents whose replies it lacks, the tool that has yet to act, and its output.
ENDINGS = {
    **{f"{name}-waiting": ([], "", "yes") for name in teams.PATTERNS},
    "refund-waiting": (["support"], "refund 30\n", "Refunded 30."),
    "refund-cancelled": (["support"], "refund 30\n", "Refunded 30."),
    "changed-run": (["c"], "", "Said c \N{WATER WAVE}."),
    "essay-failed": (["writer"], "", WRITTEN),
    "essay-crashed": (["writer"], "", WRITTEN),
    "typed-run": ([], "", "31.01.2027 25.00 [1, 2, 3] 0061"),
    "survey-run": ([], "", [RISKS, ["one", "two"]]),
}


@pytest.fixture(scope="module")
def _postgres_without_fsync(_postgres):
    """Every test loads the dump, and most of that time would go on flushing its indexes to the disk."""
    _postgres.sql("ALTER SYSTEM SET fsync = off")
    _postgres.sql("SELECT pg_reload_conf()")
    yield _postgres
    _postgres.sql("ALTER SYSTEM RESET fsync")
    _postgres.sql("SELECT pg_reload_conf()")


@pytest.fixture
def store(request):
    teams.furnish()
    if not request.config.getoption("--postgres"):
        return str(shutil.copyfile(FOLDER / "runs.db", "runs.db"))
    postgres = request.getfixturevalue("_postgres_without_fsync")
    postgres.sql(gzip.decompress((FOLDER / "runs.sql.gz").read_bytes()).decode())
    return postgres.url


@pytest.fixture
def played():
    return teams.model()


@pytest.fixture
async def runner(store, played):
    async with Runner(store, model=played) as opened:
        yield opened


@pytest.fixture
def on_the_day(later):
    """Set the clock to when the stores were made, since accounts and servers go by the date."""
    later(seconds=EXPECTED["made"] - time.time())


def team_of(id):
    return teams.make_teams()[id.partition("-")[0]]


def agents_asked(played):
    return [request.agent for request in played.requests]


async def finish(runner, id, model=None):
    """Resume a run, and answer yes to whatever it asks."""
    run = await runner.resume(team_of(id), id, model=model)
    while run.questions:
        run = await runner.resume(team_of(id), id, model=model, answers=yes_to(run))
    return run


async def listed(runner, **filters):
    return [summary.id for summary in await runner.list_runs(**filters)]


async def searched(store, words):
    async with open_store(store) as opened:
        return [summary.id for summary in await opened.list_runs(search=words)]


# Reading


async def test_every_run_is_listed_read_whole_and_shown(store):
    assert await describe_runs(store) == RUNS
    async with open_store(store) as opened:
        for id, expected in RUNS.items():
            events = await opened.read(id)
            status = expected["status"]
            views = ["\n".join(view(events, status)) for view in (markdown_lines, log_lines)]
            views.append(RunPage(events, await read_surroundings(opened, events, status)).render())
            views.append(str(run_data(events)))
            task = events[0].task
            text = task[0] if isinstance(task, list) else task
            assert all(text.split()[0] in view for view in views), id


async def test_a_backup_restores_every_run_and_memory():
    async with Runner() as runner:
        await runner.restore(FOLDER / "runs.backup")
        assert [row["calls"] for row in await runner.usage(by="account", account="acme")] == [17]
    assert await describe_runs(None) == RUNS
    assert await searched(None, "lodz") == ["refund-done"]
    assert [hit.fields for hit in await Memory(scope="notes").recall("card")] == [{"ticket": 17}]


async def test_runs_are_found_by_their_labels(runner):
    bobs = ["edited-rerun", "essay-capped", "essay-done"]
    assert await listed(runner, owner="bob") == bobs
    assert await listed(runner, tags={"channel": "mail"}) == bobs
    assert await listed(runner, account="daily") == bobs[1:]
    assert await listed(runner, status="waiting", tags=ADA["tags"]) == ["refund-waiting"]
    assert await listed(runner, status="crashed") == ["essay-crashed", "mail-crashed"]
    with pytest.raises(ConfigError) as refused:
        await runner.get("refund-done", owner="bob")
    assert refused.value.code == "not_owner"


async def test_runs_are_found_by_their_words_whether_or_not_the_index_has_them(runner, store):
    assert await searched(store, "lodz refunded") == ["refund-done"]
    assert await searched(store, "kettle") == ["essay-capped", "refund-waiting"]
    assert await searched(store, "quokkas") == []

    await finish(runner, "refund-waiting")
    await runner.delete("refund-done")
    assert await searched(store, "refunded") == ["refund-waiting"]
    assert await searched(store, "teapot") == []


async def test_the_ledger_has_what_was_spent_and_saved(runner):
    by_owner = {row["owner"]: row for row in await runner.usage(by="owner")}
    spent = {name: (by_owner[name]["calls"], by_owner[name]["cost"]) for name in ("ada", "bob", "(erased)")}
    assert spent == {"ada": (16, 0.634), "bob": (4, 0.026), "(erased)": (2, 0.012)}
    assert (by_owner["ada"]["estimated_calls"], by_owner["ada"]["estimated_cost"]) == (1, 0.171)
    assert (by_owner["bob"]["reused_calls"], by_owner["bob"]["saved_by_reuse"]) == (1, 0.002)


# Replaying, resuming and rerunning


async def test_every_run_replays_to_where_it_stopped(store, capsys):
    replayed = 0
    for name, team in teams.make_teams().items():
        if name in LIBRARY_OF_TEAM and not find_spec(LIBRARY_OF_TEAM[name]):
            continue
        for id in (id for id in RUNS if id.startswith(f"{name}-")):
            status = RUNS[id]["status"]
            if status == "failed":
                with pytest.raises(ModelError, match="It is down"):
                    await replay(team, id, store=store)
            else:
                run = await replay(team, id, store=store)
                assert (id, run.status) == (id, "running" if status == "crashed" else status)
            replayed += 1
    assert replayed >= 21
    assert capsys.readouterr().out == ""


async def test_unfinished_runs_go_on_and_repeat_no_recorded_reply_or_step(runner, played, capsys):
    for id, ending in ENDINGS.items():
        played.requests.clear()
        run = await finish(runner, id, played)
        assert (id, agents_asked(played), capsys.readouterr().out, run.output) == (id, *ending)
    # This run's approval was left for it by another process.
    assert (await runner.resume(team_of("refund"), "refund-answered")).output == "Refunded 30."


async def test_a_tool_that_may_have_acted_is_asked_about(runner, capsys):
    crashed = await runner.resume(team_of("mail"), "mail-crashed")
    approval = yes_to(await runner.get("refund-restored"))
    restored = await runner.resume(team_of("refund"), "refund-restored", answers=approval)
    assert [question.kind for question in (*crashed.questions, *restored.questions)] == ["repeat", "repeat"]
    assert capsys.readouterr().out == ""


async def test_a_rerun_reuses_every_reply_step_and_citation(runner, played, capsys):
    for id, task in {"mail-done": "Welcome!", "edited-rerun": "Explain zeppelins."}.items():
        assert (await runner.run(team_of(id), task, reuse=id)).output == RUNS[id]["output"]
    answer = (await runner.run(team_of("cited"), "Go.", reuse="cited-run")).output
    assert [(source.file, source.lines) for source in answer.sources] == [("leave.md", (3, 4))]
    assert (played.requests, capsys.readouterr().out) == ([], "")


async def test_a_users_own_edit_is_still_refused(runner):
    with pytest.raises(Diverged, match="Be brief"):
        await runner.resume(Agent("support", "Be brief.", tools=[teams.refund]), "refund-waiting")


def test_a_run_of_a_team_file_is_answered_without_the_file(store, coterie, server):
    server.says("The end.")
    assert coterie("answer", "file", "Shorter.", "--store", store).stdout == "The end.\n"
    assert len(server.requests) == 1


# Accounts


async def test_accounts_keep_their_caps_and_their_spending(on_the_day, runner, later):
    assert [(await runner.spent(name)).calls for name in ("daily", "monthly")] == [3, 1]
    assert (await finish(runner, "essay-capped")).status == "out_of_budget"

    later(days=31)
    assert [(await runner.spent(name)).calls for name in ("daily", "monthly", "acme")] == [0, 0, 17]
    run = await finish(runner, "essay-capped")
    assert (run.output, run.usage.calls) == (WRITTEN, 2)


async def test_a_call_that_a_crash_lost_is_charged_its_reservation_once(runner):
    before = await runner.spent("acme")
    assert (before.calls, before.cost, before.estimated) == (17, pytest.approx(0.646), True)
    run = await finish(runner, "essay-crashed")
    assert (run.usage.calls, run.usage.cost) == (3, pytest.approx(0.002 + 0.171 + 0.010))
    after = await runner.spent("acme")
    assert (after.calls, after.cost) == (18, pytest.approx(0.646 + 0.010))
    by_tag = {row["tag:plan"]: row["calls"] for row in await runner.usage(by="tag:plan")}
    assert by_tag["gold"] == 17


async def test_a_model_that_billed_past_its_reservation_is_reserved_more(on_the_day, runner):
    events = runner.stream(Agent("a"), "Hello.", model=teams.GreedyModel(), budget="$1")
    [reserved] = [event async for event in events if event.type == "reserved"]
    assert reserved.usage.input_tokens >= 5000


# Chats and memories


async def test_chats_go_on_with_their_summaries_labels_memories_and_carried_values(runner, played):
    run = await runner.run(teams.ASSISTANT, "What is my dog called?", chat="talk", owner="ada")
    assert (run.id, run.account, run.tags) == ("talk~fdee430d40bd.5", "acme", ADA["tags"])
    assert [message.text for message in run.history][:4:2] == ["My dog is Biscuit.", "I live in Oslo."]
    assert agents_asked(played) == ["assistant"]
    messages = played.requests[0].messages
    assert "Ada has a dog." in messages[0].text
    assert "My dog is Biscuit." in messages[-1].text
    assert (await runner.run(teams.basket, "jam", chat="shopping")).output == ["tea", "milk", "jam"]


async def test_memories_are_recalled_and_added_to(store):
    notes = Memory(store, scope="notes")
    await notes.remember("A card was lost.")
    found = await notes.recall("declined card")
    assert [(hit.text, hit.fields) for hit in found] == [
        ("The card was declined abroad.", {"ticket": 17}),
        ("A card was lost.", {}),
    ]
    assert [hit.text for hit in await notes.recall("退款")] == ["退款会在五个工作日内到账"]
    assert await notes.facts() == {"plan": {"tier": "premium"}}


async def test_no_stored_vector_is_bought_again(store):
    pytest.importorskip("numpy")
    with teams.EmbeddingServer() as server:
        server.says(server.embed)
        found = await Memory(store, scope="compass", embeddings=server.model()).recall("n")
        await Memory(store, scope="backlog", embeddings=server.model()).remember_all(teams.NOTES)
    assert (found[0].text, found[0].score) == ("north", 1)
    assert [body["input"] for body in server.requests] == [["n"], teams.NOTES[64:]]


async def test_an_owner_is_erased_with_their_chat_their_batch_and_their_memories(runner, store):
    assert len(await Memory(store).read_owner("ada")) == 4
    erased = await runner.erase(owner="ada")
    assert set(erased["runs"]) == {id for id, run in RUNS.items() if run["labels"][0] == "ada"}
    assert await Memory(store).read_owner("ada") == []
    assert await searched(store, "teapot") == []


# Batches and comparisons


async def test_a_batch_buys_nothing_again_and_keeps_its_cap_and_its_owner(store, played):
    rows = [*teams.TICKETS, {"text": "A new ticket"}]
    done = await batch(team_of("essay"), rows, task="text", id="tickets", model=played, store=store)
    assert [row.output for row in done.rows] == [WRITTEN, WRITTEN, WRITTEN, None]
    assert (done.rows[3].status, done.reused, done.usage.calls) == ("out_of_budget", 3, 6)
    assert played.requests == []
    with pytest.raises(ConfigError, match="owner"):
        await batch(team_of("essay"), rows, task="text", id="tickets", model=played, store=store, owner="bob")


async def test_a_commands_batch_keeps_its_command_and_is_found_from_another_folder(store, server):
    async with open_store(store) as opened:
        call = await opened.submit(BatchNotes(opened.database).call, "sorter-mail")
    assert list(call.command) == [*teams.BATCH_COMMAND, "--concurrency", "1"]
    done = await batch(load("sorter.yaml"), "mail.csv", task="text", store=store)
    assert (done.id, [row.output for row in done.rows]) == ("sorter-mail", ["billing", "delivery"])
    assert server.requests == []


async def test_a_removed_row_that_had_acted_is_not_run_unasked(store, played):
    with pytest.raises(ConfigError, match="removed"):
        await batch(team_of("mail"), teams.TICKETS[:2], task="text", id="mailing", model=played, store=store)
    assert played.requests == []


async def test_a_comparison_keeps_its_scores_its_replies_and_its_shared_tool_calls(store, played, capsys):
    async with open_store(store) as opened:
        notes = await opened.submit(BatchNotes(opened.database).rows, "trial")
    assert {note.number: note.score for note in notes if note.arm == "mailer"} == {1: 1, 2: 0}

    pytest.importorskip("scipy")
    options = teams.COMPARISON | {"model": played, "store": store}
    found = await compare(teams.ARMS, teams.CASES, **options)
    assert ([arm.score for arm in found.arms], found.reused, played.requests) == ([0.5, 0.5], 2, [])
    await compare(teams.ARMS, teams.CASES, repeats=2, **options)
    assert (len(played.requests), capsys.readouterr().out) == (8, "")


# Files


async def test_an_attachment_is_shown_from_the_store(runner, played):
    pytest.importorskip("PIL")
    assert (await finish(runner, "picture-run")).output == "dot.png True"
    assert agents_asked(played) == ["viewer"]


async def test_a_workspace_goes_on_from_its_recorded_files_and_is_applied(runner, played, store, coterie):
    pytest.importorskip("pathspec")
    shutil.rmtree("shop/stock")
    assert "RATE = 0.21" in (await finish(runner, "workspace-run")).output
    assert agents_asked(played) == ["reviewer", "reviewer"]

    assert coterie("apply", "workspace-run", "--to", "out", "--store", store).returncode == 0
    files = [file for file in Path("out").rglob("*") if file.is_file()]
    applied = {f"shop/{file.relative_to('out').as_posix()}": file.read_bytes() for file in files}
    first = {name: content for name, content in teams.FILES.items() if name.startswith("shop/")}
    assert applied == first | {"shop/tax.py": b"RATE = 0.21\n", "shop/NEWS.md": b"The tax is up.\n"}
