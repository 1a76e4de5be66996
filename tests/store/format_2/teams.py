"""The teams whose runs are in the stores of format 2, with their files and their models. None may change.

A tool that acts prints what it does, so that a test can tell whether it was called again.
"""

import json
from base64 import b64decode
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from coterie import (
    Agent,
    Citation,
    Context,
    Files,
    Human,
    Memory,
    ModelError,
    Pipeline,
    Workspace,
    tool,
)
from coterie.providers import Provider
from coterie.testing import ScriptedModel, call
from tests.store.format_1.teams import TEAMS as FORMAT_1_TEAMS
from tests.store.format_1.teams import reply as format_1_reply
from tests.support.model_server import Raw, Server

PATTERNS = ("graph", "supervisor", "swarm", "debate", "vote")
# This is a PNG of one pixel.
PICTURE = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
TICKETS = [{"text": f"Ticket {number}"} for number in range(3)]
CASES = [{"question": "Order 1?", "answer": "Mailed."}, {"question": "Order 2?", "answer": "Lost."}]
COMPARISON = {"task": "question", "expect": "answer", "score": "exact", "baselines": False, "id": "trial"}
# One request holds 64 texts, so these take two.
NOTES = [f"note {number}" for number in range(70)]

TEAM_FILE = """\
model: openai-chat:mock
agents: {writer: Write.}
team:
  pipeline: [writer, {human: reader}, writer]
"""
FILES = {
    "handbook/leave.md": b"# Leave\n\nStaff get 25 days\nof holiday a year.\n",
    "shop/tax.py": b"RATE = 0.19\n",
    "shop/logo.png": PICTURE,
    # A workspace of more than 32 files is listed in several blobs.
    **{f"shop/stock/{number}.txt": b"%d" % number for number in range(40)},
    "sorter.yaml": b"model: openai-chat:mock\nagents: {sorter: Sort.}\nteam: sorter\n",
    "mail.csv": b"text\nMy card was declined.\nWhere is my parcel?\n",
}
BATCH_COMMAND = ["batch", "sorter.yaml", "mail.csv", "--task", "text", "--out", "sorted.csv"]


def furnish():
    """Write the teams' files into the working folder."""
    for name, content in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


class Answer(BaseModel):
    sources: list[Citation]
    text: str


class Invoice(BaseModel):
    due: date
    total: Decimal


@tool(approval=True, price=0.25)
def refund(dollars: int) -> str:
    """Refund an order."""
    print("refund", dollars)
    return f"Refunded {dollars}."


def mail(text: str) -> str:
    """Send a mail."""
    print("mail", text)
    return "Sent."


def fetch_invoice() -> tuple:
    print("fetch_invoice")
    return Invoice(due=date(2027, 1, 31), total=Decimal("12.50")), {1, 2}, b"\0a"


async def typed(ctx: Context, task: str) -> str:
    invoice, numbers, data = await ctx.step(fetch_invoice)
    await ctx.ask("Go on?")
    return f"{invoice.due:%d.%m.%Y} {invoice.total * 2} {sorted(numbers | {3})} {data.hex()}"


def risk_of(area):
    """Return a text that is long enough to be a blob, and that JSON has to escape."""
    return f'The "{area}" risk \N{WATER WAVE}:\n' + "it may grow, " * 12 + "or not."


async def survey(ctx: Context, task: str) -> list:
    for area in ("cost", "law", "staff"):
        risk = await ctx.run(Agent("scout"), area)
        ctx.state.update("risks", lambda risks, risk=risk: [*risks, risk], default=[])
    await ctx.run(Agent("scribe", tools=["state"]), {"risks": ctx.state["risks"]})
    await ctx.ask("Go on?")
    return [ctx.state["risks"], ctx.state["log"]]


async def basket(ctx: Context, item: str) -> list:
    items = [*(ctx.carried or []), item]
    ctx.carry(items)
    return items


