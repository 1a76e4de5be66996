"""Team files that are written in JSON."""

import json

import pytest

from coterie import ConfigError
from tests.teamfile.samples import load_yaml

TEAM = {"agents": {"a": {"instructions": "Café 😀 and/or tea.", "max_tokens": 400, "prompt": None}}}


@pytest.mark.parametrize("options", [{}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_json_is_read_however_it_is_laid_out(options, caplog):
    agent = load_yaml(json.dumps(TEAM, **options)).team
    assert (agent.instructions, agent.max_tokens, agent.prompt) == ("Café 😀 and/or tea.", 400, None)
    assert caplog.messages == []


@pytest.mark.parametrize("comment", ["// The agents.", "/* The agents. */"])
def test_a_comment_of_another_language_is_named(comment):
    with pytest.raises(ConfigError, match=r"t\.yaml:2: .* A comment begins with #"):
        load_yaml(f'{{\n  {comment}\n  "agents": {{"a": "Hi."}}\n}}')
