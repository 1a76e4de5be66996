"""Finding a run, a row or a turn."""

import asyncio
from datetime import date, timedelta
from pathlib import Path

from playwright.sync_api import expect

from coterie import Agent, batch
from coterie.testing import ScriptedModel
from tests.viewer import mixed_store
from tests.viewer.conftest import on_a_thread
from tests.viewer.mixed_store import PREAMBLE


def search(page, **fields):
    for label, text in fields.items():
        page.get_by_label(label.replace("_", " ")).last.fill(text)
    page.get_by_role("button", name="Search").click()


def test_a_search_sees_whole_tasks_and_answers(record_run, browser):
    for number, thing in enumerate(["kettle", "lamp"]):
        model = ScriptedModel(f"{PREAMBLE}It ships by {['Zeppelin', 'barge'][number]}.")
        record_run(Agent("desk"), f"{PREAMBLE}Where is my {thing}?", model=model)
    page = browser.open("./")
    tasks = page.locator("#runs a.task")
    expect(tasks).to_contain_text(["Where is my lamp?", "Where is my kettle?"])

    search(page, Words="KETTLE")
    expect(tasks).to_have_count(1)
    search(page, Words="zeppelin")
    expect(page.locator("#runs mark")).to_have_text("Zeppelin")
    search(page, Words="zeppelin lamp")
    expect(page.locator("#runs")).to_contain_text("No run matches.")


def test_filters_combine_and_stay_in_the_address(record_run, browser):
    for id in ("wanted", "team", "owner", "tag", "status", "words"):
        team = Agent("other" if id == "team" else "desk", output=int, max_attempts=1)
        labels = {
            "owner": "bob" if id == "owner" else "ada",
            "tags": {"plan": "free" if id == "tag" else "pro"},
        }
        model = ScriptedModel("1" if id == "status" else "No number.")
        record_run(team, "Other." if id == "words" else "A parcel.", id=id, model=model, **labels)
    page = browser.open("./")
    ids = page.locator("#runs .facts code")

    page.get_by_role("link", name="failed", exact=True).click()
    search(page, Words="parcel", Team="desk", First_day=str(date.today()), Last_day=str(date.today()))
    page.get_by_role("link", name="owner ada").first.click()
    page.get_by_role("link", name="plan=pro").first.click()
    page.reload()
    expect(ids).to_have_text(["wanted"])
    expect(page.locator("#runs .reason")).to_contain_text("No usable answer")

    page.get_by_role("link", name="all", exact=True).click()
    expect(ids).to_have_text(["status", "wanted"])
    search(page, First_day="", Last_day=str(date.today() - timedelta(days=1)))
    expect(ids).to_have_count(0)


def test_a_bad_filter_is_named_and_the_form_keeps_it(browser):
    page = browser.open("./")

    search(page, Words="parcel", Tag="pro")

    expect(page.get_by_role("alert")).to_contain_text("NAME=VALUE")
    expect(page.get_by_label("Words")).to_have_value("parcel")
    for query in (
        "since=yesterday",
        "until=9999-12-31",
        "since=2026-02-02&until=2026-02-01",
        f"q={'x' * 501}",
    ):
        assert browser.viewer.http.get(f"/?{query}").status_code == 400


def test_a_batch_has_its_rows_by_number_even_one_that_never_began(browser):
    Path("rows.csv").write_text("file\ngood.txt\nmissing.pdf\nbad.txt\n", encoding="utf-8")
    for name in ("good", "bad"):
        Path(f"{name}.txt").write_text(f"A {name} text.", encoding="utf-8")
    model = ScriptedModel(lambda request: "1" if "good" in request.messages[-1].text else "No number.")
    team = Agent("desk", output=int, max_attempts=1)
    on_a_thread(asyncio.run, batch(team, "rows.csv", attach="file", id="b", model=model))

    page = browser.open("./?status=failed")
    page.get_by_role("link", name="row 4 of b").click()

    rows = page.locator("#rows tr:has(td)")
    expect(rows.locator("td:first-child")).to_have_text(["2", "3", "4"])
    expect(rows.locator(".badge")).to_have_text(["done", "failed", "failed"])
    expect(rows.locator(".reason")).to_contain_text(["missing.pdf", "No usable answer"])
    page.get_by_label("Row number").fill("3")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)


def test_an_evaluation_has_its_verdict_and_scores_and_a_chat_its_turns_in_order(browser):
    on_a_thread(mixed_store.fill)

    page = browser.open("batches")
    page.get_by_role("link", name="quiz").click()
    expect(page.locator("#summary")).to_contain_text("exact is 100 points ahead")
    page.get_by_role("link", name="wrong, 4").click()
    expect(page.locator("#rows .name")).to_have_text(["sloppy"] * 4)

    expect(browser.open("batch?id=tickets").locator("#rows tr").last).to_contain_text(
        "The budget had no room"
    )

    browser.open("chats").get_by_role("link", name="help", exact=True).click()
    expect(page.locator(".brief > h2")).to_have_text(["Turn 1", "Turn 2", "Turn 3"])
    expect(page.locator(".brief").last).to_contain_text("Dear customer, about Thank you.")
    assert browser.viewer.http.get("/chat?name=help").status_code == 404


def test_a_long_chat_opens_at_its_latest_turns(record_run, browser):
    for number in range(22):
        record_run(Agent("a"), f"Message {number}", chat="long", model=ScriptedModel("Yes."))

    page = browser.open("chat?name=long")

    expect(page.locator(".brief > h2")).to_have_text([f"Turn {number}" for number in range(3, 23)])
    page.get_by_role("link", name="Earlier turns").click()
    expect(page.locator(".brief > h2")).to_have_text(["Turn 1", "Turn 2"])