def make_teams():
    """Return each team by the first word of its runs' ids. The working folder must have been furnished."""
    workspace = Workspace("shop", allow=["read_file", "write_file", "edit_file"])
    renamed_refund = tool(refund, name="pay_back", was="refund")
    return {name: FORMAT_1_TEAMS[name] for name in PATTERNS} | {
        "refund": Agent("support", tools=[refund]),
        "changed": Pipeline(
            Agent("support", "Be warm.", tools=[renamed_refund]), Human("reader"), Agent("c")
        ),
        "essay": Pipeline(Agent("researcher"), Agent("writer")),
        "edited": Pipeline(Agent("researcher"), Agent("writer", "Be brief.")),
        "mail": Agent("mailer", tools=[mail]),
        "typed": typed,
        "survey": survey,
        "cited": Agent("librarian", tools=[Files("handbook")], output=Answer),
        "picture": Pipeline(Agent("a"), Human("reader"), Agent("viewer")),
        "workspace": Pipeline(
            Agent("coder", tools=[workspace]), Human("reader"), Agent("reviewer", tools=[workspace])
        ),
    }


BEFORE_THE_CHANGE = Pipeline(Agent("support", tools=[refund]), Human("reader"))
ASSISTANT = Agent("assistant", memory=Memory(window=4))
ARMS = [Agent("mailer", tools=[mail]), Agent("mailer_too", "Be quick.", tools=[mail])]


def reply(request):
    """It goes by who asks and by what it is shown, never by a built-in prompt's wording."""
    last = request.messages[-1]
    results = [result.text for result in last.results]
    turn = len(request.messages) // 2
    match request.agent:
        case "support":
            return results[0] if results else call("refund", dollars=30)
        case "mailer" | "mailer_too":
            return "Mailed." if results else call("mail", text=last.text)
        case "scout":
            return risk_of(last.text)
        case "scribe":
            return [
                call("append_state", key="log", text="one"),
                call("append_state", key="log", text="two"),
                "Logged.",
            ][turn]
        case "librarian":
            invented = {"sources": [{"file": "leave.md", "quote": "30 days"}], "text": "30."}
            cited = {"sources": [{"file": "leave.md", "quote": "25 days of holiday"}], "text": "25."}
            return [call("search_files", words="holidays"), invented, cited][turn]
        case "viewer":
            return " ".join(f"{file.name} {file.data == PICTURE}" for file in last.attachments)
        case "coder":
            edit = call("edit_file", path="tax.py", old="0.19", new="0.21")
            return [edit, call("write_file", path="NEWS.md", text="The tax is up.\n"), "Raised."][turn]
        case "reviewer":
            return results[0].strip() if results else call("read_file", path="tax.py")
        case "compact":
            return "Ada has a dog."
    return format_1_reply(request)


class PricedModel(ScriptedModel):
    """A model that costs a dollar for 1,000 tokens of input, and nothing for output."""

    name = "priced"
    price = {"input": 1000.0, "output": 0.0}  # noqa: RUF012


class GreedyModel(Provider):
    """A model that bills 5,000 tokens of input for any request."""

    name = "greedy"
    price = {"input": 1.0, "output": 0.0}  # noqa: RUF012

    async def complete(self, request, on_text):
        answer, usage = await ScriptedModel("Hi.").complete(request, on_text)
        return answer, replace(usage, input_tokens=5000)


def model(**by_agent):
    return PricedModel(reply, **by_agent)


def failing_model():
    return model(writer=ModelError("It is down."))


class EmbeddingServer(Server):
    """It embeds a text as its counts of three letters."""

    route = "/v1/embeddings"

    def _reject(self, body, headers):
        return None

    def embed(self, body):
        rows = [{"embedding": [text.count(letter) for letter in "nea"]} for text in body["input"]]
        return Raw(json.dumps({"data": rows, "usage": {"prompt_tokens": len(rows)}}))
