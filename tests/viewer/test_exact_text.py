"""What was written is what is shown."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from markdown_it import MarkdownIt

from coterie import Agent, Context, Pipeline, compare
from coterie.testing import ScriptedModel

LINES = [
    "5*6*7 and 2**3**4",
    r"C:\Users\me\.ssh and \\host\share\*",
    "__init__.py, _private_ and a__b__",
    "1. one",
    "3) three",
    "7. seven",
    "# not a heading #",
    "> quoted, `ticked`, ~~struck~~, $x$ and [1]: a",
    "&amp; &copy; <b> -- (c) ... 'quotes'",
    "- dash",
    "+ plus",
    "---",
]
TABLE = ["| a | b |", "|---|---|", "| 1 | 2 | 3 |"]
CODE = ["```python", "x = 1", "```"]
TEXT = "\n".join(["", "    indented,  spaced\tand tabbed", *LINES, "", "", *TABLE, *CODE, "a slash\\", "end"])


def echo(text: str) -> str:
    return text


async def team(ctx: Context, task):
    ctx.state["draft"] = task
    for line in LINES:
        ctx.note(line)
    await ctx.run(echo, task)
    await ctx.run(Agent("a"), task)
    return task


def assert_shown_as_written(frame):
    places = ["#conversation .prose >> nth=0", ".reply .prose", ".step pre >> nth=-1", "#outcome .prose"]
    for place in [*places, "#shared .written"]:
        assert frame.locator(place).inner_text() == TEXT, place
    assert frame.locator(".note .asked").all_inner_texts()[-len(LINES) :] == LINES


def test_text_is_shown_as_written_in_the_viewer_a_file_and_a_notebook(record_run, listening, page, coterie):
    run = record_run(team, TEXT, model=ScriptedModel(TEXT))

    page.goto(listening("ui").link)
    page.locator("#runs a.task").click()
    page.wait_for_selector("#outcome")
    assert_shown_as_written(page)
    page.get_by_role("link", name="Exact request and reply").click()
    assert page.locator(".exact section >> nth=1").locator("pre").inner_text() == TEXT

    file = Path("run.html").absolute()
    file.write_text(coterie("show", "last", "--format", "html").stdout, encoding="utf-8")
    page.goto(file.as_uri())
    assert_shown_as_written(page)

    page.set_content(run._repr_html_())
    assert_shown_as_written(page.frame_locator("iframe"))


def test_a_markdown_trace_renders_to_what_was_written(record_run, page, coterie):
    async def troubled(ctx: Context, task):
        for line in LINES:
            await ctx.run(Agent(line.replace("/", "").replace("#", "")), task)
        ctx.note("__init__.py", kind="1. first")
        return task

    record_run(troubled, TEXT, model=ScriptedModel(lambda request: TEXT), id="__x__ #")
    markdown = coterie("show", "last", "--format", "md").stdout
    page.set_content(MarkdownIt("gfm-like", {"linkify": False}).render(markdown))

    assert page.locator("h1").inner_text() == "Run __x__ #"
    assert page.locator("pre").all_text_contents().count(f"{TEXT}\n") == 2 * len(LINES) + 2
    names = [line.replace("/", "").replace("#", "").strip() for line in LINES]
    assert page.locator("td:first-child").all_inner_texts() == names
    assert page.locator("li").first.inner_text() == "1. first at troubled: __init__.py"
    assert page.locator("em, strong, s, ol, a").count() == 0


def test_a_terminal_shows_what_was_written(record_run, coterie):
    text = "\n".join(["    [bold]indented[/bold] :smile:", *LINES])
    record_run(Agent("a"), text, model=ScriptedModel(text))
    record_run(echo, f"{text}\r\n10\r20", id="r")

    assert coterie("show", "r").stdout.endswith(f"\n{text}\n10\\r20\n")
    quoted = "".join(f"  | {line}\n" for line in text.split("\n"))
    assert f"  task:\n{quoted}" in coterie("show", "r", "--format", "log").stdout


def test_a_comparisons_report_shows_what_was_written(page):
    rows = [{"question": TEXT, "answer": "no"}]
    model = ScriptedModel(lambda request: TEXT)
    team = Pipeline(Agent("a"), Agent("b"))
    comparing = compare(
        team, rows, task="question", expect="answer", score="exact", model=model, report="report.html"
    )
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, comparing).result()

    page.goto(Path("report.html").absolute().as_uri())
    assert page.locator("details pre").first.text_content() == TEXT
    assert Path("report.html").stat().st_mode & 0o077 == 0
