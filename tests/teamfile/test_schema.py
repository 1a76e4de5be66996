"""The JSON Schema for editors agrees with the loader."""

import jsonschema
import pytest
from ruamel.yaml import YAML

from coterie._teamfile.schema import team_schema
from tests.conftest import ROOT
from tests.teamfile.samples import SAMPLE_TEAM


def is_valid(text):
    document = YAML(typ="safe", pure=True).load(text)
    return jsonschema.Draft202012Validator(team_schema()).is_valid(document)


def test_the_schema_is_valid_json_schema():
    jsonschema.Draft202012Validator.check_schema(team_schema())


def test_the_schema_takes_valid_files():
    assert is_valid(SAMPLE_TEAM)
    for path in ROOT.glob("examples/*.yaml"):
        assert is_valid(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("rounds: 2", "rounds: 0"), ("max_tokens", "cap"), ("reflect", "ponder"), ("input", "in")],
)
def test_the_schema_refuses_a_mistake(right, wrong):
    assert not is_valid(SAMPLE_TEAM.replace(right, wrong))
