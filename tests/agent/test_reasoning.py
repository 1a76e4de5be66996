"""A model's reasoning is no part of its answer, and an answer keeps its own shape."""

import pytest

from coterie import Agent, OutputError, Vote, run
from coterie.testing import ScriptedModel
from tests.agent.scripted import Verdict, run_scripted

WITH_REASONING = [
    "Maybe 6.</think>7",
    "Maybe 6.\n</think>\n\n7",
    "Maybe 6. </think> 7",
    "So it is not 6 </think>\n7",
    "Maybe 5.</think>Or 6.</think>7",
    "He is 6\" tall, isn't he?</think>7",
    'He said "hi.</think>7',
    "I could write `</think>` here.</think>7",
    "```python\nprint(6)\n```\n</think>7",
    "<think>Maybe 6.</think>7",
    "<think>\n\n</think>\n\n7",
    "<think>a</think><think>b</think> 7",
    "<think>Maybe 6.</think>Or 5.</think>7",
    "<thinking>Maybe 6.</thinking>7",
    "Maybe 6.</thinking>7",
    "<seed:think>Maybe 6.</seed:think>7",
    "Maybe 6.</mm:think>7",
    "<thought>\nMaybe 6.\n</thought>\n\n7",
    "Maybe 6.\n</thought>\n7",
    "<reasoning>Maybe 6.</reasoning>7",
    "[THINK]Maybe 6.[/THINK]7",
    "Maybe 6.[/THINK]7",
    "◁think▷Maybe 6.◁/think▷7",
    "<|channel>thought\nMaybe 6.<channel|>7",
    "<|START_THINKING|>Maybe 6.<|END_THINKING|><|START_RESPONSE|>7<|END_RESPONSE|>",
    "<|START_RESPONSE|>7<|END_RESPONSE|>",
    "Maybe 6.<|close|>think<|sep|><|open|>response<|sep|>7<|close|>response<|sep|><|close|>message<|sep|>",
    "<|begin_of_thought|>Maybe 6.<|end_of_thought|>\n<|begin_of_solution|>\n7\n<|end_of_solution|>",
    "<|channel|>analysis<|message|>Maybe 6.<|end|><|start|>assistant<|channel|>final<|message|>7<|return|>",
    "<|channel|>final<|message|>7",
    "analysisWe think of 6.assistantfinal7",
    "<think>Maybe 6.</think>\n<answer>\n7\n</answer>",
    "<think>Maybe 6.</think><response>7</response>",
    "Here is my thought process:\nMaybe 6.\nHere is my response:\n7",
    "Here are my reasoning steps:\nMaybe 6.\n[BEGIN FINAL RESPONSE]\n7\n[END FINAL RESPONSE]",
]


@pytest.mark.parametrize("reply", WITH_REASONING)
async def test_each_familys_reasoning_is_dropped(reply):
    output, requests = await run_scripted(Agent("a"), reply)
    assert output == "7"
    assert len(requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        "The </think> tag ends the reasoning.",
        "Reasoning ends with </think>.",
        "Reasoning ends with </think>",
        "Split the text at `</think>`, and keep the rest.",
        'Call text.split("</think>")[-1] on it.',
        "Call text.split('</think>')[-1] on it.",
        "Like this:\n```\nMaybe 6.\n</think>\n7\n```",
        "Write <think> and </think>\naround it.",
        "<doc><think>a</think><say>b</say></doc>",
        '{"tag": "a</think>b"}',
        "Mistral uses [THINK] and [/THINK] instead.",
        "<answer>7</answer>",
        "Here is my thought process: I added them, which gave 7.",
        "Thanks for the letter. Here is my response:\nNo.",
        "The closing tag (</think>) ends reasoning.",
        "DeepSeek ends it with **</think>** and then answers.",
        "| DeepSeek | </think> |",
        "It is <code></think></code> there.",
        "模型输出以</think>结束。",
        "def strip(s):\n    return re.sub(r'.*</think>', '', s)",
        "<reasoning>Costs are up.</reasoning>\n<verdict>sell</verdict>",
        "I think 7 < 8, and 9 > 8.",
    ],
)
async def test_an_answer_that_only_quotes_a_tag_stands(reply):
    assert (await run_scripted(Agent("a"), reply)).output == reply


@pytest.mark.parametrize(
    ("task", "reply"),
    [
        ("Explain in <reasoning></reasoning>, then answer.", "<reasoning>3 + 4</reasoning>\n7"),
        ("What is </think>?", "</think> marks the end of the reasoning."),
        ("What is </think>?", "It is the tag </think>\nModels write it after reasoning."),
        ("What are <think> and </think>?", "<think> and </think> surround the reasoning."),
        ("What is <think>?", "<think> opens the reasoning."),
    ],
)
async def test_a_tag_that_the_task_asks_about_stays(task, reply):
    assert (await run_scripted(Agent("a"), reply, task=task)).output == reply


@pytest.mark.parametrize(
    ("reasoning", "answer"),
    [
        ("Draft:\n```python\nx = 1\nNo, wait.\n</think>\n\n", "```python\nx = 2\n```"),
        ('He said "hi.</think>', 'The answer is "7".'),
        ("Maybe 6.</think>", "**7**"),
        ("<think>Hmm.</think>", "x = 1  # Drop all before </think>\nprint(x)"),
        ("<think>Hmm.</think>", "<answer>1</answer>\n<answer>2</answer>"),
    ],
)
async def test_an_answer_is_whole_after_untidy_reasoning(reasoning, answer):
    assert (await run_scripted(Agent("a"), reasoning + answer)).output == answer


async def test_a_wrapper_that_the_instructions_ask_for_stays():
    agent = Agent("a", "Put your answer in <answer> tags.")
    result = await run_scripted(agent, "<think>Maybe 6.</think><answer>7</answer>")
    assert result.output == "<answer>7</answer>"


@pytest.mark.parametrize(
    "reply", ["<think>Maybe 6", "[THINK]Maybe 6", "Maybe 6.</think>\n", "<|channel>thought\n6"]
)
async def test_reasoning_with_no_answer_is_asked_for_again(reply):
    with pytest.raises(OutputError, match="it is empty"):
        await run_scripted(Agent("a", max_attempts=1), reply)


async def test_a_typed_answer_is_not_taken_from_the_reasoning():
    reply = '[THINK]Perhaps {"ship": false}.[/THINK]{"ship": true, "title": "</think>"}'
    result = await run_scripted(Agent("a", output=Verdict), reply)
    assert result.output == Verdict(ship=True, title="</think>")


async def test_ballots_with_different_reasoning_are_one_answer():
    model = ScriptedModel(a="8", b="Maybe 6.</think>7", c="[THINK]Or 5?[/THINK]7", d="Hm.</think>7")
    result = await run(Vote(*[Agent(name) for name in "abcd"]), "Go.", model=model)
    assert result.output == "7"
    assert not result.warnings


@pytest.mark.usefixtures("every_api")
@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("    return a + b", "    return a + b"),
        ("\treturn a + b\n", "\treturn a + b"),
        ("<think>Add.</think>\n\n    return a + b", "    return a + b"),
        ("\n    a = 1\n    b = 2\n", "    a = 1\n    b = 2"),
        (" One.\nTwo.", "One.\nTwo."),
        ("\n\nParis \n", "Paris"),
    ],
)
async def test_an_answer_keeps_its_indent_and_no_other_space_around_it(reply, text):
    assert (await run_scripted(Agent("a"), reply)).output == text
