"""A memory in a team file."""

from pathlib import Path

import pytest

from coterie import ConfigError, Memory, load, run
from coterie.testing import ScriptedModel, call


@pytest.mark.parametrize(
    ("word", "is_on"), [("no", False), ("Off", False), ("false", False), ("yes", True), ("m.db", None)]
)
def test_a_bare_word_is_a_switch_and_never_a_scope(word, is_on):
    Path("t.yaml").write_text(f"agents:\n  aide:\n    memory: {word}", encoding="utf-8")
    if is_on is None:
        with pytest.raises(ConfigError, match="is its scope, store or embeddings"):
            load("t.yaml")
    else:
        assert load("t.yaml").team.memory == (Memory() if is_on else None)


@pytest.mark.parametrize("written", ['"{user}"', '{Scope: "{user}", k: 3}', "{scope: a}", "code.py:kept"])
async def test_a_team_file_gives_it_to_an_agent_as_tools(written):
    Path("code.py").write_text("import coterie\nkept = coterie.Memory(scope='a')", encoding="utf-8")
    Path("t.yaml").write_text(
        f"agents:\n  aide:\n    memory: {written}\n    tools: [memory]", encoding="utf-8"
    )
    keep = [
        call("learn", key="city", value="Oslo"),
        call("remember", text=""),
        call("remember", text="likes tea"),
    ]
    model = ScriptedModel(keep, call("recall", query="tea"), "Done.")
    await run(load("t.yaml"), "x", model=model, values={"user": "a"})
    assert [result.error for result in model.requests[1].messages[-1].results] == [False, True, False]
    assert model.requests[2].messages[-1].results[0].text == "- city: Oslo\n- likes tea"
    assert await Memory(scope="a").fact("city") == "Oslo"


def test_a_scope_that_yaml_takes_for_a_mapping_is_explained():
    Path("t.yaml").write_text("agents:\n  aide:\n    memory: {user}", encoding="utf-8")
    with pytest.raises(ConfigError, match=r"t\.yaml:3: .*needs quotes"):
        load("t.yaml")
