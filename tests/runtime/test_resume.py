import asyncio
import random
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from coterie import (
    Agent,
    ConfigError,
    Context,
    Diverged,
    ModelError,
    OutputError,
    Pipeline,
    StepError,
    StoreError,
    TeamError,
    idempotency_key,
    replay,
    run,
    tool,
)
from coterie.testing import ScriptedModel, call, forbid_real_calls
from tests.runtime import crashing
from tests.support.journals import cut_copy, recorded, until
from tests.support.model_server import Raw, Say, prompt

a, b = Agent("a", prompt="{input}"), Agent("b", prompt="{input}")
DOWN = Raw("Down.", 400, {})


@pytest.mark.parametrize("seed", range(2))
def test_a_team_that_is_killed_again_and_again_ends_right_and_repeats_nothing(tmp_path, seed):
    status, counts = crashing.audit(tmp_path, random.Random(seed))
    assert status == "done"
    assert counts["kills"]


async def test_resume_after_an_outage_buys_no_recorded_reply_again(server):
    server.says("one", DOWN, DOWN, "two")
    for _ in range(2):
        with pytest.raises(ModelError):
            await run(Pipeline(a, b), "Go.", model=server.model(), id="r")
    assert (await run(Pipeline(a, b), "Go.", id="r")).output == "two"
    assert [prompt(body) for body in server.requests] == ["Go.", "one", "one", "one"]
    assert (await replay(Pipeline(a, b), "r")).output == "two"


async def test_what_finished_after_the_failure_is_kept_too():
    async def team(ctx: Context, task):
        results = await asyncio.gather(ctx.run(a, "x"), ctx.run(Pipeline(b, b), "y"), return_exceptions=True)
        if isinstance(results[0], Exception):
            raise results[0]
        return results

    model = ScriptedModel(a=[ModelError("down"), "A"], b=["B1", "B2"])
    with pytest.raises(ModelError):
        await run(team, "Go.", model=model, id="r")
    done = await run(team, "Go.", model=model, id="r")
    assert (done.output, len(model.requests), done.usage.calls) == (["A", "B2"], 4, 4)
    assert (await replay(team, "r")).output == ["A", "B2"]


async def test_rejected_replies_are_tried_again_and_caught_errors_are_not():
    async def team(ctx: Context, task):
        with suppress(ModelError):
            await ctx.run(a, task)
        return await ctx.run(b, task)

    model = ScriptedModel(a=[ModelError("down")], b=["", "", "", "fine"])
    with pytest.raises(OutputError):
        await run(team, "Go.", model=model, id="r")
    assert (await run(team, "Go.", model=model, id="r")).output == "fine"
    assert model.requests[-1].messages == model.requests[1].messages


async def test_a_retry_gets_its_time_limits_afresh(later):
    async def team(ctx: Context, limit):
        async with asyncio.timeout(limit):
            return await ctx.run(a, "x")

    async def forever(request):
        await asyncio.sleep(600)

    model = ScriptedModel(ModelError("down"), "after an outage", forever, "after a time-out")
    with pytest.raises(ModelError):
        await run(team, 30, model=model, id="outage")
    later(hours=1)
    assert (await run(team, 30, model=model, id="outage")).output == "after an outage"
    with pytest.raises(TeamError, match="a time-out ran out"):
        await run(team, 0.5, model=model, id="slow")
    assert (await run(team, 0.5, model=model, id="slow")).output == "after a time-out"


async def test_mended_team_code_goes_on_from_the_record():
    def make(mended):
        async def team(ctx: Context, task):
            return await ctx.run(a, task) + ("!" if mended else 1)

        return team

    with pytest.raises(TeamError, match="TypeError"):
        await run(make(False), "Go.", model=ScriptedModel("one"), id="r")
    assert (await run(make(True), "Go.", model=ScriptedModel(), id="r")).output == "one!"


