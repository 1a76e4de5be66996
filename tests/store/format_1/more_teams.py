"""The teams whose runs are in `more.db` and `more.sql.gz`, and the model that played them.

Nothing here may change, not even a comment: the stores hold hashes of this source.
"""

import os
import shutil
import sys
from functools import partial, wraps
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel, Field

from coterie import (
    MCP,
    Agent,
    Context,
    Files,
    Finish,
    Human,
    Memory,
    Parallel,
    Pipeline,
    StepError,
    Supervisor,
    Swarm,
    batch,
    compare,
    tool,
)
from coterie.testing import ScriptedModel, call

TASK = "When is high tide?"
ROWS = [{"question": f"What is {n} and {n}?", "answer": str(2 * n)} for n in range(1, 5)]


def furnish():
    """Put what the teams read in the working folder, and return a PATH on which `python` is this one."""
    Path("handbook/coast").mkdir(parents=True, exist_ok=True)
    Path("handbook/tides.md").write_bytes(b"High tide is at noon.\nLow tide is at six.\n")
    Path("handbook/coast/bay.md").write_bytes(b"The bay has the highest tides.\n")
    shutil.copyfile(Path(__file__).parents[2] / "mcp_server.py", "mcp_server.py")
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


# A server is known by its command as written, so this one names no absolute path.
shop = MCP("python mcp_server.py")
trusted_shop = MCP(
    ["python", "mcp_server.py"], cwd=".", env=["PATH"], allow=["add", "act"], sensitive=False, prefix="shop_"
)


async def mcp_steps(ctx: Context, task) -> list:
    total = await ctx.step(trusted_shop.tool("add"), a=1, b=2)
    try:
        await ctx.step(trusted_shop.tool("act"), how="fail")
    except StepError as error:
        return [total, error.kind, await ctx.run(Agent("adder", tools=[trusted_shop]), task)]
    return []


def reading(files):
    async def file_steps(ctx: Context, task) -> list:
        listed = await ctx.step(files.list)
        text = await ctx.step(files.read, "tides.md")
        return [listed, text, await ctx.step(files.search, "bay")]

    return Pipeline(file_steps, Agent("librarian", tools=[files]))


async def memory_steps(ctx: Context, task) -> list:
    notes = Memory(scope="by-code")
    first = await notes.remember("A note on the tide.", port="Digby")
    await notes.remember_all(["A note on the moon.", ("A note on the sun.", {"hot": True})])
    await notes.learn("port", {"name": "Digby"})
    await notes.learn("wind", "west")
    found = [hit.text for hit in await notes.recall("tide", k=2)]
    forgotten = [await notes.forget(first), await notes.forget("wind")]
    return [found, forgotten, await notes.fact("port"), await notes.facts()]


async def vector_steps(ctx: Context, task) -> list:
    notes = Memory(scope="by-vector", embeddings="openai-chat:axes")
    await notes.remember("A note on the north.")
    await notes.embed_again()
    return [hit.text for hit in await notes.recall("north")]


class Ticket(BaseModel):
    title: str
    id: str = Field(default_factory=lambda: uuid4().hex)


async def conclude(ctx: Context, answer: str) -> Finish:
    """End with this answer."""
    return Finish(answer)


async def give_up(ctx: Context) -> Finish:
    """Stop trying."""
    return Finish(reason="giving up")


def shout(text: str) -> str:
    """Say it loudly."""
    return text.upper()


async def whisper(text: str) -> str:
    """Say it softly."""
    return text.lower()


def repeat(times: int, text: str, *, api_key: str = "", between: str = " ") -> str:
    """Say it several times."""
    return between.join([text] * times)


def signed(name, year):
    def sign(text: str) -> str:
        """Put a name under it."""
        return f"{text} ({name}, {year})"

    return sign


