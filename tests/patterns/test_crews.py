"""What a crew needs of a graph: tasks in sequence, each with its own output, tools and checks."""

from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Graph, Pipeline, load, run
from coterie.testing import ScriptedModel, call

CREW = """
agents: {clerk: Work., last: Finish.}
team:
  graph:
    sequential: true
    tasks:
      first: {member: clerk, description: Count., output: {properties: {count: integer}}}
      second: {member: clerk, description: Name.}
      alone: {member: clerk, description: Muse., needs: []}
      last:
"""


async def test_a_task_in_sequence_is_given_all_those_before_it_unless_it_says_otherwise():
    Path("crew.yaml").write_text(CREW, encoding="utf-8")
    replies = {"Count.": '{"count": 3}', "Name.": "Bees", "Muse.": "Hum"}

    def reply(request):
        prompt = request.messages[-1].text
        return prompt if request.agent == "last" else next(replies[key] for key in replies if key in prompt)

    model = ScriptedModel(reply)
    done = await run(load("crew.yaml"), "Go.", model=model)
    assert all(word in done.output for word in ("count", "Bees", "Hum"))
    prompts = [request.messages[-1].text for request in model.requests]
    assert ["count" in prompt for key in ("Name.", "Muse.") for prompt in prompts if key in prompt] == [
        True,
        False,
    ]
    assert (done.output_of("first"), done.output_of("second")) == ({"count": 3}, "Bees")
    with pytest.raises(ConfigError, match=r"Nothing called 'frist'.*first"):
        done.output_of("frist")


async def test_a_tasks_tools_and_checks_hold_for_it_alone():
    def look() -> str:
        """Look."""
        return "seen"

    def is_long(text):
        return len(text) > 3 or "Say more."

    clerk = Agent("clerk")
    crew = Graph(
        {"a/b": {"member": clerk, "tools": [look], "checks": [is_long]}, "c": clerk}, sequential=True
    )
    model = ScriptedModel(call("look"), "No", "A longer one", "Ok")
    done = await run(crew, "Go.", model=model)
    assert [done.output_of(name) for name in ("a/b", "c", "clerk")] == ["A longer one", "Ok", "Ok"]
    assert [len(request.tools) for request in model.requests] == [1, 1, 1, 0]
    with pytest.raises(ConfigError, match="only an agent's task"):
        Graph({"a": {"member": Pipeline(clerk), "tools": [look]}})


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("researcher:\n  role: >\n    {topic} Researcher\n  goal: Find.\n  backstory: Old.\n", "agents.yaml"),
        (
            "research_task:\n  description: Find.\n  expected_output: A list.\n  agent: researcher\n",
            "tasks.yaml",
        ),
    ],
)
def test_a_file_of_crewais_is_pointed_to_the_guide(text, name):
    Path("crew.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=f"CrewAI's {name}.*Coming from CrewAI"):
        load("crew.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agents: {a: A.}\ntasks: {t: {agent: a}}", "no key 'tasks'.*Coming from CrewAI"),
        ("agents: {a: A.}\nteam: {graph: {t: {agent: a}}}", "`agent` is `member` here"),
        ("team: {graph: {t: {remote: 'http://127.0.0.1:1', needs: []}}}", "under `member`"),
    ],
)
def test_a_task_in_other_words_is_told_ours(text, message):
    Path("crew.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=message):
        load("crew.yaml")
