"""The cost card of a run, and the page of spend."""

from playwright.sync_api import expect

from coterie import Agent, Context, Model, Pipeline
from coterie.testing import ScriptedModel
from tests.viewer import mixed_store
from tests.viewer.conftest import on_a_thread


def test_every_cap_that_a_run_is_under_is_shown(browser):
    on_a_thread(mixed_store.fill)

    card = browser.open("run?id=original").locator("#cost")
    expect(card).to_contain_text("Member pipeline/writer: 1 of 5 calls")
    expect(card).to_contain_text("of $0.50 today")
    expect(card).not_to_contain_text("No budget")

    page = browser.open("batch?id=tickets")
    page.locator("#rows a.task").first.click()
    expect(page.locator("#cost")).to_contain_text("Batch tickets: 4 of 4 calls")
    expect(browser.open("run?id=failing").locator("#cost")).to_contain_text("No budget was set.")


def test_a_free_agent_has_not_spent_most(record_run, browser, server):
    server.says("A very long answer. " * 200, "Short.")
    free = Model(name="free", base_url=server.url, price={"input": 0, "output": 0})
    team = Pipeline(
        Agent("talker", model=free), Agent("dear", model=mixed_store.priced(server, "m"), prompt="Go.")
    )
    record_run(team, "x", id="r")

    page = browser.open("run?id=r")

    expect(page.locator("#troubles")).to_contain_text("dear spent most")
    expect(page.locator("#cost tr").first).to_contain_text("dear")


def test_every_agent_is_listed_by_its_whole_name(record_run, browser):
    names = [f"reviewer_of_the_contract_clause_{number}" for number in range(45)]

    async def team(ctx: Context, task):
        for name in names:
            await ctx.run(Agent(name), task)

    record_run(team, "x", id="r", model=ScriptedModel(lambda request: "Done."))
    page = browser.open("run?id=r")

    assert page.locator("#cost td:first-child").all_inner_texts() == names
    lanes = page.locator(".lane:not(.axis) > span")
    assert lanes.all_inner_texts() == names
    assert lanes.evaluate_all("lanes => lanes.every(lane => lane.scrollWidth <= lane.clientWidth)")


def test_spend_is_shown_by_day_and_group_and_against_each_accounts_cap(browser):
    on_a_thread(mixed_store.fill)
    page = browser.open("spend")

    expect(page.locator("#groups .main")).to_have_text(["openai-chat:large", "openai-chat:small", "scripted"])
    expect(page.locator(".chart > div")).to_have_count(30)
    expect(page.locator(".chart > div").last.locator("span")).to_have_count(2)
    expect(page.locator("#accounts .name")).to_have_text(["globex", "acme"])
    expect(page.locator("#accounts .cap").first).to_have_text("2 of 4 calls")

    page.get_by_role("link", name="by account").click()
    page.get_by_role("link", name="7 days").click()
    page.get_by_role("link", name="calls", exact=True).click()
    expect(page.locator(".chart > div")).to_have_count(7)
    expect(page.locator("#groups tr", has_text="globex").locator(".n").first).to_have_text("2")
    page.get_by_role("link", name="by team").click()
    page.locator("#groups").get_by_role("link", name="desk").click()
    expect(page.locator("#runs .name").first).to_have_text("desk")
