"""An attachment is a value like any other, and reaches each agent that is shown it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import BaseModel

from coterie import (
    Agent,
    Attachment,
    ConfigError,
    Context,
    Debate,
    Graph,
    Memory,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Runner,
    Supervisor,
    Swarm,
    ToolContext,
    Vote,
    replay,
    run,
)
from coterie._store import open_store
from coterie.testing import ScriptedModel, call
from tests.support.documents import data_url, pdf, photo, picture, saved, shown

A, B = Agent("a"), Agent("b")


class Claim(BaseModel):
    note: str
    receipt: Attachment


def answering(text="Seen."):
    return ScriptedModel(lambda request: {"approved": True, "feedback": ""} if request.output else text)


def text_only(*replies):
    model = ScriptedModel(*replies)
    model.inputs = ["text"]
    return model


async def test_a_list_of_text_and_attachments_is_one_message():
    model = answering()
    await run(A, ["Compare", photo("old.png"), "with", photo("new.png", "red")], model=model)
    [message] = model.requests[0].messages
    assert message.text == "Compare\n\n[Attachment: old.png]\n\nwith\n\n[Attachment: new.png]"
    assert [each.data for each in message.attachments] == [picture(), picture(colour="red")]


@pytest.mark.parametrize(
    "team",
    [
        Pipeline(A, B),
        Parallel(A, B, merge=Agent("c")),
        Vote(A, B),
        Debate(A, B, rounds=2),
        RoundTable(A, B, rounds=1),
        Reflect(A, critic=B),
        Graph({"one": A, "two": {"member": B, "needs": ["one"], "description": "Check it."}}),
        Swarm(A, B),
    ],
    ids=lambda team: team._kind,
)
async def test_every_agent_that_is_shown_the_task_sees_its_attachment_once(team):
    model = answering()
    await run(team, ["Look.", photo()], model=model)
    assert [shown(request) for request in model.requests] == [[photo()]] * len(model.requests)


async def test_a_supervisors_member_sees_the_teams_attachment():
    model = ScriptedModel(lead=[call("delegate", member="a", task="Read it."), "Done."], a="Read.")
    await run(Supervisor(A, lead=Agent("lead")), ["Look.", photo()], model=model)
    assert [shown(request) for request in model.requests if request.agent == "a"] == [[photo()]]


async def test_an_agent_that_is_not_handed_an_attachment_does_not_see_it():
    async def team(ctx: Context, task):
        return await ctx.run(A, task[0])

    model = answering()
    await run(team, ["Only this.", photo()], model=model)
    assert shown(model.requests[0]) == []


async def test_it_keeps_its_type_through_steps_state_and_bus_and_after_a_pause():
    calls = []

    def load(path: str) -> Claim:
        calls.append(path)
        return Claim(note="Taxi", receipt=Attachment(path))

    def untyped(claim):
        return {"files": [claim.receipt]}

    def stash(call: ToolContext[None]) -> None:
        call.state["made"] = photo("made.png", "red")

    async def team(ctx: Context, path: str):
        claim = await ctx.step(load, path)
        ctx.state["kept"] = (await ctx.step(untyped, claim))["files"][0]
        await ctx.step(stash)
        ctx.bus.send("team", claim.receipt)
        await ctx.ask("Go on?")
        await ctx.run(A, f"Check {claim} and {[ctx.state['made']]}")
        return [claim, ctx.state["kept"], (await ctx.bus.receive()).content]

    saved("taxi.png", picture())
    waiting = await run(team, "taxi.png", answers={})
    Path("taxi.png").unlink()
    model = answering()
    done = await run(team, "taxi.png", id=waiting.id, answers={waiting.questions[0].id: "y"}, model=model)
    taxi = photo("taxi.png")
    assert done.output == [Claim(note="Taxi", receipt=taxi), taxi, taxi]
    assert shown(model.requests[0]) == [taxi, photo("made.png", "red")]
    assert (await replay(team, done.id)).output == done.output
    assert (await run(team, "taxi.png", reuse=done.id, model=model)).output == done.output
    assert (calls, len(model.requests)) == (["taxi.png"], 1)


@pytest.mark.parametrize("task", [Claim(note="Taxi", receipt=photo()), ["Look.", photo()], photo()], ids=repr)
async def test_a_run_goes_on_from_the_store_alone_with_its_task_and_values(task):
    async def team(ctx: Context, given):
        await ctx.ask("Go on?")
        await ctx.run(Agent("a", "Compare with {logo}."), given)
        return given

    team.__annotations__["given"] = Claim if isinstance(task, Claim) else object
    logo = photo("logo.png", "red")
    model = answering()
    async with Runner(model=model) as runner:
        waiting = await runner.run(team, task, values={"logo": logo})
        done = await runner.resume(team, waiting.id, answers={waiting.questions[0].id: "y"})
    assert done.output == task
    assert shown(model.requests[0]) == [logo, photo()]


async def test_an_attachment_that_team_code_or_an_example_brings_in_is_stored():
    sample = photo("sample.png", "red")
    reader = Agent("a", examples=[(["Which colour?", sample], "Red.")])

    async def team(ctx: Context, task):
        await ctx.run(reader, photo())
        return photo()

    model = answering()
    async with Runner(model=model) as runner:
        done = await runner.run(team, "x")
        assert (await runner.get(done.id)).output == photo()
    assert shown(model.requests[0]) == [sample, photo()]


async def test_a_tools_attachment_goes_with_its_result():
    def snapshot() -> dict:
        return {"camera": 2, "frame": photo()}

    model = ScriptedModel(call("snapshot"), "Seen.")
    await run(Agent("a", tools=[snapshot]), "Look.", model=model)
    [result] = model.requests[1].messages[-1].results
    assert (result.text, result.attachments) == ('{"camera":2,"frame":"[Attachment: photo.png]"}', (photo(),))


async def test_a_model_hands_a_tool_an_attachment_by_name_and_a_rerun_knows_it_by_content():
    def size_of(file: Attachment) -> int:
        return len(file.data)

    agent = Agent("a", tools=[size_of])
    first = None
    for data in (picture((9, 9)), picture((400, 400))):
        model = ScriptedModel(call("size_of", file="photo.png"), "Done.")
        first = await run(agent, Attachment(data, name="photo.png"), model=model, reuse=first and first.id)
        assert model.requests[1].messages[-1].results[0].text == str(len(data))


async def test_a_model_can_name_neither_a_path_nor_an_attachment_that_it_was_not_shown():
    def send(file: Attachment) -> str:
        raise AssertionError(file.name)

    async def team(ctx: Context, task):
        return await ctx.run(Agent("a", tools=[send]), task[0])

    saved("local.png", picture())
    model = ScriptedModel([call("send", file="local.png"), call("send", file="hidden.png")], "Done.")
    await run(team, [photo(), photo("hidden.png", "red")], model=model)
    assert all("there is no attachment" in each.text for each in model.requests[1].messages[-1].results)


async def test_a_reference_reaches_no_other_runs_file():
    secret = photo("secret.png")
    await run(A, secret, model=answering())
    with pytest.raises(ConfigError, match=r"Only the name of the attachment secret\.png was given"):
        await run(A, f"Read {secret}.", model=answering())

    reference = str(secret)
    model = ScriptedModel(call("fetch"), "Done.")

    def fetch() -> str:
        return reference

    done = await run(Agent("a", tools=[fetch]), "x", model=model)
    assert shown(model.requests[1]) == []
    assert "a was not shown secret.png" in done.warnings[0].text


async def test_a_rerun_buys_a_call_again_only_if_the_files_content_has_changed():
    model = answering()
    first = await run(A, ["Look.", photo()], model=model)
    await run(A, ["Look.", photo()], model=model, reuse=first.id)
    assert len(model.requests) == 1
    await run(A, ["Look.", photo(colour="red")], model=model, reuse=first.id)
    assert len(model.requests) == 2


# Histories


async def test_later_turns_see_an_attachment_in_a_chat_a_history_its_json_and_a_slice():
    model = answering()
    first = await run(A, ["Look.", photo()], model=model, chat="c")
    assert first.history[0].attachments == [photo()]
    as_json = json.loads(json.dumps(first.history))
    by_hand = [{"role": "user", "content": ["Look.", photo()]}, {"role": "assistant", "content": "Seen."}]
    await run(A, "And?", model=model, chat="c")
    await run(A, "And then?", model=model, chat="c")
    for history in (first.history, as_json, first.history[:1], by_hand):
        await run(A, "And?", model=model, history=history, store=":memory:")
    assert [shown(request) for request in model.requests] == [[photo()]] * 7


async def test_a_picture_that_a_model_cannot_take_does_not_end_its_chat():
    async def team(ctx: Context, task):
        return await ctx.run(A, task)

    model = text_only("Hello.")
    with pytest.raises(ConfigError, match="takes no pictures"):
        await run(team, ["Look.", photo()], model=model, chat="c")
    assert (await run(team, "Hello?", model=model, chat="c")).output == "Hello."


async def test_a_summary_says_which_attachments_it_has_replaced_and_a_memory_keeps_only_their_names():
    agent = Agent("a", memory=Memory(window=2))
    model = answering()
    for task in (["Look.", photo()], "Two.", "Three."):
        done = await run(agent, task, model=model, chat="c")
    assert [shown(request) for request in model.requests if request.agent == "compact"] == [[]]
    assert shown(model.requests[-1]) == []
    assert "no longer see these attachments" in model.requests[-1].messages[0].text
    assert done.warnings == []


# What used to go out as text


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": data_url(picture())}},
        {"type": "input_image", "image_url": data_url(picture())},
        {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": data_url(picture())[22:]},
        },
    ],
    ids=lambda part: part["type"],
)
async def test_a_content_part_is_shown_as_a_picture_wherever_it_stands(part):
    async def handing_on(ctx: Context, task):
        return await ctx.run(A, [part])

    content = [{"type": "text", "text": "Look."}, part]
    model = answering()
    for team, task in [
        (A, content),
        (RoundTable(A, rounds=1), content),
        (A, [{"role": "user", "content": content}]),
        (handing_on, "x"),
    ]:
        done = await run(team, task, model=model)
        await run(team, task, model=model, id=done.id)
        assert [each.data for each in shown(model.requests[-1])] == [picture()]
        assert "base64" not in model.requests[-1].messages[-1].text
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Path("invoice.jpg"), r"pass Attachment\('invoice.jpg'\)"),
        (["Read this.", {"file": Path("a/lease.pdf")}], "pass Attachment"),
        (picture(), "as an Attachment"),
        ([{"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}], "not fetched"),
    ],
    ids=["path", "nested path", "bytes", "address"],
)
async def test_what_would_go_out_as_a_name_is_refused(task, message):
    model = answering()
    with pytest.raises(ConfigError, match=message):
        await run(A, task, model=model)
    assert model.requests == []


async def test_an_agent_with_tools_may_be_given_a_path():
    assert (await run(Agent("a", tools=["state"]), Path("invoice.jpg"), model=answering())).status == "done"


async def test_a_later_stage_that_cannot_see_the_task_stops_the_run_before_the_first_call():
    first = answering()
    with pytest.raises(ConfigError, match=r"photo\.png is a picture, and scripted, the model of b, takes no"):
        await run(Pipeline(A, Agent("b", model=text_only())), ["Look.", photo()], model=first)
    assert first.requests == []
    team = Pipeline(A, Agent("b", prompt="Shorten: {input}", model=text_only("Short.")))
    assert (await run(team, ["Look.", photo()], model=first)).output == "Short."


# The store


async def stored_bytes():
    async with open_store(None) as store:
        return await store.submit(store.database.scalar, "SELECT coalesce(sum(length(text)), 0) FROM blobs")


async def test_a_5_mb_pdf_that_three_agents_see_in_each_of_20_runs_is_stored_once():
    contract = Attachment(pdf("Terms.", padding=5_000_000), name="contract.pdf")
    model = answering()
    async with Runner(model=model) as runner:
        ids = [
            (await runner.run(Pipeline(A, B, Agent("c")), [f"Question {n}", contract])).id for n in range(20)
        ]
        assert [shown(request) for request in model.requests] == [[contract]] * 60
        assert 4 / 3 < await stored_bytes() / len(contract.data) < 1.35
        for id in ids[1:]:
            await runner.delete(id)
        assert (await runner.get(ids[0])).history[0].attachments == [contract]
        await runner.delete(ids[0])
    assert await stored_bytes() == 0


@pytest.mark.sqlite
async def test_a_backup_has_the_attachments_and_erasing_their_owner_leaves_no_byte_of_them():
    lease = Attachment(pdf("Terms.", padding=3000), name="lease.pdf")
    async with Runner(model=answering()) as runner:
        done = await runner.run(A, lease, owner="ada")
        await runner.backup("copy.backup")
        with closing(sqlite3.connect(".coterie/runs.db")) as database:
            [(stored,)] = database.execute("SELECT max(text) FROM blobs WHERE length(text) > 3000")
        await runner.erase(owner="ada")
    assert not any(
        stored[1000:1100].encode() in file.read_bytes()
        for file in Path(".coterie").glob("runs.db*")
        if file.is_file()
    )
    async with Runner(store="other.db") as runner:
        await runner.restore("copy.backup")
        assert (await runner.get(done.id)).history[0].attachments == [lease]
