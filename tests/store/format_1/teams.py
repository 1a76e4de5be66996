"""The teams whose runs are in the stores of format 1, and the model that played them. Neither may change."""

import asyncio
import json
from pathlib import Path

from pydantic import BaseModel

from coterie import (
    Agent,
    Context,
    ContextOverflow,
    Debate,
    Dispatch,
    Files,
    Graph,
    Human,
    Memory,
    ModelError,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
    tool,
)
from coterie.testing import ScriptedModel, call

TASK = "Tides\nEclipses"
a = Agent(
    "a", role="Sailor", goal="Be right.", backstory="At sea.", description="Sails.", capabilities=["sea"]
)
b, c = Agent("b", "Think of {place}.", examples=[("Why?", "Because.")]), Agent("c")
long = Agent("long")


class Price(BaseModel):
    cents: int


def look(item: str) -> str:
    """Look an item up."""
    return item * 30


@tool(approval=True)
def pay(cents: int) -> str:
    return f"Paid {cents}."


def broken(task) -> str:
    raise ValueError("It is broken.")


async def parse(ctx: Context, text: str) -> Price:
    return Price(cents=text)


async def fussy(ctx: Context, answer: str) -> bool:
    return answer != "Sloppy."


async def by_hand(ctx: Context, task) -> list:
    ctx.state["seen"] = await ctx.map(c, ["x", "y"])
    await asyncio.sleep(0.01)
    ctx.note("Halfway.")
    return [await ctx.step(look, "z"), ctx.state["seen"]]


TEAMS = {
    "pipeline": Pipeline(long, a, b, brief=20),
    "reflect": Pipeline(c, Reflect(b, critic=a, rounds=1)),
    "parallel": Parallel(a, b, broken, merge=c),
    "graph": Graph(
        {
            "one": a,
            "two": {"member": b, "needs": ["one"], "description": "Go on.", "expected_output": "Words."},
        }
    ),
    "dispatch": Dispatch(a, b),
    "supervisor": Supervisor(a, long, brief=20, escalate=c),
    "plan": Supervisor(a, b, broken, lead=Agent("planner"), plan=True),
    "swarm": Swarm(Agent("ping"), Agent("pong")),
    "round_table": RoundTable(a, b, rounds=1, opening="Welcome.", moderator=Agent("host"), summary=c),
    "debate": Debate(a, b, rounds=1, judge=c),
    "sides": Debate(a, b, rounds=1, sides=["for", "against"], judge=c, pick=True),
    "vote": Vote(a, b, a, on="proposals"),
    "function": by_hand,
    "agent": Agent(
        "clerk",
        tools=[
            tool(look, max_chars=20),
            "state",
            "bus",
            "memory",
            Files(Path(__file__).parent),
        ],
        output=Price,
        checks=[Agent("auditor")],
        memory=Memory(scope="{place}"),
    ),
    "guards": Agent("sloppy", tools=[parse, look], must_call=["look"], checks=[fussy]),
    "compaction": Agent("crowded", tools=[look]),
    "approval": Agent("payer", tools=[pay]),
    "critic": Reflect(a, critic=Human("editor")),
}
TEAMS = {name: Pipeline(team, Agent("closer"), Human("reader")) for name, team in TEAMS.items()}

TEAM_FILE = """\
model: openai-chat:mock
agents: {writer: Write., editor: Judge.}
team:
  pipeline: [{reflect: {author: writer, critic: editor}}, {human: reader}, writer]
"""


def reply(request):
    """It goes by who asks and by the form of answer, never by a prompt's wording."""
    turn, tools = len(request.messages) // 2, [each.name for each in request.tools]
    fields = (request.output or {}).get("properties", {})
    if request.tools_off:
        return "Enough."
    if "delegate" in tools:
        return call("delegate", member="long" if turn else "a", task="Look.")
    if "handoff" in tools:
        return call("handoff", to="pong" if request.agent == "ping" else "ping")
    if request.agent == "planner" and fields:
        first = {"id": "one", "member": "a", "task": "Look.", "needs": []}
        failing = {"id": "two", "member": "broken", "task": "Try.", "needs": ["one"]}
        second = {"id": "three", "member": "b", "task": "Try.", "needs": ["one"]}
        return {"value": [second] if "It is broken" in request.messages[0].text else [first, failing]}
    if request.agent == "clerk":
        calls = [call("look", item="tea"), call("look"), call("fly"), call("write_state", key="k", value=1)]
        calls += call("send_message", to="all", text="Hi."), call("learn", key="drink", value="tea")
        return [calls, '{"cents": "many"}', {"cents": 3}][turn]
    if request.agent == "sloppy":
        return [call("parse", text="many"), "Looked.", call("look", item="tea"), "Sloppy.", "Neat."][turn]
    if request.agent == "c" and request.messages[-1].text.endswith("\ny"):
        return ""
    if request.agent == "crowded" and len(request.messages[0].parts) == 1:
        return ContextOverflow("Too long.") if turn else call("look", item="tea")
    if request.agent == "payer" and not turn:
        return call("pay", cents=3)
    if "approved" in fields:
        return {"feedback": "More salt.", "approved": request.agent == "auditor"}
    if "value" in fields:
        return json.dumps({"value": fields["value"]["enum"][0]})
    return "word " * 100 if request.agent == "long" else f"Said {request.agent} \N{WATER WAVE}."


def model(*, failing=False):
    return ScriptedModel(reply, **{"closer": ModelError("It is down.")} if failing else {})
