"""An agent's `output` in a team file becomes the type of its answer."""

import pytest

from coterie import run_sync
from coterie.testing import ScriptedModel
from tests.teamfile.samples import load_yaml


@pytest.mark.parametrize(
    ("output", "bad", "good"),
    [
        ("integer", "many", 3),
        ("[yes, no, 7]", "maybe", "no"),
        ("{type: integer, maximum: '5'}", 6, 5),
        ("{items: string, maxItems: 1}", ["a", "b"], ["a"]),
        ("{type: [number, 'null'], minimum: 0}", -1, None),
        ("{properties: {ship: bool, team: [a, b]}}", {"ship": True}, {"ship": True, "team": "b"}),
        ("{type: object, properties: {a: {type: string}, b: int}, required: [a]}", {"b": 1}, {"a": "x"}),
    ],
)
def test_an_output_is_a_schema_with_short_forms(output, bad, good):
    done = run_sync(load_yaml(f"agents:\n  a:\n    output: {output}"), "Go.", model=ScriptedModel(bad, good))
    assert (done.output, done.usage.calls) == (good, 2)


def test_choices_of_type_string_stay_as_they_were_typed():
    team = load_yaml("agents:\n  a:\n    output: {Type: String, Enum: [1, 2.10]}")
    assert run_sync(team, "Go.", model=ScriptedModel({"value": "2.10"})).output == "2.10"
