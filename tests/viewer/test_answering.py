"""Answering questions, and what becomes of an answer that cannot be taken."""

from typing import Annotated
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect
from pydantic import AfterValidator

from coterie import Agent, Context, tool
from coterie.testing import ScriptedModel, call
from tests.viewer.mixed_store import CLERK, clerk_model


def even(number):
    if number % 2:
        raise ValueError("it is odd")
    return number


async def counter(ctx: Context, task):
    return await ctx.ask("How many?", output=Annotated[int, AfterValidator(even)])


@pytest.fixture
def run_clerk(record_run):
    return lambda id="r", **options: record_run(CLERK, f"Refund {id}.", id=id, model=clerk_model(), **options)


def test_the_inbox_has_the_open_questions_and_an_approver_can_change_arguments(run_clerk, browser):
    for id in ("first", "second"):
        run_clerk(id)
    run_clerk("over", answers={run_clerk("over").questions[0].id: False})
    page = browser.open("inbox")
    expect(page.locator(".brief > h2")).to_have_text(["Refund first.", "Refund second."])
    first = page.locator("#run-first")
    other_box = page.locator("#run-second").get_by_label("Answer with")
    other_box.fill("no: half a thought")

    first.get_by_text("Change the arguments").click()
    first.get_by_label("dollars, as JSON").fill("lots")
    first.get_by_role("button", name="yes").click()
    expect(first.get_by_role("alert")).to_contain_text("dollars takes JSON")
    first.get_by_label("dollars, as JSON").fill("25")
    first.get_by_role("button", name="yes").click()

    expect(page.locator(".brief > h2")).to_have_text(["Refund second."])
    expect(page.locator("#notice")).to_contain_text('yes, with these arguments changed: {"dollars":25}')
    expect(other_box).to_have_value("no: half a thought")
    page.get_by_role("link", name="answered and yet to go on, 1").click()
    expect(page.locator(".ask")).to_contain_text('yes, with these arguments changed: {"dollars":25}')
    expect(browser.open("./?status=waiting").locator("#runs .badge")).to_have_text(["waiting", "answered"])
    assert run_clerk("first").output.endswith("Refunded 25.0 on A-17.")


def test_arguments_that_are_left_alone_stay_exactly_as_they_were(record_run, browser):
    sent = []

    @tool(approval=True)
    def send(to: str, body: str, signature: str) -> str:
        sent.append((to, body, signature))
        return "Sent."

    body = "\nLine one\r\n\x1b</textarea>"
    model = ScriptedModel(call("send", to="ada", body=body, signature="\nYours,\nB"), "Done.")
    record_run(Agent("a", tools=[send]), "x", id="r", model=model)

    page = browser.open("run?id=r")
    page.get_by_text("Change the arguments").click()
    page.get_by_label("to", exact=True).fill("bob")
    page.get_by_role("button", name="yes").click()
    expect(page.get_by_text("This answer is recorded")).to_be_visible()

    record_run(Agent("a", tools=[send]), "x", id="r", model=model)
    assert sent == [("bob", body, "\nYours,\nB")]


def test_a_button_never_drops_what_was_typed(run_clerk, browser):
    run_clerk()
    page = browser.open("run?id=r")
    page.get_by_label("Answer with").fill("only up to $50")

    page.get_by_role("button", name="yes").click()
    expect(page.get_by_role("alert")).to_contain_text("would ignore what you typed")
    page.get_by_role("button", name="no", exact=True).click()

    expect(page.locator(".ask")).to_contain_text("This answer is recorded: no: only up to $50")


def test_after_a_refused_answer_the_box_keeps_its_text_and_the_page_follows_the_run(record_run, browser):
    run = record_run(counter, "x", id="r")
    page = browser.open("run?id=r")

    page.get_by_label("Answer with").fill("many")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_role("alert")).to_contain_text("'many' does not answer")
    expect(page.get_by_label("Answer with")).to_have_value("many")

    record_run(counter, "x", id="r", answers={run.questions[0].id: 4})
    expect(page.get_by_role("status")).to_have_text("done")
    expect(page.locator("#typed pre")).to_have_text("many")


def test_an_answer_that_the_run_refuses_is_listed_once_and_beside_its_question(record_run, browser):
    record_run(counter, "x", id="r")
    page = browser.open("run?id=r")
    page.get_by_label("Answer with").fill("3")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("status")).to_have_text("answered")

    record_run(counter, "x", id="r")

    expect(page.locator(".ask")).to_contain_text("it is odd")
    expect(page.locator("#troubles .badge")).to_have_text(["answer"])


@pytest.mark.parametrize("has_gone_on", [False, True])
def test_a_no_that_comes_second_is_told_that_the_yes_stands(run_clerk, browser, has_gone_on):
    question = run_clerk().questions[0]
    page = browser.open("run?id=r")
    page.route("**/run?id=r", lambda route: route.fulfill(status=304))  # The form has not been updated yet.
    browser.viewer.http.post(f"/answer?id=r&question={question.id}", data={"choice": "yes"})
    if has_gone_on:
        run_clerk()

    page.get_by_role("button", name="no", exact=True).click()

    expect(page.get_by_role("alert")).to_have_text(
        "Your answer was not used. The question had been answered, and this stands: yes"
    )
    assert run_clerk().output == "Refunded 250.0 on A-17."


@pytest.mark.parametrize("removal", [["rm", "r"], ["erase", "--owner", "ada"]])
def test_a_run_that_is_removed_leaves_a_message_and_what_was_typed(run_clerk, browser, coterie, removal):
    run_clerk(owner="ada")
    page = browser.open("run?id=r")
    page.get_by_label("Answer with").fill("no: a long reason")

    assert coterie(*removal).returncode == 0

    expect(page.locator("h1")).to_contain_text("deleted or erased")
    expect(page.locator("main")).not_to_contain_text("A-17")
    expect(page.locator("#typed pre")).to_have_text("no: a long reason")


def test_a_lost_connection_is_told_and_the_answer_can_be_sent_again(run_clerk, browser):
    run_clerk()
    page = browser.open("run?id=r")
    page.get_by_label("Answer with").fill("no: too dear")
    page.context.set_offline(True)

    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.locator("#stale")).to_contain_text("This page is from")

    page.context.set_offline(False)
    expect(page.locator("#stale")).to_be_empty()
    page.get_by_role("button", name="Send the answer").click()
    expect(page.locator(".ask")).to_contain_text("recorded: no: too dear")


def test_without_a_script_a_refused_form_keeps_its_text_too(record_run, browser, coterie):
    record_run(counter, "x", id="r")
    page = browser.page.context.browser.new_page(java_script_enabled=False)
    page.goto(browser.viewer.link)
    page.goto(urljoin(page.url, "inbox"))

    page.get_by_label("Answer with").fill("many")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_role("alert")).to_contain_text("'many' does not answer")
    expect(page.get_by_label("Answer with")).to_have_value("many")

    coterie("rm", "r")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.locator("main")).to_contain_text("deleted or erased")
    expect(page.locator("main pre")).to_have_text("many")
