"""A task that is a list of chat messages is sent as a conversation."""

import json
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Pipeline, batch, compare, run, tool
from coterie._runtime import conversations
from coterie.testing import ScriptedModel

TURNS = [("user", "I am Ada."), ("assistant", "Hello."), ("user", "Who am I?")]
CHAT = [{"role": role, "content": text} for role, text in TURNS]
AGENT = Agent("helper", "Help.")


@pytest.fixture
def seen():
    """The turns of each request that the model gets."""
    return []


@pytest.fixture
def model(seen):
    def reply(request):
        seen.append([(message.role, message.text) for message in request.messages])
        return '{"reason": "It is.", "correct": true}' if "You mark" in request.system else "Ada"

    return ScriptedModel(reply)


@pytest.mark.parametrize(
    "messages",
    [
        CHAT,
        [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in TURNS],
        [{"from": "human" if role == "user" else "gpt", "value": text} for role, text in TURNS],
        [{"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in TURNS],
    ],
    ids=["plain", "content parts", "ShareGPT", "Gemini"],
)
async def test_a_rows_messages_are_sent_as_turns_and_bought_once(messages, model, seen):
    Path("a.jsonl").write_text(json.dumps({"messages": messages}), encoding="utf-8")
    for _ in range(2):
        done = await batch(AGENT, "a.jsonl", task="messages", model=model)
        assert done.rows[0].output == "Ada"
    assert seen == [TURNS]


async def test_a_single_run_takes_messages_too_and_a_system_message_leads_them(model, seen):
    await run(AGENT, [{"role": "system", "content": "Be brief."}, *CHAT], model=model)
    assert seen == [[("user", "Instructions for this conversation:\nBe brief.\n\nI am Ada."), *TURNS[1:]]]
    with pytest.raises(ConfigError, match="takes neither history nor chat"):
        await run(AGENT, CHAT, history=CHAT[:2], model=model)


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        (CHAT[:2], "the last message is not one from the user"),
        (
            [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}],
            "message 1 holds more than",
        ),
        ([CHAT[0], {"role": "assistant", "tool_calls": [{"id": "1"}]}, CHAT[2]], "message 2 holds more than"),
    ],
)
async def test_a_conversation_that_cannot_be_sent_stops_a_batch_before_any_call(
    messages, problem, model, seen
):
    with pytest.raises(ConfigError, match=f"row 2: {problem}.*use a template"):
        await batch(AGENT, [{"chat": CHAT}, {"chat": messages}], task="chat", model=model)
    assert not seen


@pytest.mark.parametrize("task", [[{"role": "manager", "content": "Plans"}], ["a", "b"], json.dumps(CHAT)])
async def test_other_lists_and_text_stay_one_message(task, model, seen):
    await batch(AGENT, [{"task": task}], task="task", model=model)
    assert [len(turns) for turns in seen] == [1]


async def test_a_function_that_does_not_ask_for_text_gets_the_list():
    def count(messages):
        return len(messages)

    async def last_role(ctx, messages: list[dict[str, str]]):
        return messages[-1]["role"]

    assert (await run(Pipeline(count, keep_task=False), CHAT)).output == 3
    assert (await batch(last_role, [{"chat": CHAT[:2]}], task="chat")).rows[0].output == "assistant"


async def test_rows_that_were_run_on_the_whole_list_are_not_bought_again(model, seen, monkeypatch):
    rows = [{"chat": CHAT}, {"chat": CHAT[:2]}]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(conversations, "is_chat", lambda task: False)
        await batch(AGENT, rows, task="chat", model=model)
    done = await batch(AGENT, rows, task="chat", model=model)
    assert done.reused == len(seen) == 2
    await run(AGENT, CHAT, reuse=done.rows[0].id, model=model)
    assert len(seen) == 2


async def test_baselines_and_the_judge_get_the_whole_conversation(model, seen):
    pytest.importorskip("scipy")

    async def team(ctx, task):
        return await ctx.run(AGENT, task)

    rows = [{"chat": CHAT, "answer": "Ada"}]
    await compare(team, rows, task="chat", expect="answer", score="judge", model=model)
    [marking] = [turns for turns in seen if turns != TURNS]
    assert len(seen) >= 3
    assert all(text in marking[0][1] for _, text in TURNS)


async def test_baselines_get_the_earlier_messages_as_the_team_prepares_them(model, seen):
    pytest.importorskip("scipy")

    @tool(idempotent=True)
    def redact(text: str) -> str:
        return text.replace("Ada", "X")

    team = Pipeline(redact, AGENT, Agent("checker", "Check."), keep_task=False)
    await compare(
        team, [{"chat": CHAT, "answer": "Ada"}], task="chat", expect="answer", score="exact", model=model
    )
    assert len(seen) >= 3
    assert all(turns[:2] == [("user", "I am X."), ("assistant", "Hello.")] for turns in seen)
