# A support chat in a web page: a swarm that streams its answers, hands off, and asks before a refund.
#
#   python webchat.py
#
# Then open http://127.0.0.1:8000. It needs the `web` extra, and a model that calls tools.
# COTERIE_MODEL names the model, and PORT the port. The guide "Put a chat in a web page" explains each part.

import hashlib
import os
import secrets

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route

from coterie import Agent, Swarm, create_app, tool

# The team.

ORDERS = {1: "a teapot, $30, delivered", 2: "a samovar, $300, on its way"}


@tool(idempotent=True)
def find_order(number: int) -> str:
    """Look up an order by its number."""
    return ORDERS.get(number, "There is no such order.")


@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order in full. The customer is asked to confirm."""
    if order not in ORDERS:
        return "There is no such order."
    return f"Order {order} has been refunded."  # Your payment service goes here.


triage = Agent("triage", "You greet the customers of a tea shop. Hand each request to the right colleague.")
orders = Agent(
    "orders",
    "Tell the customer where their order is, in a sentence or two.",
    description="Orders and deliveries.",
    tools=[find_order],
    keep_tool_results=True,
)
billing = Agent(
    "billing",
    "Refund the order that the customer names, and tell them in a sentence.",
    description="Refunds and charges.",
    tools=[refund],
)
support = Swarm(triage, orders, billing, name="support")


# Who is calling. Each browser gets a cookie here. Your application would look up its own sign-in.

COOKIE = "visitor"


def authorize(request: Request) -> dict[str, str] | None:
    token = request.cookies.get(COOKIE)
    if not token:
        return None
    # The owner's name is stored with each run, so it must not be the secret itself.
    return {"owner": f"visitor-{hashlib.sha256(token.encode()).hexdigest()[:32]}"}


async def home(request: Request) -> HTMLResponse:
    response = HTMLResponse(PAGE)
    if COOKIE not in request.cookies:
        response.set_cookie(COOKIE, secrets.token_urlsafe(), httponly=True, samesite="strict")
    return response


teams = create_app(support, authorize=authorize, budget="12 calls")
app = Starlette(routes=[Route("/", home), Mount("/api", teams)], lifespan=teams.lifespan)


# The page. It speaks AG-UI with `fetch`, and puts every text on the page as text.

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Tea shop support</title>
<style>
  :root { color-scheme: light dark; font: 1rem/1.45 system-ui, sans-serif; }
  body { max-width: 38rem; margin: auto; padding: 1rem; }
  #log { display: flex; flex-direction: column; gap: .6rem; }
  #log > div { max-width: 85%; padding: .5rem .8rem; border-radius: .8rem; background: #8882; }
  #log > div { align-self: start; white-space: pre-wrap; overflow-wrap: anywhere; }
  #log > .user { align-self: end; background: #2563eb; color: white; }
  #log > .question { border: 2px solid #d97706; }
  #log > .error { border: 2px solid #dc2626; }
  [data-agent]::before { content: attr(data-agent); display: block; font-size: .8rem; opacity: .7; }
  #status { min-height: 1.45em; opacity: .7; }
  form, .buttons { display: flex; gap: .5rem; margin-top: .4rem; }
  input { flex: 1; min-width: 0; }
  input, button { font: inherit; padding: .4rem .7rem; }
</style>
<h1>Tea shop support</h1>
<div id="log" role="log"></div>
<p id="status" role="status"></p>
<form>
  <input aria-label="Message" placeholder="Where is order 2?" required autofocus>
  <button>Send</button>
</form>
<script type="module">
const THREAD = "support";  // Each visitor has their own thread of this name.
const [log, status, form, input] = ["#log", "#status", "form", "input"].map(s => document.querySelector(s));
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function show(kind, text, id = "") {
  const bubble = Object.assign(document.createElement("div"), {className: kind, textContent: text, id});
  log.append(bubble);
  form.scrollIntoView({block: "nearest"});
  return bubble;
}

function ask(interruptId, text) {
  const buttons = Object.assign(document.createElement("div"), {className: "buttons"});
  show("question", text).append(buttons);
  for (const [label, approved] of [["Approve", true], ["Refuse", false]]) {
    const button = Object.assign(document.createElement("button"), {textContent: label});
    button.onclick = () => {
      buttons.replaceChildren(approved ? "Approved" : "Refused");
      run({messages: [], resume: [{interruptId, status: "resolved", payload: {approved}}]});
    };
    buttons.append(button);
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unread + chunk.value).split("\\n");
    unread = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

async function run(fields) {
  const started = [];
  try {
    const response = await fetch("/api/agui/support", {
      method: "POST",
      headers: {"Content-Type": "application/json"},
      body: JSON.stringify({threadId: THREAD, runId: newId(), ...fields}),
    });
    if (!response.ok) throw new Error((await response.json()).message);
    for await (const event of events(response)) {
      switch (event.type) {
        case "STEP_STARTED":
          status.textContent = `${event.stepName} is writing...`;
          break;
        case "TEXT_MESSAGE_START":
          started.push(show("assistant", "", event.messageId));
          if (event.name) started.at(-1).dataset.agent = event.name;
          break;
        case "TEXT_MESSAGE_CONTENT":
          started.at(-1).append(event.delta);
          break;
        case "MESSAGES_SNAPSHOT":  // A reply broke off, and its text is taken back.
          for (const bubble of started) {
            if (!event.messages.some(message => message.id === bubble.id)) bubble.remove();
          }
          break;
        case "RUN_ERROR":
          throw new Error(event.message);
        case "RUN_FINISHED":
          for (const interrupt of event.outcome.interrupts ?? []) ask(interrupt.id, interrupt.message);
          return;
      }
    }
    throw new Error("The connection was lost. Reload the page to see the answer.");
  } catch (error) {
    show("error", error.message);
  } finally {
    status.textContent = "";
  }
}

form.onsubmit = event => {
  event.preventDefault();
  show("user", input.value);
  run({messages: [{id: newId(), role: "user", content: input.value}]});
  form.reset();
};

// The chat is kept on the server, so it survives a reload and a restart.
const response = await fetch(`/api/chats/${THREAD}`);
if (response.ok) {
  const chat = await response.json();
  for (const message of chat.messages) show(message.role, message.content, message.id);
  for (const question of chat.questions) ask(question.interrupt, question.text);
  // Sending a message again, with its id, rejoins the turn that is answering it.
  const last = chat.messages.at(-1);
  if (last.status === "running") run({messages: [{id: last.id, role: "user", content: last.content}]});
}
</script>
</html>
"""

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
