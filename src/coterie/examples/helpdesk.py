# A web application: a help desk with approvals, an inbox and a daily limit for each customer.
#
#   python helpdesk.py
#   curl localhost:8000/tickets -H 'Authorization: Bearer ada-token' -d '{"text": "Refund $30 on order 1."}'
#
# It needs the `web` extra. COTERIE_MODEL names the model, and PORT the port.
# The guide "Coterie in your application" explains each part.

import asyncio
import hashlib
import logging
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import BaseModel, Field, PositiveInt, SecretStr, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from coterie import Agent, CoterieError, Event, Run, Runner, RunSummary, ToolContext, idempotency_key, tool

# With a hosted model, cap the dollars too, as in "$0.50, 20 calls".
DAILY_LIMIT = "20 calls"

log = logging.getLogger("helpdesk")


# The shop. Your application has these parts already.

TABLES = """
CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, role TEXT, login_hash TEXT, payment_token TEXT);
CREATE TABLE IF NOT EXISTS orders (
    number INTEGER PRIMARY KEY, customer TEXT, item TEXT, price INTEGER, refunded INTEGER, refund_key TEXT
);
"""

# Anyone can read these logins, so replace them before the help desk leaves your machine.
SAMPLE_USERS = [
    ("ada", "customer", "ada-token", "pay_4f9a1c77e2b05d38"),
    ("bob", "customer", "bob-token", "pay_b81e60d3a97c2f45"),
    ("sam", "staff", "sam-token", None),
]
SAMPLE_ORDERS = [(1, "ada", "teapot", 30), (2, "ada", "samovar", 300), (3, "bob", "tea chest", 250)]


@dataclass
class Shop:
    path: Path

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        # Tools run in threads, so each use has a connection of its own.
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            yield db

    def query(self, sql: str, *parameters: object) -> list[dict[str, Any]]:
        with self.transaction() as db:
            return [dict(row) for row in db.execute(sql, parameters)]

    def create(self) -> None:
        with self.transaction() as db:
            db.executescript(TABLES)
            for name, role, login, payment_token in SAMPLE_USERS:
                user = (name, role, hash_login(login), payment_token)
                db.execute("INSERT OR IGNORE INTO users VALUES (?, ?, ?, ?)", user)
            db.executemany("INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?, 0, NULL)", SAMPLE_ORDERS)


shop = Shop(Path("shop.db"))


def hash_login(login: str) -> str:
    return hashlib.sha256(login.encode()).hexdigest()


def send_money(payment_token: str, dollars: int, key: str) -> None:
    """Stand in for your payment service, which must ignore a second request with the same key."""
    log.info("Paid $%d.", dollars)


# The team.


@dataclass
class Deps:
    shop: Shop
    customer: str
    payment_token: SecretStr


def make_deps(run: RunSummary) -> Deps:
    [user] = shop.query("SELECT * FROM users WHERE name = ?", run.owner)
    return Deps(shop, user["name"], SecretStr(user["payment_token"]))


@tool(idempotent=True, always_rerun=True)
def list_orders(call: ToolContext[Deps]) -> list[dict[str, Any]]:
    """List the customer's orders, with their prices in dollars."""
    sql = "SELECT number, item, price, refunded FROM orders WHERE customer = ?"
    return call.deps.shop.query(sql, call.deps.customer)


@tool(approval=lambda dollars: dollars > 100, idempotent=True)
def refund(call: ToolContext[Deps], order: int, dollars: PositiveInt) -> str:
    """Refund an order, in full or in part."""
    key = idempotency_key()
    with call.deps.shop.transaction() as db:
        # An order gets one refund, so that a large one cannot be split to avoid the approval.
        updated = db.execute(
            "UPDATE orders SET refunded = :dollars, refund_key = :key"
            " WHERE number = :order AND customer = :customer AND price >= :dollars"
            " AND (refund_key IS NULL OR refund_key = :key)",
            {"order": order, "dollars": dollars, "customer": call.deps.customer, "key": key},
        )
        if updated.rowcount == 0:
            raise ValueError(f"Order {order} is not this customer's, cost less, or has had its refund.")
        # If this times out, the model may try a new call, so the service's key is that of the order.
        send_money(call.deps.payment_token.get_secret_value(), dollars, key=f"refund-{order}")
    return f"Refunded ${dollars} on order {order}."


clerk = Agent(
    "clerk",
    "You work at a tea shop's help desk. Use your tools, then say what happened.",
    tools=[list_orders, refund],
    max_turns=5,
)


# The runner.


def observe(event: Event, run: RunSummary) -> None:
    if event.type == "question":
        log.info("Ticket %s of %s needs staff: %s", run.id, run.owner, event.show)
    elif event.type == "run_ended":
        log.info("Ticket %s of %s is %s.", run.id, run.owner, event.status)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Runner]]:
    shop.create()
    async with Runner(make_deps=make_deps, on_event=observe) as runner:
        for customer in shop.query("SELECT name FROM users WHERE role = 'customer'"):
            await runner.set_budget(customer["name"], DAILY_LIMIT, per="day")
        yield {"runner": runner}


