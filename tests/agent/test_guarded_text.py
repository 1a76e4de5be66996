"""Input checks, and what a stream is shown of text that may be refused."""

from contextlib import suppress

import pytest

from coterie import Agent, CoterieError, Human, InputRefused, Pipeline, Reflect, run, stream
from coterie.testing import ScriptedModel, call, cut


def no_account_number(text: str):
    if "12345678" in text:
        return "It holds an account number."
    return None


async def streamed(team, model, **options):
    """Return the text events of a run, with None where text is taken back."""
    pieces = []
    with suppress(CoterieError):
        async for event in stream(team, "Go.", model=model, **options):
            if event.type == "text":
                pieces.append(event.text)
            elif event.type == "abandoned":
                pieces.append(None)
    return pieces


async def test_a_refused_input_reaches_no_model():
    model = ScriptedModel("Hello.")
    agent = Agent("clerk", input_checks=[no_account_number])
    with pytest.raises(InputRefused, match="clerk: Its input was refused: It holds an account") as raised:
        await run(agent, "Mine is 12345678.", model=model)
    assert raised.value.reason == "It holds an account number."
    assert model.requests == []
    assert (await run(agent, "Hi.", model=model)).output == "Hello."


async def test_an_agent_judges_the_input_as_a_request_and_its_verdict_is_not_streamed():
    agent = Agent("clerk", input_checks=Agent("guard", "Allow only questions about orders."))
    model = ScriptedModel(guard={"feedback": "", "approved": True}, clerk="Hello.")
    assert await streamed(agent, model) == ["Hello."]
    assert model.requests[0].messages[0].text.startswith("The request:\nGo.\n\nJudge the request")
    with pytest.raises(InputRefused, match="Off topic"):
        await run(agent, "Go.", model=ScriptedModel(guard={"feedback": "Off topic.", "approved": False}))


async def test_an_agent_that_is_a_tool_refuses_the_model_that_called_it():
    clerk = Agent("clerk", input_checks=[no_account_number])
    model = ScriptedModel(lead=[call("clerk", task="12345678"), "I may not."])
    result = await run(Agent("lead", tools=[clerk]), "Go.", model=model)
    assert "account number" in model.requests[-1].messages[-1].results[0].text
    assert [warning.kind for warning in result.warnings] == ["member_failed"]


async def test_a_refused_turn_stays_out_of_the_chat():
    agent = Agent("clerk", input_checks=[no_account_number])
    with pytest.raises(InputRefused):
        await run(agent, "12345678", chat="c", model=ScriptedModel())
    result = await run(agent, "Hi.", chat="c", model=ScriptedModel("Hello."))
    assert [message.text for message in result.history] == ["Hi.", "Hello."]


async def test_an_agent_with_checks_streams_only_what_has_passed():
    def lookup():
        return "12345678"

    team = Pipeline(Agent("a", tools=[lookup], checks=[no_account_number]), Agent("b"))
    model = ScriptedModel(
        a=[["Is it 12345678?", call("lookup")], "It is 12345678.", "I cannot say."], b="Bye."
    )
    assert await streamed(team, model) == ["I cannot say.", "Bye."]


async def test_nothing_within_it_streams_the_refused_text_either():
    agent = Agent("a", tools=[Agent("helper")], checks=[Agent("judge")])
    verdicts = [{"feedback": "Remove 12345678.", "approved": False}, {"feedback": "", "approved": True}]
    model = ScriptedModel(a=[call("helper", task="x"), "12345678", "No."], helper="12345678", judge=verdicts)
    assert await streamed(agent, model) == ["No."]


async def test_text_that_a_person_passes_later_is_streamed_then_and_only_then():
    team = Pipeline(Agent("a", checks=[Human("boss")]), Human("editor"))
    model = ScriptedModel("Draft.")
    assert await streamed(team, model, id="r") == []
    for answer, expected in (("yes", ["Draft."]), ("Final.", [])):
        [question] = (await run(team, "Go.", id="r", model=model)).questions
        assert await streamed(team, model, id="r", answers={question.id: answer}) == expected


@pytest.mark.parametrize(
    ("agent", "replies", "expected"),
    [
        (Agent("a", output=int), ["Soon.", "7"], ["Soon.", None, "7"]),
        (Agent("a", output=int, max_attempts=1), ["Soon."], ["Soon.", None]),
        (Agent("a"), [cut("Half a")], ["Half a", None]),
        (Agent("a", on_length="keep"), [cut("Half a")], ["Half a"]),
    ],
)
async def test_any_other_text_that_is_taken_back_is_followed_by_abandoned(agent, replies, expected):
    assert await streamed(agent, ScriptedModel(*replies)) == expected


async def test_a_typed_answer_is_streamed_without_the_text_around_it_that_no_check_saw():
    agent = Agent("a", output=dict[str, str], checks=[lambda answer: no_account_number(str(answer))])
    assert "12345678" not in "".join(await streamed(agent, ScriptedModel('For 12345678: {"a": "fine"}')))


async def test_the_error_of_an_agent_with_checks_does_not_quote_what_they_refused():
    with pytest.raises(CoterieError, match="It holds an account number") as raised:
        await run(
            Agent("a", checks=[no_account_number], max_attempts=1), "Go.", model=ScriptedModel("12345678")
        )
    assert "12345678" not in str(raised.value)


async def test_a_draft_that_a_critic_sends_back_is_taken_back():
    team = Reflect(Agent("a"), no_account_number)
    assert await streamed(team, ScriptedModel("12345678", "No.")) == ["12345678", None, "No."]
