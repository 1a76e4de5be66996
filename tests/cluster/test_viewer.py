"""The viewer on PostgreSQL, behind its key, and on runs that workers have made."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.cluster.servers import PASSWORD
from tests.support.web import listening, page
from tests.viewer import mixed_store
from tests.viewer.conftest import Browser, on_a_thread
from tests.viewer.test_continuing import paste, shown

__all__ = ["listening", "page"]

pytestmark = pytest.mark.cluster


@pytest.fixture
def browser(listening, page, postgres):
    return Browser(listening("ui", "--store", postgres.url), page)


def test_every_page_shows_a_postgresql_store_and_only_with_the_key(browser, postgres):
    on_a_thread(mixed_store.fill, postgres.url)
    texts = {
        "./?q=kettle&status=done": "row 4 of tickets",
        "./?owner=ada&tag=plan%3Dpro&status=waiting": "May refund run",
        "run?id=original": "rerun as edited",
        "run?id=edited": "briefthorough",
        "run?id=coder": "+new",
        "inbox": "Change the arguments",
        "batches": "exact is 100 points ahead",
        "batch?id=tickets": "The budget had no room",
        "chats": "Thank you.",
        "chat?name=help&owner=ada": "Turn 3",
        "spend?by=account": "2 of 4 calls",
    }
    for address, text in texts.items():
        expect(browser.open(address).locator("main")).to_contain_text(text)
        assert browser.viewer.stranger.get(address.removeprefix(".")).status_code == 401


def test_a_workers_run_is_answered_in_the_inbox_and_given_more_money_by_its_command(
    team_name, workers, browser, server, coterie, monkeypatch
):
    server.says(lambda body: "A draft.")
    agents = "agents: {a: First., b: Second.}\nteam: {pipeline: [a, {human: editor}, b]}\n"
    Path(f"{team_name}.yaml").write_text(f"model: openai-chat:mock\n{agents}", encoding="utf-8")
    workers.start(f"{team_name}.yaml")
    coterie("run", f"{team_name}.yaml", "x", "--id", "r", "--budget", "1 call", *workers.options)

    page = browser.open("inbox")
    expect(page.locator(".brief")).to_contain_text("A worker goes on with it once it is answered")
    page.get_by_label("Answer with").fill("Good.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#notice")).to_have_text("Your answer is recorded: Good.")

    browser.open("run?id=r")
    expect(page.get_by_role("status")).to_have_text("out of budget")
    [resume] = shown(page)
    assert "--temporal" in resume
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    paste(resume)
    expect(page.get_by_role("status")).to_have_text("done")
    assert PASSWORD not in page.content() + resume
