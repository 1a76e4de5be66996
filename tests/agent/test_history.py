"""What an agent is shown of a long chat: a summary that is kept, and its own tool calls if it asks."""

import json
import re
from pathlib import Path

import pytest

from coterie import (
    Agent,
    ConfigError,
    ContentFiltered,
    Context,
    ContextOverflow,
    Memory,
    ModelError,
    Parallel,
    Pipeline,
    RoundTable,
    Swarm,
    load,
    replay,
    run,
)
from coterie._types.history.trimming import MAX_WHOLE_HISTORY
from coterie._types.provider import request_size
from coterie.testing import ScriptedModel, call, cut
from tests.support.journals import recorded
from tests.support.model_server import Raw, Say

CARD = "4111111111111111"
FILLER = "word " * 40


def text_of(request):
    return "\n".join(message.text for message in request.messages)


def facts_in(text):
    return " ".join(dict.fromkeys(re.findall(rf"FACT\w+|{CARD}", text)))


def small_model(size=6000):
    """Return a model that refuses a request of over `size` bytes. Its summaries keep each FACT and card."""

    def reply(request):
        if request_size(request) > size:
            return ContextOverflow("Too long.")
        return f"Known: {facts_in(text_of(request))}" if request.agent == "compact" else f"Well. {FILLER}"

    return ScriptedModel(reply)


def requests_of(model, agent):
    return [request for request in model.requests if request.agent == agent]


async def talk(team, model, turns, first="FACTnuts", **options):
    for number in range(turns):
        result = await run(
            team, f"{first if number == 0 else number} {FILLER}", chat="c", model=model, **options
        )
    return result


async def test_a_long_chat_summarises_each_message_once_and_stops_growing(server):
    def reply(body):
        text = json.dumps(body["messages"])
        return f"Known: {facts_in(text)}" if "Write only the summary" in text else f"Well. {FILLER}"

    last = await talk(Agent("a"), server.says(reply).model(context_window=4000), 150)
    assert len(server.requests) <= 150 * 1.05
    assert max(len(json.dumps(body["messages"])) for body in server.requests) < 4000 * 4
    assert "FACTnuts" in server.requests[-1]["messages"][0]["content"]
    assert len(recorded(last.id)[0].history) <= MAX_WHOLE_HISTORY
    assert last.history[0].text == "A summary of the conversation so far:\nKnown: FACTnuts"
    assert last.warnings == []


async def test_every_turn_of_a_summarised_chat_replays():
    agent = Agent("a")
    await talk(agent, small_model(), 56)
    for number in range(1, 57):
        assert (await replay(agent, f"c.{number}")).status == "done"


@pytest.mark.parametrize("keep", [0, 4])
async def test_compact_says_how_many_messages_stay_whole_and_who_summarises(server, keep):
    server.says(lambda body: "In short.")
    model = small_model()
    await talk(Agent("a", compact={"keep": keep, "model": server.model()}), model, 16)
    first_with_summary = next(each for each in model.requests if "In short." in each.messages[0].text)
    assert len(first_with_summary.messages) == 2 + keep + 1
    assert (len(server.requests), requests_of(model, "compact")) == (1, [])


async def test_a_team_file_sets_both_fields(server):
    text = """
        models: {cheap: {api: openai-chat, name: small, base_url: URL}}
        agents:
          a: {compact: {Keep: "2", model: cheap}, keep_tool_results: true}
    """
    Path("t.yaml").write_text(text.replace("URL", server.url), encoding="utf-8")
    server.says(lambda body: "In short.")
    await talk(load("t.yaml"), small_model(), 16)
    assert [body["model"] for body in server.requests] == ["small"]


@pytest.mark.parametrize(
    ("compact", "problem"), [({"kep": 3}, "Did you mean 'keep'"), ({"keep": -1}, "keep"), (4, "compact")]
)
def test_a_mistake_in_compact_is_named(compact, problem):
    with pytest.raises(ConfigError, match=problem):
        Agent("a", compact=compact)


async def test_an_unpriced_summariser_is_refused_under_a_cap_in_dollars_before_any_call(server):
    with pytest.raises(ConfigError, match="price"):
        await run(Agent("a", compact={"model": server.model()}), "Hi.", model=small_model(), budget="$1")


async def test_a_history_of_many_windows_is_summarised_in_pieces_that_fit():
    history = []
    for number in range(100):
        history += [
            {"role": "user", "content": f"FACT{number} {FILLER}"},
            {"role": "assistant", "content": "Ok"},
        ]
    model = small_model()
    await run(Agent("a"), "Go.", model=model, history=history)
    assert facts_in(text_of(model.requests[-1])).split() == [f"FACT{number}" for number in range(100)]


async def test_a_message_that_is_too_long_does_not_fail_the_later_turns():
    model = small_model()
    with pytest.raises(ContextOverflow):
        await run(Agent("a"), "FACTnuts " + FILLER * 5000, chat="c", model=model)
    result = await run(Agent("a"), "Hello?", chat="c", model=model)
    assert result.usage.calls == 1
    assert "FACTnuts" in text_of(model.requests[-1])


