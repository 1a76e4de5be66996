"""Overrides change agents by name, wherever they are."""

from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Graph, Pipeline, Reflect, load, replay, run, tool
from coterie.testing import ScriptedModel, call

WRITER = Agent("writer", "Old.", settings={"top_p": 1})


async def in_a_function(ctx, task):
    return await ctx.run(Pipeline(WRITER), task)


@pytest.mark.parametrize(
    "team",
    [
        WRITER,
        in_a_function,
        Pipeline(in_a_function),
        Graph({"first": WRITER}),
        Reflect(WRITER, critic=lambda draft: True),
        Agent("boss", tools=[tool(WRITER, max_chars=99)]),
    ],
)
async def test_an_agent_is_changed_wherever_it_is_and_the_run_records_that(team):
    other = ScriptedModel(lambda request: "New.")
    overrides = {"writer": {"model": other, "instructions": "New.", "settings": {"temperature": 0}}}
    done = await run(
        team, "x", model=ScriptedModel(boss=[call("writer", task="y"), "Done."]), overrides=overrides
    )
    assert [(each.system, each.settings) for each in other.requests] == [
        ("New.", {"top_p": 1, "temperature": 0})
    ]
    assert done.warnings == []
    assert (await replay(team, done.id)).output == done.output
    with pytest.raises(ConfigError, match="other overrides"):
        await run(team, "x", id=done.id, overrides={"writer": {"instructions": "Newer."}})


async def test_an_override_that_can_have_no_effect_is_refused_or_warned_of():
    model = ScriptedModel("Done.")
    for overrides, message in (
        ({"writter": {}}, "Did you mean 'writer'"),
        ({"writer": {"modle": "x"}}, "Did you mean 'model'"),
    ):
        with pytest.raises(ConfigError, match=message):
            await run(Pipeline(WRITER), "x", model=model, overrides=overrides)
    done = await run(in_a_function, "x", model=model, overrides={"writter": {"role": "x"}})
    assert "'writter' had no effect" in done.warnings[0].text


def test_the_command_line_outranks_the_file_and_a_rerun_keeps_both(server, coterie):
    text = "model: openai-chat:mock\nagents: {writer: Old.}\n"
    text += "overrides: {writer: {instructions: Filed., max_tokens: 7}}"
    Path("team.yaml").write_text(text, encoding="utf-8")
    server.says(lambda body: "Done.")
    coterie(
        "run",
        "team.yaml",
        "x",
        "--override",
        "writer.model=openai-chat:gpt-4.1",
        "--override",
        "writer.instructions=New.",
    )
    coterie("rerun", "last", "--override", "writer.settings.temperature=0.5")
    sent = [
        (body["model"], body["messages"][0]["content"], body.get("temperature")) for body in server.requests
    ]
    assert sent == [("gpt-4.1", "New.", None), ("gpt-4.1", "New.", 0.5)]
    assert 7 in server.requests[0].values()

    Path("team.yaml").write_text(text.replace("overrides: {writer", "overrides: {wrtier"), encoding="utf-8")
    with pytest.raises(ConfigError, match=r"team\.yaml:3: .*no agent 'wrtier'"):
        load("team.yaml")
