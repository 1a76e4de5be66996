"""A call whose outcome is not known is never made a second time unasked, by whatever road it comes again."""

import asyncio
import re
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from coterie import Agent, Context, ModelError, OutputError, StepError, idempotency_key, run, tool
from coterie._executors.step_errors import leaves_outcome_unknown
from coterie.testing import ScriptedModel, call
from tests.executors.answering import run_and_answer


def results_shown(model):
    return [result.text for message in model.requests[-1].messages for result in message.results]


async def test_a_models_retry_joins_a_payment_that_timed_out_and_is_still_running():
    payments = []
    bank_answers = threading.Event()

    @tool(timeout=0.5, approval=True)
    def pay(to: str, dollars: float) -> str:
        payments.append((to, dollars))
        bank_answers.wait(60)
        return "Paid."

    def retry(request):
        bank_answers.set()
        return call("pay", dollars=5.0, to="Ada")

    model = ScriptedModel(call("pay", to="Ada", dollars=5), retry, "Done.")
    done = await run_and_answer(Agent("clerk", tools=[pay]), "yes", model=model)
    assert done.output == "Done."
    assert results_shown(model) == ["TimeoutError: no result within 0.5 s", "Paid."]
    assert payments == [("Ada", 5)]


class Bank:
    """Its first payment goes through, and then loses its connection."""

    def __init__(self, **flags):
        self.keys = []

        async def pay(dollars: int) -> str:
            self.keys.append(idempotency_key())
            if len(self.keys) == 1:
                raise ConnectionResetError
            return "Paid."

        self.pay = tool(pay, **flags)
        self.clerk = Agent("clerk", tools=[self.pay])


@pytest.mark.parametrize(
    ("answer", "payments", "shown"),
    [("yes", 2, "Paid."), ("done: It went through.", 1, "It went through."), ("no", 1, "Refused")],
)
async def test_a_models_retry_after_a_lost_connection_is_asked_about(answer, payments, shown):
    bank = Bank()
    model = ScriptedModel(call("pay", dollars=5), call("pay", dollars=5), "Done.")
    waiting = await run(bank.clerk, "Go.", id="r", model=model)
    [question] = waiting.questions
    assert (question.kind, question.show, len(bank.keys)) == ("repeat", {"dollars": 5}, 1)
    await run(bank.clerk, "Go.", id="r", model=model, answers={question.id: answer})
    assert bank.keys == [bank.keys[0]] * payments
    assert results_shown(model)[1].startswith(shown)


async def test_once_the_outcome_is_settled_the_same_call_is_a_new_one():
    bank = Bank()

    async def team(ctx: Context, task):
        await ctx.run(bank.clerk, task)
        await ctx.ask("Once more?")
        return await ctx.step(bank.pay, 5), await ctx.run(bank.clerk, task)

    pay = call("pay", dollars=5)
    model = ScriptedModel(pay, pay, "Done.", pay, "Done.")
    done = await run_and_answer(team, "done: Paid.", "yes", model=model)
    assert done.status == "done"
    assert len(set(bank.keys)) == len(bank.keys) == 3


@pytest.mark.parametrize(
    "again", [{"order": "1"}, {"order": 1, "currency": "usd"}, {"note": None, "order": 1}]
)
async def test_a_retry_that_spells_the_same_arguments_differently_is_asked_about(again):
    def pay(order: int, currency: str = "usd", note: str | None = None):
        raise ConnectionResetError

    model = ScriptedModel(call("pay", order=1), call("pay", **again), "Done.")
    waiting = await run(Agent("clerk", tools=[pay]), "Go.", model=model)
    assert [question.kind for question in waiting.questions] == ["repeat"]


async def test_a_call_with_other_arguments_is_not_a_retry():
    bank = Bank()
    model = ScriptedModel(call("pay", dollars=5), call("pay", dollars=6), "Done.")
    assert (await run(bank.clerk, "Go.", model=model)).output == "Done."


async def test_an_idempotent_tool_is_retried_unasked_with_the_same_key():
    bank = Bank(idempotent=True)
    model = ScriptedModel(call("pay", dollars=5), call("pay", dollars=5), "Done.")
    assert (await run(bank.clerk, "Go.", model=model)).output == "Done."
    assert bank.keys == [bank.keys[0]] * 2


async def test_a_step_that_lost_its_connection_is_not_run_again_by_a_resume_or_a_rerun():
    bank = Bank()
    with pytest.raises(StepError, match="ConnectionResetError"):
        await run(bank.pay, 5, id="r")
    for options in ({"id": "r"}, {"reuse": "r"}):
        waiting = await run(bank.pay, 5, **options)
        assert [question.kind for question in waiting.questions] == ["repeat"]
    assert len(bank.keys) == 1


async def test_team_code_that_gives_up_on_a_step_and_tries_again_is_asked_about():
    sent = []

    async def send(to):
        sent.append(to)
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.05)  # The second try comes while the first is still tidying up.

    async def team(ctx: Context, task):
        try:
            async with asyncio.timeout(0.5):
                await ctx.step(send, task)
        except TimeoutError:
            await ctx.step(send, task)

    waiting = await run(team, "ada")
    assert [question.kind for question in waiting.questions] == ["repeat"]
    assert sent == ["ada"]


