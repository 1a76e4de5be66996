"""How a toolbox names tools, runs a reply's calls, and tells the model what came of them."""

import asyncio
import re
import threading

import pytest

from coterie import Agent, ConfigError, Context, Finish, run, tool
from coterie.testing import ScriptedModel, call
from tests.support.journals import notes, recorded
from tests.support.model_server import Say
from tests.tools.calling import results, schemas

pytestmark = pytest.mark.usefixtures("every_api")


async def test_the_calls_of_one_reply_run_at_once():
    barrier = threading.Barrier(41)

    def meet(n: int) -> int:
        barrier.wait(30)
        return n

    async def join() -> str:
        await asyncio.to_thread(barrier.wait, 30)
        return "joined"

    done = await results([meet, join], *(call("meet", n=n) for n in range(40)), call("join"))
    assert done == [*((str(n), False) for n in range(40)), ("joined", False)]


async def test_each_call_has_a_timeout(monkeypatch):
    monkeypatch.setattr("coterie._tools.invocation.DEFAULT_TIMEOUT", 0.02)
    never = threading.Event()

    @tool(timeout=0.01)
    async def slow():
        await asyncio.sleep(600)

    @tool(timeout=0.01, team=True)
    async def slow_team(ctx: Context):
        await asyncio.sleep(600)

    def hangs():
        never.wait()

    done = await results([slow, slow_team, hangs], call("slow"), call("slow_team"), call("hangs"))
    never.set()
    assert done == [(f"TimeoutError: no result within {limit} s", True) for limit in (0.01, 0.01, 0.02)]


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(2), StopIteration(), asyncio.CancelledError()])
async def test_whatever_a_tool_raises_goes_back_to_the_model(error):
    def broken():
        raise error

    [(text, failed)] = await results([broken], call("broken"))
    assert failed
    assert text.startswith(type(error).__name__)


async def test_a_result_that_is_not_json_and_an_error_in_team_code_go_back_to_the_model():
    @tool(team=True)
    async def delegate(ctx: Context):
        raise LookupError("nobody")

    done = await results([delegate, tool(lambda: object(), name="odd")], call("delegate"), call("odd"))
    assert done[0] == ("LookupError: nobody", True)
    assert "cannot be recorded as JSON" in done[1][0]


async def test_bad_arguments_go_back_to_the_model_and_nothing_runs(server):
    ran = []

    def pay(amount: int = 1):
        ran.append(amount)

    calls = [("pay", '{"amount": '), ("pay", {"amount": "lots"}), ("pay", {"amonut": 2}), ("pay", "[2]")]
    await run(Agent("a", tools=[pay]), "Go.", model=server.says(Say(calls=calls), "Sorry.").model())
    errors = [message["content"] for message in server.requests[1]["messages"][-4:]]
    assert all(text.startswith("Error: The arguments for pay are not valid") for text in errors)
    assert "amonut" in errors[2]
    assert ran == []


async def test_an_agent_is_a_tool_with_a_legal_name():
    agents = [Agent("b", description="Knows."), Agent("Tax Desk"), Agent("税务"), Agent("法务")]
    listed = await schemas(*agents)
    assert [schema.name for schema in listed[:2]] == ["b", "Tax_Desk"]
    assert all(schema.name.isascii() for schema in listed)
    assert listed[0].description == "Knows."
    assert await results(agents, call("b", task="Help.")) == [("From b.", False)]


async def test_agents_whose_names_look_alike_are_tools_of_their_own_and_a_true_clash_is_refused():
    names = ["Tax Desk", "tax-desk", "税务", "法务"]
    agents = [Agent(name, model=ScriptedModel(f"From {name}.")) for name in names]
    ids = [schema.name for schema in await schemas(*agents)]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", id) for id in ids)
    answered = await results(agents, *(call(id, task="Help.") for id in ids))
    assert answered == [(f"From {name}.", False) for name in names]
    with pytest.raises(ConfigError, match="Two tools are both called 'Tax_Desk'"):
        Agent("a", tools=[Agent("Tax Desk"), Agent("Tax_Desk")])


async def test_a_tool_can_end_its_agents_work_with_an_answer_or_ask_for_a_last_one():
    @tool(team=True)
    async def settle(ctx: Context) -> Finish:
        return Finish("Settled.")

    @tool(team=True)
    async def stop(ctx: Context) -> Finish:
        return Finish(reason="closing time")

    agent = Agent("a", tools=[settle, stop])
    assert (await run(agent, "Go.", model=ScriptedModel(call("settle")))).output == "Settled."
    model = ScriptedModel(call("stop"), "Bye.")
    assert (await run(agent, "Go.", model=model)).output == "Bye."
    assert [request.tools_off for request in model.requests] == [False, True]


@pytest.mark.parametrize(("flags", "limit"), [({}, 50_000), ({"max_chars": 10}, 10)])
@pytest.mark.parametrize("fails", [False, True])
async def test_a_huge_result_is_cut_visibly_and_kept_whole(flags, limit, fails):
    def dump() -> str:
        if fails:
            raise ValueError("x" * 999_000)
        return "x" * 999_000

    model = ScriptedModel(call("dump"), "Done.")
    await run(Agent("a", tools=[tool(dump, **flags)]), "x", model=model)
    shown, _, mark = model.requests[1].messages[-1].results[0].text.partition("\n")
    assert len(shown) == limit
    assert mark.startswith(f"[Cut: these are only the first {limit:,} of 999,0")
    assert notes()[0][0] == "cut"
    [step] = recorded("last", "step_ended")
    assert len(step.error.message if fails else step.result) == 999_000
