"""`Skills`."""

from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Skills, Workspace, run
from coterie.testing import ScriptedModel, call
from tests.support.workspaces import needs_bubblewrap, project, use

NOTES = "---\nname: notes\ndescription: Write notes: short ones.\n---\nBe brief.\n"


def skills(files=()):
    return Skills(project({"notes/SKILL.md": NOTES} | dict(files), "skills"))


async def test_a_skill_and_its_files_are_loaded_on_request_and_nothing_else_is():
    toolset = skills({"notes/more/tone.md": "Be kind.", "notes/.env": "K=1", "other.txt": "private"})
    _, told = await use(
        toolset,
        call("load_skill", name="notes"),
        call("read_skill_file", name="notes", path="more/tone.md"),
        call("read_skill_file", name="notes", path="../other.txt"),
        call("read_skill_file", name="notes", path=".env"),
        call("load_skill", name="note"),
    )
    expected = [
        "Be brief.\n\n[The skill's other files: more/tone.md.",
        "Be kind.",
        "outside",
        "hidden",
        "Did you mean",
    ]
    assert all(part in text for part, text in zip(expected, told, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("SKILL.md", ("\ufeff" + NOTES.replace("\n", "\r\n")).encode()),
        ("SKILL.md", NOTES.replace("description: ", "description:\xa0").encode()),
        ("skill.md", NOTES.replace("name", "Name").encode("utf-16")),
        ("SKILL.md", "\n---\ndescription: >\n  Write notes:\n  short ones.\nlicense: MIT\n---\nBe brief."),
    ],
)
async def test_a_skill_as_people_save_it_is_listed_alike(name, content):
    model = ScriptedModel("Done.")
    await run(Agent("a", tools=[Skills(project({f"notes/{name}": content}, "skills"))]), "x", model=model)
    assert model.requests[0].tools[0].description.endswith(":\n- notes: Write notes: short ones.")
    assert "Be brief" not in repr(model.requests[0])


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("Be brief.", "must begin with"),
        ("---\nname: b\n---\n", "needs a `description`"),
        ("---\nname: ../b\ndescription: x\n---\n", "a name has"),
        ("---\ndescription: [x\n---\n", "not valid YAML"),
        (NOTES, "both called 'notes'"),
    ],
)
async def test_a_faulty_skill_is_refused_before_any_call(content, problem):
    with pytest.raises(ConfigError, match=problem):
        await run(Agent("a", tools=[skills({"b/SKILL.md": content})]), "x", model=ScriptedModel())


@needs_bubblewrap
async def test_a_script_runs_in_the_workspace_and_a_rerun_notices_its_edit():
    tools = [skills({"notes/count.py": "print(1)"}), Workspace()]
    command = call("run_command", command="python $SKILLS/notes/count.py; touch $SKILLS/notes/new")
    first, [told] = await use(tools, command)
    assert '"output":"1\\n' in told
    assert not Path("skills/notes/new").exists()
    project({"notes/count.py": "print(2)"}, "skills")
    _, [told] = await use(tools, reuse=first.id)
    assert '"output":"2\\n' in told
