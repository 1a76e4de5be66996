"""The example of a support chat, in a real browser."""

import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.server.support_desk import in_pieces
from tests.support.journals import until
from tests.support.model_server import Say
from tests.support.web import page

__all__ = ["page"]

expect = pytest.importorskip("playwright.sync_api").expect


@contextmanager
def webchat(port=0):
    """Run the example as its first lines say, and yield its port."""
    log = Path("webchat.log")
    settings = {"PORT": str(port), "COTERIE_MODEL": "openai-chat:mock"}
    with log.open("w", encoding="utf-8") as output:
        process = subprocess.Popen(
            [sys.executable, "webchat.py"], stdout=output, stderr=output, env=os.environ | settings
        )

    def address():
        return re.search(r"running on http://127\.0\.0\.1:(\d+)", log.read_text(encoding="utf-8"))

    try:
        until(lambda: address() or process.poll() is not None)
        yield address()[1]
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text(encoding="utf-8")


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def test_the_page_streams_hands_off_and_asks_before_a_refund(coterie, server, page):
    coterie("new", "webchat")
    gate = threading.Event()
    server.says(
        in_pieces("Hello", gate, " <img src=x onerror=alert(1)>"),
        Say("Billing will help.", calls=[("handoff", {"to": "billing"})]),
        Say(calls=[("refund", {"order": 1})]),
        "Order 1 is refunded.",
    )
    bubbles = page.locator("#log > div")
    with webchat() as port:
        page.goto(f"http://127.0.0.1:{port}/")
        say(page, "Hi.")
        expect(bubbles).to_have_text(["Hi.", "Hello"])
        expect(page.get_by_role("status")).to_have_text("triage is writing...")
        gate.set()
        expect(bubbles.last).to_have_text("Hello <img src=x onerror=alert(1)>")
        say(page, "Refund order 1.")
        expect(bubbles.last).to_contain_text("refund")
        expect(bubbles.nth(3)).to_have_text("Billing will help.")

    with webchat(port):
        page.get_by_role("button", name="Approve").click()
        expect(bubbles.last).to_have_text("Order 1 is refunded.")
        expect(bubbles.last).to_have_attribute("data-agent", "billing")
        expect(page.get_by_role("status")).to_be_empty()
        expect(bubbles).to_have_count(6)
        assert server.requests[-1]["messages"][-1]["content"] == "Order 1 has been refunded."

        page.reload()
        expect(bubbles).to_have_count(4)
        page.context.clear_cookies()
        with page.expect_response("**/api/chats/support") as stranger:
            page.reload()
        assert stranger.value.status == 404
