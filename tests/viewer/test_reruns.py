"""A rerun's page shows every difference from its parent."""

from pathlib import Path

from playwright.sync_api import expect

from coterie import Agent, Human, Pipeline
from coterie.testing import ScriptedModel

LONG = "These words come before the edit. " * 40


def rerun_with_a_late_edit(record_run):
    old_team = Pipeline(Agent("a"), Agent("b", f"{LONG}Be brief. {LONG}"))
    new_team = Pipeline(Agent("a"), Agent("b", f"{LONG}Be thorough. {LONG}"))
    record_run(old_team, "x", id="parent", model=ScriptedModel("one", f"{LONG}It is 41."))
    record_run(new_team, "x", id="child", model=ScriptedModel(f"{LONG}It is 42."), reuse="parent")


def test_the_words_that_changed_are_shown_however_late_they_come(record_run, browser):
    rerun_with_a_late_edit(record_run)

    page = browser.open("run?id=parent")
    page.get_by_role("link", name="child").click()

    expect(page.locator("#rerun h2")).to_contain_text("1 reused, 1 changed")
    expect(page.locator("#rerun del")).to_have_text(["brief", "41"])
    expect(page.locator("#rerun ins")).to_have_text(["thorough", "42"])
    expect(page.locator("#rerun pre").first).to_contain_text("system: ")
    for link, word in (("Whole, in the parent", "brief"), ("Whole, in this run", "thorough")):
        page.get_by_role("link", name=link).click()
        expect(page.locator(".exact")).to_contain_text(f"{LONG}Be {word}. {LONG}".strip())
        page.go_back()


def test_a_file_shows_them_too_and_holds_both_whole_texts(record_run, page, coterie):
    rerun_with_a_late_edit(record_run)
    Path("trace.html").write_text(coterie("show", "child", "--format", "html").stdout, encoding="utf-8")

    page.goto(Path("trace.html").resolve().as_uri())

    expect(page.locator("#rerun ins")).to_have_text(["thorough", "42"])
    page.get_by_text("Whole, in the parent").click()
    expect(page.locator("#rerun details[open]")).to_contain_text(f"{LONG}It is 41.")


def test_a_step_is_dropped_only_once_the_rerun_is_done(record_run, browser):
    record_run(Pipeline(Agent("a"), Agent("b")), "x", id="parent", model=ScriptedModel("one", "two"))
    team = Pipeline(Agent("a"), Human("editor"))
    paused = record_run(team, "x", id="child", model=ScriptedModel(), reuse="parent")

    summary = browser.open("run?id=child").locator("#rerun h2")
    expect(summary).to_contain_text("1 reused, 1 not reached yet")
    record_run(team, "x", id="child", model=ScriptedModel(), answers={paused.questions[0].id: "Fine."})
    expect(summary).to_contain_text("1 reused, 1 dropped")
