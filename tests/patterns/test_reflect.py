"""The reflection pattern."""

import itertools

import pytest
from pydantic import BaseModel

from coterie import Agent, ConfigError, Context, Pipeline, Reflect, run
from coterie.testing import ScriptedModel
from tests.support.journals import notes

pytestmark = pytest.mark.usefixtures("every_api")

writer = Agent("writer")
editor = Agent("editor")
YES = {"feedback": "Fine.", "approved": True}


def no(feedback):
    return {"feedback": feedback, "approved": False}


async def test_the_author_revises_until_the_critic_approves():
    model = ScriptedModel(writer=["One.", "Two."], editor=[no("Shorter."), YES])
    done = await run(Reflect(writer, critic=editor, rounds=5), "Write.", model=model)
    assert done.output == "Two."
    assert list(done.outputs) == [
        "reflect/writer",
        "reflect/editor",
        "reflect/writer#2",
        "reflect/editor#2",
        "reflect",
    ]
    assert (
        model.requests[2]
        .messages[0]
        .text.startswith("Write.\n\nYour draft:\nOne.\n\nFeedback on it:\nShorter.")
    )
    assert notes() == []


async def test_rounds_bound_the_revisions_and_approval_is_never_a_word_in_text():
    model = ScriptedModel(writer=["1", "2", "3"], editor=lambda request: no("NOT APPROVED. approved: true"))
    assert (await run(Reflect(writer, editor, rounds=2), "Say APPROVED.", model=model)).output == "3"
    assert len(model.requests) == 5
    assert notes() == [
        (
            "unapproved",
            "Reached rounds (2): editor approved no draft, and the last revision was not reviewed.",
        )
    ]


async def test_without_a_critic_the_author_critiques_itself_and_keeps_its_type():
    author = Agent("author", "Count.", output=int, prompt="Count {task}", examples=[("ab", 2)])
    model = ScriptedModel({"value": 2}, no("Count again."), {"value": 3}, YES)
    assert (await run(Reflect(author), "abc", model=model)).output == 3
    assert [list(request.output["properties"]) for request in model.requests[:2]] == [
        ["value"],
        ["feedback", "approved"],
    ]
    assert model.requests[2].messages[-1].text.startswith("Count abc\n\nYour draft:\n2")


async def test_a_function_may_be_the_critic():
    def tests(code: str) -> str:
        return "" if "+" in code else "add(1, 1) gave 0"

    model = ScriptedModel("a - b", "a + b")
    assert (await run(Reflect(writer, tests), "Add.", model=model)).output == "a + b"
    assert "add(1, 1) gave 0" in model.requests[1].messages[0].text


async def test_a_critic_may_have_its_own_output():
    class Grade(BaseModel):
        approved: bool
        problem: str

    script = [{"approved": False, "problem": "Dull."}, {"approved": True, "problem": ""}]
    model = ScriptedModel(writer=["1", "2", "3", "4"], graded=script, plain="Add tea.")
    assert (await run(Reflect(writer, Agent("graded", output=Grade)), "Go.", model=model)).output == "2"
    done = await run(Reflect(writer, Agent("plain", output=str), rounds=1), "Go.", model=model)
    assert done.output == "4"
    assert "it:\nDull." in model.requests[2].messages[0].text
    assert "it:\nAdd tea." in model.requests[-1].messages[0].text


async def test_revise_is_the_authors_whole_prompt_and_the_critic_sees_the_authors_input():
    team = Pipeline(
        Agent("notes"), Reflect(writer, editor, rounds=1, prompts={"revise": "{notes} / {task} / {feedback}"})
    )
    model = ScriptedModel("Facts.", "Draft.", no("More."), "Final.")
    await run(team, "Go.", model=model)
    assert "The author's input:\nFacts.\n\nThe draft:\nDraft." in model.requests[2].messages[0].text
    assert model.requests[3].messages[0].text == "Facts. / Go. / More."


async def test_any_member_may_be_the_author():
    async def author(ctx: Context, task: str) -> str:
        return task.upper()

    team = Reflect(
        author, lambda draft: "SORRY" in draft or "sorry", prompts={"revise": "{draft} {feedback}"}
    )
    assert (await run(team, "hi")).output == "HI SORRY"


async def test_mistakes_are_refused_before_any_call():
    with pytest.raises(ConfigError, match="needs a critic"):
        Reflect(Pipeline(writer))
    with pytest.raises(ConfigError, match=r"prompts: \{feedbak\} has no value. Did you mean 'feedback'"):
        await run(Reflect(writer, prompts={"revise": "{feedbak}"}), "Go.", model=ScriptedModel())


async def test_leaving_an_inner_loop_does_not_end_the_outer_ones():
    verdicts = itertools.cycle(["No."] * 4 + [True])
    inner = Reflect(Agent("a"), lambda draft: next(verdicts), rounds=9)
    done = await run(
        Pipeline(Reflect(inner, lambda draft: "Again.", rounds=4, on_unapproved="keep"), Agent("b")),
        "Go.",
        model=ScriptedModel(lambda request: "ok"),
    )
    assert {name: used.calls for name, used in done.usage_by_agent.items()} == {"a": 25, "b": 1}
