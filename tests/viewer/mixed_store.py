"""A store with a run of each kind that the viewer shows."""

import asyncio
from contextlib import suppress
from pathlib import Path

from coterie import (
    Agent,
    Attachment,
    Citation,
    CoterieError,
    Model,
    Parallel,
    Pipeline,
    Runner,
    Workspace,
    batch,
    compare,
    tool,
)
from coterie.testing import ScriptedModel, call
from tests.support.documents import pdf, photo
from tests.support.model_server import Server, prompt
from tests.support.workspaces import project

PREAMBLE = "Read the ticket below with care, and answer it as our handbook says that one should. " * 5
ARABIC = "أين طلبي؟ لقد دفعت 25 دولارًا."
PAGES = (
    "./",
    "./?q=ticket&status=done",
    "run?id=failing",
    "run?id=edited",
    "run?id=refund",
    "run?id=cited",
    "run?id=coder",
    "call?id=original&at=4",
    "inbox",
    "batches",
    "batch?id=tickets",
    "batch?id=quiz",
    "chats",
    "chat?name=help&owner=ada",
    "spend",
    "run?id=gone",
)


@tool(approval=True)
def refund(order: str, dollars: float) -> str:
    return f"Refunded {dollars} on {order}."


CLERK = Agent("clerk", tools=[refund])


def clerk_model():
    return ScriptedModel(
        lambda request: (
            request.messages[-1].results[0].text
            if request.messages[-1].results
            else call("refund", order="A-17", dollars=250)
        )
    )


def priced(server, name, dollars=3):
    return Model(name=name, base_url=server.url, price={"input": dollars, "output": 5 * dollars})


def fill(store=None, tickets=6):
    with Server() as server:
        server.says(lambda body: f"Dear customer, about {prompt(body)[-30:]}")
        asyncio.run(_fill(store, server, tickets))


async def _fill(store, server, tickets):
    large = priced(server, "large")
    small = priced(server, "small", 0.5)
    async with Runner(store=store) as runner:
        await runner.set_budget("acme", "$0.50", per="day")
        await runner.set_budget("globex", "4 calls")
        labels = {"owner": "ada", "account": "acme", "tags": {"plan": "pro"}}

        def desk(word):
            writer = Agent("writer", f"{PREAMBLE}Be {word}.", model=large, budget="5 calls")
            return Pipeline(Agent("reader", model=small), writer)

        await runner.run(desk("brief"), "Where is my parcel?", id="original", **labels)
        await runner.run(desk("thorough"), "Where is my parcel?", id="edited", reuse="original", **labels)
        await runner.run(desk("brief"), ARABIC, id="arabic", account="globex")
        await runner.run(desk("brief"), "Too dear.", id="poor", budget="1 call")
        await runner.run(CLERK, "Refund order A-17.", id="refund", model=clerk_model(), **labels)

        members = [Agent(f"reviewer_of_the_{part}", output=int) for part in ("style", "security", "speed")]
        model = ScriptedModel(lambda request: "3" if request.agent.endswith("speed") else "It is fine.")
        with suppress(CoterieError):
            await runner.run(Parallel(*members), "Review the patch.", id="failing", model=model)
        await runner.run(Parallel(*members, quorum=1), "Review it again.", id="tolerant", model=model)

        model = ScriptedModel({"file": "lease.pdf", "quote": "No pets."})
        task = ["Are pets allowed?", photo(), Attachment(pdf("No pets."), name="lease.pdf")]
        await runner.run(Agent("clerk", output=Citation), task, id="cited", model=model)
        workspace = Workspace(project({"notes.txt": "old\n"}), allow=["write_file"])
        model = ScriptedModel(call("write_file", path="notes.txt", text="new\n"), "Done.")
        await runner.run(Agent("coder", tools=[workspace]), "Change the notes.", id="coder", model=model)
        for message in ("Hello.", ARABIC, "Thank you."):
            await runner.run(Agent("helper", model=small), message, chat="help", owner="ada")

    lines = [f"Ticket {number} is about a {'lamp' if number % 2 else 'kettle'}" for number in range(tickets)]
    Path("tickets.csv").write_text("\n".join(["text", *lines]), encoding="utf-8")
    options = {"store": store, "budget": f"{tickets - 2} calls", "concurrency": 1}
    await batch(Agent("desk", model=small), "tickets.csv", task=PREAMBLE + "{text}", id="tickets", **options)

    teams = {"exact": Agent("exact"), "sloppy": Agent("sloppy")}
    model = ScriptedModel(lambda request: "4" if request.agent == "exact" else "5")
    cases = [{"question": f"What is {number} + {4 - number}?", "answer": 4} for number in range(4)]
    options = {"task": "question", "expect": "answer", "score": "number", "baselines": False}
    await compare(teams, cases, id="quiz", model=model, store=store, report="report.html", **options)
