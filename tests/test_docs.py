"""The manual is true: its examples run, its links lead somewhere, and its figures agree with the code."""

import ast
import functools
import http.server
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
import threading
from html.parser import HTMLParser
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
import typer.main

import coterie
import coterie.testing
from coterie import load
from coterie._cli import make_app
from tests.conftest import ROOT
from tests.support.model_server import Say

DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL]
PATTERN_PAGES = sorted(DOCS.glob("guides/patterns/*.md"))

FENCE = re.compile(r'^( *)```(\w+)(?: title="([^"]*)")?\n(.*?)^\1```', re.DOTALL | re.MULTILINE)
END_OF_OUTPUT = "-- end of an output --"


class Block(NamedTuple):
    """A fenced block of code."""

    language: str
    title: str
    text: str

    @property
    def is_file(self):
        return re.fullmatch(r"\w+\.\w+", self.title) is not None


def blocks_in(text):
    return [Block(language, title, textwrap.dedent(code)) for _, language, title, code in FENCE.findall(text)]


def read(page):
    return page.read_text(encoding="utf-8")


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def pages_with(language):
    return each_page([page for page in PAGES if f"```{language}" in read(page)])


def write_files(page):
    """Save the blocks that are titled with a file's name. Blocks of one name are joined."""
    for block in blocks_in(read(page)):
        if block.is_file:
            with Path(block.title).open("a", encoding="utf-8") as file:
                file.write(block.text)


def program_of(page):
    """Join a page's Python into one program. Return it, and the outputs that the page says it prints."""
    code = []
    outputs = []
    follows_python = False
    for block in blocks_in(read(page)):
        if follows_python and block.title == "Output":
            code.append(f"print({END_OF_OUTPUT!r})")
            outputs.append(block.text)
        follows_python = block.language == "python" and not block.is_file
        if follows_python:
            code.append(block.text)
    return "\n".join(code), outputs


