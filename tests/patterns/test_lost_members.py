"""A team that loses a member fails or warns, and a resume buys only what was lost."""

import asyncio
import itertools
import random
from collections import Counter
from functools import partial

import pytest

from coterie import (
    Agent,
    ConfigError,
    Context,
    Debate,
    Dispatch,
    Graph,
    ModelError,
    OutputError,
    Parallel,
    Pipeline,
    RoundTable,
    Supervisor,
    Swarm,
    Usage,
    Vote,
    batch,
    replay,
    run,
)
from coterie._patterns.vote_count import VoteCount
from coterie.testing import ScriptedModel, call
from tests.patterns.fakes import members_answering
from tests.support.model_server import Raw, Say, prompt

a, b, c = (Agent(name, name) for name in "abc")
DOWN = ModelError("down", usage=Usage())


def author(body):
    return body["messages"][0]["content"]


def kinds(done):
    return [warning.kind for warning in done.warnings]


def answering(**answers):
    """Return a model at which each agent always gives the same reply."""
    return ScriptedModel(lambda request: answers[request.agent])


@pytest.mark.parametrize("status", [503, 401])
@pytest.mark.parametrize(
    "make", [Parallel, Vote, partial(Debate, rounds=0)], ids=["parallel", "vote", "debate"]
)
async def test_a_batchs_rows_fail_in_an_outage_and_the_same_call_buys_only_what_was_lost(
    server, make, status
):
    answers = {"a": "Yes.", "b": "No.", "c": Raw('{"error": {"message": "no"}}', status=status)}
    server.says(lambda body: answers[author(body)])
    rows = [{"task": "One?"}, {"task": "Two?"}]
    again = partial(batch, make(a, b, c), rows, task="{task}", id="rows", model=server.model(retries=0))
    assert [row.status for row in (await again()).rows] == ["failed"] * 2

    answers["c"] = "No."
    server.requests.clear()
    assert [row.status for row in (await again()).rows] == ["done"] * 2
    assert [author(body) for body in server.requests] == ["c", "c"]


async def test_the_others_finish_first_and_the_error_names_the_settings():
    async def slow(request):
        await asyncio.sleep(0.02)
        return "A."

    with pytest.raises(OutputError, match=r"1 of its 2 members failed.*quorum.*on_error.*down") as caught:
        await run(Parallel(a, c), "Go.", model=ScriptedModel(a=slow, c=DOWN))
    assert caught.value.run.outputs == {"parallel/a": "A."}
    assert (
        await run(Parallel(a, c), "Go.", id=caught.value.run.id, model=ScriptedModel(c="C."))
    ).warnings == []


@pytest.mark.parametrize(
    "team",
    [
        Parallel(a, b, c, quorum=2),
        Parallel(a, b, c, on_error="collect"),
        Vote(c, a, b, quorum=2, weights=[3, 2, 1]),
        Vote(c, a, b, quorum=2, on="proposals", stop="all"),
        Vote(c, a, b),
        Debate(a, b, c, quorum=2),
        Debate(a, b, c, rounds=0),
    ],
)
async def test_a_team_that_may_go_on_without_a_member_warns_of_it(team):
    done = await run(team, "Go.", model=answering(a="Yes.", b="Yes.", c=DOWN))
    assert kinds(done) == ["member_failed"]
    assert "without c" in done.warnings[0].text


@pytest.mark.parametrize(
    "team",
    [
        Vote(a, b, c, quorum=3, weights=[1, 1, 3]),
        Vote(c, a),
        Vote(a, b, c, on="proposals"),
        Vote(Parallel(a, c), Parallel(a, b, name="other")),
        Debate(a, b, c),
        Debate(a, b, c, quorum=3),
        Debate(a, b, c, rounds=0, judge=a),
        Graph({"x": a, "y": c}),
        RoundTable(a, c),
        Swarm(c, a),
    ],
)
async def test_any_other_team_fails_and_can_be_resumed(team):
    with pytest.raises((OutputError, ModelError), match="down"):
        await run(team, "Go.", id="r", model=answering(a="Yes.", b="Yes.", c=DOWN))
    done = await run(team, "Go.", id="r", model=answering(a="Yes.", b="Yes.", c="Yes."))
    assert "member_failed" not in kinds(done)


