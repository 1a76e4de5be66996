"""A mistake in a team file is reported with its line and its cause."""

import pytest

from coterie import ConfigError, run_sync
from coterie.testing import ScriptedModel
from tests.teamfile.samples import load_yaml


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.yaml is empty"),
        ("- a\n- b", "t.yaml:1: A team file should be a mapping"),
        (
            "agents:\n  a: Say: hi",
            "t.yaml:2: this is not valid YAML: mapping values are not allowed here. Check",
        ),
        ("agents:\n\ta: Hi", "t.yaml:2: this is not valid YAML"),
        ('agents:\n  a: "Hi\n  b: x\nteam: a', "t.yaml:2: this is not valid YAML: while scanning a quoted"),
        ("agents:\n\u00a0\u00a0a: Hi", "t.yaml:2: this line is indented with a no-break space"),
        (b"\xef\xbb\xbfagents:\n  a: caf\xe9", "t.yaml:2: this is not UTF-8 text. Save it as UTF-8."),
        ("agents:\n  a: x\x00y", "t.yaml:2: YAML cannot hold the character U+0000"),
        ("agents:\n  a: !!python/name:os.system x", "t.yaml:2: a team file has no tags"),
        ("agents: {a: x}\n---\nteam: a", "t.yaml:3: a second document"),
        ("agents:\n  a: x\n  a: y", "t.yaml:3: 'a' is given twice; it is also at t.yaml:2"),
        ("agents: {a: x}\nteem: a", "t.yaml:2: A team file has no key 'teem'. Did you mean 'team'?"),
        ("agents:\n  a:\n    promt: x", "t.yaml:3: Agent 'a' has no key 'promt'. Did you mean 'prompt'?"),
        ("agents:\n  a:\n    prompt: {task}", "t.yaml:3: prompt should be text. Put it in quotes"),
        (
            "agents:\n  a:\n    max_tokens: true",
            "t.yaml:3: Agent 'a': max_tokens: should be a valid integer, not",
        ),
        ("agents:\n  a:\n    model: locl", "t.yaml:3: Unknown model 'locl'. Did you mean 'local'?"),
        ("agents:\n  a:\n    tools: [search]", "t.yaml:3: 'search' is not a tool"),
        ("agents:\n  a:\n    tools: [none.py:f]", "t.yaml:3: There is no file"),
        ("agents:\n  a:\n    checks: [a]", "t.yaml:3: agent 'a' uses itself: a > a."),
        ("agents:\n  a:\n    output: bolean", "t.yaml:3: 'bolean' is not a type. Did you mean 'boolean'?"),
        (
            "agents:\n  a:\n    output: {ship: boolean}",
            "t.yaml:3: list the fields of an output under `properties`",
        ),
        ("agents:\n  a:\n    output: {type: string, pattern: (}", "t.yaml:3: Agent 'a': output:"),
        ("agents:\n  a:\n    output: {type: string, minimum: 1}", "t.yaml:3: minimum does not apply"),
        ("agents:\n  a:\n    output: [string]", "t.yaml:3: this is a choice of one word. For a list"),
        ("agents:\n  a:\n    output: [“a”, “b”]", "t.yaml:3: these quotes are curly"),
        ("agents:\n  a:\n    output: {type: array, properties: {a: int}}", "properties does not apply"),
        ("agents:\n  a:\n    settings: {temperature: 0,5}", "t.yaml:3: 5 is read as a key with no value"),
        ("agents:\n  a:\n    settings: {temperature:0.5}", "t.yaml:3: 'temperature:0.5' is read as a key"),
        ("agents:\n  a: {instructions: State the role, goal}", "t.yaml:2: 'goal' is read as a key"),
        ("agents:\n  a: x\ty", "Use a space in place of the tab"),
        ('agents:\n  a: "See C:\\Users"', "holds a backslash in single quotes"),
        ("model:\u00a0local\nagents:\n  a: x", "A no-break space follows the colon"),
        ("```yaml\nagents: {a: x}\n```", "Remove the ``` lines"),
        ("agents: {a: x}\nbudget: 5", "t.yaml:2: budget: '5' is not a budget"),
        ("agents: {a: x, b: y}", "t.yaml:1: `team` is missing"),
        (
            "agents: {writer: x}\nteam:\n  pipeline:\n  - writer\n  - writter",
            "t.yaml:5: there is no agent 'writter'",
        ),
        (
            "agents: {a: x}\nteam:\n  pipline: [a]",
            "t.yaml:3: there is no pattern 'pipline'. Did you mean 'pipeline'?",
        ),
        ("agents: {a: x}\nteam: [a, a]", "t.yaml:2: a list is not a member"),
        ("agents: {a: x}\nteam:\n  pipeline: []", "t.yaml:3: pipeline: members: should not be empty"),
        ("agents: {a: x}\nteam:\n  reflect: {critic: a}", "t.yaml:3: reflect: author: is required"),
        ("models:\n  m: {name: x, price: {input: 1}}", "t.yaml:2: Model 'm': price: output: is required"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_cause(content, message):
    with pytest.raises(ConfigError) as caught:
        load_yaml(content)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "agents:\n  a:\n    max_tokens:400",
            "t.yaml:3: write `max_tokens: ` with a plain colon and a space",
        ),
        ("agents:\n  a:\n    Instructions:\N{NO-BREAK SPACE}Hi", "t.yaml:3: write `Instructions: `"),
        ("agents:\n  a:\n    role\N{FULLWIDTH COLON}Hi", "t.yaml:3: write `role: `"),
        ("agents:\n  a:\n  instructions: Hi\nteam: a", "t.yaml:3: is 'instructions' a field of 'a'"),
    ],
)
def test_a_field_that_would_be_taken_for_text_or_for_an_agent_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        load_yaml(text)


def test_a_text_that_a_comment_may_have_cut_is_warned_of(caplog):
    load_yaml(
        "agents:\n  a: Be kind. # always\n  b: 'Fix bug #12' #1\n  c: {role: , goal: x}\nteam: a #first"
    )
    assert not caplog.text
    assert load_yaml("agents:\n  a: Fix bug #12 first").team.instructions == "Fix bug"
    assert "t.yaml:2: the text ends at #" in caplog.text


def test_an_unknown_placeholder_is_reported_with_its_line_before_any_call():
    team = load_yaml("agents:\n  a: x\n  b:\n    prompt: On {topc}\nteam: {pipeline: [a, b]}")
    model = ScriptedModel()
    message = r"t.yaml:4: agent 'b': prompt: \{topc\} has no value. Did you mean 'topic'"
    with pytest.raises(ConfigError, match=message):
        run_sync(team, "Go.", model=model, values={"topic": "tea"})
    assert model.requests == []
