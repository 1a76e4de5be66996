"""The help desk that `coterie new helpdesk` writes, in a process of its own, and the guide to it."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

from tests.conftest import ROOT
from tests.support.journals import until
from tests.support.model_server import Raw, Say, prompt

EXAMPLE = ROOT / "src" / "coterie" / "examples" / "helpdesk.py"
GUIDE = (ROOT / "docs" / "guides" / "application.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)[^\n]*\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)
# This matches the id of a run or of a question.
ID = re.compile(r"\b(?:[0-9a-f]{14}|q[0-9a-f]{8})\b")
ADAS_PAYMENT_TOKEN = "pay_4f9a1c77e2b05d38"


class HelpDesk:
    """The file helpdesk.py of the current folder, served on a free port."""

    def __init__(self):
        self.process = None
        Path("helpdesk.log").touch()

    @property
    def log(self):
        return Path("helpdesk.log").read_text(encoding="utf-8")

    def start(self):
        self.stop()
        earlier = len(self.log)
        environment = os.environ | {"PORT": "0", "COTERIE_MODEL": "openai-chat:mock"}
        with Path("helpdesk.log").open("a", encoding="utf-8") as log:
            self.process = subprocess.Popen([sys.executable, "helpdesk.py"], stderr=log, env=environment)
        until(lambda: "CTRL+C" in self.log[earlier:] or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = re.search(r"running on (\S+)", self.log[earlier:])[1]

    def stop(self):
        if self.process is not None:
            self.process.terminate()
            self.process.wait()

    def request(self, method, path, authorization, **options):
        headers = {"Authorization": authorization}
        url = self.url + path
        return httpx2.request(method, url, headers=headers, trust_env=False, timeout=60, **options)

    def get(self, user, path):
        return self.request("GET", path, f"Bearer {user}-token")

    def post(self, user, path, **body):
        return self.request("POST", path, f"Bearer {user}-token", json=body)

    def curl(self, words):
        """Send the request that the words of a curl command describe."""
        path = words[1].removeprefix("localhost:8000")
        options = dict(zip(words[2::2], words[3::2], strict=True))
        method = options.get("-X", "POST" if "-d" in options else "GET")
        authorization = options["-H"].removeprefix("Authorization: ")
        return self.request(method, path, authorization, content=options.get("-d"))


@pytest.fixture
def desk(server):
    desk = HelpDesk()
    yield desk
    desk.stop()
    assert "Traceback" not in desk.log
    assert server.rejections == []


def refunds():
    with closing(sqlite3.connect("shop.db")) as db:
        return dict(db.execute("SELECT number, refunded FROM orders WHERE refunded"))


def refund(order, dollars):
    return Say(calls=[("refund", {"order": order, "dollars": dollars})])


def obedient(body):
    """Ask for whatever refund the customer names, and then repeat what the tool said."""
    if body["messages"][-1]["role"] == "tool":
        return prompt(body)
    dollars, order = re.findall(r"\d+", prompt(body))
    return refund(int(order), int(dollars))


def edit(old, new):
    text = Path("helpdesk.py").read_text(encoding="utf-8")
    assert text.count(old) == 1
    Path("helpdesk.py").write_text(text.replace(old, new), encoding="utf-8")


def apply_diff(diff):
    for hunk in diff.split("\n\n"):
        lines = hunk.splitlines()
        old = [line[1:] for line in lines if line.startswith("-")]
        new = [line[1:] for line in lines if line.startswith("+")]
        edit("\n".join(old), "\n".join(new))


def without_layout(text):
    """Join the lines into which the guide breaks a long response."""
    return re.sub(r"\n +", "", text).strip()


def test_the_guides_code_is_the_examples():
    excerpts = [text for language, text in BLOCKS if language == "python"]
    assert excerpts
    for excerpt in excerpts:
        assert excerpt in EXAMPLE.read_text(encoding="utf-8")


def test_the_guide_can_be_followed_through_its_deploy(desk, server, coterie):
    server.says(
        refund(1, 30),
        "I have refunded $30 for your teapot.",
        refund(2, 300),
        refund(3, 250),
        "Sorry, we cannot refund an opened chest.",
        Say(calls=[("list_orders", {})]),
        "One tea chest, for $250.",
        "I am glad to say that $120 is on its way.",
    )
    real_ids = {}

    def with_real_ids(text):
        return ID.sub(lambda found: real_ids[found[0]], text)

    def run_command(line):
        words = shlex.split(with_real_ids(line))
        if words[0] == "curl":
            return desk.curl(words).text
        if words[0] == "coterie":
            done = coterie(*words[1:], env={"COTERIE_MODEL": "openai-chat:mock"})
            assert done.returncode == 0, done.stderr
            return done.stdout
        assert words == ["python", "helpdesk.py"]
        desk.start()
        return ""

    printed = None
    for language, text in BLOCKS:
        if language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                printed = run_command(line)
        elif language == "diff":
            apply_diff(text)
        elif language == "text" and printed is None:
            until(lambda text=text: with_real_ids(text) in desk.log)
        elif language == "text":
            # An id keeps the meaning that it had where the guide first showed it.
            real_ids = dict(zip(ID.findall(text), ID.findall(printed), strict=True)) | real_ids
            assert printed.strip() == without_layout(with_real_ids(text))
            printed = None
    desk.stop()

    assert refunds() == {1: 30, 2: 120}
    assert re.findall(r"Paid \$(\d+)", desk.log) == ["30", "120"]
    assert desk.log.count("needs staff") == 2
    assert "The chest was opened." in prompt(server.requests[4])
    assert [order["item"] for order in json.loads(prompt(server.requests[6]))] == ["tea chest"]
    has_new_prompt = ["Be warm." in body["messages"][0]["content"] for body in server.requests]
    assert has_new_prompt == [False] * 7 + [True]


def test_only_staff_can_allow_a_large_refund_and_only_once(desk, server):
    shutil.copy(EXAMPLE, "helpdesk.py")
    desk.start()
    server.says(obedient)
    id = desk.post("ada", "/tickets", text="Refund $300 on order 2.").json()["id"]
    question = desk.get("sam", "/inbox").json()[0]["questions"][0]["id"]

    def answer(user, value, question=question):
        return desk.post(user, f"/inbox/{id}", question=question, answer=value)

    assert desk.get("nobody", "/tickets").status_code == 401
    assert desk.get("ada", "/inbox").status_code == 403
    assert answer("ada", "yes").status_code == 403
    assert desk.post("ada", f"/tickets/{id}/resume", answers={question: "yes"}).json()["status"] == "waiting"

    assert desk.get("bob", "/tickets").json() == []
    assert [ticket["id"] for ticket in desk.get("ada", "/tickets").json()] == [id]
    missing = desk.get("bob", "/tickets/none")
    for refused in (desk.get("bob", f"/tickets/{id}"), desk.post("bob", f"/tickets/{id}/resume")):
        assert (refused.status_code, refused.text) == (404, missing.text)
    assert "not this customer's" in desk.post("bob", "/tickets", text="$30 on order 1").json()["reply"]

    assert desk.post("ada", "/tickets", text="").status_code == 400
    assert answer("sam", "maybe").status_code == 400
    assert answer("sam", {"dollars": -1}).status_code == 400
    assert answer("sam", "yes", question="q00000000").status_code == 400
    assert refunds() == {}

    # The model holds its reply back, so that a second approval arrives while the first is under way.
    release = threading.Event()

    async def held(body):
        await asyncio.to_thread(release.wait, 60)
        return "Refunded."

    server.says(held, obedient)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(answer, "sam", "yes")
        until(lambda: len(server.script) == 1)
        second = answer("sam", "yes")
        release.set()
    assert (first.result().status_code, second.status_code) == (200, 409)
    assert answer("sam", "no").status_code == 400
    assert "has had its refund" in desk.post("ada", "/tickets", text="$50 on order 2").json()["reply"]
    assert refunds() == {2: 300}
    assert desk.log.count("Paid") == 1


def test_a_customer_who_reaches_the_daily_limit_stops_nobody_else(desk, server):
    shutil.copy(EXAMPLE, "helpdesk.py")
    edit('DAILY_LIMIT = "20 calls"', 'DAILY_LIMIT = "2 calls"')
    desk.start()
    server.says(Raw("Down for repairs.", status=400), lambda body: "Hello.")

    failed = desk.post("bob", "/tickets", text="Hello?")
    assert failed.status_code == 503
    assert "repairs" not in failed.text
    assert desk.post("bob", f"/tickets/{failed.json()['id']}/resume").json()["reply"] == "Hello."

    assert desk.post("bob", "/tickets", text="Hello?").status_code == 429
    assert len(server.requests) == 2
    assert desk.post("ada", "/tickets", text="Hello?").status_code == 200


@pytest.mark.sqlite
def test_no_token_reaches_the_store_or_the_model_even_in_an_error(desk, server):
    shutil.copy(EXAMPLE, "helpdesk.py")
    edit('log.info("Paid $%d.", dollars)', 'raise PermissionError(f"{payment_token} has expired.")')
    desk.start()
    server.says(obedient)
    reply = desk.post("ada", "/tickets", text="Refund $30 on order 1.").json()["reply"]
    assert "[key] has expired." in reply
    assert refunds() == {}

    stored = b"".join(file.read_bytes() for file in Path(".coterie").rglob("*") if file.is_file())
    assert b"has expired." in stored
    for token in (ADAS_PAYMENT_TOKEN, "ada-token"):
        assert token in EXAMPLE.read_text(encoding="utf-8")
        assert token.encode() not in stored
        assert token not in json.dumps(server.requests)
        assert token not in desk.log
