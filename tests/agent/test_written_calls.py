"""A tool call that is left in a reply's text never becomes the answer, and a quoted one may."""

import pytest
from pydantic import BaseModel

from coterie import Agent, OutputError, Swarm, run
from coterie.testing import ScriptedModel, call
from tests.agent.scripted import run_scripted

CALL = '{"name": "price", "arguments": {"sku": 4}}'
TAGGED = f"<tool_call>{CALL}</tool_call>"
BAR = "\uff5c"  # DeepSeek's tokens have a full-width bar.

WRITTEN_CALLS = {
    "hermes": TAGGED,
    "on lines": f"<tool_call>\n{CALL}\n</tool_call>",
    "unclosed": '<tool_call>{"name": "price", "arguments": {"sku": "a b',
    "arguments first": 'Sure.\n<tool_call>{"arguments": {"sku": 4}, "name": "price"}</tool_call>',
    "after a sentence": f"Let me check. {TAGGED}",
    "between sentences": f"Let me check. {TAGGED} One moment.",
    "before loose words": f"Let me check that. {TAGGED} one moment",
    "announced in python": "I will look it up.\nprice(sku=4)",
    "announced, and more": f"Let me call it:\n```json\n{CALL}\n```\nOne moment, please.",
    "a brace short": CALL[:-1],
    "after words": f"Let me check the price {TAGGED}",
    "with a made-up result": f"I will look.\n{TAGGED}\n<tool_response>9</tool_response>\nIt costs 9.",
    "after reasoning": f"<think>I need it.</think>\n{TAGGED}",
    "of a made-up tool": '<tool_call>{"name": "web_search", "arguments": {}}</tool_call>',
    "qwen coder": "Checking.\n<tool_call>\n<function=price>\n<parameter=sku>\n4\n</parameter>\n</function>",
    "qwen 2.5 coder": f"<tools>\n{CALL}\n</tools>",
    "seed": "<seed:tool_call>\n<function=price>\n<parameter=sku>4</parameter>\n</function>",
    "glm": "Checking.\n<tool_call>price\n<arg_key>sku</arg_key>\n<arg_value>4</arg_value>\n</tool_call>",
    "llama": '{"name": "price", "parameters": {"sku": 4}}',
    "llama's tag": '<|python_tag|>{"type": "function", "name": "price", "parameters": {"sku": 4}}',
    "llama's function": 'One moment.<function=price>{"sku": 4}</function>',
    "pythonic": "[price(sku=4)]",
    "pythonic after a sentence": "I will look it up.\n[price(sku=4), price(sku=5)]",
    "bare": "price(sku=4)",
    "lfm": "Checking.<|tool_call_start|>[price(sku=4)]<|tool_call_end|>",
    "mistral": f"[TOOL_CALLS][{CALL}]",
    "newer mistral": 'Checking.[TOOL_CALLS]price[ARGS]{"sku": 4}',
    "mistral without tokens": 'price{"sku": 4}',
    "deepseek": f"Checking.<{BAR}tool▁calls▁begin{BAR}><{BAR}tool▁call▁begin{BAR}>function<{BAR}tool▁sep{BAR}>price\n```json\n{{}}\n```",  # noqa: E501
    "dsml": f'Checking.\n<{BAR}DSML{BAR}function_calls>\n<{BAR}DSML{BAR}invoke name="price">',
    "kimi": "Checking.<|tool_calls_section_begin|><|tool_call_begin|>functions.price:0<|tool_call_argument_begin|>{}",  # noqa: E501
    "kimi k3": 'Checking.\n<|open|>tools<|sep|><|open|>call tool="price" index="1"<|sep|>',
    "gpt-oss": '<|channel|>commentary to=functions.price <|constrain|>json<|message|>{"sku": 4}',
    "gpt-oss without tokens": 'commentary to=functions.price json{"sku": 4}',
    "invoke": 'Checking.\n<invoke name="price">\n<parameter name="sku">4</parameter>\n</invoke>',
    "minimax": '<minimax:tool_call>\n<invoke name="price">\n</invoke>\n</minimax:tool_call>',
    "gemma 4": "Checking.<|tool_call>call:price{sku:4}<tool_call|>",
    "gemini": "Checking.\n```tool_code\nprint(default_api.price(sku=4))\n```\nOne moment.",
    "gemini's tag": "<call:default_api:price{sku:4}/>",
    "cohere": '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "price", "parameters": {}}]<|END_ACTION|>',
    "nemotron": f"Checking.\n<TOOLCALL>[{CALL}]</TOOLCALL>",
    "phi": f"functools[{CALL}]",
    "functionary": '>>>price\n{"sku": 4}',
    "react": 'Thought: I need the price.\nAction: price\nAction Input: {"sku": 4}',
    "in a fence": f"```json\n{CALL}\n```",
    "announced": f"I'll call the tool:\n```json\n{CALL}\n```",
    "json after a sentence": f"I need the price.\n{CALL}",
    "two in a row": f"{CALL}; {CALL}",
    "as on the wire": '{"tool_calls": [{"function": {"name": "functions.price", "arguments": "{}"}}]}',
}

