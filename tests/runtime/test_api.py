"""`run`, `run_sync` and `stream`."""

import asyncio
import os
import pty
import re
import subprocess
import sys

import pytest

from coterie import Agent, Context, Human, ModelError, Pipeline, TeamError, Unfinished, run, run_sync, stream
from coterie.testing import ScriptedModel
from tests.conftest import ROOT
from tests.support.journals import recorded

a = Agent("a")
b = Agent("b")


async def test_run_sync_works_inside_a_running_loop():
    assert run_sync(a, "Go.", model=ScriptedModel("hi")).output == "hi"
    with pytest.raises(ModelError):
        run_sync(a, "Go.", model=ScriptedModel(ModelError("down")))
    assert type(asyncio.get_running_loop()).__module__.startswith("asyncio")


async def test_the_readmes_first_example_works_inside_a_running_loop(server, monkeypatch):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = re.search(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[1]
    approval = '{"feedback": "", "approved": true}'
    server.says(lambda body: approval if "schema" in str(body) else "Words.")
    monkeypatch.setenv("COTERIE_MODEL", "openai-chat:mock")
    unpatched = asyncio.run, asyncio.Task, asyncio.get_running_loop().run_until_complete
    exec(example, {})
    assert recorded()[-1].output == "Words."
    afterwards = asyncio.run, asyncio.Task, asyncio.get_running_loop().run_until_complete
    assert afterwards == unpatched


@pytest.mark.parametrize(("options", "status"), [("", "done"), ("answers={}", "waiting")])
def test_run_sync_asks_on_a_terminal_unless_answers_are_given(options, status):
    program = f"import coterie\nprint(coterie.run_sync(coterie.Human('desk'), 'Help.', {options}).status)"
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"Yes?\n")
        done = subprocess.run(
            [sys.executable, "-c", program],
            stdin=terminal,
            stderr=terminal,
            stdout=subprocess.PIPE,
            text=True,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert done.stdout == f"{status}\n"


async def test_stream_gives_typed_events_from_every_depth(server):
    team = Pipeline(Pipeline(a, name="inner"), len)
    events = [event async for event in stream(team, "Go.", model=server.says("one two").model())]
    assert [(event.type, getattr(event, "path", None)) for event in events] == [
        ("run_started", None),
        ("member_started", "pipeline"),
        ("member_started", "pipeline/inner"),
        ("member_started", "pipeline/inner/a"),
        ("reserved", "pipeline/inner/a/model#1"),
        ("text", "pipeline/inner/a/model#1"),
        ("text", "pipeline/inner/a/model#1"),
        ("reply", "pipeline/inner/a/model#1"),
        ("member_ended", "pipeline/inner/a"),
        ("member_ended", "pipeline/inner"),
        ("member_started", "pipeline/len"),
        ("step_started", "pipeline/len/len#1"),
        ("step_ended", "pipeline/len/len#1"),
        ("member_ended", "pipeline/len"),
        ("member_ended", "pipeline"),
        ("run_ended", None),
    ]
    assert events[-1].run.output == 7
    assert recorded() == [event for event in events if event.type != "text"]


async def test_a_failed_stream_ends_with_its_event_and_then_its_error():
    seen = []
    with pytest.raises(ModelError, match="down"):
        async for event in stream(a, "Go.", model=ScriptedModel(ModelError("down"))):
            seen.append(event)
    assert seen[-1].status == "failed"


async def by_run_sync(team, task, **options):
    return run_sync(team, task, **options)


async def by_stream(team, task, **options):
    events = [event async for event in stream(team, task, **options)]
    return events[-1].run


@pytest.mark.parametrize("run_team", [by_run_sync, by_stream])
async def test_run_sync_and_stream_take_every_option_of_run(run_team):
    team = Pipeline(Agent("a", "Speak {language}."), Human("desk"), b)
    model = ScriptedModel(lambda request: "ok")
    common = {"model": model, "store": "s.db"}
    values = {"language": "Dutch"}
    history = [{"role": "user", "content": "Old."}]

    waiting = await run_team(team, "Go.", id="r", budget="1 call", values=values, history=history, **common)
    [question] = waiting.questions
    assert model.requests[0].system == "Speak Dutch."
    assert model.requests[0].messages[0].text == "Old.\n\nGo."

    paused = await run_team(team, "Go.", id="r", answers={question.id: "Yes."}, **common)
    assert paused.status == "out_of_budget"

    done = await run_team(team, "Go.", id="r", budget="9 calls", **common)
    assert done.output == "ok"
    assert recorded("r", store="s.db")[-1].status == "done"

    forked = await run_team(team, "Go.", reuse="r", fork="b", **common)
    assert list(forked.usage_by_agent) == ["b"]

    turn = await run_team(b, "Hi.", chat="c", **common)
    assert turn.id == "c.1"


async def test_an_exception_in_team_code_says_where_and_carries_the_work():
    async def broken(ctx: Context, task):
        return {}["key"]

    with pytest.raises(TeamError, match=r"^pipeline/broken: Team code failed: KeyError: 'key'") as caught:
        await run(Pipeline(a, broken), "Go.", model=ScriptedModel("one"), id="r")
    assert isinstance(caught.value.__cause__, KeyError)
    assert caught.value.run.outputs == {"pipeline/a": "one"}
    with pytest.raises(Unfinished, match=r"since it is failed.*id='r'"):
        _ = caught.value.run.output


def test_text_that_utf8_cannot_hold_does_not_break_the_run():
    model = ScriptedModel(lambda request: request.messages[0].text)
    assert run_sync(a, "caf\udce9 \x00", model=model).output == "caf\ufffd \x00"


REPORT_CONNECTIONS = """
import sys
watched = "socket.connect", "socket.getaddrinfo", "socket.sendto"
sys.addaudithook(lambda event, args: event in watched and print(event))
import coterie, coterie._cli, coterie.testing
print(coterie.run_sync(coterie.Agent("a"), "Go.", model=coterie.testing.ScriptedModel("hi")).output)
print(sorted({"aiohttp", "numpy", "huggingface_hub", "xllamacpp"} & sys.modules.keys()))
"""


def test_importing_and_running_attempts_no_connection():
    done = subprocess.run(
        [sys.executable, "-c", REPORT_CONNECTIONS], capture_output=True, text=True, env=os.environ
    )
    assert done.stdout == "hi\n[]\n"
    assert done.stderr == ""
