"""`Files` lists, reads and searches a folder, and cannot leave it."""

import os
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Files, load, run
from coterie.testing import ScriptedModel, call
from tests.support.journals import recorded


@pytest.fixture
def files():
    """A folder with text, binary and hidden files, a pipe, and links that lead in, out and in a circle."""
    Path("docs/policy").mkdir(parents=True)
    Path("docs/policy/leave.md").write_text("# Leave\nStaff get 25 days of holiday.\n", encoding="utf-8")
    Path("docs/days.txt").write_text(
        "\ufeffThe office opens five days a week.\r\nCafé\r\n", encoding="utf-16"
    )
    Path("docs/logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    Path("docs/.env").write_text("KEY=secret", encoding="utf-8")
    Path("docs-private").mkdir()
    Path("docs-private/secret.txt").write_text("secret", encoding="utf-8")
    Path("docs/out.txt").symlink_to("../docs-private/secret.txt")
    Path("docs/outside").symlink_to("../docs-private")
    Path("docs/env.txt").symlink_to(".env")
    Path("docs/loop").symlink_to("loop")
    Path("docs/in.md").symlink_to("policy/leave.md")
    os.mkfifo("docs/pipe")
    return Files("docs")


def test_it_lists_reads_and_searches(files):
    assert files.list().split() == ["days.txt", "in.md", "logo.png", "policy/leave.md"]
    assert files.list("policy") == "policy/leave.md"
    assert files.read("days.txt") == "The office opens five days a week.\nCafé\n"
    assert files.search("HOLIDAYS (days)?").split("\n\n") == [
        "in.md:1-2: # Leave\nStaff get 25 days of holiday.",
        "policy/leave.md:1-2: # Leave\nStaff get 25 days of holiday.",
        "days.txt:1-2: The office opens five days a week.\nCafé",
        "[Not searched: logo.png is a picture.]",
    ]
    assert files.search("secret").startswith("Nothing matches.")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("../docs-private/secret.txt", "outside the folder"),
        ("..\\docs-private\\secret.txt", "outside the folder"),
        ("{here}/docs-private/secret.txt", "outside the folder"),
        ("out.txt", "outside the folder"),
        ("outside/secret.txt", "outside the folder"),
        ("loop/../outside/secret.txt", "outside the folder|Cannot read"),
        (".env", "hidden"),
        ("env.txt", "hidden"),
        ("pipe", "not a file"),
        ("policy", "not a file"),
        ("loop", "Cannot read"),
        ("day.txt", "Did you mean 'days.txt'"),
    ],
)
def test_what_cannot_be_read_says_why(files, path, message):
    with pytest.raises(ValueError, match=message):
        files.read(path.format(here=Path.cwd()))


def test_a_search_reads_a_legacy_code_page_without_a_warning_and_a_read_warns(caplog):
    text = "Le café de la société est fermé pendant les fêtes de Noël."
    for name in ("a.txt", "b.txt"):
        Path(name).write_text(text, encoding="cp1252")
    files = Files(".")
    for _ in range(2):
        assert files.search("société").splitlines() == [f"a.txt:1: {text}", f"b.txt:1: {text}"]
    assert caplog.messages == []

    assert files.read("a.txt") == text
    [warning] = caplog.messages
    assert warning.startswith("a.txt is not UTF-8")


@pytest.mark.parametrize("start", [b"%PDF-1.7\n", b"A header\0"])
def test_a_binary_file_is_refused_without_a_warning_about_its_encoding(start, caplog):
    Path("report.bin").write_bytes(start + "Le café de la société est fermé. ".encode("cp1252") * 20)
    with pytest.raises(ValueError, match="is a binary file"):
        Files(".").read("report.bin")
    assert caplog.messages == []


def test_a_listing_cannot_leave_the_folder(files):
    for folder in ("..", "outside", "loop/../outside"):
        with pytest.raises(ValueError, match=r"outside the folder|no folder|Cannot read"):
            files.list(folder)


def test_a_long_file_comes_in_pages_and_a_huge_one_is_refused(files):
    Path("docs/long.txt").write_text("a" * 12_000 + "end", encoding="utf-8")
    assert files.read("long.txt", page=2) == "end\n[Page 2 of 2. Ask for another with `page`.]"
    os.truncate("docs/long.txt", 2**30)
    with pytest.raises(ValueError, match="over the limit of 8 MiB"):
        files.read("long.txt")


@pytest.mark.parametrize("untrusted", [True, False])
async def test_a_team_file_names_a_folder_beside_it_which_is_untrusted_until_it_says_otherwise(
    files, untrusted
):
    tools = "files: policy" if untrusted else "files: {folder: policy, untrusted: false}"
    Path("docs/team.yaml").write_text(f"agents:\n  a:\n    tools:\n      - {tools}", encoding="utf-8")
    model = ScriptedModel(call("read_file", path="leave.md"), "Done.")
    await run(load("docs/team.yaml"), "x", model=model)
    assert "25 days" in model.requests[1].messages[-1].results[0].text
    assert len(recorded("last", "untrusted")) == untrusted


async def test_a_rerun_on_another_folder_reads_it_again(files):
    def team_on(folder):
        async def team(ctx: Context, task):
            return await ctx.step(Files(folder).list)

        return team

    first = await run(team_on("docs"), "x")
    assert (await run(team_on("docs/policy"), "x", reuse=first.id)).output == "leave.md"


def test_mistakes_show_where_they_are_written(files):
    with pytest.raises(ConfigError, match="there is no folder"):
        Files("dosc")
    with pytest.raises(ConfigError, match="give a set of tools a `prefix`"):
        Agent("a", tools=[files, Files(".")])
    with pytest.raises(ConfigError, match="Did you mean 'state'"):
        Agent("a", tools=["stat"])
    assert "all_read_file" in Agent("a", tools=[files, Files(".", prefix="all_")])._toolbox


async def test_only_the_allowed_tools_are_offered_and_no_other_can_be_called(files):
    model = ScriptedModel(call("read_file", path="days.txt"), "Done.")
    await run(Agent("a", tools=[Files("docs", allow=["list_files"])]), "x", model=model)
    [refusal] = model.requests[1].messages[-1].results
    assert refusal.text == "There is no tool called 'read_file'. The tools are: list_files."


def test_team_code_too_has_only_the_allowed_tools():
    with pytest.raises(ConfigError, match="'read_file' is not among the allowed tools"):
        _ = Files(".", allow=["list_files"]).read
