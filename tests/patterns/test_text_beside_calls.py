"""What an agent writes beside the call that ends its work does not vanish."""

import pytest

from coterie import Agent, Context, Finish, Supervisor, Swarm, replay, run, tool
from tests.support.model_server import Say, prompt

APPROVED = "Refund approved, ref R-17."
billing, shipping = Agent("billing"), Agent("shipping")


def handing(to, text=APPROVED):
    return Say(text, calls=[("handoff", {"to": to})])


async def test_text_beside_a_handoff_reaches_the_next_agent_and_the_user(server):
    server.says(handing("shipping"), "A label is on its way.")
    done = await run(Swarm(billing, shipping), "Take it back.", model=server.model())
    assert f"billing told the user: {APPROVED}" in prompt(server.requests[1])
    assert (done.output, done.warnings) == (f"{APPROVED}\n\nA label is on its way.", [])
    assert (await replay(Swarm(billing, shipping), done.id)).output == done.output


async def test_text_that_the_answer_repeats_is_given_once(server):
    server.says(handing("shipping"), f"{APPROVED} A label is on its way.")
    done = await run(Swarm(billing, shipping), "Take it back.", model=server.model())
    assert done.output.count(APPROVED) == 1


async def test_it_reaches_whoever_takes_over_after_the_last_hop(server):
    server.says(handing("shipping"), handing("billing", "Label sent."), "Sorry.")
    team = Swarm(billing, shipping, max_hops=1, escalate=Agent("manager"))
    done = await run(team, "Take it back.", model=server.model())
    assert "shipping told the user: Label sent." in prompt(server.requests[2])
    assert done.output == f"{APPROVED}\n\nLabel sent.\n\nSorry."


async def test_a_typed_answer_keeps_its_type_and_a_warning_has_the_text(server):
    server.says(handing("shipping"), "3")
    done = await run(Swarm(billing, Agent("shipping", output=int)), "Take it back.", model=server.model())
    assert done.output == 3
    assert [APPROVED in warning.text for warning in done.warnings] == [True]


@pytest.mark.parametrize(("beside", "output"), [("Untested.", "Untested.\n\nThe code."), ("", "The code.")])
async def test_text_beside_forward_goes_before_the_result(server, beside, output):
    delegating = Say("I will ask.", calls=[("delegate", {"member": "billing", "task": "Write it."})])
    server.says(delegating, "The code.", Say(beside, calls=[("forward", {"result": 1})]))
    done = await run(Supervisor(billing), "Go.", model=server.model())
    assert (done.output, done.warnings) == (output, [])


async def test_a_tools_own_output_is_left_as_it_is_and_a_warning_has_the_text(server):
    @tool(team=True)
    async def close(ctx: Context) -> Finish:
        return Finish("closed")

    server.says(Say(APPROVED, calls=[("close", {})]))
    done = await run(Agent("clerk", tools=[close]), "Go.", model=server.model())
    assert done.output == "closed"
    assert [APPROVED in warning.text for warning in done.warnings] == [True]


@pytest.mark.parametrize(("text", "is_kept"), [(APPROVED, True), ("Card 4111 1111.", False)])
async def test_text_beside_a_handoff_must_pass_its_writers_checks(text, is_kept, server):
    checked = Agent("billing", checks=[lambda answer: "4111" not in answer])
    server.says(handing("shipping", text), "Done.")
    done = await run(Swarm(checked, shipping), "Take it back.", model=server.model())
    assert (text in done.output, text in prompt(server.requests[1])) == (is_kept, is_kept)
    assert len(done.warnings) == (not is_kept)
    assert "4111" not in str(done.warnings)
