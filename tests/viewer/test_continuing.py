"""Each command and call that a page shows is run here, from another folder, and takes its run to the end."""

import asyncio
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from playwright.sync_api import expect

from coterie import Agent, Pipeline, Runner, batch
from tests.support.journals import until
from tests.support.model_server import Raw, Say
from tests.viewer.conftest import Browser, on_a_thread
from tests.viewer.mixed_store import CLERK, clerk_model

STORE = "our store's $files/runs.db"
MODEL = "openai-chat:mock"
TEAM = f"model: {MODEL}\nagents: {{a: First., b: Second.}}\nteam: {{pipeline: [a, b]}}\n"
PYTHON_TEAM = f"""\
from coterie import Agent, ToolContext

def look(call: ToolContext[str]) -> str:
    return call.deps

def make_deps(run):
    return "deps"

team = Agent("a", tools=[look], model="{MODEL}")
"""
REJECTED = Raw('{"error": {"message": "Not now."}}', status=400, headers={"Content-Type": "application/json"})
BATCH = ["batch", "team.yaml", "my rows.csv", "--task", "text", "--out", "out.csv", "--concurrency", "1"]


@pytest.fixture
def browser(listening, page):
    return Browser(listening("ui", "--store", STORE), page)


@pytest.fixture
def command(coterie, server):
    server.says(lambda body: "Fine.")
    Path("team.yaml").write_text(TEAM, encoding="utf-8")
    Path("my rows.csv").write_text("text\none\ntwo\n", encoding="utf-8")
    return lambda *arguments: coterie(*arguments, "--store", STORE)


def paste(code):
    """Run what a page shows in a shell whose folder is not the project's."""
    elsewhere = Path("elsewhere")
    elsewhere.mkdir(exist_ok=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", code], cwd=elsewhere, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def call_in_python(code, **names):
    scope = {"Runner": Runner, **names}
    exec(f"async def main():\n{textwrap.indent(code, '    ')}", scope)
    on_a_thread(asyncio.run, scope["main"]())


def shown(page):
    return page.locator(".command").all_inner_texts()


def newest_run(browser, status):
    page = browser.open(f"./?status={status}")
    page.locator("#runs a.task").first.click()
    expect(page.locator("#next")).to_contain_text("How it goes on")
    return page


def expect_done(page):
    expect(page.get_by_role("status")).to_have_text("done")
    expect(page.locator(".command")).to_have_count(0)


@pytest.mark.parametrize("id", ["it's run #1", "-dash"])
def test_a_run_that_is_out_of_budget(command, browser, server, id):
    command("run", "team.yaml", "x", f"--id={id}", "--budget", "1 call")
    page = newest_run(browser, "out_of_budget")

    [resume] = shown(page)
    paste(resume)

    expect_done(page)
    assert len(server.requests) == 2


def test_a_run_whose_account_has_no_room(command, browser):
    command("account", "acme co", "--budget", "1 call", "--per", "day")
    command("run", "team.yaml", "x", "--account", "acme co")
    page = newest_run(browser, "out_of_budget")

    raise_caps, resume = shown(page)
    paste(f"{raise_caps}\n{resume}")

    expect_done(page)
    expect(page.locator("#cost")).to_contain_text("2 of 2 calls today")


def test_a_failed_run_is_tried_again_or_rerun(command, browser, server):
    server.says("One.", REJECTED, "Two.", "Two again.")
    command("run", "team.yaml", "x")
    page = newest_run(browser, "failed")

    resume, rerun = shown(page)
    paste(rerun)
    paste(resume)

    expect(page.get_by_role("status")).to_have_text("done")
    expect(page.locator("#head")).to_contain_text("rerun as")
    assert len(server.requests) == 4


def test_a_crashed_run_is_not_listed_as_running_and_a_cancelled_one_goes_on_too(command, browser, server):
    server.says("One.", Say("Lost.", delay=60), "Two.")
    arguments = [sys.executable, "-m", "coterie", "run", "team.yaml", "x", "--id", "r", "--store", STORE]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        until(lambda: len(server.requests) == 2)
        process.kill()

    expect(browser.open("./?status=running").locator("#runs")).to_contain_text("No run matches.")
    page = newest_run(browser, "crashed")
    [resume] = shown(page)
    command("cancel", "r")
    expect(page.get_by_role("status")).to_contain_text("cancelled")
    assert shown(page) == [resume]
    paste(resume)

    expect(page.get_by_role("status")).to_contain_text("done")


def test_a_page_whose_viewer_has_stopped_does_not_say_running(command, browser, server):
    server.says(Say("Slow.", delay=60))
    arguments = [sys.executable, "-m", "coterie", "run", "team.yaml", "x", "--id", "r", "--store", STORE]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: server.requests)
            page = browser.open("run?id=r")
            expect(page.get_by_role("status")).to_have_text("running")
            browser.viewer.process.kill()

            expect(page.get_by_role("status")).to_have_text("unknown")
            expect(page.locator("#stale")).to_contain_text("The viewer cannot be reached.")
            expect(page.locator("#head")).not_to_contain_text("Working")
        finally:
            process.kill()


