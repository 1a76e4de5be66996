"""Filling templates."""

import random

import pytest

from coterie import Agent, ConfigError, Graph, Pipeline, run_sync
from coterie._foundation.template import (
    fill_template,
    leaving_double_braces,
    placeholders,
    unknown_placeholder,
)
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie.testing import ScriptedModel

VALUES = {"topic": "bees", "fact-checker": "true"}
FRAGMENTS = ["{", "}", "{{", "}}", " ", "\n", "topic", "other", "fact-checker", '"a":', "$", "\\", "\0", "é"]


def fill(template, values=VALUES):
    return "".join(fill_template(template, values))


def last_prompt(team, **options):
    model = ScriptedModel(a=["First."], b=["Second."])
    run_sync(team, "Go.", model=model, **options)
    return model.requests[-1].messages[-1].text


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{topic} {{topic}} {{ topic }} {{topic }} {{\ttopic  }}", "bees bees bees bees bees"),
        ("{{ fact-checker }}", "true"),
        ("{{{topic}}}", "{bees}"),
        ('{"a": {"b": {topic}}}', '{"a": {"b": bees}}'),
        ('{"a": {{ topic }}}', '{"a": bees}'),
    ],
)
def test_a_known_value_is_filled_in_single_or_double_braces(template, filled):
    assert fill(template) == filled


@pytest.mark.parametrize(
    "text", ["{{ other }}", "{ topic }", '{{"a": 1}}', "{{ topic | upper }}", "{{}} {{ }}"]
)
def test_other_braces_stay_as_they_are(text):
    assert (fill(text), unknown_placeholder(text, VALUES)) == (text, None)


def test_a_name_without_a_value_is_an_error_in_double_braces_too():
    with pytest.raises(ConfigError, match=r"\{other\} has no value"):
        last_prompt(Agent("a", prompt="{{other}}"))


def test_a_prompt_reads_the_task_a_value_and_an_earlier_stage():
    team = Pipeline(Agent("a"), Agent("b", prompt="{{ task }} {{topic}} {{ a }}"))
    assert last_prompt(team, values=VALUES) == "Go. bees First."


def test_a_graph_does_not_repeat_what_a_description_quotes():
    second = {"member": Agent("b", prompt="{{ input }}"), "needs": ["x"], "description": "Use {{ x }}"}
    assert last_prompt(Graph({"x": Agent("a"), "y": second})) == "Use First."


def test_a_run_of_format_1_reads_double_braces_as_it_did(monkeypatch):
    monkeypatch.setattr("coterie._runtime.start.CURRENT_DEFAULTS", DEFAULTS_BY_NUMBER[1])
    assert last_prompt(Agent("a", prompt="{{topic}} {{ topic }}"), values=VALUES) == "{bees} {{ topic }}"


@pytest.mark.parametrize("leaves_double_braces", [False, True])
def test_any_template_is_filled_unless_the_check_names_what_it_lacks(leaves_double_braces):
    chance = random.Random(1)
    with leaving_double_braces(leaves_double_braces):
        for _ in range(2000):
            template = "".join(chance.choices(FRAGMENTS, k=chance.randrange(12)))
            unknown = unknown_placeholder(template, VALUES)
            if unknown:
                with pytest.raises(KeyError, match=unknown):
                    fill(template)
            elif VALUES.keys().isdisjoint(placeholders(template)):
                assert fill(template) == template
            else:
                assert fill(template) != template


def test_any_value_arrives_as_it_is_wherever_it_is_placed():
    chance = random.Random(2)
    for _ in range(1000):
        values = {name: "".join(chance.choices(FRAGMENTS, k=5)) for name in VALUES}
        names = chance.choices(list(VALUES), k=chance.randrange(4))
        template = "|".join(chance.choice(["{N}", "{{N}}", "{{ N }}"]).replace("N", name) for name in names)
        assert placeholders(template) == tuple(names)
        assert fill(template, values) == "|".join(values[name] for name in names)
