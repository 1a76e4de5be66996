import asyncio
import re
from contextlib import suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from coterie import Agent, CoterieError, Parallel, Swarm, run, run_sync
from coterie.testing import ScriptedModel, call, cut
from tests.support.model_server import Raw

HOSTILE = "```\n# Forged\n<script>x</script> ![a](http://127.0.0.2/a) \x1b[31m\n2020-01-01 forged replies"


@pytest.fixture
def troubled(server):
    def look(word: str) -> str:
        return HOSTILE

    server.says(Raw("busy", 500), "Fine.")
    model = ScriptedModel(
        looper=[*[call("look", word="tea")] * 3, call("handoff", to="<b>closer*", note="Over to you.")],
        cutter=[cut("Half a")],
        broken=["", "", ""],
        **{"<b>closer*": ["word " * 900]},
    )
    swarm = Swarm(Agent("looper", "Look it up.", tools=[look]), Agent("<b>closer*"))
    members = swarm, Agent("cutter", on_length="keep"), Agent("broken"), Agent("flaky", model=server.model())
    with suppress(CoterieError):
        run_sync(Parallel(*members, quorum=3), HOSTILE, model=model, id="r")


@pytest.mark.parametrize(
    ("format", "body"), [("text", "─ "), ("md", "## Task"), ("log", "  task:"), ("html", "Timeline")]
)
def test_every_view_puts_first_what_went_wrong(troubled, coterie, format, body):
    shown = coterie("show", "r", "--format", format).stdout
    head = shown[: shown.index(body)]
    for part in ("No usable answer", "cut by", "keeps calling look", "answered 500", "spent most"):
        assert part in head
    assert (head.index("No usable answer") < head.index("answered 500"), "\x1b" in shown) == (True, False)


def test_markdown_has_steps_and_a_diagram_and_text_stays_text(troubled, coterie):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(coterie("show", "r", "--format", "md").stdout)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert not any(token.type == "html_block" for token in tokens)
    headings = [
        tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"
    ]
    assert ("Forged" in headings, any(each.endswith("swarm hands off") for each in headings)) == (False, True)
    [diagram] = [token.content for token in tokens if token.info == "mermaid"]
    label = r"([\w .,?'()-]|#\d+;)+"
    assert all(
        re.fullmatch(rf"    (participant p\d+ as |p\d+(->>|-->>|--x)p\d+: ){label}", line)
        for line in diagram.splitlines()[1:]
    )


def test_the_log_has_every_prompt_reply_tool_call_and_handoff_in_order(troubled, coterie):
    log = coterie("show", "r", "--format", "log").stdout
    own = [
        line[24:].partition(" [")[0]
        for line in log.splitlines()
        if re.match(r"\d{4}-.*looper|\d{4}-.*hands off", line)
    ]
    assert own == [*["looper calls look", "looper runs look"] * 3, "looper calls handoff", "swarm hands off"]
    assert (log.count("  system:\n  | Look it up."), "\n2020-01-01" in log) == (4, False)


@pytest.mark.parametrize(("reply", "status"), [("Hello.", 0), (Raw("no", 400), 1)])
def test_run_writes_both_files_however_it_ends(coterie, server, reply, status):
    server.says(reply)
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Greet.}", encoding="utf-8")
    assert coterie("run", "t.yaml", "Hi", "--trace", "t.yaml").returncode == 2
    done = coterie("run", "t.yaml", "Hi", "--trace", "out/traces", "--id", "../r", "--store", ":memory:")
    files = sorted(Path("out/traces").iterdir())
    assert (done.returncode, [each.name for each in files]) == (status, ["_._r.log", "_._r_trace.md"])
    assert "| Greet." in files[0].read_text(encoding="utf-8")


async def test_a_run_that_stopped_within_a_step_shows_in_every_view(coterie):
    began = asyncio.Event()

    async def slow(task):
        began.set()
        await asyncio.Future()

    running = asyncio.create_task(run(slow, "x"))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    for format in ("md", "log", "html"):
        assert "(No result yet.)" in coterie("show", "last", "--format", format).stdout
