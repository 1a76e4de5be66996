import asyncio
import datetime
import re
import threading
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from coterie import Agent, ConfigError, Context, Finish, run, tool
from coterie.testing import ScriptedModel, call
from tests.support.model_server import Say

pytestmark = pytest.mark.usefixtures("every_api")


class Place(BaseModel):
    city: str


async def results(tools, *calls):
    model = ScriptedModel(a=[list(calls), "Done."], b="From b.")
    assert (await run(Agent("a", tools=tools), "Go.", model=model)).output == "Done."
    return [(result.text, result.error) for result in model.requests[-1].messages[-1].results]


async def schemas(*tools):
    model = ScriptedModel("Done.")
    await run(Agent("a", tools=tools), "Go.", model=model)
    return model.requests[0].tools


async def test_a_schema_comes_from_the_signature_and_the_docstring():
    def search(
        title: "str", schema: Literal["a", "b"] = "a", *, limit: Annotated[int, Field(gt=0)] = 5, **rest
    ) -> list:
        """Search the library.

        Args:
            title: Words of the title.
        """

    [schema] = await schemas(search)
    assert (schema.name, schema.description) == ("search", "Search the library.")
    assert schema.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["title"],
        "properties": {
            "title": {"type": "string", "description": "Words of the title."},
            "schema": {"type": "string", "enum": ["a", "b"], "default": "a"},
            "limit": {"type": "integer", "exclusiveMinimum": 0, "default": 5},
        },
    }


async def test_arguments_arrive_as_their_annotated_types():
    def plan(place: Place, /, day: datetime.date, _note: str = "none"):
        return {"city": place.city, "weekday": day.weekday(), "note": _note}

    done = await results([plan], call("plan", place={"city": "Oslo"}, day="2026-12-25"))
    assert done == [('{"city":"Oslo","weekday":4,"note":"none"}', False)]


async def test_methods_partials_and_flags_make_tools():
    class Shop:
        @tool(name="price", description="What it costs.")
        def lookup(self, item: str) -> str:
            return f"{item}: 3"

    def query(secret: object, text: str) -> str:
        return text.upper()

    tools = [Shop().lookup, partial(query, secret=object())]
    assert [
        (each.name, each.description, [*each.parameters["properties"]]) for each in await schemas(*tools)
    ] == [
        ("price", "What it costs.", ["item"]),
        ("query", "", ["text"]),
    ]
    assert await results(tools, call("price", item="tea"), call("query", text="a")) == [
        ("tea: 3", False),
        ("A", False),
    ]
    assert Shop().lookup("tea") == "tea: 3"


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
    monkeypatch.setattr("coterie._tools.toolbox.DEFAULT_TIMEOUT", 0.02)
    never = threading.Event()

    @tool(timeout=0.01)
    async def slow():
        await asyncio.sleep(600)

    @tool(timeout=0.01)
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


async def test_so_do_a_result_that_is_not_json_and_an_error_in_team_code():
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
    said = [message["content"] for message in server.requests[1]["messages"][-4:]]
    assert all(text.startswith("Error: The arguments for pay are not valid") for text in said)
    assert "amonut" in said[2]
    assert ran == []


async def test_an_agent_is_a_tool_with_a_legal_name():
    helpers = [Agent("b", description="Knows."), Agent("Tax Desk"), Agent("税务"), Agent("法务")]
    listed = await schemas(*helpers)
    assert [each.name for each in listed[:2]] == ["b", "Tax_Desk"]
    assert all(each.name.isascii() for each in listed)
    assert listed[0].description == "Knows."
    assert await results(helpers, call("b", task="Help.")) == [("From b.", False)]


def test_a_parameter_that_a_model_cannot_supply_is_refused():
    def lock(it: asyncio.Lock): ...

    def unknown(it: "Missing"): ...  # noqa: F821

    with pytest.raises(ConfigError, match="lock has a parameter that cannot come from JSON"):
        Agent("a", tools=[lock])
    with pytest.raises(ConfigError, match="Missing, cannot be found"):
        Agent("a", tools=[unknown])


async def test_agents_whose_names_look_alike_are_tools_of_their_own_and_a_true_clash_is_refused():
    names = ["Tax Desk", "tax-desk", "税务", "法务"]
    helpers = [Agent(name, model=ScriptedModel(f"From {name}.")) for name in names]
    ids = [each.name for each in await schemas(*helpers)]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", id) for id in ids)
    answered = await results(helpers, *(call(id, task="Help.") for id in ids))
    assert answered == [(f"From {name}.", False) for name in names]
    with pytest.raises(ConfigError, match="Two tools are both called 'Tax_Desk'"):
        Agent("a", tools=[Agent("Tax Desk"), Agent("Tax_Desk")])


async def test_a_tool_can_end_its_agents_work_with_an_answer_or_ask_for_a_last_one():
    async def settle(ctx: Context) -> Finish:
        return Finish("Settled.")

    async def stop(ctx: Context) -> Finish:
        return Finish(reason="closing time")

    agent = Agent("a", tools=[settle, stop])
    assert (await run(agent, "Go.", model=ScriptedModel(call("settle")))).output == "Settled."
    model = ScriptedModel(call("stop"), "Bye.")
    assert (await run(agent, "Go.", model=model)).output == "Bye."
    assert [request.tools_off for request in model.requests] == [False, True]
