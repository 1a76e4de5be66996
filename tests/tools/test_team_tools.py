from functools import partial
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Pipeline, load, run, tool
from coterie.testing import ScriptedModel, call

TOOLS = """
from coterie import Context, tool

async def where(ctx: Context) -> str:
    return ctx.path

marked = tool(where, team=True)

def plain() -> str: ...
"""


async def annotated(context: Context, dollars: int): ...


async def named(ctx, dollars: int): ...


def blocking(ctx, dollars: int): ...


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        (annotated, "annotated"),
        (named, "named"),
        (blocking, "blocking"),
        (tool(annotated, approval=True), "annotated"),
        (tool(blocking, team=True), "blocking"),
        (partial(named, dollars=3), "named"),
    ],
)
def test_a_tool_that_takes_a_context_is_refused_when_the_agent_is_built(entry, name):
    with pytest.raises(ConfigError, match=rf"tool {name} takes a Context.*ToolContext.*tool\(team=True\)"):
        Agent("clerk", tools=[entry])


async def test_a_tool_that_team_code_hands_to_an_agent_is_refused_before_any_call():
    async def team(ctx: Context, task):
        return await ctx.run(Agent("clerk"), task, tools=[annotated])

    model = ScriptedModel("Done.")
    with pytest.raises(ConfigError, match="ToolContext"):
        await run(team, "Pay.", model=model)
    assert not model.requests


def test_the_flag_is_refused_on_a_function_without_a_context():
    with pytest.raises(ConfigError, match="tool lambda has team=True"):
        Agent("clerk", tools=[tool(lambda dollars: None, team=True)])


async def test_agents_and_patterns_need_no_flag():
    model = ScriptedModel("Done.")
    await run(Agent("lead", tools=[Agent("a"), Pipeline(Agent("b"))]), "Go.", model=model)
    assert [each.name for each in model.requests[0].tools] == ["a", "pipeline"]


def write_team(entry):
    Path("shop_tools.py").write_text(TOOLS, encoding="utf-8")
    Path("team.yaml").write_text(f"agents:\n  clerk:\n    tools:\n      - {entry}", encoding="utf-8")


@pytest.mark.parametrize("entry", ["team: shop_tools.py:where", "shop_tools.py:marked"])
async def test_a_team_file_gives_the_flag_itself_or_finds_it_in_python(entry, coterie):
    write_team(entry)
    model = ScriptedModel(call("where"), "Done.")
    await run(load("team.yaml"), "Go.", model=model)
    assert model.requests[-1].messages[-1].parts[0].text == "clerk/where"
    assert coterie("check", "team.yaml").returncode == 0


@pytest.mark.parametrize(
    ("entry", "problem"), [("shop_tools.py:where", "ToolContext"), ("team: shop_tools.py:plain", "team=True")]
)
def test_a_team_file_with_the_wrong_flag_is_refused_with_its_line(entry, problem):
    write_team(entry)
    with pytest.raises(ConfigError, match=rf"team\.yaml:\d.*{problem}"):
        load("team.yaml")
