"""Every page, on a desk and a phone, in light and dark, and by keyboard."""

import base64
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from coterie._evaluation.report import _draw_score_against_spend
from coterie._evaluation.results import Arm, Comparison
from coterie._foundation.usage import Usage
from tests.viewer import mixed_store
from tests.viewer.conftest import on_a_thread

AXE = Path(__file__).parent / "axe/node_modules/axe-core/axe.min.js"
PHONE = {"width": 390, "height": 800}
DESK = {"width": 1280, "height": 800}
# The arrow keys reach a lane's later bars, and what a closed <details> holds is reached by opening it.
CONTROLS = """[...document.querySelectorAll("a[href], button, input, textarea, summary")]
    .filter(each => each.checkVisibility() && !each.matches(".bar[tabindex='-1']"))"""


@pytest.fixture
def each_page(browser, coterie):
    """Return a function that opens in turn each page of the viewer, a trace and a report."""
    on_a_thread(mixed_store.fill)
    Path("trace.html").write_text(coterie("show", "edited", "--format", "html").stdout, encoding="utf-8")
    files = [Path(name).resolve().as_uri() for name in ("trace.html", "report.html")]
    return lambda: map(browser.open, [*mixed_store.PAGES, *files])


@pytest.mark.skipif(not AXE.exists(), reason="`make test` installs axe-core, if there is npm")
@pytest.mark.parametrize(("size", "scheme"), [(DESK, "light"), (PHONE, "dark")])
def test_no_page_is_too_wide_or_has_a_fault_that_axe_finds(each_page, page, size, scheme):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    for _ in each_page():
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url
        red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red < 50) == (scheme == "dark"), page.url
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        results = page.evaluate(
            f"{AXE.read_text(encoding='utf-8')}; axe.run({{resultTypes: ['violations']}})"
        )
        assert [(each["id"], each["nodes"][0]["html"]) for each in results["violations"]] == [], page.url


def test_tab_reaches_every_control_of_every_page(each_page):
    for page in each_page():
        page.evaluate("reached = new Set(); addEventListener('focusin', event => reached.add(event.target))")
        # Each date has several stops.
        for _ in range(page.locator("a, button, input, textarea, summary, [tabindex='0']").count() + 8):
            page.keyboard.press("Tab")
        assert (
            page.evaluate(f"{CONTROLS}.filter(each => !reached.has(each)).map(each => each.outerHTML)") == []
        )


def test_a_phone_has_room_for_the_task_and_arabic_runs_from_the_right(record_run, browser, page):
    record_run(str.strip, mixed_store.ARABIC, id="r")
    page.set_viewport_size(PHONE)
    first_letter = """element => {
        const range = document.createRange();
        range.setStart(element.firstChild, 0);
        range.setEnd(element.firstChild, 1);
        return range.getBoundingClientRect().right;
    }"""

    for address, selector in (("./", "#runs a.task"), ("run?id=r", "h1"), ("run?id=r", "#outcome .prose")):
        text = browser.open(address).locator(selector)
        box = text.bounding_box()
        assert box["width"] > 300
        assert text.evaluate(first_letter) == pytest.approx(box["x"] + box["width"], abs=2)


def test_a_report_has_a_plot_for_the_dark(page):
    on_a_thread(mixed_store.fill)
    page.emulate_media(color_scheme="dark")
    page.goto(Path("report.html").resolve().as_uri())

    expect(page.locator("img")).to_be_visible()
    address = page.locator("img").evaluate("image => image.currentSrc")
    assert b"#101318" in base64.b64decode(address.partition(",")[2])


@pytest.mark.parametrize("spend", [0.0000123, 0.00025, 1_234_567])
def test_in_a_plot_no_cost_labels_overprint_and_tied_arms_hide_nothing(spend):
    arms = [
        Arm(f"a team with a long name, the {name}", 9, 0.5, 0.2, 0.8, 1, 1, 0, 1, spend, 1) for name in "abc"
    ]
    figure = _draw_score_against_spend(Comparison("c", arms, [], None, "", "dollars", 0, [], Usage()))
    figure.draw_without_rendering()

    [axes] = figure.axes
    labels = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert all(label.count_overlaps(labels) == 1 for label in labels)
    markers = [container.lines[0] for container in axes.containers]
    assert len({marker.get_markersize() for marker in markers}) == 3
    assert {marker.get_markerfacecolor() for marker in markers} == {"none"}
    assert len({text.get_text() for text in figure.legends[0].get_texts()}) == 3