def test_a_row_goes_on_through_its_batch_which_writes_the_results(command, browser, server):
    command(*BATCH, "--budget", "3 calls")
    page = newest_run(browser, "out_of_budget")
    server.says(REJECTED, "Second try.")

    [larger] = shown(page)
    assert shown(browser.open("batch?id=team-my_rows")) == [larger]
    page.go_back()
    with pytest.raises(AssertionError, match="Row 3 failed"):
        paste(larger)
    expect(page.get_by_role("status")).to_have_text("failed")
    [again] = shown(page)
    page.get_by_role("link", name="team-my_rows").click()
    assert shown(page) == [again]
    paste(again)

    expect(page.locator("#rows .badge")).to_have_text(["done", "done"])
    assert "Second try." in Path("out.csv").read_text(encoding="utf-8")


def test_a_row_at_its_own_cap(command, browser):
    Path("team.yaml").write_text(f"{TEAM}budget: 1 call\n", encoding="utf-8")
    Path("my rows.csv").write_text("text\none\n", encoding="utf-8")
    command(*BATCH)
    page = newest_run(browser, "out_of_budget")

    paste("\n".join(shown(page)))

    expect_done(page)
    assert "Fine." in Path("out.csv").read_text(encoding="utf-8")


def test_an_evaluation_at_its_cap(command, browser):
    scoring = ["--data", "my rows.csv", "--task", "text", "--expect", "text", "--score", "exact"]
    command("eval", "team.yaml", *scoring, "--budget", "3 calls", "--concurrency", "1")
    page = newest_run(browser, "out_of_budget")

    [larger] = shown(page)
    paste(larger)

    expect_done(page)


def test_an_evaluation_that_has_ended_is_continued_under_its_cap_and_not_begun_again(
    command, browser, server
):
    server.says("One.", REJECTED, lambda body: "Fine.")
    scoring = ["--data", "my rows.csv", "--task", "text", "--expect", "text", "--score", "exact"]
    command("eval", "team.yaml", *scoring, "--budget", "20 calls", "--concurrency", "1")
    page = newest_run(browser, "failed")

    [again] = shown(page)
    paste(again)

    expect_done(page)
    expect(page.locator("#cost")).to_contain_text("of 20 calls")
    assert len(server.requests) == 5


def test_a_tuning(command, browser, server):
    price = "{name: %s, base_url: '" + server.url + "', price: {input: %d, output: 1}}"
    models = f"models: {{dear: {price % ('dear', 9)}, cheap: {price % ('cheap', 1)}}}"
    Path("team.yaml").write_text(
        f"model: dear\n{models}\nagents: {{a: Answer.}}\nteam: a\n", encoding="utf-8"
    )
    rows = "".join(f"Question {number},Fine.\n" for number in range(20))
    Path("my rows.csv").write_text(f"text,answer\n{rows}", encoding="utf-8")
    server.says(lambda body: Raw("{}", status=401))
    scoring = ["--data", "my rows.csv", "--task", "text", "--expect", "answer", "--score", "exact"]
    command(
        "tune",
        "team.yaml",
        *scoring,
        "--models",
        "cheap",
        "--margin",
        "25",
        "--budget",
        "$5",
        "--out",
        "t.yaml",
    )
    page = newest_run(browser, "failed")
    server.says(lambda body: "Fine.")

    [again] = shown(page)
    paste(again)

    expect_done(page)
    assert Path("t.yaml").exists()


