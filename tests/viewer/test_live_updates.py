import asyncio
import subprocess
import sys
import threading
from pathlib import Path

from playwright.sync_api import expect

COTERIE = [sys.executable, "-m", "coterie"]
TEAM = """\
import asyncio
from coterie import Agent

async def team(ctx, task):
    notes = await ctx.run(Agent("scout", "Look around."), task)
    question = ctx.ask("How many?", output=int)
    count, _ = await asyncio.gather(question, ctx.run(Agent("aside"), task))
    return await ctx.run(Agent("writer"), f"{count} of {notes}")
"""


def reply_once_set(event, text):
    async def reply(body):
        while not event.is_set():
            await asyncio.sleep(0.01)
        return text

    return reply


def test_a_live_run_is_followed_a_call_is_opened_and_a_question_is_answered(listening, page, server):
    scout_may_reply = threading.Event()
    aside_may_reply = threading.Event()
    server.says(
        reply_once_set(scout_may_reply, "Some **bold** notes."),
        reply_once_set(aside_may_reply, "A slow aside."),
        "The end.",
    )
    Path("team.py").write_text(TEAM, encoding="utf-8")
    answer_box = page.get_by_label("Answer with a whole number")

    page.goto(listening("ui").link)
    expect(page.get_by_text("There are no runs")).to_be_visible()

    # The pages follow the run, and an update leaves a half-typed answer alone.
    arguments = ["run", "team.py:team", "Find tea", "--model", "openai-chat:mock", "--id", "a/b #1", "-q"]
    with subprocess.Popen(
        COTERIE + arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as process:
        try:
            page.get_by_role("link", name="Find tea").click()
            expect(page.get_by_text("Working: scout")).to_be_visible()
            scout_may_reply.set()
            expect(page.locator(".reply .prose")).to_have_text("Some **bold** notes.")
            answer_box.fill("many")
            aside_may_reply.set()
            expect(page.get_by_role("status")).to_have_text("waiting")
            expect(answer_box).to_have_value("many")
            expect(answer_box).to_be_focused()
        except BaseException:
            process.kill()
            raise

    # An answer of the wrong type is refused, and a right one is recorded.
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("'many' does not answer")
    answer_box.fill("3")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_text("This answer is recorded")).to_be_visible()

    # The resumed run uses that answer.
    subprocess.run([*COTERIE, "resume", "last", "-q"], check=True, capture_output=True)
    expect(page.locator("#outcome")).to_contain_text("The end.")
    assert page.locator(".lane > span").all_inner_texts() == ["scout", "aside", "writer", ""]
    page.get_by_role("link", name="Exact request and reply").last.click()
    expect(page.locator(".exact")).to_contain_text("3 of Some **bold** notes.")
