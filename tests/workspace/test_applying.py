"""`coterie diff` and `coterie apply`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Reflect, Workspace, run, run_sync
from coterie._cli.commands.apply import apply
from coterie._workspace import applying
from coterie.testing import ScriptedModel, call
from tests.support.workspaces import needs_bubblewrap, on_disk, project

pytestmark = needs_bubblewrap

FILES = {
    "a": "1\n2\n",
    "b": "1",
    "crlf": "1\r\n2\r\n",
    "dir/c": "1\n",
    "tool": "x\n",
    "file": "x\n",
    ".env": "K=1",
}
CHANGES = (
    "echo 3 >> a; rm b; sed -i s/1/9/ crlf; rm -r dir; echo x > dir; chmod +x tool; rm file; mkdir file; "
    "echo -n y > file/new; touch empty; ln -s a link; echo z > $'odd\\nname'"
)


def change(command, folder="project"):
    workspace = Workspace(project(FILES) if folder else None)

    async def team(ctx, task):
        await ctx.step(workspace.run, command)

    return run_sync(team, "x")


def test_apply_and_the_patch_both_give_what_the_command_would_have(coterie):
    change(CHANGES)
    for name in ("expected", "patched"):
        shutil.copytree("project", name)
    subprocess.run(["bash", "-c", CHANGES], cwd="expected", check=True)
    Path("project/a").chmod(0o600)

    patch = subprocess.run(coterie("diff", "last").args, capture_output=True).stdout
    subprocess.run(["git", "apply"], input=patch, cwd="patched", check=True)
    assert "changed  a  +1 -0" in coterie("diff", "last", "--stat").stdout
    assert "Changed 11 files" in coterie("apply", "last").stderr
    assert on_disk("project") == on_disk("patched") == on_disk("expected")
    assert Path("project/a").stat().st_mode & 0o777 == 0o600
    assert "nothing to change" in coterie("apply", "last").stderr


@pytest.mark.parametrize(
    ("command", "meanwhile", "reason"),
    [
        ("echo 3 >> a", "echo mine > a", "'a' has been changed since"),
        ("rm a", "echo mine > a", "'a' has been changed since"),
        ("echo 3 >> a", "rm a", "'a' has been removed since"),
        ("echo x > new", "echo mine > new", "'new' would replace a file of yours"),
        ("echo x > .env", "", "'.env' would replace a file of yours"),
        ("rm -r dir; echo x > dir", "touch dir/mine", "is a folder with files of yours"),
        ("mkdir out; echo x > out/a", "ln -s .. out", "would be within 'out'"),
        ("ln -s /etc/passwd link", "", "outside the folder"),
        ("ln -s . here; ln -s here/.. link", "", "outside the folder"),
    ],
)
def test_apply_writes_nothing_if_it_would_harm_anything(command, meanwhile, reason):
    change(f"echo harmless > b; {command}")
    subprocess.run(["bash", "-c", meanwhile], cwd="project", check=True)
    before = on_disk("project")
    with pytest.raises(ConfigError, match=reason):
        apply("last")
    assert on_disk("project") == before


def test_the_users_other_edits_stay_and_no_hook_is_applied():
    change("echo 3 >> a; mkdir -p .git/hooks; echo x > .git/hooks/pre-commit")
    project({"b": "mine"})
    apply("last")
    assert (Path("project/a").read_text(encoding="utf-8"), Path("project/b").read_text(encoding="utf-8")) == (
        "1\n2\n3\n",
        "mine",
    )
    assert not Path("project/.git").exists()


def test_a_write_that_fails_undoes_the_others(monkeypatch):
    change(CHANGES)
    before = on_disk("project")
    put = applying._put

    def put_until_full(folder, path, *arguments):
        if path == "tool":
            raise OSError(28, "No space left on device")
        put(folder, path, *arguments)

    monkeypatch.setattr(applying, "_put", put_until_full)
    with pytest.raises(ConfigError, match="No space left"):
        apply("last")
    assert on_disk("project") == before


def test_a_new_folder_gets_every_file_and_an_empty_workspace_needs_one():
    change("echo 3 >> a")
    apply("last", to=Path("out"))
    assert on_disk("out").keys() == FILES.keys() - {".env"}
    change("touch a", folder=None)
    with pytest.raises(ConfigError, match="--to"):
        apply("last")


async def test_a_run_that_is_not_done_is_applied_only_to_a_named_folder(coterie):
    workspace = Workspace(project())

    async def team(ctx, task):
        await ctx.step(workspace.write, "a", "half")
        await ctx.ask("Go on?")

    await run(team, "x", answers={})
    assert "half done" in coterie("apply", "last").stderr
    assert coterie("apply", "last", "--to", "project").returncode == 0
    assert Path("project/a").read_text(encoding="utf-8") == "half"


def test_a_builds_output_can_be_left_out():
    project({".gitignore": "build/", "build/out": "old"})
    change(
        "echo 3 >> a; mkdir build env; echo new > build/out; touch env/pyvenv.cfg; ln -s /bin/sh env/python"
    )
    with pytest.raises(ConfigError, match="--skip-ignored"):
        apply("last")
    before = on_disk("project")
    apply("last", skip_ignored=True)
    assert on_disk("project") == before | {"a": (b"1\n2\n3\n", False)}


def test_diff_and_apply_repeat_the_runs_warnings(coterie):
    workspace = Workspace(project({"a": "1"}), allow=["write_file"])
    team = Reflect(Agent("coder", tools=[workspace]), critic=Agent("critic", output=bool), rounds=1)
    model = ScriptedModel(
        coder=[call("write_file", path="a", text="2"), lambda request: "Done."], critic=[False]
    )
    assert [warning.kind for warning in run_sync(team, "x", model=model).warnings] == ["unapproved"]

    for command in ("diff", "apply"):
        assert "Warning from the run: reflect" in coterie(command, "last").stderr