ANSWERS = [
    "The price is 9.",
    f"A model calls it by writing `{TAGGED}`.",
    f"Qwen writes {TAGGED} when it wants the price.",
    f"Qwen writes it as {TAGGED}.",
    f"{TAGGED} is how Qwen writes a call.",
    f'The log says "{TAGGED}"',
    f"A call looks like this:\n```json\n{CALL}\n```",
    f"Here is an example:\n```\n{TAGGED}\n```\nThe server takes it out.",
    f"Send {CALL} to the server.",
    f"{CALL} is what you should send.",
    "The <tool_call> tag marks a call to a tool such as price.",
    "<tool_call> is a tag that Qwen uses.",
    "I called price(sku=4), and it costs 9.",
    "price(sku=4) returns 9 (in dollars)",
    "price (incl. VAT): 12 EUR (approx.)",
    "def price(sku):\n    return 9\n\nprice(sku=4)",
    ">>> price(sku=4)\n9",
    '{"name": "Alice", "arguments": ["for", "against"]}',
    '{"name": "price", "value": 9}',
    '{"name": "price", "description": "Gives a price.", "parameters": {"type": "object"}}',
    "<item><name>Tea</name><price>9</price></item>",
    "<column><name>price</name><type>int</type></column>",
    "Action: raise the price.\nOwner: Ann",
]


@pytest.fixture
def asked():
    return []


@pytest.fixture
def price(asked):
    def price(sku: int) -> int:
        """Look up a price."""
        asked.append(sku)
        return 9

    return price


@pytest.mark.parametrize("reply", WRITTEN_CALLS.values(), ids=WRITTEN_CALLS)
async def test_a_call_in_the_text_is_asked_for_again(reply, price, asked):
    script = [reply, call("price", sku=7), "It costs 9."]
    output, requests = await run_scripted(Agent("a", tools=[price]), *script)
    assert output == "It costs 9."
    assert "tool call written as text" in requests[1].messages[-1].text
    assert asked == [7]


@pytest.mark.parametrize("reply", ANSWERS)
async def test_an_answer_that_only_quotes_a_call_stands(reply, price):
    assert (await run_scripted(Agent("a", tools=[price]), reply)).output == reply


async def test_an_agent_without_tools_may_write_a_call():
    assert (await run_scripted(Agent("a"), TAGGED)).output == TAGGED


@pytest.mark.usefixtures("every_api")
async def test_a_model_that_keeps_writing_calls_fails_and_points_at_its_server(price, asked):
    with pytest.raises(OutputError, match="set up to parse its tool calls"):
        await run_scripted(Agent("a", tools=[price]), TAGGED, TAGGED, TAGGED)
    assert asked == []


async def test_a_call_in_the_text_of_the_last_turn_is_no_answer(price):
    with pytest.raises(OutputError, match="max_turns"):
        await run_scripted(Agent("a", tools=[price], max_turns=2), call("price", sku=4), TAGGED)


async def test_a_call_is_not_read_as_a_typed_answer_that_it_happens_to_fit(price):
    class Product(BaseModel):
        name: str

    result = await run_scripted(Agent("a", tools=[price], output=Product), CALL, {"name": "Tea"})
    assert result.output == Product(name="Tea")


async def test_a_type_that_describes_a_call_is_an_answer(price):
    class Plan(BaseModel):
        name: str
        arguments: dict[str, int]

    result = await run_scripted(Agent("a", tools=[price], output=Plan), CALL)
    assert result.output == Plan(name="price", arguments={"sku": 4})


async def test_a_handoff_in_the_text_is_asked_for_again():
    written = '<tool_call>{"name": "handoff", "arguments": {"to": "billing"}}</tool_call>'
    model = ScriptedModel(desk=[written, call("handoff", to="billing")], billing="Refunded.")
    result = await run(Swarm(Agent("desk"), Agent("billing")), "A refund, please.", model=model)
    assert result.output == "Refunded."
