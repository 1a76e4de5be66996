"""A memory hides nothing from an agent: not its chat, not behind copies, and no fact without a word of it."""

import pytest

from coterie import Agent, Context, Memory, replay, run
from coterie.testing import ScriptedModel, call

ALLERGY = "Ada has an allergy to nuts, so mind what is for dinner tonight and on other days."
QUESTION = "What is for dinner?"
LONG_CHAT = [
    {"role": role, "content": f"{role} {turn}"} for turn in range(15) for role in ("user", "assistant")
]


async def first_request(agent, task, **options):
    model = ScriptedModel("Done.")
    await run(agent, task, model=model, **options)
    return model.requests[0]


async def recalled(memory, task):
    request = await first_request(Agent("aide", memory=memory), task)
    return request.messages[0].text.splitlines()[1:-2]


async def test_a_long_chat_keeps_what_it_would_keep_without_a_memory():
    model = ScriptedModel(lambda request: "Noted.")
    agent = Agent("aide", memory=Memory())
    for task in ["No nuts, please.", *(f"Turn {number}" for number in range(11)), "A recipe?"]:
        await run(agent, task, chat="c", model=model)
    assert model.requests[-1].messages[0].text == "No nuts, please."


@pytest.mark.parametrize("history", [LONG_CHAT, LONG_CHAT[1:], LONG_CHAT[:-1]])
async def test_an_empty_memory_changes_nothing_that_an_agent_is_sent(history):
    without = await first_request(Agent("aide"), "Go.", history=history)
    with_memory = await first_request(Agent("aide", memory=Memory()), "Go.", history=history)
    assert with_memory.messages == without.messages


async def test_an_agents_own_exchanges_do_not_push_out_the_conversation():
    agent = Agent("aide", prompt="{input}", memory=Memory(tokens=0, record=False))

    async def team(ctx: Context, task):
        for number in range(13):
            await ctx.run(agent, f"job {number}")

    model = ScriptedModel(lambda request: "Done.")
    await run(team, "x", model=model, history=LONG_CHAT[:2])
    texts = [message.text for message in model.requests[-1].messages]
    assert texts[:3] == ["user 0", "assistant 0", "A summary of the conversation so far:\nDone."]
    assert texts[4::2] == [f"job {number}" for number in range(6, 13)]
    [summarised] = [request for request in model.requests if request.agent == "compact"]
    assert all(f"job {number}" in summarised.messages[0].text for number in range(6))


async def test_a_run_of_format_1_keeps_its_window_of_20_messages(format_1_defaults):
    agent = Agent("aide", memory=Memory())
    with format_1_defaults():
        request = await first_request(agent, "Go.", history=LONG_CHAT, id="old")
    assert len(request.messages) == 21
    assert (await replay(agent, "old")).output == "Done."


@pytest.mark.parametrize(
    "copies",
    [
        [f"Asked: {QUESTION}\nAnswered: Soup."] * 7,
        ["Soup is what is for dinner."] * 400,
        [f"Soup is what is{' ' * spaces}for dinner." for spaces in range(1, 9)],
    ],
    ids=["exchanges", "notes", "spacing"],
)
async def test_identical_episodes_count_once(copies):
    await Memory().remember_all([ALLERGY, *copies])
    lines = await recalled(Memory(k=2), QUESTION)
    assert sorted(lines) == sorted([f"- {' '.join(copies[0].split())}", f"- {ALLERGY}"])


async def test_earlier_answers_to_the_same_question_get_only_the_spare_places():
    await Memory().remember(ALLERGY)
    for number in range(7):
        await run(Agent("aide", memory=Memory()), QUESTION, model=ScriptedModel(f"Dish {number}."))
    lines = await recalled(Memory(k=3), QUESTION)
    assert [line[-7:] for line in lines] == ["Dish 6.", ALLERGY[-7:], "Dish 5."]


@pytest.mark.parametrize(
    ("query", "dish"),
    [("what is for dinner", 7), ("So what is for dinner, please?", 7), ("Is dish 2 what is for dinner?", 2)],
)
async def test_answers_to_one_input_count_once_however_the_query_is_worded(query, dish):
    inputs = [QUESTION, "what is  for dinner"] * 4
    answers = [f"Asked: {task}\nAnswered: Dish {number}." for number, task in enumerate(inputs)]
    await Memory().remember_all([ALLERGY, *answers])
    lines = await recalled(Memory(k=2), query)
    assert {line[-7:] for line in lines} == {f"Dish {dish}.", ALLERGY[-7:]}


async def test_code_still_recalls_each_copy_with_its_own_fields():
    memory = Memory()
    await memory.remember_all([("Card declined.", {"ticket": 1}), ("Card declined.", {"ticket": 2})])
    assert [hit.fields["ticket"] for hit in await memory.recall("card")] == [2, 1]


async def learn_too_many(memory):
    await memory.learn("allergies", "nuts")
    for number in range(20):
        await memory.learn(f"fact {number:02}", "the colour is green")


@pytest.mark.parametrize("prefix", ["", "own_"])
@pytest.mark.parametrize("by_name", [True, False])
async def test_a_model_is_told_how_many_facts_it_is_not_shown_and_can_reach_them(prefix, by_name):
    memory = Memory(tokens=40, prefix=prefix)
    await learn_too_many(memory)
    model = ScriptedModel(call(f"{prefix}recall", query="What is the nut thing?"), "Done.")
    await run(Agent("aide", memory=memory, tools=["memory" if by_name else memory]), "Hello.", model=model)
    prompt = model.requests[0].messages[0].text
    assert prompt.count("\n- fact") == 5
    assert f"not shown here: 16. To see one, call `{prefix}recall`" in prompt
    result = model.requests[1].messages[-1].results[0].text
    assert result.startswith("- allergies: nuts\n")
    assert "not shown here: 16." in result


async def test_a_model_without_the_tool_is_not_told_to_call_it():
    await learn_too_many(Memory())
    agent = Agent("aide", memory=Memory(tokens=40), tools=[Memory(scope="another")])
    prompt = (await first_request(agent, "Hello.")).messages[0].text
    assert "not shown here: 16. You are shown those that share words" in prompt


async def test_a_fact_over_the_whole_allowance_is_counted_and_is_cut_when_asked_for():
    memory = Memory(tokens=40, record=False)
    await memory.learn("recipe", "flour " * 99)
    assert "not shown here: 1." in (await recalled(memory, "Hello."))[0]
    [line] = await recalled(memory, "Which recipe?")
    assert (line[:15], line[-5:]) == ("- recipe: flour", "[...]")


async def test_nothing_is_said_of_more_facts_when_all_are_shown():
    await Memory().learn("city", "Oslo")
    assert await recalled(Memory(), "Hello.") == ["- city: Oslo"]


async def test_a_run_that_was_told_of_more_facts_is_replayed_rerun_and_traced(coterie):
    await learn_too_many(Memory())
    agent = Agent("aide", memory=Memory(tokens=40))
    model = ScriptedModel("Done.")
    await run(agent, "Hello.", model=model, id="first")
    assert (await replay(agent, "first")).output == "Done."
    await run(agent, "Hello.", model=model, reuse="first", id="second")
    assert len(model.requests) == 1
    assert "coterie rm first second" in coterie("memory", "forget", "fact 19").stderr
