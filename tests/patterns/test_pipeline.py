"""The pipeline pattern."""

import pytest

from coterie import Agent, ConfigError, Context, Pipeline, run
from coterie.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("every_api")


async def test_each_stage_gets_the_last_output_labelled_beside_the_task():
    model = ScriptedModel("Notes.", "Draft.")
    done = await run(Pipeline(Agent("a"), Agent("b")), "Explain.", model=model)
    assert done.output == "Draft."
    assert [request.messages[0].text for request in model.requests] == [
        "Explain.",
        "The team's task:\nExplain.\n\nYour input:\nNotes.",
    ]


async def test_any_stage_reads_every_earlier_one_by_name_at_any_depth():
    last = Agent("last", prompt="{task} {fact-checker} {words} {inner} {input}")
    inner = Pipeline(Agent("deep", prompt="{fact-checker}!"), name="inner")

    def words(text: str) -> int:
        return len(text.split())

    model = ScriptedModel("two words", "Deep.", "End.")
    await run(Pipeline(Agent("fact-checker"), words, inner, last), "T", model=model)
    assert [request.messages[0].text for request in model.requests[1:]] == [
        "two words!",
        "T two words 2 Deep. Deep.",
    ]


async def test_functions_of_every_kind_are_stages():
    async def double(n: int) -> int:
        return n * 2

    async def team(ctx: Context, n: int) -> dict:
        return {"task": ctx.task, "input": n, "earlier": ctx.values["double"]}

    done = await run(Pipeline(int, double, lambda n: n + 1, team, keep_task=True), "20")
    assert done.output == {"task": "20", "input": 41, "earlier": 40}


async def test_a_later_stage_cannot_be_read():
    with pytest.raises(ConfigError, match=r"\{b\} has no value"):
        await run(Pipeline(Agent("a", prompt="{b}"), Agent("b")), "T", model=ScriptedModel())


@pytest.mark.parametrize(
    ("members", "message"),
    [((), "members: is required"), (("writer",), "Expected an agent"), (([Agent("a")],), "unpack them with")],
)
def test_what_is_no_member_is_refused(members, message):
    with pytest.raises(ConfigError, match=message):
        Pipeline(*members)


async def test_an_agent_that_reads_a_stage_by_name_past_a_function_gets_the_brief():
    model = ScriptedModel(a="word " * 200, brief="Gist.", b="ok")
    await run(Pipeline(Agent("a"), len, Agent("b", prompt="{a} {input}"), brief=20), "Go.", model=model)
    assert model.requests[-1].messages[0].text == "Gist. 999"
