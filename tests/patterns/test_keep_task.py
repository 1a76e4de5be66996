"""A member is shown only what it is handed, by every road that leads to a model."""

import json
import re

import pytest

from coterie import (
    Agent,
    ConfigError,
    Context,
    ContextOverflow,
    Debate,
    Dispatch,
    Graph,
    Human,
    Memory,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
    load,
    run,
    run_sync,
    tool,
)
from coterie.testing import ScriptedModel, call
from tests.patterns.fakes import add, obliging

CARD = "4111111111111111"
TASK = f"Refund card {CARD}."
CLEAN = "Refund card [card]."

a, b, c = Agent("a"), Agent("b"), Agent("c")


def redact(text: str) -> str:
    return re.sub(r"\d{16}", "[card]", text)


def restore(text: str) -> str:
    return f"{text} ({CARD})"


def in_a_pipeline(member):
    return Pipeline(redact, member, keep_task=False)


def in_a_graph(member):
    return Graph({"clean": redact, "answer": {"member": member, "needs": ["clean"]}}, keep_task=False)


def in_a_function(member):
    async def team(ctx: Context, task):
        return await ctx.run(member, await ctx.step(redact, task))

    return team


every_way = pytest.mark.parametrize("redacted", [in_a_pipeline, in_a_graph, in_a_function])


def sent(model):
    return repr(model.requests)


def texts(request):
    return [message.text for message in request.messages]


@every_way
def test_what_a_function_removed_never_reaches_the_server(server, redacted):
    run_sync(redacted(a), TASK, model=server.says("Done.").model())
    assert [request["messages"] for request in server.requests] == [[{"role": "user", "content": CLEAN}]]


@every_way
@pytest.mark.parametrize(
    "member",
    [
        Pipeline(a, Agent("b", prompt="{task} {a}"), brief=20),
        Reflect(a, critic=b),
        Parallel(a, b, merge=c),
        Graph({"x": a, "y": {"member": b, "needs": ["x"], "description": "{task} {input}"}}),
        Supervisor(a, b),
        Supervisor(a, b, plan=True),
        Dispatch(Agent("a", prompt="{task}")),
        Swarm(a, b, handoffs={"a": ["b"]}),
        RoundTable(a, b, moderator=c, summary=c),
        Debate(a, b, judge=c),
        Vote(a, b, on="proposals"),
        Agent("a", memory=Memory()),
    ],
    ids=lambda member: member.name,
)
def test_no_member_within_is_shown_it_in_this_turn_or_the_next(redacted, member):
    model = ScriptedModel(obliging)
    for task in (TASK, "Thanks."):
        assert run_sync(redacted(member), task, chat="ada", model=model).status == "done"
    assert CLEAN in sent(model)
    assert CARD not in sent(model)


@every_way
def test_checks_agents_as_tools_and_compaction_work_within_the_handed_task(redacted):
    model = ScriptedModel(
        a=[call("b", task="Look."), ContextOverflow("Too long."), "Done."],
        b="Found.",
        compact="Looked.",
        c={"feedback": "", "approved": True},
    )
    run_sync(redacted(Agent("a", tools=[b, add], checks=[c])), TASK, model=model)
    assert {request.agent for request in model.requests} == {"a", "b", "c", "compact"}
    assert all(CLEAN in request.messages[0].text for request in model.requests)
    assert CARD not in sent(model)


@every_way
def test_a_later_turn_has_the_conversation_as_it_was_handed(redacted):
    model = ScriptedModel("Done.", "Welcome.", "Bye.")
    for task in (TASK, "Thanks.", "Bye."):
        run = run_sync(redacted(a), task, chat="ada", model=model)
    assert texts(model.requests[-1]) == [CLEAN, "Done.", "Thanks.", "Welcome.", "Bye."]
    assert run.history[0].text == TASK
    assert run.warnings == []


def test_a_member_that_missed_a_turn_is_not_shown_its_task_later():
    async def team(ctx: Context, task):
        if task.startswith("Note"):
            return "Noted."
        return await ctx.run(a if "Refund" in task else b, await ctx.step(redact, task))

    model = ScriptedModel("Done.", "Welcome.")
    for task in (f"Note {CARD}.", TASK, "Thanks."):
        run_sync(team, task, chat="ada", model=model)
    assert texts(model.requests[-1]) == ["(This message is not shown.)", "Noted.", CLEAN, "Done.", "Thanks."]