# The routes.


class Ticket(BaseModel):
    text: str = Field(min_length=1, max_length=2000)


class Decision(BaseModel):
    question: str
    answer: str | dict[str, Any]


async def identify(request: Request, role: str) -> str:
    """Return the name of the caller, who must have this role."""
    login = request.headers.get("Authorization", "").removeprefix("Bearer ")
    sql = "SELECT name, role FROM users WHERE login_hash = ?"
    users = await asyncio.to_thread(shop.query, sql, hash_login(login))
    if not users:
        raise HTTPException(401, "Send your token.", headers={"WWW-Authenticate": "Bearer"})
    if users[0]["role"] != role:
        raise HTTPException(403, f"This needs the role {role}.")
    return str(users[0]["name"])


def describe(run: Run[Any]) -> dict[str, Any]:
    ticket = {"id": run.id, "status": run.status}
    if run.status == "done":
        ticket["reply"] = run.output
    return ticket


def respond(run: Run[Any]) -> JSONResponse:
    if run.status == "out_of_budget":
        error = "You have reached today's limit. Resume this ticket after 00:00 UTC."
        return JSONResponse(describe(run) | {"error": error}, 429)
    return JSONResponse(describe(run))


async def open_ticket(request: Request) -> JSONResponse:
    customer = await identify(request, "customer")
    ticket = Ticket.model_validate_json(await request.body())
    runner: Runner = request.state.runner
    run = await runner.run(clerk, ticket.text, owner=customer, account=customer, tags={"channel": "web"})
    return respond(run)


async def list_tickets(request: Request) -> JSONResponse:
    customer = await identify(request, "customer")
    runner: Runner = request.state.runner
    page = await runner.list_runs(owner=customer, before=request.query_params.get("before"))
    return JSONResponse([{"id": found.id, "status": found.status, "text": found.task} for found in page])


async def show_ticket(request: Request) -> JSONResponse:
    customer = await identify(request, "customer")
    runner: Runner = request.state.runner
    run = await runner.get(request.path_params["id"], owner=customer)
    return JSONResponse(describe(run))


async def resume_ticket(request: Request) -> JSONResponse:
    customer = await identify(request, "customer")
    runner: Runner = request.state.runner
    # No answers are passed on, or customers could approve their own refunds.
    run = await runner.resume(clerk, request.path_params["id"], owner=customer, allow_changes=True)
    return respond(run)


async def show_inbox(request: Request) -> JSONResponse:
    await identify(request, "staff")
    runner: Runner = request.state.runner
    inbox = []
    for found in await runner.list_runs(status="waiting", before=request.query_params.get("before")):
        run = await runner.get(found.id)
        questions = [{"id": each.id, "text": each.text, "show": each.show} for each in run.questions]
        inbox.append({"id": run.id, "customer": run.owner, "questions": questions})
    return JSONResponse(inbox)


async def decide(request: Request) -> JSONResponse:
    staff = await identify(request, "staff")
    decision = Decision.model_validate_json(await request.body())
    answers = {decision.question: decision.answer}
    log.info("%s sends the answer %r.", staff, answers)
    runner: Runner = request.state.runner
    run = await runner.resume(clerk, request.path_params["id"], answers=answers, allow_changes=True)
    return JSONResponse(describe(run))


async def on_bad_body(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"error": str(error)}, 400)


async def on_refusal(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


async def on_failure(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, CoterieError)
    if error.code in ("no_such_run", "not_owner"):
        return JSONResponse({"error": "There is no such ticket."}, 404)
    if error.code == "run_busy":
        return JSONResponse({"error": "This ticket is being worked on."}, 409)
    if error.code == "bad_answer":
        return JSONResponse({"error": error.message}, 400)
    # Any other message is for you, and may name your models and your files.
    log.error("%s: %s", type(error).__name__, error)
    body = {"error": "The help desk cannot do that now. Try again later."}
    if error.run is not None:
        body["id"] = error.run.id
    return JSONResponse(body, 503)


app = Starlette(
    lifespan=lifespan,
    routes=[
        Route("/tickets", open_ticket, methods=["POST"]),
        Route("/tickets", list_tickets),
        Route("/tickets/{id}", show_ticket),
        Route("/tickets/{id}/resume", resume_ticket, methods=["POST"]),
        Route("/inbox", show_inbox),
        Route("/inbox/{id}", decide, methods=["POST"]),
    ],
    exception_handlers={ValidationError: on_bad_body, HTTPException: on_refusal, CoterieError: on_failure},
)

if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    uvicorn.run(app, port=int(os.environ.get("PORT", "8000")), access_log=False)