@pytest.mark.parametrize("kind", ["a secret", "a pipe"])
def test_a_row_whose_batchs_command_cannot_be_kept_is_resumed_by_itself(
    coterie, command, browser, server, kind
):
    server.says(REJECTED, lambda body: "Fine.")
    if kind == "a secret":
        command(*BATCH, "--set", "key=sk-proj-" + "a1B2" * 10)
    else:
        coterie(*BATCH[:2], "/dev/stdin", *BATCH[3:], "--store", STORE, input="text\none\n")
    page = newest_run(browser, "failed")

    paste(shown(page)[0])

    expect(page.get_by_role("status")).to_contain_text("done")


def test_a_row_that_was_corrected_in_the_data_needs_nothing(command, browser, server):
    server.says(REJECTED, lambda body: "Fine.")
    command(*BATCH)
    Path("my rows.csv").write_text("text\nuno\ntwo\n", encoding="utf-8")
    command(*BATCH)

    assert shown(newest_run(browser, "failed")) == []
    page = browser.open("batch?id=team-my_rows")
    expect(page.locator("#rows .badge")).to_have_text(["done", "done"])
    assert shown(page) == []
    expect(browser.open("batches").locator("#batches")).to_contain_text("ended with 2 done.")


def test_a_failed_turn_goes_on_within_its_chat_after_a_change(coterie, command, browser, server):
    server.says("One.", REJECTED, "Two.")
    coterie("chat", "team.yaml", "--id", "c", "--store", STORE, input="x\n")
    Path("team.yaml").write_text(TEAM.replace("Second", "Better"), encoding="utf-8")
    page = browser.open("chat?name=c")

    paste(shown(page)[-1])

    expect(page.locator(".brief")).to_contain_text("The answer")
    assert len(server.requests) == 3


def test_a_served_run_of_a_team_in_python_that_needs_deps(browser, listening, server):
    Path("app.py").write_text(PYTHON_TEAM, encoding="utf-8")
    server.says(Say(calls=[("look", {})]), "Seen.")
    options = ["--make-deps", "app.py:make_deps", "--budget", "1 call", "--store", STORE]
    served = listening("serve", "app.py:team", *options)
    id = served.http.post("/runs", json={"team": "app", "task": "x"}).json()["id"]
    served.http.get(f"/runs/{id}/events")
    page = newest_run(browser, "out_of_budget")

    [resume] = shown(page)
    paste(resume)

    expect_done(page)


def test_a_programs_run_goes_on_with_the_answer_that_was_given_here(record_run, browser):
    team = CLERK.model_copy(update={"model": clerk_model()})
    record_run(team, "x", id="it's", owner="ada", store=STORE)
    page = newest_run(browser, "waiting")
    page.get_by_role("button", name="yes").click()
    expect(page.locator("#next")).to_contain_text("To go on")

    [resume] = shown(page)
    call_in_python(resume, team=team)

    expect_done(page)


def test_a_programs_run_that_failed_or_lacks_money(command, record_run, browser, server):
    team = Pipeline(Agent("a", model=MODEL), Agent("b", model=MODEL))
    server.says("One.", REJECTED, "Two.")
    record_run(team, "x", owner="ada", store=STORE)
    page = newest_run(browser, "failed")
    resume, rerun = shown(page)
    server.says(lambda body: "Fine.")
    call_in_python(rerun, team=team, task="x")
    call_in_python(resume, team=team)
    expect(page.get_by_role("status")).to_have_text("done")

    command("account", "acme", "--budget", "1 call", "--per", "month")
    for lack in ({"budget": "1 call"}, {"account": "acme"}):
        record_run(team, "x", store=STORE, **lack)
        page = newest_run(browser, "out_of_budget")
        call_in_python("\n".join(shown(page)), team=team)
        expect_done(page)
    expect(page.locator("#cost")).to_contain_text("2 of 2 calls this month")


def test_a_row_of_a_programs_batch(browser, server):
    team = Agent("a", model=MODEL)
    server.says(REJECTED, "Fine.")
    on_a_thread(asyncio.run, batch(team, [{"text": "x"}], task="text", store=STORE))
    page = newest_run(browser, "failed")
    expect(page.locator("#next")).to_contain_text("Running batch a-rows again")

    call_in_python(shown(page)[0], team=team)

    expect_done(page)
