"""JSON that a command prints holds nothing that a terminal would obey, and has the same value."""

import io
import json
import sys

import pytest

from coterie import Agent, run_sync
from coterie._cli import output
from coterie._cli.commands.runs import runs
from coterie._cli.commands.show import show
from coterie._cli.output import JsonLinesStream, write_json
from coterie.testing import ScriptedModel

CONTROLS = "\x1b\x7f\x85\x9b\x9d\u061c\u200b\u200e\u200f\u2028\u2029\u202e\u2066\ufeff\U000e0041"


def assert_harmless(text):
    assert not set(text) & set(CONTROLS)


@pytest.mark.parametrize("control", CONTROLS, ids=ascii)
def test_a_control_is_escaped_in_keys_and_values_even_after_a_backslash(control, capsys):
    value = {control: [f"a\\{control}b"]}
    write_json(value, sys.stdout)
    printed = capsys.readouterr().out
    assert_harmless(printed)
    assert json.loads(printed) == value


def test_ordinary_text_stays_readable(capsys):
    text = "café 日本語 שלום a\u200cb 👩\u200d🔬"
    write_json(text, sys.stdout)
    assert capsys.readouterr().out == f'"{text}"\n'


def test_a_console_that_lacks_a_character_still_gets_json():
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp437", errors="backslashreplace")
    write_json("ã 😀", console)
    assert json.loads(console.buffer.getvalue()) == "ã 😀"


def test_a_reply_is_escaped_on_a_terminal(terminal, team, server):
    server.says("Fine.", f"a{CONTROLS}b")
    screen = terminal("run", team, "Go.", "--json", "--quiet").read()
    assert_harmless(screen)
    assert json.loads(screen)["output"] == f"a{CONTROLS}b"


@pytest.mark.parametrize("command", [lambda: runs(json=True), lambda: show("last", format="json")])
def test_a_stored_run_is_escaped(command, capsys):
    run_sync(Agent("a"), "a\x9b\u202eb", model=ScriptedModel(a=[f"a{CONTROLS}b"]))
    command()
    printed = capsys.readouterr().out
    assert_harmless(printed)
    assert "a\x9b\u202eb" in json.dumps(json.loads(printed), ensure_ascii=False)


def test_a_typed_output_is_still_json_on_a_terminal(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    monkeypatch.setattr(console, "isatty", lambda: True)
    monkeypatch.setattr(output, "reserve_stdout", lambda: console)
    output.print_output({"text": CONTROLS})
    printed = console.buffer.getvalue().decode()
    assert_harmless(printed)
    assert json.loads(printed) == {"text": CONTROLS}


def test_the_lines_of_an_mcp_server_are_escaped(capsys):
    line = json.dumps({"text": CONTROLS}, ensure_ascii=False)
    JsonLinesStream(sys.stdout).write(f"{line}\n")
    (printed,) = capsys.readouterr().out.splitlines()
    assert_harmless(printed)
    assert json.loads(printed) == {"text": CONTROLS}