async def test_identical_steps_that_run_side_by_side_are_not_taken_for_retries():
    rolls = iter(range(4))

    async def roll(sides) -> int:
        await asyncio.sleep(0)
        return next(rolls)

    async def team(ctx: Context, task):
        return await ctx.map(roll, [6] * 4, limit=3)

    assert sorted((await run(team, "Go.")).output) == [0, 1, 2, 3]


async def test_a_resumed_agent_is_shown_what_its_tools_did_before_it_failed():
    sent = []

    def send(text: str) -> str:
        sent.append(text)
        return "Sent."

    def send_unless_sent(request):
        has_sent = any(message.results for message in request.messages)
        return "Done." if has_sent else call("send", text="Hello again.")

    clerk = Agent("clerk", tools=[send])
    with pytest.raises(OutputError):
        await run(clerk, "Go.", id="r", model=ScriptedModel("", call("send", text="Hello."), "", ""))
    assert (await run(clerk, "Go.", id="r", model=ScriptedModel(send_unless_sent))).output == "Done."
    assert sent == ["Hello."]


@pytest.mark.parametrize(("key", "text"), [("moved", "Hello."), ("same", "Hello again.")])
async def test_a_side_effect_that_a_resume_moves_or_rewords_is_asked_about(key, text):
    sent = []

    @tool
    def send(text: str) -> str:
        sent.append(text)
        return "Sent."

    async def team(ctx: Context, task):
        try:
            await ctx.run(Agent("flaky"), task)
        except ModelError:
            await ctx.run(send, "Hello.", key="same")
            raise
        return await ctx.run(send, text, key=key)

    model = ScriptedModel(ModelError("It is down."), "Fine.")
    with pytest.raises(ModelError):
        await run(team, "Go.", id="r", model=model)
    [question] = (await run(team, "Go.", id="r", model=model)).questions
    assert re.fullmatch(
        "send (has run with these|ran here with other) arguments .* Run it again[?]", question.text
    )
    done = await run(team, "Go.", id="r", model=model, answers={question.id: "no"})
    assert (done.output, sent) == ("Sent.", ["Hello."])


async def test_a_rerun_asks_before_it_repeats_a_call_that_has_only_moved():
    sent = []

    def send(text: str) -> None:
        sent.append(text)

    def model():
        return ScriptedModel(call("send", text="Hello."), "Done.")

    await run(Agent("clerk", tools=[send]), "Go.", id="r", model=model())
    waiting = await run(Agent("renamed", tools=[send]), "Go.", reuse="r", model=model())
    assert [question.kind for question in waiting.questions] == ["repeat"]
    assert sent == ["Hello."]


@contextmanager
def answering(response):
    """Serve one request on loopback with these bytes, and then hang up. Yield the address."""

    def serve():
        try:
            connection, _ = listener.accept()
        except OSError:  # The test was skipped, and has closed the listener without connecting.
            return
        with connection:
            connection.recv(65536)
            connection.sendall(response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"


def with_urllib(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_aiohttp(url):
    import aiohttp

    async def post():
        async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(url) as response:
            await response.read()

    asyncio.run(post())


def with_requests(url):
    with pytest.importorskip("requests").Session() as session:
        session.trust_env = False
        session.post(url).raise_for_status()


def error_from(client, url):
    try:
        client(url)
    except Exception as error:
        return error
    pytest.fail("the request succeeded")


@pytest.mark.parametrize("client", [with_urllib, with_aiohttp, with_requests])
@pytest.mark.parametrize(
    ("response", "is_unknown"),
    [
        (b"", True),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", True),
        (b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n", True),
        (b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n", False),
    ],
)
def test_each_clients_broken_request_leaves_the_outcome_unknown(client, response, is_unknown):
    with answering(response) as url:
        assert leaves_outcome_unknown(error_from(client, url)) is is_unknown


@pytest.mark.parametrize("client", [with_urllib, with_aiohttp, with_requests])
def test_a_refused_connection_surely_did_nothing(client):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        error = error_from(client, f"http://127.0.0.1:{not_listening.getsockname()[1]}/")
    assert not leaves_outcome_unknown(error)


def test_a_connection_that_is_lost_after_another_was_refused_leaves_the_outcome_unknown():
    at_the_backup = ConnectionResetError()
    at_the_backup.__context__ = ConnectionRefusedError()
    assert leaves_outcome_unknown(at_the_backup)


def test_a_time_out_counts_within_a_users_own_exception_or_a_group():
    wrapped = RuntimeError("The payment failed.")
    wrapped.__cause__ = subprocess.TimeoutExpired("pay", 5)
    assert leaves_outcome_unknown(wrapped)
    assert leaves_outcome_unknown(ExceptionGroup("", [ValueError(), wrapped]))
    assert not leaves_outcome_unknown(ValueError("The time-out must be above zero."))