async def test_a_changed_team_is_refused_with_the_difference_and_nothing_changes():
    await run(Pipeline(a, b), "Go.", model=ScriptedModel("one"), budget="1 call", id="r")
    before = recorded()
    edited = Pipeline(Agent("a", prompt="Now: {input}"), b)
    for team, message in (
        (edited, r"-user: Go\.\n\+user: Now: Go\."),
        (Pipeline(b, a), "now asks for pipeline/b"),
    ):
        with pytest.raises(Diverged, match=f"(?s)^pipeline/a/model#1: .*{message}.*rerun"):
            await run(team, "Go.", model=ScriptedModel(), id="r", budget="9 calls")
    assert recorded() == before


async def test_a_run_that_is_being_driven_cannot_be_taken(server):
    running = asyncio.create_task(run(a, "Go.", model=server.says(Say("x", delay=600)).model(), id="r"))
    await asyncio.to_thread(until, lambda: server.requests)
    with pytest.raises(StoreError, match="is being run right now"):
        await run(a, "Go.", id="r")
    running.cancel()
    await asyncio.wait([running])


class Mail:
    def __init__(self, **flags):
        self.keys = []

        def send(to: str) -> int:
            self.keys.append(idempotency_key())
            return 1

        self.send = tool(send, **flags)

        async def team(ctx: Context, task):
            return await ctx.step(self.send, task)

        self.team = team

    async def crash_while_sending(self):
        await run(self.team, "ada", id="r", store="whole.db")
        rows = [event.type for event in recorded("r", store="whole.db")].index("step_started") + 1
        cut_copy("whole.db", "s.db", rows)

    async def go_on(self, answer=None):
        waiting = await run(self.team, "ada", id="r", store="s.db")
        if answer is None:
            return waiting
        return await run(self.team, "ada", id="r", store="s.db", answers={waiting.questions[0].id: answer})


async def test_a_nested_side_effect_is_not_repeated_by_a_pause_or_a_failure():
    mail = Mail()
    team = Pipeline(Pipeline(Agent("clerk", tools=[mail.send])), b)
    model = ScriptedModel(call("send", to="ada"), ModelError("down"), "Sent.", "End.")
    assert (await run(team, "Go.", model=model, id="r", budget="1 call")).status == "out_of_budget"
    with pytest.raises(ModelError):
        await run(team, "Go.", model=model, id="r", budget="9 calls")
    assert ((await run(team, "Go.", model=model, id="r")).output, len(mail.keys)) == ("End.", 1)


async def test_a_step_whose_result_was_lost_is_not_run_again_unasked():
    mail = Mail()
    await mail.crash_while_sending()
    for waiting in (await mail.go_on(), await run(mail.team, "ada", reuse="r", store="s.db")):
        [question] = waiting.questions
        assert (waiting.status, question.kind, question.show, len(mail.keys)) == (
            "waiting",
            "repeat",
            ["ada"],
            1,
        )
    assert (await mail.go_on("yes")).output == 1
    assert mail.keys == [mail.keys[0]] * 2


async def test_a_person_may_give_the_lost_result_or_refuse_and_be_asked_again():
    mail = Mail()
    await mail.crash_while_sending()
    with pytest.raises(StepError, match=r"Refused: A person did not allow this call\. Not sure\."):
        await mail.go_on("no: Not sure.")
    assert ((await mail.go_on("done: 7")).output, len(mail.keys)) == (7, 1)


async def test_an_idempotent_step_is_run_again_with_the_same_key():
    mail = Mail(idempotent=True)
    await mail.crash_while_sending()
    assert (await mail.go_on()).output == 1
    await run(mail.team, "ada", id="other")
    assert mail.keys[0] == mail.keys[1] != mail.keys[2]
    with pytest.raises(ConfigError, match="within a step or a tool"):
        idempotency_key()


async def test_a_step_that_raised_is_tried_again_but_one_that_may_have_worked_is_asked_about():
    outcomes = iter([OSError("full"), TimeoutError(), "not a number"])

    def work(task) -> int:
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    for message in ("full", "TimeoutError"):
        with pytest.raises(StepError, match=message):
            await run(work, "x", id="r")
    [question] = (await run(work, "x", id="r")).questions
    with pytest.raises(StepError, match="does not fit"):
        await run(work, "x", id="r", answers={question.id: True})
    assert [each.kind for each in (await run(work, "x", id="r")).questions] == ["repeat"]


