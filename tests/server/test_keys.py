"""Another account on the machine is a client that cannot read the user's files."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from coterie import Agent, create_app
from coterie.testing import ScriptedModel
from tests.server.clients import COMPLETIONS, chat, content_of
from tests.support.journals import recorded

pty = pytest.importorskip("pty")


@pytest.fixture(autouse=True)
def key_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config" / "coterie" / "key"


def test_by_default_a_client_without_the_key_can_neither_spend_nor_read(serve, listening, server, key_file):
    served = serve()
    viewer = listening("ui")

    assert served.stranger.post(COMPLETIONS, json=chat("x")).status_code == 401
    assert served.stranger.post("/runs", json={"team": "duo", "task": "x"}).status_code == 401
    assert served.stranger.post("/mcp", json={}).status_code == 401
    assert served.stranger.get("/v1/models", params={"key": served.key}).status_code == 401
    assert server.requests == []

    assert content_of(served.http.post(COMPLETIONS, json=chat("private"))) == "private!!"
    assert viewer.stranger.get("/").status_code == 401
    assert "private" in viewer.http.get("/").text

    assert served.key == viewer.key == key_file.read_text(encoding="utf-8").strip()
    for path in (key_file.parent, *key_file.parent.iterdir()):
        assert path.stat().st_mode & 0o077 == 0


def test_the_key_reaches_neither_the_log_nor_the_store(serve):
    served = serve()
    served.http.post(COMPLETIONS, json=chat(f"My key is {served.key}"))
    assert recorded()[0].task == "My key is [key]"
    assert served.key not in served.log


@pytest.mark.parametrize(
    ("arguments", "shown"), [(["serve", "add.py:add"], "Key: {}"), (["ui"], "/?key={}")], ids=["serve", "ui"]
)
def test_a_terminal_is_shown_the_key(teams, key_file, arguments, shown):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "coterie", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=terminal) as process:
        os.close(terminal)
        try:
            text = ""
            while not re.search("kept in|file://", text):
                text += os.read(screen, 4096).decode()
        finally:
            process.kill()
            os.close(screen)
    assert shown.format(key_file.read_text(encoding="utf-8").strip()) in text


def test_no_key_is_made_where_none_is_needed(serve, coterie, key_file):
    assert serve("--no-key").stranger.get("/v1/models").status_code == 200
    assert serve(env={"COTERIE_API_KEY": "s3cret-key"}).stranger.get("/v1/models").status_code == 401
    assert coterie("serve", "add.py:add", "--stdio").returncode == 0
    assert not key_file.parent.exists()


def test_a_key_that_others_can_read_is_refused(coterie, key_file):
    key_file.parent.mkdir(parents=True)
    key_file.write_text("seen-by-all", encoding="utf-8")
    key_file.chmod(0o644)
    refused = coterie("ui", "--port", "0")
    assert refused.returncode == 2
    assert "Delete the file" in refused.stderr
    assert "seen-by-all" not in refused.stderr


def test_a_configuration_folder_that_cannot_be_made_is_explained(coterie):
    Path("config").touch()
    refused = coterie("ui", "--port", "0")
    assert refused.returncode == 2
    assert "Set COTERIE_API_KEY, or pass --no-key" in refused.stderr


async def test_an_app_with_no_key_answers_nobody_and_says_why(key_file, caplog):
    app = create_app(Agent("guide", model=ScriptedModel()))
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")
    async with app.lifespan(), client:
        responses = [await client.get("/v1/models"), await client.post(COMPLETIONS, json=chat("x", "guide"))]
    for response in responses:
        assert response.status_code == 403
        assert "Set COTERIE_API_KEY, or pass no_key=True" in response.json()["error"]["message"]
    assert "answers no request" in caplog.text
    assert not key_file.parent.exists()