def passed_on(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@passed_on
def reverse(text: str) -> str:
    """Say it backwards."""
    return text[::-1]


@tool(name="publish", approval=True)
def send_out(text: str) -> str:
    """Make it public."""
    return f"Published {text}"


class Press:
    def __init__(self, mark):
        self.mark = mark

    def stamp(self, text: str) -> str:
        """Put a mark on it."""
        return f"{self.mark} {text}"

    def __call__(self, text: str) -> str:
        return f"{text} {self.mark}"


def own_functions(name="Ada", times=2):
    return [
        shout,
        whisper,
        signed(name, 1843),
        partial(repeat, times, api_key="not-a-key", between="-"),
        reverse,
        Press("*").stamp,
        tool(Press("!"), name="press", description="Put a mark after it."),
        send_out,
    ]


def stepping(functions):
    async def own_steps(ctx: Context, task) -> list:
        ports = ["Digby", "Truro"]

        def count() -> int:
            return len(ports)

        results = [await ctx.step(each, task) for each in functions]
        return [*results, await ctx.step(count), await ctx.step(lambda: "nameless")]

    return own_steps


def teams(files=None):
    """A function, since `Files` needs its folder to exist."""
    members = {
        "mcp": Agent("shopper", tools=[shop]),
        "mcp_steps": mcp_steps,
        "files": reading(files or Files("handbook")),
        "memory": Agent("keeper", tools=["memory"], memory=Memory(scope="by-agent")),
        "memory_steps": memory_steps,
        "vector_steps": vector_steps,
        "state": Parallel(Agent("watcher", tools=["state"]), Agent("scribe", tools=["state"])),
        "bus": Parallel(Agent("asker", tools=["bus"]), Agent("answerer", tools=["bus"])),
        "finish": Pipeline(Agent("finisher", tools=[conclude]), Agent("quitter", tools=[give_up])),
        "forward": Supervisor(Agent("long"), lead=Agent("boss"), brief=20),
        "agent_tools": Agent(
            "manager", tools=[Agent("expert", description="Knows tides."), Pipeline(Agent("a"), Agent("b"))]
        ),
        "defaults": Agent("filer", output=Ticket),
        "own_steps": stepping(own_functions()),
        "own_tools": Agent("user", tools=own_functions()),
    }
    return {name: Pipeline(each, Human("reader"), Agent("closer")) for name, each in members.items()}


CHATS = {
    "swarm_chat": Swarm(Agent("triage"), Agent("billing")),
    "memory_chat": Agent("friend", memory=Memory(scope="by-chat")),
}
MESSAGES = ["I am Ada.", "Who am I, Ada?"]
SOLVERS = Pipeline(Agent("first", "Add."), Agent("second", "Check."), Agent("third", "Answer."))

CALLS = {
    "shopper": [call("add", a=1, b=2), call("shop_stock", item="tea")],
    "adder": [call("shop_add", a=3, b=4)],
    "librarian": [
        call("list_files", folder="coast"),
        call("read_file", path="coast/bay.md"),
        call("search_files", words="low tide"),
    ],
    "keeper": [
        call("remember", text="A note on high tide."),
        call("learn", key="tide", value="noon"),
        call("recall", query="tide"),
    ],
    "watcher": [call("wait_for_state", key="log"), call("read_state")],
    "scribe": [
        call("write_state", key="tide", value=12, expect=0),
        call("append_state", key="log", text="Up."),
    ],
    "asker": [
        call("ask_member", to="answerer", question="When?"),
        call("send_message", to="all", text="Ta."),
    ],
    "answerer": [call("read_messages", wait=True), call("reply_to_message", id="m1", text="At noon.")],
    "finisher": [call("conclude", answer="At noon.")],
    "quitter": [call("give_up")],
    "boss": [
        call("delegate", member="long", task="Look."),
        call("fetch", result=1),
        call("forward", result=1),
    ],
    "manager": [call("expert", task="When?"), call("pipeline", task="Why?")],
    "triage": [call("handoff", to="billing", note="Yours.")],
    "user": [
        call(name, text="Tide")
        for name in ("shout", "whisper", "sign", "repeat", "reverse", "stamp", "press", "publish")
    ],
}


def reply(request):
    """It goes by who asks and by how many calls that agent has made, never by a prompt's wording."""
    made = sum(len(message.calls) for message in request.messages)
    if request.tools and made < len(CALLS.get(request.agent, ())):
        return CALLS[request.agent][made]
    if request.agent == "judge":
        return {"reason": "I compared them.", "correct": request.messages[-1].text.endswith("third.")}
    if request.agent == "filer":
        return {"title": "Tides"}
    if request.agent == "first":  # enough for the team to be compared with a vote
        return "sum " * 45
    return "word " * 100 if request.agent == "long" else f"Said {request.agent}."


def model():
    return ScriptedModel(reply)


async def run_batch(id, budget, played, store):
    options = {"task": "question", "concurrency": 1, "model": played, "store": store}
    return await batch(SOLVERS, ROWS, id=id, budget=budget, **options)


async def run_comparison(score, played, store):
    options = {"task": "question", "expect": "answer", "concurrency": 1, "model": played, "store": store}
    return await compare({"solvers": SOLVERS}, ROWS[:3], id=f"by-{score}", score=score, **options)
