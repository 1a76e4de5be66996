import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from playwright.sync_api import expect

from coterie import Agent, Context, Pipeline, Vote, run_sync
from coterie.testing import ScriptedModel, call

HOSTILE = (
    '<img src=x onerror="alert(1)"><script>alert(2)</script></pre>" autofocus onfocus="alert(3)'
    " ![a](http://127.0.0.2/a.png) [b](javascript:alert(4)) \x1b[31m"
)
expect.set_options(timeout=30_000)


def record(team, task, **options):
    """On a thread of its own, since Playwright keeps this one's event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run_sync, team, task, **options).result()


def test_a_live_run_is_followed_a_call_is_opened_and_a_question_is_answered(listening, page, server):
    gates = [threading.Event(), threading.Event()]

    def held(gate, text):
        async def reply(body):
            while not gate.is_set():
                await asyncio.sleep(0.01)
            return text

        return reply

    server.says(held(gates[0], "Some **bold** notes."), held(gates[1], "A slow aside."), "The end.")
    Path("team.py").write_text(
        "import asyncio\nfrom coterie import Agent\n"
        "async def team(ctx, task):\n"
        "    notes = await ctx.run(Agent('scout', 'Look around.'), task)\n"
        "    asked = ctx.ask('How many?', output=int)\n"
        "    count, _ = await asyncio.gather(asked, ctx.run(Agent('aside'), task))\n"
        "    return await ctx.run(Agent('writer'), f'{count} of {notes}')\n",
        encoding="utf-8",
    )
    page.goto(listening("ui").url)
    expect(page.get_by_text("There are no runs")).to_be_visible()
    command = [
        sys.executable,
        "-m",
        "coterie",
        "run",
        "team.py:team",
        "Find tea",
        "--model",
        "openai-chat:mock",
    ]
    with subprocess.Popen(
        [*command, "--id", "a/b #1", "-q"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as process:
        try:
            page.get_by_role("link", name="Find tea").click()
            expect(page.get_by_text("Working: scout")).to_be_visible()
            gates[0].set()
            expect(page.locator(".prose strong")).to_have_text("bold")
            page.get_by_label("Answer with a whole number").fill("many")
            gates[1].set()
            expect(page.get_by_role("status")).to_have_text("waiting")
            expect(page.get_by_label("Answer with a whole number")).to_have_value("many")
            expect(page.get_by_label("Answer with a whole number")).to_be_focused()
        except BaseException:
            process.kill()
            raise
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("'many' does not answer")
    page.get_by_label("Answer with a whole number").fill("3")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_text("Your answer is recorded.")).to_be_visible()
    subprocess.run([*command[:3], "resume", "last", "-q"], check=True, capture_output=True)
    expect(page.locator("#outcome")).to_contain_text("The end.")
    assert page.locator(".lane > span").all_inner_texts() == ["scout", "aside", "writer", ""]
    page.get_by_role("link", name="Exact request and reply").last.click()
    expect(page.locator(".exact")).to_contain_text("3 of Some **bold** notes.")


def hostile_run():
    def echo(text: str) -> str:
        raise ValueError(text)

    async def team(ctx: Context, task):
        ctx.state[HOSTILE] = HOSTILE
        ctx.bus.send("team", HOSTILE)
        ctx.note(HOSTILE, kind=HOSTILE, plan=[{"task": HOSTILE}, 1], ballots=[HOSTILE, None, {}])
        await ctx.run(Vote(Agent(HOSTILE[:60], tools=[echo])), task)
        await asyncio.gather(ctx.ask(HOSTILE, show=HOSTILE), ctx.ask("?", output=Literal[HOSTILE, "b"]))

    return record(team, HOSTILE, id=HOSTILE[:90], model=ScriptedModel(call("echo", text=HOSTILE), HOSTILE))


def test_hostile_markup_is_shown_as_text_on_every_page_in_a_file_and_in_a_notebook(listening, page, coterie):
    run = hostile_run()

    def is_inert(where):
        expect(where.locator("main")).to_contain_text('<img src=x onerror="alert(1)">')
        live = where.locator("main :is(img, script, [onfocus], [href^=javascript], [href*='127.0.0.2'])")
        return live.count() == 0 and "\x1b" not in where.locator("main").inner_text()

    page.goto(listening("ui").url)
    assert is_inert(page)
    page.locator("#runs a").click()
    expect(page.locator(".prose").last).to_contain_text(HOSTILE[:-6])
    assert is_inert(page)
    page.get_by_role("link", name="Exact request and reply").last.click()
    assert is_inert(page)
    Path("run.html").write_text(coterie("show", "last", "--format", "html").stdout, encoding="utf-8")
    page.goto(Path("run.html").absolute().as_uri())
    page.get_by_text("Exact request and reply").last.click()
    assert is_inert(page)
    page.set_content(run._repr_html_())
    assert is_inert(page.frame_locator("iframe"))


def test_it_can_be_searched_and_read_by_keyboard_in_light_and_dark(listening, page):
    for task in ("Grüner Tee", "100% coffee"):
        record(Vote(Agent("a"), samples=3, stop="all"), task, model=ScriptedModel("x", "y", "x"))
    page.goto(listening("ui").url)
    page.keyboard.type("/GRÜNER vote\n")
    expect(page.locator("#runs a")).to_have_text(["Grüner Tee"])
    page.locator("#runs a").press("Enter")
    expect(page.locator("#decisions tr").first).to_contain_text("a \u00d72")
    page.locator(".bar").first.focus()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(":target")).to_contain_text("vote/a#2/model#1")
    shades = []
    for _ in range(2):
        shades.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.get_by_role("button", name="Light or dark").press("Enter")
        page.reload()
    assert shades == ["rgb(245, 246, 248)", "rgb(16, 19, 24)"]


def test_a_rerun_is_shown_beside_its_parent_and_cost_against_the_budget(listening):
    first = record(
        Pipeline(Agent("a"), Agent("b", "Old.")), "x", model=ScriptedModel("one", "two"), budget="4 calls"
    )
    again = record(
        Pipeline(Agent("a"), Agent("b", "New.")), "x", model=ScriptedModel("three"), reuse=first.id
    )
    shown = listening("ui").http.get("/run", params={"id": again.id}).text
    for part in (
        "1 reused, 1 changed",
        "-system: Old.",
        "+system: New.",
        "<td>two</td>",
        "Budget: 1 of 4 calls",
    ):
        assert part in shown


def test_a_long_run_comes_in_pages_with_a_bounded_timeline(listening):
    async def team(ctx: Context, task):
        await ctx.map(Agent("a"), range(1000), limit=1)

    record(team, "x", id="r", model=ScriptedModel(lambda request: "Done."), budget="1000 calls")
    http = listening("ui").http
    last = http.get("/run?id=r&page=99")
    assert (
        last.text.count("<article"),
        "Page 10 of 10" in last.text,
        last.text.count('class="bar') < 300,
    ) == (100, True, True)
    assert http.get("/run?id=r&page=99", headers={"If-None-Match": last.headers["etag"]}).status_code == 304


def test_it_answers_this_machine_and_its_own_pages_alone(listening, coterie):
    async def asking(ctx: Context, task):
        return await ctx.ask("Sure?")

    run = record(asking, "x", id="r")
    viewer, answer = listening("ui"), f"/answer?id=r&question={run.questions[0].id}"
    for status, method, path, headers, body in (
        (403, "GET", "/", {"Host": "rebound.example"}, b""),
        (403, "POST", answer, {"Origin": "http://elsewhere.example"}, b"value=yes"),
        (403, "POST", answer, {"Origin": "null"}, b"value=yes"),
        (400, "POST", answer, {}, b"\xff"),
        (400, "POST", "/answer?id=r&question=q0", {}, b"value=yes"),
        (400, "GET", "/run?id=r&page=-1", {}, b""),
        (404, "GET", "/run?id=%00", {}, b""),
        (404, "GET", "/call?id=r&at=0", {}, b""),
        (404, "GET", "/%2e%2e/pages/run.html", {}, b""),
        (200, "GET", "/?q=%25%00'&status=x&page=999999999", {}, b""),
    ):
        assert viewer.http.request(method, path, headers=headers, content=body).status_code == status, path
    assert "Your answer is recorded" not in viewer.http.get("/run?id=r").text
    for arguments, message in (
        (["--host", "0.0.0.0"], "set COTERIE_API_KEY"),
        (["--port", viewer.url.rpartition(":")[2]], "in use"),
    ):
        refused = coterie("ui", *arguments)
        assert (refused.returncode, message in refused.stderr) == (2, True)
    locked = listening("ui", env={"COTERIE_API_KEY": "s3cret-key"}).http
    assert [locked.get(path).status_code for path in ("/", "/viewer.js", "/nothing")] == [401] * 3
    assert locked.get("/", auth=("anyone", "s3cret-key"), headers={"Host": "box.example"}).status_code == 200


def test_it_shows_the_store_that_it_is_given(listening):
    record(len, "In the usual store")
    record(len, "In another store", store="s.db")
    shown = listening("ui", "--store", "s.db").http.get("/").text
    assert ("In another store" in shown, "In the usual store" in shown) == (True, False)
