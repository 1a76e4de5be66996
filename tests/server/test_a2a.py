"""Served teams as A2A agents, with the official client."""

from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import httpx2
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors

from coterie import Attachment, RemoteAgent, StepError, run
from tests.server.support_desk import ADA, BOB, desk_reply, write_desk
from tests.support.documents import pdf

BINDINGS = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])


@asynccontextmanager
async def client_of(served, team, binding="JSONRPC", headers=None, **config):
    async with httpx2.AsyncClient(headers=headers or served.headers, trust_env=False, timeout=60) as http:
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=[binding], **config)
        yield await create_client(f"{served.url}/a2a/{team}", config)


async def send(client, text, *parts, **fields):
    fields = {"message_id": uuid4().hex, "role": a2a.ROLE_USER, **fields}
    message = a2a.Message(parts=[a2a.Part(text=text), *parts], **fields)
    return [event async for event in client.send_message(a2a.SendMessageRequest(message=message))]


def answer_of(task):
    assert task.status.state == a2a.TASK_STATE_COMPLETED
    return task.artifacts[0].parts[0].text


@BINDINGS
async def test_a_task_that_asks_a_person_outlives_its_server(serve, binding):
    first = serve()
    async with client_of(first, "asking", binding) as client:
        started, *_, last = await send(client, "Count.", message_id="first")
    assert last.status_update.status.state == a2a.TASK_STATE_INPUT_REQUIRED
    assert "How many?" in last.status_update.status.message.parts[0].text
    first.process.kill()
    first.process.wait()

    id = started.task.id
    async with client_of(serve(), "asking", binding, streaming=False) as client:
        [retried] = await send(client, "Count.", message_id="first")
        assert (retried.task.id, retried.task.status.state) == (id, a2a.TASK_STATE_INPUT_REQUIRED)
        with pytest.raises(errors.InvalidParamsError):
            await send(client, "many", task_id=id)
        [done] = await send(client, "41", task_id=id, context_id=started.task.context_id)
        assert answer_of(done.task) == "42"
        assert [task.id for task in (await client.list_tasks(a2a.ListTasksRequest())).tasks] == [id]
        with pytest.raises(errors.UnsupportedOperationError):
            await send(client, "41", task_id=id)


@BINDINGS
async def test_each_method_works(serve, server, gate, binding):
    served = serve()
    async with client_of(served, "duo", binding, streaming=False, polling=True) as client:
        kept, dropped = [(await send(client, text))[0].task for text in ("a", "b")]
        assert (await client.get_task(a2a.GetTaskRequest(id=kept.id))).status.state == a2a.TASK_STATE_WORKING
        cancelled = await client.cancel_task(a2a.CancelTaskRequest(id=dropped.id))
        assert cancelled.status.state == a2a.TASK_STATE_CANCELED

    async with client_of(served, "duo", binding) as client:
        events = []
        async for event in client.subscribe(a2a.SubscribeToTaskRequest(id=kept.id)):
            gate.set()
            events.append(event)
        assert events[0].task.id == kept.id
        assert events[-2].artifact_update.artifact.parts[0].text == "a!!"
        assert events[-1].status_update.status.state == a2a.TASK_STATE_COMPLETED
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(a2a.CancelTaskRequest(id=kept.id))
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(a2a.GetTaskRequest(id="none"))

        streamed = await send(client, "c", context_id=kept.context_id)
        pieces = [each.artifact_update for each in streamed if each.HasField("artifact_update")]
        assert "".join(piece.artifact.parts[0].text for piece in pieces[:-1]) == "c!!"
        assert "a!!" in [message["content"] for message in server.requests[-2]["messages"]]

        page = await client.list_tasks(a2a.ListTasksRequest(page_size=2))
        rest = await client.list_tasks(a2a.ListTasksRequest(page_token=page.next_page_token))
        assert [task.id for task in [*page.tasks, *rest.tasks]] == [streamed[0].task.id, dropped.id, kept.id]
        wanted = a2a.ListTasksRequest(context_id=kept.context_id, include_artifacts=True)
        assert [answer_of(task) for task in (await client.list_tasks(wanted)).tasks] == ["c!!", "a!!"]


