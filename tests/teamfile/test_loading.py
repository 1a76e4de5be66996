"""A team file loads as the team that its author meant."""

import codecs

import pytest

from coterie import Agent, Pipeline, Reflect
from tests.teamfile.samples import SAMPLE_TEAM, load_yaml

EXPECTED = Pipeline(
    Agent("researcher", "List the key facts.", max_tokens=400, on_length="keep"),
    Reflect(
        Agent("writer", "Explain clearly → café.\nTwo lines.\n"),
        critic=Agent("editor", "Critique the draft. Do not rewrite it."),
    ),
)


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE_TEAM,
        SAMPLE_TEAM.encode("utf-8-sig"),
        SAMPLE_TEAM.replace("\n", "\r\n"),
        SAMPLE_TEAM.replace("\n", "\r"),
        SAMPLE_TEAM.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SAMPLE_TEAM.encode("utf-16-be"),
        SAMPLE_TEAM.encode("utf-16-le"),
        SAMPLE_TEAM.encode("utf-32"),
        f"# A team\n---\n{SAMPLE_TEAM}---\n",
        SAMPLE_TEAM.replace("agents:", "Agents:")
        .replace("max_tokens", "Max-Tokens")
        .replace("pipeline", "PIPELINE"),
        SAMPLE_TEAM.replace("- researcher", "- Researcher").replace("keep", "Keep").replace("400", '"400"'),
    ],
    ids=range(11),
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    team = load_yaml(content)
    assert team.team == EXPECTED
    assert (team.model.name, team.model.price.output) == ("my-model", 4)


@pytest.mark.parametrize("name", ["no", "on", "true", "null", "007", "1.10", "2027-01-01", "1:30"])
def test_a_name_that_looks_like_something_else_stays_a_name(name):
    team = load_yaml(
        f"agents:\n  {name}: {name}\nteam:\n  reflect:\n    author: {name}\n    critic: {name}"
    ).team
    assert team == Reflect(Agent(name, name), Agent(name, name))


def test_anchors_and_merges_share_fields():
    team = load_yaml(
        "agents:\n  a: &base {instructions: Hi, max_tokens: 5}\n  b: {<<: *base, max_tokens: 6}\nteam: b"
    )
    assert team.team == Agent("b", "Hi", max_tokens=6)


def test_examples_of_text_stay_as_they_were_typed():
    examples = "examples: [{Input: 1.10, output: 2.50}, [True, Null]]"
    assert load_yaml(f"agents: {{a: {{{examples}}}}}").team.examples == (("1.10", "2.50"), ("True", "Null"))
    typed = load_yaml("agents: {a: {output: number, examples: {input: 1.10, output: 2.50}}}")
    assert typed.team.examples == (("1.10", 2.5),)
