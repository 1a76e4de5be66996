"""What differs on Windows and macOS, with those systems' own parts stood in for."""

import asyncio
import sys
from collections import deque
from types import SimpleNamespace

import truststore

from coterie._foundation import shell
from coterie._providers.transport import http
from coterie._runtime import console


def test_a_command_is_quoted_for_the_shells_of_windows(monkeypatch):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    words = ["coterie", r"C:\runs\a.db", r"C:\My Runs\a.db", "$20", "it's $5"]
    assert shell.join_command(words) == r"""coterie C:\runs\a.db "C:\My Runs\a.db" '$20' 'it''s $5'"""


async def test_half_a_typed_answer_does_not_block_the_loop_on_windows(monkeypatch):
    keys = deque("yex\b")
    keyboard = SimpleNamespace(kbhit=keys.__len__, getwch=keys.popleft, putwch=lambda key: None)
    monkeypatch.setitem(sys.modules, "msvcrt", keyboard)
    monkeypatch.setattr(console, "sys", SimpleNamespace(platform="win32", stderr=sys.stderr))
    reading = asyncio.create_task(console._read_line())
    await asyncio.sleep(0)
    assert not (keys or reading.done())
    keys.extend("\xe0Ks\r")
    assert await reading == "yes\n"


def test_macos_is_asked_for_its_own_certificates(monkeypatch):
    monkeypatch.setattr(http, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(http, "_CERTIFICATE_VARIABLES", ())
    monkeypatch.setattr(http, "_load_certificates", http._load_certificates.__wrapped__)
    assert isinstance(http.find_ssl_context("https://models.test"), truststore.SSLContext)