async def test_a_thread_that_ends_just_after_an_interrupt_keeps_its_result():
    began, go, calls = threading.Event(), threading.Event(), []

    def work(task):
        calls.append(began.set())
        return go.wait(60)

    running = asyncio.create_task(run(work, "x", id="r"))
    await asyncio.to_thread(began.wait, 60)
    running.cancel()
    await asyncio.sleep(0.01)
    go.set()
    await asyncio.wait([running])
    assert ((await run(work, "x", id="r")).output, len(calls)) == (True, 1)


async def test_a_long_sleep_holds_no_process_and_ends_by_the_wall_clock(later):
    async def team(ctx: Context, task):
        await asyncio.sleep(3600)
        return "awake"

    for _ in range(2):
        waiting = await run(team, "x", id="r")
        assert (waiting.status, waiting.needs[:17]) == ("waiting", "A timer is due at")
        later(minutes=31)
    assert (await run(team, "x", id="r")).output == "awake"


@pytest.mark.sqlite
async def test_replay_is_offline_read_only_and_notices_any_change(server, tmp_path):
    def shout(text: str) -> str:
        (tmp_path / "ran").touch(exist_ok=False)
        return text.upper()

    def make(suffix="", extra=False):
        async def team(ctx: Context, task: tuple[str, int]):
            text = await ctx.run(Pipeline(a, shout), task[0] * task[1])
            return await ctx.run(b, text) if extra else text + suffix

        return team

    done = await run(make(), ("Go.", 2), model=server.says("one").model())
    before = (tmp_path / ".coterie" / "runs.db").read_bytes()
    with forbid_real_calls():
        assert (await replay(make(), done.id[:6])).output == "ONE"
        with pytest.raises(Diverged, match=r"output differs.*\n.*\n.*\n-ONE\n\+ONE!"):
            await replay(make("!"), done.id)
        with pytest.raises(Diverged, match="team/b/model#1: The recording ends before this"):
            await replay(make(extra=True), done.id)
    assert (tmp_path / ".coterie" / "runs.db").read_bytes() == before


async def test_replay_gives_a_failed_run_its_error_and_a_paused_one_its_status():
    with pytest.raises(ModelError):
        await run(a, "Go.", model=ScriptedModel(ModelError("down")), id="failed")
    await run(a, "Go.", model=ScriptedModel(), id="paused", budget="0 calls")
    with pytest.raises(ModelError, match="down"):
        await replay(a, "failed")
    assert (await replay(a, "paused")).status == "out_of_budget"
    with pytest.raises(ConfigError, match="There is no run 'none'"):
        await replay(a, "none")


FILLING = """
import random, resource, sys
from coterie import Agent, Pipeline, StoreError, run_sync
from coterie.testing import ScriptedModel
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))
model = ScriptedModel(lambda request: random.randbytes(2000).hex())
try:
    run_sync(Pipeline(*[Agent("a")] * 100), "Go.", model=model, id="r")
except StoreError as error:
    print(error, file=sys.stderr)
print(len(model.requests))
"""


@pytest.mark.sqlite
def test_a_full_disk_stops_the_run_with_what_was_committed_intact():
    def attempt(room):
        return subprocess.run([sys.executable, "-c", FILLING, str(room)], capture_output=True, text=True)

    full = attempt(600_000)
    assert full.stderr.endswith("Check that the disk has room.\n")
    assert 0 < len(recorded("r", "reply")) == int(full.stdout) - 1
    assert int(attempt(10**9).stdout) == 100 - (int(full.stdout) - 1)
    assert recorded()[-1].status == "done"


async def test_an_error_that_was_being_handled_is_not_tried_again():
    log = []

    def book():
        log.append("book")
        raise OSError("sold out")

    async def team(ctx: Context, task):
        try:
            await ctx.step(book)
        except StepError:
            await ctx.step(log.append, "refund")
            return await ctx.run(a, task)

    model = ScriptedModel(ModelError("down"), "Sorry.")
    with pytest.raises(ModelError):
        await run(team, "Go.", model=model, id="r")
    assert ((await run(team, "Go.", model=model, id="r")).output, log) == ("Sorry.", ["book", "refund"])