def run_python(program):
    Path("example.py").write_text(program, encoding="utf-8")
    command = [sys.executable, "-Werror", "example.py"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", input="")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def commands_of(page):
    """Return each shell command on a page as a list of words."""
    commands = []
    for block in blocks_in(read(page)):
        if block.language == "sh":
            lines = block.text.replace("\\\n", " ").splitlines()
            commands += [shlex.split(line, comments=True) for line in lines]
    return [words for words in commands if words]


def plainest(schema, definitions):
    """Return the plainest value that fits a JSON Schema."""
    if "$ref" in schema:
        return plainest(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return plainest(schema["anyOf"][0], definitions)
    if "enum" in schema:
        return schema["enum"][0]
    if "properties" in schema:
        return {name: plainest(each, definitions) for name, each in schema["properties"].items()}
    values = {"string": "Words.", "boolean": True, "integer": 1, "number": 1, "array": [], "object": {}}
    return values[schema.get("type", "string")]


def obliging(body):
    """Reply with text, or JSON if a schema is given, or a tool call if the agent insists on one."""
    demanded = re.search(r"you have not called (\w+)", body["messages"][-1]["content"] or "")
    if demanded:
        tools = {each["function"]["name"]: each["function"]["parameters"] for each in body["tools"]}
        parameters = tools[demanded[1]]
        return Say(calls=[(demanded[1], plainest(parameters, parameters.get("$defs")))])
    described = body["messages"][0]["content"].partition("matching this schema:\n")[2]
    if not described:
        return "Words."
    schema = json.loads(described)
    return json.dumps(plainest(schema, schema.get("$defs")))


@pytest.fixture
def mock_model(server, monkeypatch):
    """Makes an obliging mock server the default model."""
    server.says(obliging)
    monkeypatch.setenv("COTERIE_MODEL", "openai-chat:mock")


# Examples


@pages_with("python")
def test_the_python_on_a_page_prints_what_the_page_says(page, mock_model):
    write_files(page)
    program, outputs = program_of(page)
    if "Workspace(" in program and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    printed = run_python(program).split(f"{END_OF_OUTPUT}\n")
    assert printed[:-1] == outputs


@pages_with("yaml")
def test_the_team_files_on_a_page_load(page):
    write_files(page)
    for block in blocks_in(read(page)):
        if block.language == "yaml":
            Path("team.yaml").write_text(block.text, encoding="utf-8")
            assert load("team.yaml").name


@each_page(PATTERN_PAGES)
def test_a_patterns_yaml_makes_the_same_requests_as_its_python(page):
    [team_file] = [block.text for block in blocks_in(read(page)) if block.language == "yaml"]
    Path("team.yaml").write_text(team_file, encoding="utf-8")
    program, _ = program_of(page)
    replaying = "import asyncio, coterie\nasyncio.run(coterie.replay(coterie.load('team.yaml'), run.id))"
    run_python(f"{program}\n{replaying}")


@pages_with("sh")
def test_the_commands_and_options_on_a_page_exist(page):
    commands = typer.main.get_command(make_app()).commands
    for program, *arguments in commands_of(page):
        if program != "coterie" or arguments[0].startswith("--"):
            continue
        known = {flag for parameter in commands[arguments[0]].params for flag in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= known


def test_the_tutorial_can_be_followed(mock_model, server):
    tutorial = DOCS / "start" / "tutorial.md"
    write_files(tutorial)
    programs = {"python": [sys.executable], "coterie": [sys.executable, "-m", "coterie"]}
    paused = []
    for program, *arguments in commands_of(tutorial):
        arguments = [word for word in arguments if word != "&"]
        if "--budget" in arguments:
            # The tutorial counts calls, so the clerk must call its tool without being told twice.
            script = [Say(calls=[("find_order", {"number": 17})])] if arguments[0] == "run" else []
            server.says(*script, obliging)
        done = subprocess.run(programs[program] + arguments, capture_output=True, encoding="utf-8", input="")
        assert done.returncode in (0, 3), done.stderr
        if done.returncode == 3:
            paused.append(arguments[-1])
    assert paused == ["capped", "refund-17"]


def test_the_example_has_its_four_stages_and_revises_with_the_feedback(coterie, server):
    server.says("The notes.", "The draft.", "Add tea.", "The revision.")
    done = coterie("run", ROOT / "examples" / "explain.yaml", "Why?", "--model", "openai-chat:mock")
    assert done.stdout == "The revision.\n"
    roles = [body["messages"][0]["content"].split()[-1] for body in server.requests]
    assert roles == ["researcher.", "writer.", "editor.", "writer."]
    assert server.requests[3]["messages"][1]["content"].endswith("Your editor asks: Add tea.")


def docstring_examples():
    """Return each Python block in the source's docstrings, named after its file and its owner."""
    examples = []
    for file in sorted((ROOT / "src" / "coterie").rglob("*.py")):
        for node in ast.walk(ast.parse(read(file))):
            if not isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                continue
            name = f"{file.stem}.{getattr(node, 'name', 'module')}"
            for block in blocks_in(ast.get_docstring(node) or ""):
                if block.language == "python":
                    examples.append(pytest.param(block.text, id=name))
    return examples


@pytest.mark.parametrize("example", docstring_examples())
def test_the_example_in_a_docstring_runs(example, mock_model):
    run_python(example)


# Pages


def test_the_generated_pages_are_current():
    generated = runpy.run_path(str(DOCS / "generate.py"))["pages"]()
    for page, text in generated.items():
        assert read(page) == text, "Run `make docs`."


def test_the_python_reference_covers_every_public_name():
    text = "".join(read(page) for page in DOCS.glob("reference/python/*.md"))
    documented = set(re.findall(r"^::: (\S+)", text, re.MULTILINE))
    for module in (coterie, coterie.testing):
        assert {f"{module.__name__}.{name}" for name in module.__all__} <= documented


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"[\w/-]+\.md", read(ROOT / "mkdocs.yml"))
    assert sorted(DOCS / name for name in listed) == MANUAL


@each_page([page for page in [ROOT / "README.md", *MANUAL] if page.name != "architecture.md"])
def test_a_page_for_users_names_no_private_module(page):
    assert re.findall(r"\bcoterie[./]_\w+", read(page)) == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page(PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", read(page))):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


# How a row of the limits page begins, and the constants whose values that row must give.
LIMITS = {
    "Tokens in a reply": "_types.provider.DEFAULT_MAX_TOKENS",
    "Retries of a call": "_providers.retry.DEFAULT_RETRIES",
    "Requests at once": "_providers.transport.limiter.DEFAULT_CONCURRENCY",
    "Time for a plain function": "_tools.invocation.DEFAULT_TIMEOUT",
    "What a model sees": "_types.tool.MAX_CHARS",
    "Rows at once": "_batch.state.MAX_CONCURRENCY",
    "Runs at once": "_server.DEFAULT_CONCURRENCY",
    "Size of a team file": "_teamfile.loading.MAX_BYTES",
    "Nesting in": "_teamfile.parsing.MAX_DEPTH",
    "Values in": "_teamfile.parsing.MAX_VALUES",
    "Size of `.env`": "_foundation.environment.MAX_BYTES",
    "A task on": "_cli.teams.MAX_INPUT",
    "The name of": "_runtime.request.MAX_ID",
    "An owner's or": "_types.labels.MAX_NAME_LENGTH",
    "Tags on": "_types.labels.MAX_TAGS _types.labels.MAX_TAG_NAME_LENGTH",
    "A chain of": "_providers.registry.MAX_FALLBACKS",
    "A data file": "_tables.data_file.MAX_BYTES _tables.grids.MAX_ROWS _tables.sheets.MAX_UNPACKED_BYTES",
    "Title rows": "_tables.grids.MAX_TITLE_ROWS",
    "An episode": "_memory.memory.MAX_CHARACTERS",
    "A text file that": "_documents.limits.MAX_TEXT_BYTES",
    "An attachment": "_documents.limits.MAX_BYTES _documents.limits.MAX_PIXELS _documents.limits.MAX_PAGES",
    "Reading one such": "_documents.limits.MAX_READER_MEMORY _documents.limits.READER_TIMEOUT",
    "A workspace |": "_workspace.limits.MAX_BYTES _workspace.limits.MAX_FILES",
    "A workspace's command": "_workspace.limits.MAX_OUTPUT_BYTES _workspace.limits.MAX_PROCESSES",
    "A folder of skills": "_tools.skill_files.MAX_SKILLS _tools.skill_files.MAX_DESCRIPTION",
    "A web page": "_webpages.fetching.MAX_BYTES _webpages.fetching.MAX_SECONDS",
    "A request to": "_http.guard.MAX_BODY _server.service.MAX_TEXT",
    "A `Retry-After`": "_providers.retry.MAX_RETRY_AFTER",
    "Attempts at": "_providers.retry.MAX_ATTEMPTS",
    "Turns of": "_kernel.loop.MAX_ROUNDS",
    "A chat's summary": "_agent.compaction.MIN_SUMMARY_TOKENS _agent.compaction.MAX_SUMMARY_TOKENS",
    "A supervisor's": "_patterns.planning.MAX_STEPS _patterns.planning.MAX_PLANS",
    "Sync functions": "_executors.step.MAX_THREADS",
    "Earlier runs": "_journal.recording.MAX_ANCESTORS",
    "Terms of": "_store.sqlite_memories._MAX_QUERY_CHARACTERS _store.postgres_memories._MAX_QUERY_TERMS",
    "`Files`": "_tools.file_pages.PAGE_CHARS _tools.files.MAX_LISTED _documents.index.MAX_FILES",
    "The viewer": "_trace.timeline.MAX_LANES _trace.panels.MAX_ROWS",
}


@pytest.mark.parametrize(("row", "constants"), LIMITS.items())
def test_the_page_of_limits_agrees_with_the_code(row, constants):
    lines = read(DOCS / "reference" / "limits.md").splitlines()
    [line] = [each for each in lines if each.startswith(f"| {row}")]
    units = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    said = {int(n.replace(",", "")) * units[unit] for n, unit in re.findall(r"(\d[\d,]*) ?([KMG]iB)?", line)}
    assert {resolve_name(f"coterie.{each}") for each in constants.split()} <= said


# The built site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder of the site, built strictly from a copy of its sources."""
    copy = tmp_path_factory.mktemp("manual")
    shutil.copy(ROOT / "mkdocs.yml", copy)
    for folder in ("docs", "src"):
        shutil.copytree(ROOT / folder, copy / folder)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    done = subprocess.run(command, cwd=copy, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    # Even a strict build only prints the mistakes in docstrings, such as an argument that does not exist.
    assert re.findall("^griffe: .*", done.stdout + done.stderr, re.MULTILINE) == []
    return copy / "site"


class Html(HTMLParser):
    """The ids, links and loaded resources of a built page."""

    def __init__(self, file):
        super().__init__()
        self.ids = set()
        self.links = []
        self.resources = []
        self.feed(read(file))

    def handle_starttag(self, tag, attributes):
        for name, value in attributes:
            if name == "id":
                self.ids.add(value)
            elif name == "href" and tag == "a":
                self.links.append(value)
            elif name in ("href", "src"):
                self.resources.append(value)


def built_pages(site):
    # The page for a missing address has links from the root, since it is served at any depth.
    return {file: Html(file) for file in sorted(site.rglob("*.html")) if file.name != "404.html"}


@pytest.mark.site
def test_the_site_has_no_broken_link_or_anchor(site):
    pages = built_pages(site)
    assert len(pages) == len(MANUAL)
    broken = []
    for file, html in pages.items():
        for address in html.links + html.resources:
            parts = urlsplit(address)
            if parts.scheme or parts.netloc:
                continue
            target = (file.parent / unquote(parts.path)).resolve() if parts.path else file
            if not target.exists() or (parts.fragment and unquote(parts.fragment) not in pages[target].ids):
                broken.append(f"{file.relative_to(site)}: {address}")
    assert broken == []


@pytest.mark.site
def test_no_page_or_style_sheet_names_a_resource_on_another_host(site):
    addresses = [address for html in built_pages(site).values() for address in html.resources]
    for sheet in site.rglob("*.css"):
        addresses += re.findall(r"""(?:url\(|@import)\s*["']?([^"')\s]+)""", read(sheet))
    assert [address for address in addresses if urlsplit(address).netloc] == []


@pytest.fixture
def site_address(site):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.site
@pytest.mark.timeout(600)
def test_a_browser_asks_no_other_host_for_anything(site, site_address):
    """The theme's script fetches libraries for some content, such as diagrams, which only a browser shows."""
    from playwright.sync_api import sync_playwright

    from tests.support.web import QUIET

    foreign = []

    def refuse(route):
        foreign.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        tab = browser.new_page()
        tab.route(lambda address: not address.startswith(site_address), refuse)
        for file in built_pages(site):
            tab.goto(site_address + file.relative_to(site).as_posix())
        tab.goto(site_address)
        tab.click(".md-search__button")
        tab.locator("input:focus").fill("budget")
        tab.locator("a[href*='budgets.html#']").first.wait_for()
        browser.close()
    assert foreign == []
