"""Chats through /runs and /chats."""

import asyncio

from coterie import Agent, run, tool
from coterie.testing import ScriptedModel, call
from tests.server.clients import in_process


async def send(client, task, status="done", **options):
    started = await client.post("/runs", json={"team": "a", "task": task, "chat": "c"}, **options)
    id = started.json()["id"]
    while (await client.get(f"/runs/{id}")).json()["status"] != status:
        await asyncio.sleep(0.005)
    return id


async def contents(client, **query):
    page = (await client.get("/chats/c", params=query)).json()
    return [message["content"] for message in page["messages"]], page["before"]


def echo():
    return ScriptedModel(lambda request: f"{len(request.messages)}: {request.messages[-1].text}")


async def test_messages_sent_at_once_take_turns_and_are_read_in_pages(monkeypatch):
    monkeypatch.setattr("coterie._server.chats_api.TURNS_PER_PAGE", 2)
    async with in_process(Agent("a"), model=echo()) as client:
        assert (await client.get("/chats/c")).json()["error"]["code"] == "chat_not_found"
        ids = await asyncio.gather(*(send(client, task) for task in "xyz"))
        newer, before = await contents(client)
        older, end = await contents(client, before=before)
    assert (sorted(ids), before, end) == (["c.1", "c.2", "c.3"], "c.2", None)
    messages = older + newer
    assert sorted(messages[::2]) == ["x", "y", "z"]
    assert messages[1::2] == [f"{2 * turn + 1}: {task}" for turn, task in enumerate(messages[::2])]


async def test_a_key_gives_a_message_the_same_turn_on_any_server():
    model = echo()
    key = {"Idempotency-Key": "k"}
    async with in_process(Agent("a"), model=model) as one, in_process(Agent("a"), model=model) as two:
        ids = await asyncio.gather(*(send(client, "x", headers=key) for client in (one, two, one)))
        await send(one, "y")
        ids.append(await send(two, "x", headers=key))
        reused = await one.post("/runs", json={"team": "a", "task": "z", "chat": "c"}, headers=key)
    assert (ids, len(model.requests), reused.status_code) == (["c.1"] * 4, 2, 422)


async def test_a_turn_waits_for_approval_while_the_chat_goes_on():
    @tool(approval=True)
    def refund() -> str:
        return "Done."

    model = ScriptedModel(call("refund"), "Not yet.", "Refunded.", "Bye.")
    async with in_process(Agent("a", tools=[refund]), model=model) as client:
        id = await send(client, "Refund.", "waiting")
        await send(client, "Any news?")
        [question] = (await client.get("/chats/c")).json()["questions"]
        answer = {"question": question["id"], "value": True}
        assert (await client.post(f"/runs/{id}/answers", json=answer)).status_code == 202
        for body in (answer, {"value": False}):
            again = await client.post(f"/runs/{id}/answers", json=body)
            assert (again.status_code, "already been answered" in again.text) == (409, True)
        await send(client, "Thanks.")
        messages, _ = await contents(client)
    assert messages == ["Refund.", "Refunded.", "Any news?", "Not yet.", "Thanks.", "Bye."]
    assert model.requests[-1].messages[-2].text == "Refunded."


async def test_a_server_leaves_alone_the_chats_of_other_programs(caplog):
    async def asking(ctx, task):
        return await ctx.ask("How many?")

    waiting = await run(asking, "x", chat="own", answers={})
    async with in_process({"a": asking}) as client:
        service = client._transport.app.service
        await service.engine.answer(waiting.id, waiting.questions[0], "3")
        assert await service.resumer.resume(waiting.id) is None
    assert caplog.text == ""