async def test_the_summary_of_a_turn_that_then_fails_is_not_bought_again():
    await talk(Agent("a"), small_model(), 3)
    model = ScriptedModel(a=[ContextOverflow("Too long."), ModelError("Down."), "Back."], compact="In short.")
    with pytest.raises(ModelError):
        await run(Agent("a"), "One.", chat="c", model=model)
    await run(Agent("a"), "Two.", chat="c", model=model)
    assert "In short." in model.requests[-1].messages[0].text


async def test_agents_that_see_the_same_messages_share_one_summary():
    alone = small_model()
    await talk(Agent("a"), alone, 30, store="alone.db")
    shared = small_model()
    await talk(Pipeline(Agent("a"), Agent("b", prompt="{task}")), shared, 30)
    assert len(requests_of(shared, "compact")) == len(requests_of(alone, "compact"))


async def test_a_member_that_first_speaks_late_in_a_chat_is_shown_the_summary():
    swarm = Swarm(Agent("a"), Agent("b"))
    await talk(swarm, small_model(), 60)
    model = ScriptedModel(a=call("handoff", to="b"), b="Here.")
    result = await run(swarm, "Get b.", chat="c", model=model)
    assert "FACTnuts" in text_of(model.requests[-1])
    assert result.warnings == []


async def test_what_leaves_a_memorys_window_is_summarised():
    model = small_model()
    await talk(Agent("a", memory=Memory(window=8, tokens=0, record=False)), model, 60)
    assert all("FACTnuts" in text_of(request) for request in requests_of(model, "a"))
    assert max(len(request.messages) for request in requests_of(model, "a")) == 2 + 8 + 1
    assert len(requests_of(model, "compact")) <= 60 / 3


async def test_one_agents_window_takes_nothing_from_another():
    model = small_model(size=10**6)
    narrow = Agent("narrow", memory=Memory(window=2, tokens=0, record=False))
    await talk(Pipeline(narrow, Agent("wide")), model, 55)
    assert len(model.requests[-1].messages) == 54 * 2 + 1


async def test_a_window_of_nothing_shows_nothing_and_buys_no_summary():
    model = small_model()
    await talk(Agent("a", memory=Memory(window=0, tokens=0, record=False)), model, 4)
    assert [len(request.messages) for request in model.requests] == [1, 1, 1, 1]


async def test_a_round_table_keeps_its_speakers_summaries():
    model = small_model()
    await talk(RoundTable(Agent("a"), Agent("b"), rounds=1, summary=Agent("chair")), model, 30)
    assert len(requests_of(model, "compact")) < 20


# A summary holds nothing that its reader may not see.


def redact(text: str) -> str:
    return text.replace(CARD, "[card]")


async def by_function(ctx: Context, text: str) -> str:
    await ctx.run(Agent("trusted"), text)
    return await ctx.run(Agent("writer"), redact(text))


async def by_both(ctx: Context, text: str) -> str:
    await ctx.run(Agent("trusted"), text)
    return await ctx.run(Pipeline(redact, Agent("writer"), keep_task=False), text)


@pytest.mark.parametrize("team", [by_function, by_both])
async def test_each_view_of_a_chat_has_its_own_summary(team):
    model = small_model()
    last = await talk(team, model, 70, first=f"FACTnuts {CARD}")
    assert not any(CARD in text_of(request) for request in requests_of(model, "writer"))
    assert facts_in(text_of(requests_of(model, "writer")[-1])) == "FACTnuts"
    assert facts_in(text_of(requests_of(model, "trusted")[-1])) == f"FACTnuts {CARD}"
    assert len(recorded(last.id)[0].history) <= MAX_WHOLE_HISTORY


async def test_a_new_member_is_not_shown_another_views_summary_and_the_run_says_so():
    async def team(ctx: Context, text: str) -> str:
        await ctx.run(Agent("trusted"), text)
        return await ctx.run(Agent("newcomer" if text == "New." else "writer"), redact(text))

    model = small_model()
    await talk(team, model, 60, first=CARD)
    result = await run(team, "New.", chat="c", model=model)
    assert CARD not in text_of(model.requests[-1])
    assert ["not shown how the chat began" in warning.text for warning in result.warnings] == [True]


async def test_a_chat_whose_first_redaction_comes_late_still_stops_growing():
    async def team(ctx: Context, text: str) -> str:
        return await ctx.run(Agent("writer"), redact(text))

    model = small_model()
    await talk(team, model, 60)
    last = await talk(team, model, 60, first=CARD)
    assert facts_in(text_of(model.requests[-1])) == "FACTnuts"
    assert len(recorded(last.id)[0].history) <= MAX_WHOLE_HISTORY


@pytest.mark.parametrize("team", [by_function, by_both])
async def test_a_turn_that_fails_before_it_redacts_shows_its_message_only_to_those_that_had_it(team):
    with pytest.raises(ModelError):
        await run(team, f"My card is {CARD}.", chat="c", model=ScriptedModel(ModelError("Down.")))
    model = small_model()
    await run(team, "Hello?", chat="c", model=model)
    assert [CARD in text_of(request) for request in model.requests] == [True, False]


# Tool results.


