"""`coterie new`, and the examples that it copies."""

import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from coterie import load
from coterie._patterns import PATTERNS
from coterie._teamfile.schema import team_schema
from tests.conftest import ROOT

EXAMPLES = sorted(ROOT.glob("src/coterie/examples/*.yaml"))
BUILT_ON = {
    "hierarchy": "supervisor",
    "board": "pipeline",
    "assistant": "agent",
    "documents": "pipeline",
    "invoices": "agent",
    "researcher": "agent",
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_loads_and_fits_the_schema(path):
    assert load(path)._kind == BUILT_ON.get(path.stem, path.stem)
    jsonschema.validate(YAML(typ="safe", pure=True).load(path), team_schema())


def test_new_lists_every_pattern_writes_one_and_overwrites_nothing(coterie, server):
    listed = re.findall(r"^\w+", coterie("new").stdout, re.MULTILINE)
    assert set(listed) == {*PATTERNS, *BUILT_ON, "coder", "custom", "helpdesk", "questions", "webchat"}
    assert coterie("new", "Round-Table", "crisis.yaml").returncode == 0
    assert "coterie run crisis.yaml" in Path("crisis.yaml").read_text(encoding="utf-8")
    for arguments, message in ((["vote", "crisis.yaml"], "File exists"), (["vot"], "Did you mean 'vote'")):
        refused = coterie("new", *arguments)
        assert refused.returncode == 2
        assert message in refused.stderr
    coterie("new", "custom")
    server.says("1", "2", "2", lambda body: "2")
    assert coterie("run", "custom.py:team", "Sum?", "--model", "openai-chat:mock").stdout == "2\n"
    assert len(server.requests) == 7
