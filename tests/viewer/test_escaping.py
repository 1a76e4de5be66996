import asyncio
from pathlib import Path
from typing import Literal

from playwright.sync_api import expect

from coterie import Agent, Context, Vote
from coterie.testing import ScriptedModel, call

HOSTILE_MARKUP = (
    '<img src=x onerror="alert(1)"><script>alert(2)</script></pre>" autofocus onfocus="alert(3)'
    " ![a](http://127.0.0.2/a.png) [b](javascript:alert(4))"
)
HOSTILE = f"{HOSTILE_MARKUP} \x1b[31m"


def echo(text: str) -> str:
    raise ValueError(text)


async def hostile_team(ctx: Context, task):
    """Put hostile text in every place that a page shows."""
    ctx.state[HOSTILE] = HOSTILE
    ctx.bus.send("hostile_team", HOSTILE)
    ctx.note(HOSTILE, kind=HOSTILE, plan=[{"task": HOSTILE}, 1], ballots=[HOSTILE, None, {}])
    await ctx.run(Vote(Agent(HOSTILE[:60], tools=[echo])), task)
    await asyncio.gather(ctx.ask(HOSTILE, show=HOSTILE), ctx.ask("?", output=Literal[HOSTILE, "b"]))


def assert_markup_is_only_text(frame):
    expect(frame.locator("main")).to_contain_text('<img src=x onerror="alert(1)">')
    active = frame.locator("main :is(img, script, [onfocus], [href^=javascript], [href*='//127.0.0.2'])")
    assert active.count() == 0
    assert "\x1b" not in frame.locator("main").inner_text()


def test_hostile_markup_is_shown_as_text_on_every_page_in_a_file_and_in_a_notebook(
    record_run, listening, page, coterie
):
    model = ScriptedModel(call("echo", text=HOSTILE), HOSTILE)
    run = record_run(
        hostile_team,
        HOSTILE,
        id=HOSTILE[:90],
        model=model,
        owner=HOSTILE_MARKUP,
        tags={"<img>": HOSTILE_MARKUP},
    )

    page.goto(listening("ui").link)
    assert_markup_is_only_text(page)
    expect(page.locator("#runs")).to_contain_text(f"owner {HOSTILE_MARKUP}")

    for name in ("Spend", "by owner", "by agent", "Inbox"):
        page.get_by_role("link", name=name, exact=True).click()
        if name != "Spend":
            assert_markup_is_only_text(page)
    page.keyboard.type("/onerror\n")
    assert_markup_is_only_text(page)

    page.locator("#runs a.task").click()
    expect(page.locator("#head")).to_contain_text(f"<img>={HOSTILE_MARKUP}")
    expect(page.locator(".prose").last).to_contain_text(HOSTILE_MARKUP)
    assert_markup_is_only_text(page)

    page.get_by_role("link", name="Exact request and reply").last.click()
    assert_markup_is_only_text(page)

    file = Path("run.html").absolute()
    file.write_text(coterie("show", "last", "--format", "html").stdout, encoding="utf-8")
    page.goto(file.as_uri())
    page.get_by_text("Exact request and reply").last.click()
    assert_markup_is_only_text(page)

    page.set_content(run._repr_html_())
    assert_markup_is_only_text(page.frame_locator("iframe"))
