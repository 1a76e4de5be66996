from playwright.sync_api import expect

from coterie import Agent, Context, Pipeline, Vote
from coterie.testing import ScriptedModel

LIGHT_BACKGROUND = "rgb(245, 246, 248)"
DARK_BACKGROUND = "rgb(16, 19, 24)"


def test_runs_can_be_searched_and_read_by_keyboard_in_light_and_dark(record_run, listening, page):
    for task in ("Grüner Tee", "100% coffee"):
        record_run(Vote(Agent("a"), samples=3, stop="all"), task, model=ScriptedModel("x", "y", "x"))
    page.goto(listening("ui").link)

    page.keyboard.type("/GRÜNER vote\n")
    expect(page.locator("#runs a.task")).to_have_text(["Grüner Tee"])
    page.locator("#runs a.task").press("Enter")
    expect(page.locator("#decisions tr").first).to_contain_text("a \N{MULTIPLICATION SIGN}2")

    page.locator(".bar").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator(":target")).to_contain_text("vote/a#2/model#1")

    for background in (LIGHT_BACKGROUND, DARK_BACKGROUND):
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background
        page.get_by_role("button", name="Light or dark").press("Enter")
        page.reload()


def test_cost_is_shown_against_the_budget(record_run, listening):
    record_run(Pipeline(Agent("a"), Agent("b")), "x", id="r", model=ScriptedModel("1", "2"), budget="4 calls")

    assert "Budget: 2 of 4 calls" in listening("ui").http.get("/run?id=r").text


def test_a_long_run_comes_in_pages_with_a_bounded_timeline(record_run, listening):
    async def team(ctx: Context, task):
        await ctx.map(Agent("a"), range(1000), limit=1)

    record_run(team, "x", id="r", model=ScriptedModel(lambda request: "Done."), budget="1000 calls")
    http = listening("ui").http

    last_page = http.get("/run?id=r&page=99")
    assert last_page.text.count("<article") == 100
    assert "Page 10 of 10" in last_page.text
    assert last_page.text.count('class="bar') < 300

    unchanged = http.get("/run?id=r&page=99", headers={"If-None-Match": last_page.headers["etag"]})
    assert unchanged.status_code == 304


def test_the_viewer_shows_the_store_that_it_is_given(record_run, listening):
    record_run(len, "In the usual store")
    record_run(len, "In another store", store="s.db")

    html = listening("ui", "--store", "s.db").http.get("/").text

    assert "In another store" in html
    assert "In the usual store" not in html