def test_lost_ballots_are_passed_over_only_if_no_answers_of_theirs_could_change_the_winner():
    def count(ballots):
        counted = VoteCount()
        for ballot in ballots:
            counted.add_lost() if ballot == "?" else counted.add(ballot)
        return counted

    for ballots in itertools.product(["x", "y", "?", None], repeat=5):
        choices = [["x", "y", "z"] if ballot == "?" else [ballot] for ballot in ballots]
        winners = {count(filled).leader for filled in itertools.product(*choices)}
        if count(ballots).is_decided(0):
            assert winners == {count(ballots).leader}, ballots
    assert count("x?").is_decided(0)
    assert not count("?x").is_decided(0)


async def test_an_unfit_answer_abstains_and_warns_only_if_it_could_have_mattered():
    unfit = OutputError("No usable answer.")
    assert kinds(await run(Vote(*members_answering([unfit, "x", "x"]), stop="all"), "Go.")) == []
    done = await run(Vote(*members_answering([unfit, unfit, "x"])), "Go.")
    assert (done.output, kinds(done)) == ("x", ["member_failed"])
    parsed = Pipeline(a, int)
    assert (await run(Vote(parsed, samples=3), "Go.", model=ScriptedModel("?", "4", "4"))).output == 4


async def test_a_debater_that_answers_in_a_later_round_is_no_warning():
    model = ScriptedModel(a=["x", "x"], b=["y", "x"], c=["", "", "", "x"])
    assert (await run(Debate(a, b, c), "Go.", model=model)).warnings == []


@pytest.mark.parametrize("make", [Vote, Debate])
def test_a_quorum_that_cannot_be_met_is_refused(make):
    with pytest.raises(ConfigError, match="its quorum is 3"):
        make(a, b, quorum=3)


async def test_ties_and_debates_that_end_without_agreement_warn():
    model = answering(a="x", b="y", c="y")
    for team in (Vote(a, b, stop="all"), Debate(a, b, rounds=1), Debate(a, b, c, rounds=1)):
        assert kinds(await run(team, "Go.", model=model)) == ["no_agreement"]
    for team in (Vote(a, b, c), Debate(b, c), Debate(a, b, judge=c)):
        assert kinds(await run(team, "Go.", model=model)) == []


async def test_a_job_that_another_worker_made_good_is_no_warning():
    done = await run(Dispatch(c, a), ["one", "two"], model=answering(a="Done.", c=DOWN))
    assert (done.output, done.warnings) == (["Done."] * 2, [])


@pytest.mark.parametrize("fields", [{"on_error": "collect"}, {"quorum": 1}])
async def test_a_dispatch_that_accepts_less_warns_of_each_failed_job(fields):
    model = ScriptedModel(lambda request: DOWN if request.messages[0].text == "hard" else "Done.")
    done = await run(Dispatch(a, b, **fields), ["easy", "hard"], model=model)
    assert [(each.kind, each.text[:24]) for each in done.warnings] == [
        ("member_failed", "It went on without job 2")
    ]


async def test_a_dispatch_can_stop_at_its_first_failed_job():
    model = ScriptedModel(DOWN)
    with pytest.raises(OutputError, match="Job 1 failed"):
        await run(Dispatch(a, on_error="fail"), ["one", "two"], model=model)
    assert len(model.requests) == 1


