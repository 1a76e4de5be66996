"""Gathers what `pinned.json` holds from whichever Coterie is installed. It writes in the working folder."""

import asyncio

import coterie
from coterie import (
    MCP,
    Agent,
    Budget,
    Context,
    Debate,
    Dispatch,
    Files,
    Graph,
    Human,
    Memory,
    Model,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
    run,
    tool,
)
from coterie._cluster.versions import version_of
from coterie._store import open_store
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie.testing import ScriptedModel
from tests.store.format_1 import more_teams, teams
from tests.store.upgrading import UPGRADED_TEAMS

BROKEN_LIST = '["one", "two"'
ERRORS = [
    "BudgetExceeded",
    "ConfigError",
    "Conflict",
    "ContentFiltered",
    "ContextOverflow",
    "CoterieError",
    "Diverged",
    "ModelError",
    "ModelRefused",
    "OutputError",
    "StepError",
    "StoreError",
    "TeamError",
    "Unfinished",
]


async def requests_by_team():
    """Of teams that between them use every built-in tool and output."""
    found = {}
    for name, team in UPGRADED_TEAMS.items():
        played = teams.model()
        await run(team, teams.TASK, model=played, values={"place": "Fundy"})
        found[name] = played.requests
    more = more_teams.teams()
    for name in ("forward", "agent_tools"):
        played = more_teams.model()
        await run(more[name], more_teams.TASK, model=played)
        found[name] = played.requests
    played = more_teams.model()
    await more_teams.run_comparison("judge", played, None)
    found["comparison"] = played.requests
    return found


async def schemas():
    """Each tool and each output, under the team and the agent that was sent it."""
    tools = {}
    outputs = {}
    for team, requests in (await requests_by_team()).items():
        for request in requests:
            asker = f"{team}/{request.agent}"
            for each in request.tools:
                if each.name not in ("look", "parse", "pay"):  # the teams' own
                    sent = {"description": each.description, "parameters": each.parameters}
                    add_once(tools, f"{asker}/{each.name}", sent)
            if request.output and request.agent != "clerk":
                add_once(outputs, asker, request.output)
    return {"tools": tools, "outputs": outputs}


def add_once(found, key, value):
    if value not in found.setdefault(key, []):
        found[key].append(value)


def raising(name):
    async def fail(ctx: Context, task):
        raise getattr(coterie, name)("It went wrong.")

    return fail


def acting(how):
    async def act(ctx: Context, task):
        await ctx.step(MCP("python mcp_server.py").tool("act"), how=how)

    return act


async def misspell_a_field(ctx: Context, task):
    Agent("a", instuctions="Go.")


async def overspend(ctx: Context, task):
    await ctx.run(Pipeline(Agent("a"), Agent("b")), task, budget="1 call")


async def cancel_a_member(ctx: Context, task):
    async with asyncio.timeout(0.01):
        await ctx.run(idle, task)


async def idle(ctx: Context, task):
    await asyncio.sleep(60)


async def hang(task):
    await asyncio.sleep(60)


def return_an_object(task):
    return object()


def catching(member):
    async def catch(ctx: Context, task):
        await asyncio.gather(ctx.run(member, task), return_exceptions=True)

    return catch


async def stored_kinds(member):
    """The kinds of failure in the stored run, in order. Any question is answered with a no."""
    team = catching(member)
    options = {"model": ScriptedModel(lambda request: "Words."), "store": "kinds.db"}
    done = await run(team, BROKEN_LIST, **options)
    if done.questions:
        await run(team, BROKEN_LIST, id=done.id, answers={done.questions[0].id: "no"}, **options)
    async with open_store("kinds.db") as opened:
        events = await opened.read(done.id)
    return [f"{each.type}: {each.error.kind}" for each in events if getattr(each, "error", None)]


async def error_kinds():
    cases = {f"team code raises {name}": raising(name) for name in ERRORS}
    cases |= {
        "a field is misspelt": misspell_a_field,
        "a pattern cannot read its task": Dispatch(Agent("a"), Agent("b")),
        "a member's budget runs out": overspend,
        "a member is cancelled": cancel_a_member,
        "a step raises": teams.broken,
        "a step times out": tool(hang, timeout=0.01),
        "a step's result is not JSON": return_an_object,
        "a person refuses a step": more_teams.send_out,
        "an MCP tool fails": acting("fail"),
        "an MCP server dies": acting("die"),
    }
    return {case: await stored_kinds(member) for case, member in cases.items()}


def teams_with_fields_set():
    """A field counts towards a version only when it differs from its default."""
    a = Agent("a")
    b = Agent("b")
    c = Agent("c")
    model = Model(
        api="openai-chat",
        name="mock",
        api_key_env="MOCK_KEY",
        max_tokens=100,
        context_window=4000,
        settings={"seed": 1},
        fallback="openai-chat:other",
        retries=1,
        concurrency=2,
        requests_per_minute=30,
        connect_timeout=1,
        idle_timeout=2,
        cache=False,
    )
    server = MCP(
        "python mcp_server.py",
        allow=["add"],
        env=["PATH"],
        timeout=5,
        max_chars=100,
        untrusted=False,
        sensitive=["add"],
        approval=True,
        idempotent=True,
        prefix="shop_",
    )
    agent = Agent(
        "full",
        "Answer.",
        model=model,
        prompt="{input}",
        tools=[server, Files(".", allow=["read_file"], untrusted=False), "state"],
        memory=Memory(scope="mine", k=1, tokens=10, window=2, record=False),
        output=int,
        budget=Budget(dollars=1, tokens=1000, calls=5, seconds=60),
        max_tokens=50,
        on_length="keep",
        max_turns=3,
        settings={"temperature": 0},
    )
    return {
        "Agent": agent,
        "Debate": Debate(a, b, rounds=3, judge=c, by="number"),
        "Dispatch": Dispatch(a, b, name="queue", description="Shares.", capabilities=["jobs"]),
        "Graph": Graph({"one": a, "two": {"member": b, "needs": ["one"]}}),
        "Human": Human("reader", prompt="Well?", output=bool),
        "Parallel": Parallel(a, b, merge=c, quorum=2),
        "Parallel that fails": Parallel(a, b, on_error="fail"),
        "Pipeline": Pipeline(a, b, a, brief=50, budget="9 calls"),
        "Reflect": Reflect(a, critic=b, rounds=3, prompts={"revise": "{draft} {feedback}"}),
        "RoundTable": RoundTable(a, b, rounds=3, window=4, opening="Hello.", summary=c),
        "Supervisor": Supervisor(a, b, lead=c, plan=True),
        "Swarm": Swarm(a, b, handoffs={"a": ["b"]}, max_hops=2, escalate=c),
        "Vote": Vote(a, b, samples=2, by="number", weights=[1, 2], stop="all"),
    }


def cluster_versions():
    named = teams_with_fields_set() | {f"format_1/{name}": team for name, team in teams.TEAMS.items()}
    return {name: version_of(team, DEFAULTS_BY_NUMBER[1]) for name, team in named.items()}
