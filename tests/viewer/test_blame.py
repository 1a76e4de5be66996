"""Each failure is listed once, under its own member's name, and leads to that member's call."""

import asyncio

from playwright.sync_api import expect

from coterie import Agent, Context, Parallel
from coterie.testing import ScriptedModel

MEMBERS = [Agent(name, output=int, max_attempts=1) for name in ("a1", "a2", "a3", "healthy")]


def model():
    async def reply(request):
        if request.agent != "healthy":
            return "No number."
        await asyncio.sleep(0.05)
        return "3"

    return ScriptedModel(reply)


def assert_each_link_opens_its_own_call(page):
    for name in ("a1", "a2", "a3"):
        page.locator("#troubles").get_by_role("link", name=f"parallel/{name}").click()
        expect(page.locator(":target")).to_contain_text(f"parallel/{name}/model#1")


def test_three_members_with_one_error_are_three_failures(record_run, browser):
    record_run(Parallel(*MEMBERS), "x", id="r", model=model())

    page = browser.open("run?id=r")

    expect(page.locator("#troubles li", has_text="No usable answer")).to_have_count(3)
    assert_each_link_opens_its_own_call(page)


def test_a_tolerated_failure_is_listed_once(record_run, browser):
    record_run(Parallel(*MEMBERS, quorum=1), "x", id="r", model=model())

    page = browser.open("run?id=r")

    failures = page.locator("#troubles li", has_text="No usable answer")
    expect(failures.locator(".badge")).to_have_text(["warning: member failed"] * 3)
    assert_each_link_opens_its_own_call(page)


def test_a_member_that_made_no_call_leads_to_no_other_members(record_run, browser):
    async def broken(ctx: Context, task):
        await asyncio.sleep(0.2)
        raise ValueError("It broke.")

    record_run(Parallel(broken, MEMBERS[-1], quorum=1), "x", id="r", model=model())

    troubles = browser.open("run?id=r").locator("#troubles")

    expect(troubles.locator("code")).to_have_text("parallel/broken")
    expect(troubles.locator("a")).to_have_count(0)


def test_a_crowd_with_one_error_is_counted(record_run, browser):
    members = [Agent(f"m{number}", output=int, max_attempts=1) for number in range(40)]
    record_run(Parallel(*members), "x", id="r", model=model())

    expect(browser.open("run?id=r").locator("#troubles")).to_contain_text("37 other members had the same")