@pytest.mark.parametrize("seed", range(3))
async def test_a_resumed_dispatch_buys_only_the_lost_jobs_whoever_is_idle(server, seed):
    chance = random.Random(seed)
    jobs = [f"job {number}" for number in range(20)]
    lost = set(chance.sample(jobs[:10], 2))
    down = set(lost)
    served = Counter()

    def reply(body):
        # One worker is always down for some jobs, which the others make good.
        if prompt(body) in down or (author(body) == "c" and prompt(body).endswith("7")):
            return Raw("{}", status=503)
        served[prompt(body)] += 1
        return Say(prompt(body), delay=chance.random() / 100)

    model = server.says(reply).model(retries=0)
    with pytest.raises(OutputError, match="2 of its 20 jobs failed"):
        await run(Dispatch(a, b, c), jobs, id="r", model=model)
    assert set(served) == set(jobs) - lost

    down.clear()
    done = await run(Dispatch(a, b, c), jobs, id="r", model=model)
    assert (done.output, done.warnings) == (jobs, [])
    assert (await replay(Dispatch(a, b, c), "r")).output == jobs
    assert (await run(Dispatch(a, b, c), jobs, reuse="r", model=model)).output == jobs
    assert served == Counter(jobs)


def delegate(member, task="Review."):
    return call("delegate", member=member, task=task)


async def test_a_lead_may_not_answer_without_a_member_that_was_lost():
    model = ScriptedModel(lead=[[delegate("a", "Style."), delegate("c")], "Fine."], a="A.", c=DOWN)
    with pytest.raises(OutputError, match=r"answered without c.*on_error"):
        await run(Supervisor(a, c), "Go.", id="r", model=model)
    mended = ScriptedModel(lead="Not fine.", c="C.")
    done = await run(Supervisor(a, c), "Go.", id="r", model=mended)
    assert (done.output, done.warnings) == ("Not fine.", [])
    assert [request.agent for request in mended.requests] == ["c", "lead"]


@pytest.mark.parametrize(
    ("second_try", "fields", "expected"),
    [
        (delegate("a"), {}, []),
        (delegate("c", "Again."), {}, []),
        (delegate("a", "Something else."), {"on_error": "collect"}, ["member_failed"]),
    ],
)
async def test_a_supervisor_warns_only_of_what_nobody_made_good(second_try, fields, expected):
    model = ScriptedModel(lead=[delegate("c"), second_try, "Fine."], a="A.", c=[DOWN, "C."])
    assert kinds(await run(Supervisor(a, c, **fields), "Go.", model=model)) == expected


@pytest.mark.parametrize(("task", "expected"), [("Review.", []), ("Something else.", ["member_failed"])])
async def test_a_new_plan_that_drops_a_failed_step_warns(task, expected):
    first = [{"id": "one", "member": "c", "task": "Review.", "needs": []}]
    second = [{"id": "two", "member": "a", "task": task, "needs": []}]
    model = ScriptedModel(lead=[{"value": first}, {"value": second}, "Fine."], a="A.", c=DOWN)
    assert kinds(await run(Supervisor(a, c, plan=True), "Go.", model=model)) == expected


async def test_an_outage_within_a_pattern_that_is_a_tool_ends_the_agent():
    model = ScriptedModel(boss=[call("parallel", task="Review."), "Fine."], a="A.", c=DOWN)
    with pytest.raises(OutputError, match="down"):
        await run(Agent("boss", tools=[Parallel(a, c)]), "Go.", model=model)


@pytest.mark.parametrize(("calls", "expected"), [(1, ["member_failed"]), (2, [])])
async def test_an_agent_warns_of_an_agent_among_its_tools_that_never_answered(calls, expected):
    model = ScriptedModel(boss=[*[call("c", task="Review.")] * calls, "Fine."], c=["", "", "", "C."])
    assert kinds(await run(Agent("boss", tools=[c]), "Go.", model=model)) == expected


@pytest.mark.parametrize("in_parallel", [False, True])
async def test_one_resume_mends_every_call_that_an_outage_failed_at_once(in_parallel):
    async def each(ctx: Context, task):
        return await ctx.map(Agent("w"), list("abcd"))

    team = Parallel(*map(Agent, "abcd"), on_error="fail") if in_parallel else each
    with pytest.raises(ModelError):
        await run(team, "Go.", id="r", model=ScriptedModel(lambda request: ModelError("It is down.")))
    done = await run(team, "Go.", id="r", model=ScriptedModel(lambda request: "Fine."))
    assert len(done.output) == 4
