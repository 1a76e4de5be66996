"""A support swarm to serve, an `authorize` for it, and replies from the mock that come piece by piece."""

import asyncio
import json
from pathlib import Path

from tests.support.model_server import Raw, Say, delta, events, prompt

DESK = """
from pathlib import Path
from coterie import Agent, Memory, Swarm, tool

MODEL = "openai-chat:mock"

@tool(approval=True)
def refund(order: int) -> str:
    with Path("refunds").open("a") as file:
        file.write(f"{order}\\n")
    return "Done."

triage = Agent("triage", "SECRET PROMPT of triage.", model=MODEL)
billing = Agent("billing", "SECRET PROMPT of billing.", model=MODEL, tools=[refund])
desk = Swarm(triage, billing)
aide = Agent("aide", model=MODEL, memory=Memory())
named = Agent("named", model=MODEL, memory=Memory(scope="people/{user}"))

def authorize(request):
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    if token == "token-that-breaks":
        return {}[token]
    return {"ada-token": "ada", "bob-token": {"owner": "bob", "tags": {"plan": "pro"}}}.get(token)
"""

ADA = {"Authorization": "Bearer ada-token"}
BOB = {"Authorization": "Bearer bob-token"}


def write_desk():
    """Write the three teams, and return their names on a command line. A team is named after its file."""
    names = ("desk", "aide", "named")
    for name in names:
        Path(f"{name}.py").write_text(DESK, encoding="utf-8")
    return [f"{name}.py:{name}" for name in names]


def refunds():
    return Path("refunds").read_text(encoding="utf-8").split() if Path("refunds").exists() else []


def desk_reply(body):
    """Triage hands a refund to billing, which makes it. Any other message is echoed."""
    last = body["messages"][-1]
    tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    if last["role"] == "tool":
        return "It is refunded." if last["content"] == "Done." else "No refund, then."
    if not prompt(body).startswith("Refund"):
        return f"You said: {prompt(body)}"
    if "refund" in tools:
        return Say(calls=[("refund", {"order": 1})])
    return Say("Billing will help.", calls=[("handoff", {"to": "billing"})])


def in_pieces(*pieces, breaks=False):
    """Return a streamed reply. A `threading.Event` among its pieces holds back the rest until it is set."""

    def waiter(gate):
        async def wait():
            while not gate.is_set():
                await asyncio.sleep(0.005)

        return wait

    body = [
        events(delta(content=each), done=False) if isinstance(each, str) else waiter(each) for each in pieces
    ]
    if not breaks:
        body.append(
            events(delta("stop"), {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
        )
    return Raw(body, drop=breaks)


def data_of(lines):
    """Yield the JSON of each server-sent event."""
    for line in lines:
        if line.startswith("data: {"):
            yield json.loads(line.removeprefix("data: "))


def agui_body(text, thread="t", id="m1", **fields):
    messages = [{"id": id, "role": "user", "content": text}] if text else []
    return {"threadId": thread, "runId": "r", "messages": messages, **fields}
