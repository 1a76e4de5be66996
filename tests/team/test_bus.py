"""`ctx.bus`: messages between the members of a run."""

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
    assert asked.id == "m1"
    assert asked.type == "query"
    assert asked.sender == "buyer"
    assert asked.receiver == "clerk"
    assert asked.reply_to is None
    assert reply.type == "response"
    assert reply.content == {"price": 7}
    assert reply.reply_to == "m1"
    assert reply.time >= asked.time
    assert notes() == [
        ("message", 'm1, query to clerk: "How much?"'),
        ("message", 'm2, response to buyer: {"price":7}'),
    ]
    replayed = await replay(team, "r")
    assert replayed.output == done.output


async def test_order_is_kept_for_each_sender_and_a_filter_leaves_the_rest():
    async def talker(ctx: Context, name):
        for number in range(20):
            ctx.bus.send("team", [name, number], type="error" if number == 19 else "status")
            await ctx.step(lambda: None)

    async def team(ctx: Context, task):
        await ctx.map(talker, ["a", "b"])
        error = await ctx.bus.receive(type="error", sender="talker")
        statuses = [await ctx.bus.receive(type="status") for _ in range(38)]
        return error.content[1], [mail.content for mail in statuses]

    result = await run(team, "x")
    error_number, statuses = result.output
    assert error_number == 19
    for name in "ab":
        numbers = [number for sender, number in statuses if sender == name]
        assert numbers == list(range(19))


async def test_a_broadcast_reaches_all_but_its_sender_even_later_stages_and_a_subscriber_takes_nothing():
    async def first(ctx: Context, task):
        copies = ctx.bus.subscribe(receiver="third")
        ctx.bus.broadcast(["hello"])
        copy = await anext(copies)
        copy.content.append("changed")
        with pytest.raises(TimeoutError, match="for a message"):
            await ctx.bus.receive(timeout=0.01)
        return []

    async def second(ctx: Context, heard):
        mail = await ctx.bus.receive()
        return [*heard, mail.content]

    async def third(ctx: Context, heard):
        return await second(ctx, heard)

    result = await run(Pipeline(first, second, third), "x")
    assert result.output == [["hello"], ["hello"]]


async def test_a_reply_goes_to_the_ask_that_waits_for_it_and_an_error_is_raised():
    async def server(ctx: Context, task):
        first = await ctx.bus.receive()
        second = await ctx.bus.receive()
        ctx.bus.reply(second, "no such thing", type="error")
        ctx.bus.reply(first.id, first.content * 2)
        ctx.bus.send("team", "bye")

    async def team(ctx: Context, task):
        asks = [ctx.bus.ask("server", 21, type="task"), ctx.bus.ask("server", 0)]
        unasked, reply, error, _ = await asyncio.gather(
            ctx.bus.receive(), *asks, ctx.run(server, task), return_exceptions=True
        )
        return unasked, reply, error.message

    result = await run(team, "x")
    unasked, reply, error_message = result.output
    assert unasked.content == "bye"
    assert reply.type == "result"
    assert reply.content == 42
    assert error_message == "server answered with an error: no such thing"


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
            ctx.bus.subscribe(sender="bob"),
            ctx.bus.subscribe(type="error"),
            ctx.bus.subscribe(receiver="bob"),
        ]
        await ctx.run(ada, task)
        await ctx.run(bob, task)
        received = [await ctx.bus.receive(sender="bob") for _ in range(2)]
        first_of_each_feed = [await anext(feed) for feed in feeds]
        return first_of_each_feed, received

    result = await run(team, "x")
    first_of_each_feed, received = result.output
    assert [mail.content for mail in first_of_each_feed] == ["alarm", "alarm", "aside"]
    assert [(mail.type, mail.reply_to) for mail in received] == [("error", None), ("task", "m1")]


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


def test_an_ask_that_nobody_answers_ends_at_its_timeout():
    async def team(ctx: Context, task):
        ctx.bus.add("absent")
        with pytest.raises(TimeoutError, match="absent's reply to m1"):
            await ctx.bus.ask("absent", "?", timeout=30)

    output, seconds = on_a_fake_clock(team, "x")
    assert output is None
    assert seconds == 30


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


def tool_results(model, agent):
    """Return the text of every tool result that an agent had seen by its last request."""
    requests = [request for request in model.requests if request.agent == agent]
    return [result.text for message in requests[-1].messages for result in message.results]


async def test_agents_talk_through_tools():
    model = ScriptedModel(
        a=[call("send_message", to="c", text="?"), call("ask_member", to="b", question="Tea?"), "Done."],
        b=[call("read_messages", wait=True), call("reply_to_message", id="m1", text="Yes."), "Done."],
    )
    await run(Parallel(Agent("a", tools=["bus"]), Agent("b", tools=["bus"])), "x", model=model)
    assert tool_results(model, "a") == ["The bus knows no member named 'c'. Choose from: a, b.", "Yes."]
    assert tool_results(model, "b")[0] == '[{"id":"m1","type":"query","from":"a","content":"Tea?"}]'


@pytest.mark.parametrize("budget", [None, "1 h"])
async def test_an_agent_in_a_deadlock_is_told_so_and_the_run_goes_on(budget):
    model = ScriptedModel(
        a=[call("ask_member", to="b", question="?"), "Done."],
        b=[call("ask_member", to="a", question="?"), "Done."],
    )
    team = Parallel(Agent("a", tools=["bus"], budget=budget), Agent("b", tools=["bus"]))
    done = await run(team, "x", model=model)
    assert all("Deadlock" in tool_results(model, agent)[0] for agent in "ab")
    assert [kind for kind, _ in notes()].count("tool_error") == 2
    replayed = await replay(team, done.id)
    assert replayed.output == done.output