async def test_a_caller_reaches_only_its_own_tasks(listening, server):
    server.says(desk_reply)
    served = listening(
        "serve", *write_desk(), "--authorize", "desk.py:authorize", env={"COTERIE_API_KEY": "k" * 20}
    )
    assert served.stranger.get("/a2a/desk/.well-known/agent-card.json").status_code == 401
    async with client_of(served, "desk", headers=ADA) as ada, client_of(served, "desk", headers=BOB) as bob:
        id = (await send(ada, "Refund order 1."))[0].task.id
        for attempt in (
            bob.get_task(a2a.GetTaskRequest(id=id)),
            bob.cancel_task(a2a.CancelTaskRequest(id=id)),
            send(bob, "yes", task_id=id),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        assert (await bob.list_tasks(a2a.ListTasksRequest())).total_size == 0
        assert (await send(ada, "yes", task_id=id))[-1].status_update.status.state == a2a.TASK_STATE_COMPLETED


async def test_a_remote_agent_exchanges_files_data_and_answers_with_a_served_team(listening, teams):
    Path("echo.py").write_text("async def echo(ctx, task):\n    return task\n", encoding="utf-8")
    served = listening("serve", *teams, "echo.py:echo")
    echo, add, asking = (
        RemoteAgent(name, f"{served.url}/a2a/{name}", api_key=served.key)
        for name in ("echo", "add", "asking")
    )
    invoice = Attachment(pdf("Total: 12"), name="invoice.pdf")
    text, file = (await run(echo, ["Read this.", invoice])).output
    assert (text, file.name, file.data) == ("Read this.", "invoice.pdf", invoice.data)
    assert (await run(add, [2**60, 1])).output == 2**60 + 1

    counting = await run(asking, "Count.", answers={})
    for answer in ("many", "41"):
        assert ("was refused" in counting.questions[0].text) == (answer == "41")
        counting = await run(asking, "Count.", id=counting.id, answers={counting.questions[0].id: answer})
    assert counting.output == 42

    async with client_of(served, "echo", streaming=False) as client:
        with pytest.raises(errors.ContentTypeNotSupportedError, match="not fetched"):
            await send(client, "Read this.", a2a.Part(url=f"{served.url}/file.pdf"))


PAYING = """
from pathlib import Path

from coterie import tool


@tool(approval=True)
def pay(amount: int) -> int:
    Path(f"paid-{amount}").touch()
    return amount


async def paying(ctx, task):
    return await ctx.step(pay, 5) + await ctx.step(pay, 5000)


def reading(name: str) -> str:
    return Path(name).read_text()
"""


@pytest.fixture
def paying(listening):
    Path("paying.py").write_text(PAYING, encoding="utf-8")
    return listening("serve", "paying.py:paying", "paying.py:reading")


async def test_an_answer_that_is_sent_again_approves_nothing_more(paying):
    async with client_of(paying, "paying.py:paying", streaming=False) as client:
        [first] = await send(client, "Pay.")
        for _ in range(2):
            [again] = await send(client, "yes", task_id=first.task.id, message_id="answer")
            assert "5000" in again.task.status.message.parts[0].text
    assert [path.name for path in Path().glob("paid-*")] == ["paid-5"]


async def test_a_remote_agent_answers_no_question_that_its_person_has_not_seen(paying):
    agent = RemoteAgent("payer", f"{paying.url}/a2a/paying.py:paying", api_key=paying.key)
    waiting = await run(agent, "Pay.", answers={})
    async with client_of(paying, "paying.py:paying", streaming=False) as client:
        [task] = (await client.list_tasks(a2a.ListTasksRequest())).tasks
        await send(client, "yes", task_id=task.id)
    waiting = await run(agent, "Pay.", id=waiting.id, answers={waiting.questions[0].id: "yes"})
    assert "settled elsewhere" in waiting.questions[0].text
    assert not Path("paid-5000").exists()


async def test_a_remote_agent_can_begin_a_failed_task_anew(paying):
    agent = RemoteAgent("reader", f"{paying.url}/a2a/paying.py:reading", api_key=paying.key)
    with pytest.raises(StepError, match="FileNotFoundError"):
        await run(agent, "note.txt", id="reading")
    Path("note.txt").write_text("Here.", encoding="utf-8")
    [question] = (await run(agent, "note.txt", id="reading", answers={})).questions
    assert (await run(agent, "note.txt", id="reading", answers={question.id: "yes"})).output == "Here."
