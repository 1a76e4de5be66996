import asyncio

import pytest

from coterie import Agent, Context, Parallel, Pipeline, TeamError, replay, run
from coterie.testing import ScriptedModel, call
from tests.kernel.clock import on_a_fake_clock
from tests.support.journals import notes


async def test_a_member_is_asked_and_replies_and_the_run_survives_a_pause():
    async def clerk(ctx: Context, task):
        asked = await ctx.bus.receive()
        ctx.bus.reply(asked, {"price": await ctx.ask(asked.content, output=int)})
        return asked

    async def buyer(ctx: Context, task):
        return await ctx.bus.ask("clerk", "How much?")

    async def team(ctx: Context, task):
        return await asyncio.gather(ctx.run(buyer, task), ctx.run(clerk, task))

    waiting = await run(team, "x", id="r")
    done = await run(team, "x", id="r", answers={waiting.questions[0].id: 7})
    reply, asked = done.output
    assert (asked.id, asked.type, asked.sender, asked.receiver, asked.reply_to) == (
        "m1",
        "query",
        "buyer",
        "clerk",
        None,
    )
    assert (reply.type, reply.content, reply.reply_to, reply.time >= asked.time) == (
        "response",
        {"price": 7},
        "m1",
        True,
    )
    assert notes() == [
        ("message", 'm1, query to clerk: "How much?"'),
        ("message", 'm2, response to buyer: {"price":7}'),
    ]
    assert (await replay(team, "r")).output == done.output


async def test_order_is_kept_for_each_sender_and_a_filter_leaves_the_rest():
    async def talker(ctx: Context, name):
        for number in range(20):
            ctx.bus.send("team", [name, number], type="error" if number == 19 else "status")
            await ctx.step(lambda: None)

    async def team(ctx: Context, task):
        await ctx.map(talker, ["a", "b"])
        first = await ctx.bus.receive(type="error", sender="talker")
        return first.content[1], [(await ctx.bus.receive(type="status")).content for _ in range(38)]

    error, heard = (await run(team, "x")).output
    assert error == 19
    assert all([n for who, n in heard if who == name] == [*range(19)] for name in "ab")


async def test_a_broadcast_reaches_all_but_its_sender_even_later_stages_and_a_subscriber_takes_nothing():
    async def first(ctx: Context, task):
        copies = ctx.bus.subscribe(receiver="third")
        ctx.bus.broadcast(["hello"])
        (await anext(copies)).content.append("changed")
        with pytest.raises(TimeoutError, match="for a message"):
            await ctx.bus.receive(timeout=0.01)
        return []

    async def second(ctx: Context, heard):
        return [*heard, (await ctx.bus.receive()).content]

    async def third(ctx: Context, heard):
        return await second(ctx, heard)

    assert (await run(Pipeline(first, second, third), "x")).output == [["hello"], ["hello"]]


async def test_a_reply_goes_to_the_ask_that_waits_for_it_and_an_error_is_raised():
    async def server(ctx: Context, task):
        one, two = await ctx.bus.receive(), await ctx.bus.receive()
        ctx.bus.reply(two, "no such thing", type="error")
        ctx.bus.reply(one.id, one.content * 2)
        ctx.bus.send("team", "bye")

    async def team(ctx: Context, task):
        asks = ctx.bus.ask("server", 21, type="task"), ctx.bus.ask("server", 0)
        got = await asyncio.gather(ctx.bus.receive(), *asks, ctx.run(server, task), return_exceptions=True)
        return got[0].content, got[1].type, got[1].content, got[2].message

    assert (await run(team, "x")).output == (
        "bye",
        "result",
        42,
        "server answered with an error: no such thing",
    )


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda bus: bus.send("wroker", 1), "no member named 'wroker'. Did you mean 'worker'"),
        (lambda bus: bus.send("worker", 1, type="Tsk"), "not a type of message. Did you mean 'task'"),
        (lambda bus: bus.send("worker", object()), "A message cannot be recorded as JSON"),
        (lambda bus: bus.reply("m9", 1), "no message 'm9'"),
    ],
)
async def test_a_misuse_is_named(misuse, message):
    async def team(ctx: Context, task):
        ctx.bus.add("worker")
        misuse(ctx.bus)

    with pytest.raises(TeamError, match=message):
        await run(team, "x")


async def test_two_members_that_wait_on_each_other_are_a_deadlock():
    async def left(ctx: Context, task):
        await ctx.bus.ask("right", "?")

    async def right(ctx: Context, task):
        await ctx.bus.ask("left", "?")

    async def team(ctx: Context, task):
        await asyncio.gather(ctx.run(left, task), ctx.run(right, task))

    with pytest.raises(
        TeamError, match=r"Deadlock.*left waits for right's reply to m1.*right waits for left's"
    ):
        await run(team, "x")


def results(model, agent):
    last = [each for each in model.requests if each.agent == agent][-1]
    return [result.text for message in last.messages for result in message.results]


async def test_agents_talk_through_tools():
    model = ScriptedModel(
        a=[call("send_message", to="c", text="?"), call("ask_member", to="b", question="Tea?"), "Done."],
        b=[call("read_messages", wait=True), call("reply_to_message", id="m1", text="Yes."), "Done."],
    )
    await run(Parallel(Agent("a", tools=["bus"]), Agent("b", tools=["bus"])), "x", model=model)
    assert results(model, "a") == ["The bus knows no member named 'c'. Choose from: a, b.", "Yes."]
    assert results(model, "b")[0] == '[{"id":"m1","type":"query","from":"a","content":"Tea?"}]'


@pytest.mark.parametrize("budget", [None, "1 h"])
async def test_an_agent_in_a_deadlock_is_told_so_and_the_run_goes_on(budget):
    model = ScriptedModel(
        a=[call("ask_member", to="b", question="?"), "Done."],
        b=[call("ask_member", to="a", question="?"), "Done."],
    )
    team = Parallel(Agent("a", tools=["bus"], budget=budget), Agent("b", tools=["bus"]))
    done = await run(team, "x", model=model)
    assert all("Deadlock" in results(model, agent)[0] for agent in "ab")
    assert [kind for kind, _ in notes()].count("tool_error") == 2
    assert (await replay(team, done.id)).output == done.output


async def test_a_reader_and_a_subscriber_pick_by_sender_type_and_receiver():
    async def ada(ctx: Context, task):
        ctx.bus.send("team", "first")
        ctx.bus.send("bob", "aside")

    async def bob(ctx: Context, task):
        ctx.bus.broadcast("alarm", type="error")
        ctx.bus.send("team", "last", reply_to="m1")

    async def team(ctx: Context, task):
        ctx.bus.add("bob")
        feeds = [
            ctx.bus.subscribe(**by) for by in ({"sender": "bob"}, {"type": "error"}, {"receiver": "bob"})
        ]
        await ctx.run(ada, task)
        await ctx.run(bob, task)
        taken = [await ctx.bus.receive(sender="bob") for _ in range(2)]
        return [(await anext(feed)).content for feed in feeds], [(each.type, each.reply_to) for each in taken]

    assert (await run(team, "x")).output == (["alarm", "alarm", "aside"], [("error", None), ("task", "m1")])


def test_an_ask_that_nobody_answers_ends_at_its_timeout():
    async def team(ctx: Context, task):
        ctx.bus.add("absent")
        with pytest.raises(TimeoutError, match="absent's reply to m1"):
            await ctx.bus.ask("absent", "?", timeout=30)

    assert on_a_fake_clock(team, "x") == (None, 30)
