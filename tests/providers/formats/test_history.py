"""Whatever a conversation has been through, the next request is one that the vendor accepts."""

import asyncio
import json

import pytest

from coterie import Agent, Context, run
from tests.providers.samples import TWO_CALLS, add, error_response
from tests.support.journals import recorded
from tests.support.model_server import Say
from tests.support.vendors import Chat, Messages, Responses


async def test_reasoning_survives_a_pause_a_correction_and_the_last_turn(vendor):
    agent = Agent("a", tools=[add], output=int, max_turns=3)
    vendor.says(TWO_CALLS, Say("six", thinking="Hm."), TWO_CALLS, Say('{"value": 6}', thinking="So."))
    await run(agent, "Add.", model=vendor.model(), budget="1 call", id="r")
    assert (await run(agent, "Add.", budget="9 calls", id="r")).output == 6
    assert vendor.requests[3]["tool_choice"] in ("none", {"type": "none"})


@pytest.mark.parametrize("second", [Chat, Responses, Messages])
async def test_one_models_reasoning_never_reaches_another(vendor, second):
    with second() as other:
        vendor.says(TWO_CALLS, error_response(402, message="No credit."), Say("Six.", thinking="So."))
        other.says(TWO_CALLS)
        done = await run(Agent("a", tools=[add]), "Add.", model=vendor.model(fallback=other.model()))
    assert (done.output, other.rejections) == ("Six.", [])
    assert not {"signature", "encrypted_content"} & set(json.dumps(other.requests).split('"'))
    assert [event.model for event in recorded("last", "reply")][1].endswith(other.name)


async def test_another_agents_thinking_is_left_out_of_a_history_that_it_is_not_bound_to(vendor):
    vendor.says(TWO_CALLS, "Six.", "Yes.")
    await run(Agent("a", "First.", tools=[add]), "Add.", model=vendor.model())
    history = recorded("last", "reply")[1].request.messages
    assert (
        await run(Agent("b", "Second.", tools=[add]), "Sure?", model=vendor.model(), history=history)
    ).output == "Yes."


async def test_a_history_that_was_cut_within_a_tool_exchange_is_made_legal(vendor):
    vendor.says(TWO_CALLS, lambda body: "ok")
    agent = Agent("a", tools=[add])
    await run(agent, "Add.", model=vendor.model())
    asked, called, answered = recorded("last", "reply")[1].request.messages
    for history in (
        [asked, called],
        [answered],
        [called, answered],
        [called, {"role": "assistant", "content": "So."}],
    ):
        assert (await run(agent, "Next.", model=vendor.model(), history=history)).output == "ok"
    assert "interrupted" in json.dumps(vendor.requests[2])


async def test_cancelling_during_a_tool_leaves_the_next_message_legal(vendor):
    began = asyncio.Event()

    async def slow():
        began.set()
        await asyncio.sleep(600)

    agent = Agent("a", tools=[slow])
    model = vendor.says(Say(calls=[("slow", {})]), "Fresh.").model()
    running = asyncio.create_task(run(agent, "One.", model=model, chat="c"))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (await run(agent, "Two.", chat="c")).output == "Fresh."


async def test_three_speakers_in_one_history_keep_the_roles_in_order(vendor, server):
    async def table(ctx: Context, task):
        transcript = []
        for name in "abcabc":
            history = [
                {"role": "assistant" if who == name else "user", "content": f"{who}: {text}"}
                for who, text in transcript
            ]
            transcript.append((name, await ctx.run(Agent(name), task, history=history)))
        return len(transcript)

    for mock in (vendor, server):
        assert (await run(table, "Talk.", model=mock.says(lambda body: "Yes.").model())).output == 6
    assert server.rejections == []
