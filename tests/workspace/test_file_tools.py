"""The tools that list, read, search, write and edit a run's copy, and what the copy leaves out."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from coterie import Agent, Cascade, ConfigError, StepError, Vote, Workspace, load, run
from coterie.testing import ScriptedModel, call
from tests.support.workspaces import files_of, on_disk, project, use

FILE_TOOLS = ["list_files", "read_file", "search_files", "write_file", "edit_file"]
KEY = "sk-proj-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"


def workspace_of(files=()):
    return Workspace(project(files), allow=FILE_TOOLS)


async def test_the_tools_change_the_copy_and_never_the_folder():
    workspace = workspace_of({"src/a.py": "x = 1\n"})
    before = on_disk("project")
    done, told = await use(
        workspace,
        call("edit_file", path="/workspace/src/a.py", old="1", new="2"),
        call("write_file", path="docs\\b.md", text="X = 2?"),
        call("list_files"),
        call("search_files", text="x = 2"),
        call("read_file", path="./src/../src/a.py"),
    )
    assert told[2:] == ["docs/b.md\nsrc/a.py", "docs/b.md:1: X = 2?\nsrc/a.py:1: x = 2", "x = 2\n"]
    assert await files_of(done) == {"docs/b.md": b"X = 2?", "src/a.py": b"x = 2\n"}
    assert on_disk("project") == before


async def test_each_mistake_is_told_to_the_model_and_the_run_goes_on():
    Path("secret.txt").write_text("private", encoding="utf-8")
    folder = project({"a.txt": "one\ntwo\none\naaa", "b.bin": b"\0\1", "sub/c": ""})
    (folder / "out").symlink_to(Path("secret.txt").resolve())
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    mistakes = [
        (call("read_file", path="../secret.txt"), "leads outside"),
        (call("read_file", path=str(Path("secret.txt").resolve())), "leads outside"),
        (call("read_file", path="out"), "leads outside"),
        (call("write_file", path="up/secret.txt", text=""), "leads outside"),
        (call("search_files", text="private", folder="up"), "leads outside"),
        (call("read_file", path="loop"), "circle of links"),
        (call("read_file", path="a.tx"), "Did you mean 'a.txt'"),
        (call("read_file", path="b.bin"), "is a binary file"),
        (call("write_file", path="sub", text=""), "is a folder"),
        (call("write_file", path="a.txt/x", text=""), "a.txt is a file"),
        (call("write_file", path="x\0", text=""), "cannot be called"),
        (call("write_file", path="x" * 300, text=""), "too long"),
        (call("edit_file", path="a.txt", old="one", new="1"), "more than once, at lines 1 and 3"),
        (call("edit_file", path="a.txt", old="aa", new="1"), "more than once"),
        (call("edit_file", path="a.txt", old="three", new="3"), "is not in a.txt"),
    ]
    done, told = await use(Workspace(folder, allow=FILE_TOOLS), *(mistake for mistake, _ in mistakes))
    for text, (_, expected) in zip(told, mistakes, strict=True):
        assert expected in text
    assert (await files_of(done))["a.txt"] == b"one\ntwo\none\naaa"
    assert Path("secret.txt").read_text(encoding="utf-8") == "private"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_an_edit_keeps_the_encoding_and_the_line_ends(encoding, newline):
    text = "Le café est fermé.\nÀ bientôt, chère élève.\n"
    workspace = workspace_of({"a.txt": text.replace("\n", newline).encode(encoding)})
    edit = call("edit_file", path="a.txt", old="fermé.\nÀ", new="ouvert.\nEt\nà")
    done, told = await use(workspace, call("read_file", path="a.txt"), edit)
    assert told[0] == text
    expected = text.replace("fermé.\nÀ", "ouvert.\nEt\nà").replace("\n", newline)
    assert (await files_of(done))["a.txt"] == expected.encode(encoding)


async def test_the_copy_leaves_out_keys_git_and_what_git_ignores(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    monkeypatch.setenv("COTERIE_STORE", "repo/app/runs.db")
    left_out = ".env .ENV.local prod.env a.log build/x sub/local/y excluded env/pyvenv.cfg __pycache__/a.pyc"
    kept = [".env.example", "keep.log", "local/y", "main.py"]
    project({".git/info/exclude": "excluded", ".gitignore": "\ufeff*.log\r\n!keep.log\r\nbuild/\r\n"}, "repo")
    files = dict.fromkeys([*left_out.split(), *kept], "") | {
        "sub/.gitignore": "/local",
        "config.py": KEY,
        "d.ps1": KEY.encode("utf-16"),
    }
    done, [listed] = await use(Workspace(project(files, "repo/app"), allow=FILE_TOOLS), call("list_files"))
    assert listed.split() == [*kept, "sub/.gitignore"]
    assert "leaves out config.py, d.ps1" in done.warnings[0].text


async def test_a_key_that_team_code_writes_is_not_stored(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    workspace = Workspace()

    async def team(ctx, task):
        await ctx.step(workspace.write, "a", f"key={KEY}")

    with pytest.raises(StepError, match="holds a key") as refused:
        await run(team, "x")
    assert await files_of(refused.value.run) == {}


async def test_a_folder_past_the_limit_is_refused_before_any_call():
    with (project() / "data.bin").open("wb") as file:
        file.truncate(257 * 2**20)
    model = ScriptedModel("Done.")
    with pytest.raises(ConfigError, match=r"more than 256 MiB.*data\.bin"):
        await run(Agent("a", tools=[workspace_of()]), "x", model=model)
    assert not model.requests


async def test_calls_that_are_made_at_once_take_turns_and_lose_nothing():
    project({"a": "start end"})

    async def team(ctx, task):
        edits = [ctx.step(Workspace("project").edit, "a", " end", f" {n} end") for n in range(5)]
        await asyncio.gather(*edits)
        return await ctx.step(Workspace("project").read, "a")

    assert (await run(team, "x")).output == "start 0 1 2 3 4 end"


async def test_a_tool_that_is_called_within_another_step_says_what_to_do():
    with pytest.raises(ConfigError, match="must be a step of its own"):
        await Workspace().write("a", "b")


def test_a_team_file_has_the_same_fields():
    project({"team.yaml": "", "app/a": "", "data/b": ""}, "team")
    tools = "[{workspace: {folder: app, mounts: [data], memory: 500 MB, prefix: app_}}, workspace]"
    Path("team/team.yaml").write_text(f"agents:\n  a:\n    tools: {tools}\nteam: a", encoding="utf-8")
    [agent] = load("team/team.yaml").agents
    own = Workspace("team/app", mounts=["team/data"], memory="500 MB", prefix="app_")
    assert list(agent.tools) == [own, Workspace()]


async def test_a_file_that_git_tracks_is_copied_though_a_rule_matches_it():
    workspace = workspace_of({".gitignore": "build/", "build/kept": "", "build/other": ""})
    subprocess.run("git init -q && git add -f build/kept", shell=True, cwd="project", check=True)
    assert (await use(workspace, call("list_files")))[1] == [".gitignore\nbuild/kept"]


@pytest.mark.parametrize("pattern", ["vote", "proposals", "cascade"])
async def test_only_the_files_of_the_answer_that_is_taken_are_kept(pattern):
    workspace = workspace_of({"log": ""})

    def coder(name, answer):
        script = [call("write_file", path=name, text=""), call("list_files"), answer, lambda request: "2"]
        return Agent(name, tools=[workspace], model=ScriptedModel(*script))

    a, b, c = coder("a", "wrong"), coder("b", "right"), coder("c", "right")
    teams = {
        "vote": Vote(a, b, c),
        "proposals": Vote(a, b, on="proposals"),
        "cascade": Cascade(a, c, escalate=b),
    }
    done = await run(teams[pattern], "x")
    assert (done.output, (await files_of(done)).keys()) == ("right", {"b", "log"})
    assert b.model.requests[2].messages[-1].results[0].text == "b\nlog"


async def test_a_chat_keeps_two_folders_of_one_name_apart(coterie):
    project({"front/src/a": "", "back/src/a": ""})
    for side in ("front", "back"):
        await use(
            Workspace(f"project/{side}/src", allow=FILE_TOOLS),
            call("write_file", path=side, text=""),
            chat="c",
        )
    assert coterie("apply", "last").returncode == 0
    assert on_disk("project").keys() == {"front/src/a", "front/src/front", "back/src/a", "back/src/back"}

    Path("project/back/src/back").unlink()
    _, [listed] = await use(Workspace("project/back/src", allow=FILE_TOOLS), call("list_files"), chat="c")
    assert listed == "a"
