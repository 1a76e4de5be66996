"""`allow_changes`: a waiting run goes on with a team that has changed."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

import pydantic
import pytest
from pydantic import BaseModel

from coterie import (
    Agent,
    BudgetExceeded,
    ConfigError,
    Context,
    Diverged,
    Human,
    Pipeline,
    Reflect,
    StepError,
    ToolContext,
    replay,
    run,
    tool,
)
from coterie._runtime.changes import Verdict, check_resume
from coterie._runtime.prepare import ModelResolver
from coterie._store import open_store
from coterie.testing import ScriptedModel, call
from tests.support.journals import cut_copy, recorded


class Ticket(BaseModel):
    order: str


class TicketWithNote(Ticket):
    note: str | None = None


class TicketWithUrgency(Ticket):
    urgency: int


class OtherModel(ScriptedModel):
    name = "other"


@dataclass
class Desk:
    """A help desk whose run has a typed answer, a step and a tool behind it, and waits for an approval."""

    done: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def reply(self, request):
        self.requests.append(request)
        if request.agent == "triage":
            return {"order": "A1"}
        turn = len(request.messages) // 2
        return [call("email", to="ada"), call("refund", dollars=500), "Done."][turn]

    def team(self, *, ticket=Ticket, prompt="Help.", tools=(), flags=None, first=None, model=None):
        def file(ticket):
            self.done.append("file")

        def email(to: str):
            self.done.append("email")

        def refund(dollars: int):
            self.done.append(f"refund {dollars}")

        flags = flags or {}
        own = [tool(email, **flags.get("email", {})), tool(refund, approval=True, **flags.get("refund", {}))]
        triage = Agent("triage", prompt, output=ticket, model=model)
        clerk = Agent("clerk", prompt, tools=[*own, *tools], model=model)

        async def desk(ctx: Context, task):
            if first:
                await first(ctx, self)
            ticket = await ctx.run(triage, task)
            await ctx.step(file, ticket)
            return await ctx.run(clerk, ticket)

        return desk

    async def run(self, team, **options):
        return await run(team, "Refund me.", id="r", model=ScriptedModel(self.reply), **options)


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def question(desk):
    [question] = (await desk.run(desk.team())).questions
    return question


async def verdict_on(team):
    async with open_store(None) as store:
        return await check_resume(team, "r", store, ModelResolver(ignore_recorded=False), ScriptedModel())


def lookup(order: str):
    return order


async def logs(ctx, desk):
    def log(text):
        desk.done.append("log")

    await ctx.step(log, "began")


async def files_another(ctx, desk):
    def file(ticket):
        desk.done.append("log")

    await ctx.step(file, "another")


RENAMES = {
    "email": {"name": "mail", "was": "email"},
    "refund": {"name": "pay_back", "was": ["repay", "refund"]},
}
EDITS = {
    "an edited prompt": lambda desk: {"prompt": "Be brief."},
    "another model": lambda desk: {"model": OtherModel(desk.reply)},
    "a new optional field": lambda desk: {"ticket": TicketWithNote},
    "an added tool": lambda desk: {"tools": [lookup]},
    "renamed tools": lambda desk: {"flags": RENAMES},
    "a step inserted earlier": lambda desk: {"first": logs},
    "an earlier call of the same step": lambda desk: {"first": files_another},
    "all at once": lambda desk: {"prompt": "Hi.", "ticket": TicketWithNote, "flags": RENAMES, "first": logs},
}


@pytest.mark.parametrize("answers_at_once", [True, False])
@pytest.mark.parametrize("edit", EDITS)
async def test_a_waiting_run_finishes_with_nothing_done_or_bought_twice(
    desk, question, edit, answers_at_once
):
    changes = EDITS[edit](desk)
    team = desk.team(**changes)
    before = recorded("r")
    assert (await verdict_on(team)).verdict is Verdict.NEEDS_ALLOW_CHANGES
    with pytest.raises(Diverged, match="allow_changes=True"):
        await desk.run(team, answers={question.id: True})
    assert recorded("r") == before

    if not answers_at_once:
        waiting = await desk.run(team, allow_changes=True)
        assert [(each.id, each.show) for each in waiting.questions] == [(question.id, {"dollars": 500})]
        assert (await verdict_on(team)).verdict is Verdict.RESUMES
    result = await desk.run(team, answers={question.id: True}, allow_changes=answers_at_once)

    assert (result.output, result.warnings) == ("Done.", [])
    assert desk.done == ["file", "email", *["log"] * ("first" in changes), "refund 500"]
    assert len(desk.requests) == result.usage.calls == 4
    assert desk.requests[-1].system == changes.get("prompt", "Help.")
    assert (await desk.run(team)).output == "Done."
    assert len(recorded("r", "team_changed")) == len(recorded("r", "question")) == 1


@pytest.mark.parametrize("first", [None, logs])
async def test_a_newly_required_field_is_diverged_with_nothing_changed(desk, question, first):
    team = desk.team(ticket=TicketWithUrgency, first=first)
    before = recorded("r")
    with pytest.raises(Diverged, match=r"desk/triage: The recorded answer cannot serve.*urgency"):
        await desk.run(team, answers={question.id: True}, allow_changes=True)
    assert (await verdict_on(team)).verdict is Verdict.CANNOT_GO_ON
    assert (recorded("r"), desk.done, len(desk.requests)) == (before, ["file", "email"], 3)
    assert (await desk.run(desk.team(), answers={question.id: True})).output == "Done."


@pytest.mark.parametrize("name", ["email", "refund"])
async def test_a_tool_that_was_renamed_without_was_is_diverged(desk, question, name):
    with pytest.raises(Diverged, match=f"give it tool\\(was='{name}'\\)"):
        await desk.run(desk.team(flags={name: {"name": "other"}}), allow_changes=True)
    assert len(desk.requests) == 3


async def test_changed_arguments_are_checked_before_an_inserted_step_runs(desk, question):
    team = desk.team(first=logs, flags=RENAMES)
    with pytest.raises(ConfigError, match="cannot be the dollars"):
        await desk.run(team, answers={question.id: {"dollars": "all"}}, allow_changes=True)
    assert desk.done == ["file", "email"]
    await desk.run(team, answers={question.id: {"dollars": 5}}, allow_changes=True)
    assert desk.done == ["file", "email", "log", "refund 5"]


async def test_the_flag_records_nothing_if_the_team_is_the_same(desk, question):
    assert (await desk.run(desk.team(), answers={question.id: True}, allow_changes=True)).output == "Done."
    assert recorded("r", "team_changed", "matched") == []


async def test_a_finished_run_keeps_its_output_whatever_has_changed(desk, question):
    await desk.run(desk.team(), answers={question.id: True})
    for team in (desk.team(prompt="New."), desk.team(first=logs, ticket=TicketWithUrgency)):
        assert (await desk.run(team, allow_changes=True)).output == "Done."
    assert (len(desk.requests), len(desk.done)) == (4, 3)


async def test_a_rerun_takes_no_reply_that_only_stood_for_an_edited_prompt(desk, question):
    team = desk.team(prompt="New.")
    await desk.run(team, answers={question.id: True}, allow_changes=True)
    await run(team, "Refund me.", reuse="r", model=ScriptedModel(desk.reply))
    assert [request.system[:4] for request in desk.requests[4:]] == ["New."] * 3
    assert desk.done == ["file", "email", "refund 500"]


async def test_an_answer_outlasts_a_question_that_is_inserted_before_its_own(desk, question):
    async def asks(ctx, desk):
        await ctx.ask("Go on?")

    team = desk.team(first=asks)
    [new] = (await desk.run(team, answers={question.id: True}, allow_changes=True)).questions
    assert new.text == "Go on?"
    again = desk.team(first=asks, prompt="A second deploy.")
    assert (await desk.run(again, answers={new.id: "yes"}, allow_changes=True)).output == "Done."
    assert (desk.done, len(desk.requests)) == (["file", "email", "refund 500"], 4)


# Members and calls whose input has changed


def echo(request):
    return f"{request.agent}({request.messages[0].text})"


async def deploy(old, new, answer, model=None):
    """Run one team until it waits, and go on with another. Return the run and the first question."""
    model = model or ScriptedModel(echo)
    [question] = (await run(old, "Go.", id="r", model=model)).questions
    given = {question.id: answer}
    return await run(new, "Go.", id="r", model=model, allow_changes=True, answers=given), question


def calling(*inputs):
    async def team(ctx: Context, task):
        outputs = [await ctx.run(Agent("w"), text) for text in inputs]
        await ctx.ask("Send?")
        return outputs

    return team


async def test_an_inserted_call_of_the_same_agent_gets_a_reply_of_its_own():
    model = ScriptedModel(echo)
    result, _ = await deploy(calling("a"), calling("new", "a"), "yes", model=model)
    assert (result.output, result.warnings, len(model.requests)) == (["w(new)", "w(a)"], [], 2)


async def test_an_agent_that_is_used_several_times_is_known_by_its_input():
    result, _ = await deploy(calling("a", "b"), calling("c", "a"), "yes")
    assert result.output == ["w(c)", "w(a)"]


async def test_the_one_use_of_an_agent_keeps_its_reply_on_an_edited_input_and_the_run_warns():
    result, _ = await deploy(calling("a"), calling("a, please"), "yes")
    assert result.output == ["w(a)"]
    assert [warning.path for warning in result.warnings] == ["team/w"]


async def test_a_call_that_came_after_the_wait_does_not_take_the_reply_of_one_that_was_removed():
    def team_with(*before):
        async def team(ctx: Context, task):
            await ctx.map(Agent("w"), before)
            await ctx.ask("Send?")
            return await ctx.run(Agent("w"), "later")

        return team

    assert (await deploy(team_with("a"), team_with(), "yes"))[0].output == "w(later)"


async def test_an_agent_that_is_put_in_a_pipeline_behind_a_new_stage_keeps_its_work():
    model = ScriptedModel(call("lookup", order="A1"), "Done.")
    agent = Agent("clerk", tools=[tool(lookup, approval=True)])
    result, _ = await deploy(agent, Pipeline(str.upper, agent, keep_task=False), True, model=model)
    assert (result.output, len(model.requests)) == ("Done.", 2)


async def test_the_rounds_of_a_pattern_stand_when_its_prompts_are_edited():
    model = ScriptedModel("One.", "Two.")
    team = Reflect(Agent("w", "Write."), Human("boss"))
    go = {"id": "r", "model": model}
    first = await run(team, "Go.", **go)
    [question] = (await run(team, "Go.", **go, answers={first.questions[0].id: "no: Shorter."})).questions
    edited = Reflect(Agent("w", "Write well.", prompt="Please: {input}"), Human("boss"))
    result = await run(edited, "Go.", **go, answers={question.id: True}, allow_changes=True)
    assert result.output == "Two."


@pytest.mark.parametrize(("answer", "sent", "output"), [(True, [5, 6], 6), (False, [5], 5)])
async def test_a_side_effect_whose_arguments_have_changed_is_not_repeated_unasked(answer, sent, output):
    log = []

    def send(dollars):
        log.append(dollars)
        return dollars

    def sending(dollars):
        async def team(ctx: Context, task):
            result = await ctx.step(send, dollars)
            await ctx.ask("Done?")
            return result

        return team

    waiting, _ = await deploy(sending(5), sending(6), "yes")
    [question] = waiting.questions
    assert "may be the same call" in question.text
    assert (await run(sending(6), "Go.", id="r")).questions == [question]
    assert (await run(sending(6), "Go.", id="r", answers={question.id: answer})).output == output
    assert (await replay(sending(6), "r")).output == output
    assert log == sent


async def test_an_approval_covers_only_the_arguments_that_were_shown():
    paid = []

    @tool(approval=True)
    def pay(dollars):
        paid.append(dollars)

    def paying(*amounts):
        async def team(ctx: Context, task):
            for dollars in amounts:
                await ctx.step(pay, dollars)

        return team

    waiting, old = await deploy(paying(5), paying(900), True)
    assert ([question.show for question in waiting.questions], paid) == ([[900]], [])
    with pytest.raises(ConfigError, match="was withdrawn"):
        await run(paying(900), "Go.", id="r", answers={old.id: True})


async def test_one_approval_does_not_serve_two_identical_calls():
    paid = []

    def paying(times):
        async def team(ctx: Context, task):
            await ctx.step(tool(str, idempotent=True), times)
            for _ in range(times):
                await ctx.step(tool(paid.append, approval=True), 5)

        return team

    _, old = await deploy(paying(1), paying(2), True)
    [question] = (await run(paying(2), "Go.", id="r")).questions
    assert (paid, question.id != old.id) == ([5], True)


async def test_a_result_that_no_longer_fits_its_annotation_is_diverged():
    def team_with(returns):
        def load():
            return Ticket(order="A1")

        load.__annotations__["return"] = returns

        async def team(ctx: Context, task):
            await ctx.step(load)
            return await ctx.ask("Send?")

        return team

    with pytest.raises(Diverged, match=r"team/load#1: The recorded result cannot serve.*urgency"):
        await deploy(team_with(Ticket), team_with(TicketWithUrgency), "yes")


async def test_a_question_stays_when_what_it_shows_and_takes_gains_an_optional_field():
    def team_with(cls):
        async def team(ctx: Context, task):
            return await ctx.ask("Right?", show=cls(order="A1"), output=cls)

        return team

    result, _ = await deploy(team_with(Ticket), team_with(TicketWithNote), {"order": "B2"})
    assert result.output == TicketWithNote(order="B2")


async def test_a_call_that_may_have_run_is_asked_about_under_its_new_name_and_path():
    began = asyncio.Event()

    async def pay(dollars):
        began.set()
        await asyncio.Future()

    async def old(ctx: Context, task):
        await ctx.step(pay, 5)

    async def new(ctx: Context, task):
        await ctx.step(lookup, "A1")
        await ctx.step(tool(pay, name="transfer", was="pay"), 5)

    running = asyncio.create_task(run(old, "Go.", id="r"))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    [question] = (await run(old, "Go.", id="r")).questions
    [same] = (await run(new, "Go.", id="r", allow_changes=True)).questions
    assert (same, same.kind) == (question, "repeat")


async def test_a_failed_run_goes_on_with_the_fix_and_keeps_what_came_before():
    def broken(text):
        raise KeyError(text)

    model = ScriptedModel(echo)
    with pytest.raises(StepError):
        await run(Pipeline(Agent("w", "Old."), broken), "Go.", id="r", model=model)
    fixed = Pipeline(Agent("w", "New."), tool(lookup, name="broken"))
    assert (await run(fixed, "Go.", id="r", model=model, allow_changes=True)).output == "w(Go.)"
    assert len(model.requests) == 1


async def test_an_inserted_step_gets_its_whole_time_limit_and_a_question_keeps_its_deadline(later):
    def team_with(*orders):
        async def team(ctx: Context, task):
            async with asyncio.timeout(100):
                for order in orders:
                    await ctx.step(lookup, order)
            with suppress(TimeoutError):
                async with asyncio.timeout(3600):
                    return await ctx.ask("Send?")
            return "Too late."

        return team

    for id in ("inserted", "edited"):
        await run(team_with("A1"), "Go.", id=id)
    later(hours=2)
    assert (await run(team_with("new", "A1"), "Go.", id="inserted", allow_changes=True)).status != "failed"
    assert (await run(team_with(), "Go.", id="edited", allow_changes=True)).output == "Too late."


# Upgrades


@pytest.fixture
def upgrade(monkeypatch):
    """A function that puts in a pydantic which writes each schema of an object in another way."""

    def put_in():
        generator = pydantic.json_schema.GenerateJsonSchema
        write = generator.model_schema
        monkeypatch.setattr(pydantic, "VERSION", "2.99.0")
        monkeypatch.setattr(generator, "model_schema", lambda *args: write(*args) | {"minProperties": 0})

    return put_in


async def test_upgrading_pydantic_needs_no_flag(desk, question, upgrade):
    upgrade()
    assert (await verdict_on(desk.team())).verdict is Verdict.RESUMES
    assert (await desk.run(desk.team(), answers={question.id: True})).output == "Done."
    assert [event.is_upgrade for event in recorded("r", "team_changed")] == [True]
    assert (desk.done, len(desk.requests)) == (["file", "email", "refund 500"], 4)


async def test_an_upgrade_needs_no_flag_after_a_change_or_to_read_a_finished_run(desk, question, upgrade):
    await desk.run(desk.team(prompt="New."), answers={question.id: True}, allow_changes=True)
    upgrade()
    assert (await desk.run(desk.team(prompt="New."))).output == "Done."
    with pytest.raises(Diverged):
        await desk.run(desk.team(prompt="Newer."))


@pytest.mark.parametrize("edit", EDITS)
async def test_an_upgrade_lets_no_edit_through(desk, question, upgrade, edit):
    upgrade()
    with pytest.raises(Diverged):
        await desk.run(desk.team(**EDITS[edit](desk)), answers={question.id: True})


async def test_a_trace_shows_recorded_work_where_the_changed_team_has_it(desk, question, coterie):
    await desk.run(
        desk.team(flags=RENAMES, first=files_another), answers={question.id: True}, allow_changes=True
    )
    shown = coterie("show", "r").stdout
    assert "pay_back#1" in shown
    assert "file#2" in shown
    assert "refund#1" not in shown
    assert "unfinished" not in shown


# Calls that look alike, and work that has moved


def steps(*calls):
    """Return a team that makes these calls, each a function and its argument, and then asks."""

    async def team(ctx: Context, task):
        results = [await ctx.step(function, argument) for function, argument in calls]
        await ctx.ask("Done?")
        return results

    return team


async def test_a_rename_can_be_rolled_back(desk, question):
    await desk.run(desk.team(flags=RENAMES), allow_changes=True)
    assert (await desk.run(desk.team(), answers={question.id: True}, allow_changes=True)).output == "Done."
    assert desk.done == ["file", "email", "refund 500"]


async def test_an_inserted_call_of_another_function_of_the_same_name_takes_nothing():
    created = []

    @dataclass
    class Service:
        name: str

        def create(self, customer):
            created.append(self.name)
            return self.name

    crm = (Service("crm").create, "ada")
    billing = (Service("billing").create, "ada")
    result, _ = await deploy(steps(billing), steps(crm, billing), "yes")
    assert (result.output, created) == (["crm", "billing"], ["billing", "crm"])


async def test_a_step_that_was_renamed_without_was_or_edited_behind_an_insertion_is_asked_about():
    renamed = steps((tool(lookup, name="find"), "A1"), (len, "x"))
    edited = steps((len, "x"), (lookup, "B2"), (len, "x"))
    for name, new in (("renamed", renamed), ("edited", edited)):
        await run(steps((lookup, "A1"), (len, "x")), "Go.", id=name)
        waiting = await run(new, "Go.", id=name, allow_changes=True)
        assert "lookup ran at team/lookup#1 before" in str([question.text for question in waiting.questions])


async def test_a_result_that_read_other_state_is_warned_of_or_made_again():
    def add(call: ToolContext, amount):
        return call.state.update("total", lambda total: total + amount, default=0)

    @tool(idempotent=True)
    def total(call: ToolContext, _):
        return call.state.get("total", 0)

    result, _ = await deploy(steps((add, 5), (total, 0)), steps((total, 0), (add, 100), (add, 5)), "yes")
    assert result.output == [0, 100, 5]
    assert "the state's total is not as it was" in result.warnings[0].text


async def test_a_member_that_has_moved_keeps_its_spending_and_a_rerun_keeps_its_replies():
    def clerk(budget):
        return Agent("clerk", tools=[tool(lookup, approval=True)], budget=budget)

    model = ScriptedModel(call("lookup", order="A1"), "Done.")
    with pytest.raises(BudgetExceeded):
        await deploy(clerk("1 call"), Pipeline(str, clerk("1 call"), keep_task=False), True, model=model)
    team = Pipeline(str, clerk("2 calls"), keep_task=False)
    assert (await run(team, "Go.", id="r", model=model)).output == "Done."
    assert (await run(team, "Go.", reuse="r", model=model)).output == "Done."
    assert len(model.requests) == 2


async def test_a_call_that_a_crash_lost_and_a_changed_team_made_again_outlives_the_next_change():
    def team(version):
        return Pipeline(Agent("first", f"Version {version}."), Agent("second"), Human("Send it?"))

    model = ScriptedModel(lambda request: request.agent)
    options = {"id": "r", "model": model, "budget": "9 calls", "allow_changes": True}
    await run(team(1), "Go.", store="whole.db", **options)
    types = [event.type for event in recorded("r", store="whole.db")]
    last_reservation = max(position for position, type in enumerate(types) if type == "reserved")
    crashed = cut_copy("whole.db", "crashed.db", last_reservation + 1)

    model.requests.clear()
    for version in (2, 3):
        assert (await run(team(version), "Go.", store=crashed, **options)).status == "waiting"
    assert [request.agent for request in model.requests] == ["second"]