def order_status(order: str) -> str:
    return f"Order {order} is in Leeds."


async def test_an_agent_sees_its_own_tool_results_of_earlier_turns_if_it_asks(vendor):
    team = Pipeline(
        Agent("a", tools=[order_status], keep_tool_results=True), Agent("b", tools=[order_status])
    )
    turn = [Say(calls=[("order_status", {"order": "7"})]), "Found.", "It is on its way."]
    vendor.says(*turn, *turn, "There.", "Yes.")
    for task in ("Where is it?", "And now?", "Where exactly?"):
        last = await run(team, task, chat="c", model=vendor.model())
    assert [json.dumps(body).count("in Leeds") for body in vendor.requests[-2:]] == [2, 0]
    assert not any(message.calls for message in last.history)


async def test_the_tool_results_of_a_turn_that_failed_are_kept_too():
    agent = Agent("a", tools=[order_status], keep_tool_results=True)
    model = ScriptedModel(call("order_status", order="7"), ModelError("Down."), "In Leeds.")
    with pytest.raises(ModelError):
        await run(agent, "Where is it?", chat="c", model=model)
    await run(agent, "Hello?", chat="c", model=model)
    assert model.requests[-1].messages[2].results[0].text == "Order 7 is in Leeds."


async def test_tool_results_reach_no_other_use_of_the_agent_and_no_namesake():
    agent = Agent("a", tools=[order_status], keep_tool_results=True)
    team = Pipeline(agent, Pipeline(redact, agent, keep_task=False))
    model = ScriptedModel(call("order_status", order=CARD), *["Yes."] * 4)
    for task in ("One.", "Two."):
        await run(team, task, chat="c", model=model)
    assert [CARD in str(request.messages) for request in model.requests[-2:]] == [True, False]


# Nothing ends a chat.


async def test_a_message_that_the_provider_rejects_does_not_fail_the_later_turns(server):
    server.says(lambda body: Raw("no", 400) if "POISON" in json.dumps(body) else "Yes.")
    with pytest.raises(ModelError):
        await run(Agent("a"), "POISON", chat="c", model=server.model())
    second, third = [await run(Agent("a"), task, chat="c") for task in ("Sorry.", "Hello?")]
    assert (len(second.warnings), third.warnings, third.usage.calls) == (1, [], 1)


async def test_a_rejection_that_has_another_cause_takes_no_message_out_of_the_history(server):
    server.says(lambda body: Raw("no", 400))
    for task in ("One.", "Two."):
        with pytest.raises(ModelError):
            await run(Agent("a"), task, chat="c", model=server.model())
    server.says("Yes.")
    assert [message.text for message in (await run(Agent("a"), "Three.", chat="c")).history[:4:2]] == [
        "One.",
        "Two.",
    ]


@pytest.mark.parametrize("failure", [cut("Half"), "", ContentFiltered("No.")])
async def test_a_chat_goes_on_with_a_warning_if_no_summary_can_be_written(failure):
    def reply(request):
        return ContextOverflow("Too long.") if request_size(request) > 6000 else FILLER

    model = ScriptedModel(a=reply, compact=lambda request: failure)
    runs = [await run(Agent("a"), f"{number} {FILLER}", chat="c", model=model) for number in range(20)]
    [warning] = [warning for each in runs for warning in each.warnings]
    assert "left out" in warning.text


async def test_a_model_that_spends_a_summarys_cap_on_reasoning_is_given_more_room():
    def summary(request):
        return cut("") if request.max_tokens < 1000 else "In short."

    await talk(Agent("a"), small_model(), 3)
    model = ScriptedModel(a=[ContextOverflow("Too long."), "Yes."], compact=summary)
    assert (await run(Agent("a"), "Go.", chat="c", model=model)).warnings == []
    assert "In short." in model.requests[-1].messages[0].text


@pytest.mark.parametrize("budget", ["8000 tokens", "$0.008"])
async def test_a_chat_is_summarised_before_it_outgrows_each_turns_budget(server, budget):
    server.says(lambda body: f"Well. {FILLER}")
    model = server.model(price={"input": 1, "output": 1})
    last = await talk(Agent("a", max_tokens=100), model, 30, budget=budget)
    assert (last.status, len(server.requests) < 40) == ("done", True)


async def test_agents_side_by_side_buy_one_summary_between_them():
    model = small_model()
    await talk(Parallel(*map(Agent, "abcd"), merge=Agent("m", prompt="{task}")), model, 16)
    assert len(requests_of(model, "compact")) == 1


async def test_one_failed_turn_does_not_part_a_team_functions_members_from_their_summary():
    async def team(ctx: Context, text: str) -> str:
        return await ctx.run(Agent("tech" if text == "Tech." else "billing"), text)

    model = small_model()
    await talk(team, model, 2)
    with pytest.raises(ModelError):
        await run(team, CARD, chat="c", model=ScriptedModel(ModelError("Down.")))
    await talk(team, model, 40, first="More.")
    result = await run(team, "Tech.", chat="c", model=model)
    assert (facts_in(text_of(model.requests[-1])), result.warnings) == ("FACTnuts", [])
