"""Text in a team file that looks like a variable or a null, in new runs and in those of format 1."""

import asyncio
import json
from pathlib import Path

import pytest

from coterie import ConfigError, load, replay, run, run_sync
from coterie._executors.lost_calls import UnrecordedLosses
from coterie._runtime import engine, start
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._teamfile.loading import load_from_text
from tests.teamfile.samples import load_yaml

STOPS = ["$END", "%END%", "{{END}}", "os.environ/END", "${", "${{ x }}", "${a.b}"]


async def test_only_a_plain_variable_is_filled_in_settings(server, monkeypatch):
    monkeypatch.setenv("LAB_END", "###")
    settings = {"stop": [*STOPS, "${LAB_END}", "$${LAB_END}"]}
    team = load_yaml(json.dumps({"agents": {"a": {"settings": settings}}}))
    await run(team, "Go.", model=server.says("ok").model())
    assert server.requests[0]["stop"] == [*STOPS, "###", "${LAB_END}"]


@pytest.mark.parametrize(
    ("agent", "complaint"),
    [
        ("{instructions: null}", "t.yaml:2: instructions takes a text, and not null"),
        ("{role: ~}", "role takes a text"),
        ("{goal: NULL}", "goal takes a text"),
        ("null", "instructions takes a text"),
        ("{capabilities: null}", "capabilities takes a text"),
    ],
)
async def test_a_null_is_never_sent_as_a_word(agent, complaint, server):
    with pytest.raises(ConfigError, match=complaint):
        await run(load_yaml(f"budget: 5 calls\nagents: {{a: {agent}}}"), "Go.", model=server.model())
    assert server.requests == []


async def test_the_word_null_in_quotes_is_sent(server):
    team = load_yaml("agents: {a: {instructions: 'null', prompt: null}}")
    await run(team, "Go.", model=server.says("ok").model())
    assert server.requests[0]["messages"][0]["content"] == "null"


async def test_a_mistyped_number_in_a_files_model_is_refused():
    team = load_yaml("model: m\nmodels: {m: {name: m, settings: {top_p: '0,9'}}}\nagents: {a: Hi.}")
    with pytest.raises(ConfigError, match="Model 'm': settings: top_p should be a number"):
        await run(team, "Go.")


@pytest.fixture
def pause_in_format_1(server, monkeypatch):
    """A function that saves a team of two such agents, and stores its run "r", paused between them."""

    def pause(agent):
        text = (
            f"model: m\nmodels: {{m: {{name: m, base_url: '{server.url}', settings: {{top_p: ''}}}}}}\n"
            f"agents: {{a: {agent}, b: {agent}}}\nteam: {{pipeline: [a, b]}}"
        )
        Path("t.yaml").write_text(text, encoding="utf-8")
        server.says("One.", "Two.")
        with monkeypatch.context() as patch:
            for module in (engine, start):
                patch.setattr(module, "CURRENT_DEFAULTS", DEFAULTS_BY_NUMBER[1])
            # A run of format 1 that has not ended would be taken for a crashed one, and charged for a call.
            patch.setattr(UnrecordedLosses, "may_include_next_call", lambda self: False)
            team = load_from_text(text, Path("t.yaml"), defaults=DEFAULTS_BY_NUMBER[1])
            run_sync(team, "Go.", id="r", budget="1 call", store="s.db", values={"PRICE": "5"})
        assert len(server.requests) == 1

    return pause


def test_a_run_of_format_1_goes_on_with_its_file_as_written(pause_in_format_1, coterie, server, monkeypatch):
    monkeypatch.setenv("LAB_END", "###")
    stops = [*STOPS, "${LAB_END}", "${LAB_UNSET}", "$${"]
    settings = json.dumps({"stop": stops, "seed": "1,5", "thinking": {"enabled": "auto"}})
    pause_in_format_1(f"{{role: null, instructions: '${{PRICE}}', settings: {settings}}}")
    for command in (["resume", "r", "--budget", "2 calls"], ["replay", "r"]):
        result = coterie(*command, "--store", "s.db")
        assert (result.returncode, result.stdout) == (0, "Two.\n"), result.stderr
    first, second = server.requests
    assert (second["stop"], second["seed"], second["top_p"]) == (stops, "1,5", "")
    assert second["thinking"] == {"enabled": "auto"}
    assert second["messages"][0] == first["messages"][0]
    assert "null" in second["messages"][0]["content"]
    assert "${PRICE} is not filled" in coterie("rerun", "r", "--store", "s.db").stderr


def test_a_program_replays_a_run_of_format_1_whose_file_has_a_null(pause_in_format_1):
    pause_in_format_1("{instructions: ~, settings: {stop: [$END]}}")
    assert asyncio.run(replay(load("t.yaml"), "r", store="s.db")).status == "out_of_budget"