def test_what_a_closing_function_puts_back_is_not_shown_in_the_next_turn():
    team = Pipeline(redact, a, restore, keep_task=False)
    model = ScriptedModel("Done.", "Welcome.")
    assert run_sync(team, TASK, chat="ada", model=model).output == f"Done. ({CARD})"
    run_sync(team, "Thanks.", chat="ada", model=model)
    assert texts(model.requests[-1]) == [CLEAN, "Done.", "Thanks."]


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_callers_own_history_passes_through_the_function_or_is_not_shown(idempotent):
    history = [{"role": "user", "content": TASK}, {"role": "assistant", "content": "Done."}]
    team = Pipeline(tool(redact, idempotent=idempotent), a, keep_task=False)
    model = ScriptedModel("Welcome.")
    run = run_sync(team, "Thanks.", history=history, model=model)
    assert texts(model.requests[0])[0] == (CLEAN if idempotent else "(This message is not shown.)")
    assert ["idempotent=True" in warning.text for warning in run.warnings] == ([] if idempotent else [True])


def test_the_task_is_the_result_of_the_last_opening_function():
    def load_ticket(number: str) -> str:
        return TASK

    model = ScriptedModel("A.", "B.")
    run_sync(Pipeline(load_ticket, redact, a, b, keep_task=False), "7", model=model)
    assert texts(model.requests[1]) == [f"The team's task:\n{CLEAN}\n\nYour input:\nA."]


def test_a_pipeline_that_keeps_its_task_shows_it_beside_the_result():
    model = ScriptedModel("A.")
    run_sync(Pipeline(redact, a, keep_task=True), TASK, model=model)
    assert texts(model.requests[0]) == [f"The team's task:\n{TASK}\n\nYour input:\n{CLEAN}"]


@pytest.mark.parametrize(
    "team",
    [
        Pipeline(redact, a),
        Pipeline(b, Pipeline(redact, a)),
        Pipeline(Pipeline(redact, a, keep_task=False), b),
        Graph({"clean": redact, "answer": {"member": a, "needs": ["clean"]}}),
        in_a_function(Pipeline(redact, a)),
    ],
)
def test_a_team_that_begins_with_a_function_must_say_keep_task_before_any_call(server, team):
    with pytest.raises(ConfigError, match="keep_task: it begins with the function redact"):
        run_sync(team, TASK, model=server.model())
    assert server.requests == []


def test_a_team_file_says_keep_task_too(tmp_path):
    (tmp_path / "cards.py").write_text("def redact(text):\n    return text.replace('4111', '')\n")
    file = tmp_path / "team.yaml"
    start = "agents: {a: Help.}\nteam:\n  pipeline:\n    members: ['cards.py:redact', a]\n"
    file.write_text(start)
    with pytest.raises(ConfigError, match="keep_task"):
        run_sync(load(file), TASK, model=ScriptedModel())
    file.write_text(start + "    keep_task: false\n")
    model = ScriptedModel("Done.")
    run_sync(load(file), TASK, model=model)
    assert CARD not in sent(model)


def test_an_agents_task_placeholder_is_the_functions_and_a_patterns_is_what_it_is_handed(tmp_path):
    (tmp_path / "one.yaml").write_text("agents: {a: {prompt: '{task}/{input}'}}")
    agent = Agent("a", prompt="{task}/{input}")

    async def team(ctx: Context, task):
        for member in (agent, tool(agent, timeout=60), load(tmp_path / "one.yaml"), Pipeline(agent)):
            await ctx.run(member, "part")
        await ctx.run(Pipeline(agent), "part", keep_task=True)
        await ctx.map(b, ["part"], keep_task=True)
        await ctx.run(Human("ada", "{task}/{input}"), "part")

    model = ScriptedModel(lambda request: "Done.")
    run = run_sync(team, "whole", model=model, answers={})
    assert [request.messages[0].text for request in model.requests] == [
        *["whole/part"] * 3,
        "part/part",
        "whole/part",
        "The team's task:\nwhole\n\nYour input:\npart",
    ]
    assert run.questions[0].text == "whole/part"


async def map_jobs(ctx: Context, jobs):
    return await ctx.map(a, jobs, limit=4)


@pytest.mark.parametrize("team", [Dispatch(a, b, c), map_jobs], ids=["dispatch", "map"])
def test_400_jobs_cost_at_most_11_times_what_40_do(server, team):
    server.says(lambda body: "Done.")

    def bill(count):
        before = server.input_tokens + server.output_tokens
        jobs = [f"Translate sentence number {number} into French." for number in range(count)]
        assert len(run_sync(team, jobs, model=server.model(), budget="500 calls").output) == count
        return server.input_tokens + server.output_tokens - before

    assert bill(400) <= 11 * bill(40)
    assert len(server.requests) == 440
    assert "number 0 " not in json.dumps(server.requests[-1])


async def test_a_graph_must_say_keep_task_even_if_an_agent_begins_beside_the_function():
    tasks = {
        "clean": str.lower,
        "policy": Agent("policy"),
        "reply": {"member": Agent("a"), "needs": ["clean", "policy"]},
    }
    with pytest.raises(ConfigError, match="keep_task"):
        await run(Graph(tasks), "Go.", model=ScriptedModel())
