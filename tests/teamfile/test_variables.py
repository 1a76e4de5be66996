"""`${NAME}` in a team file."""

from pathlib import Path

import pytest

from coterie import ConfigError, run_sync
from tests.teamfile.samples import load_yaml
from tests.teamfile.test_schema import is_valid

KEY = "sk-lab-4f9a8b7c6d5e4f3a2b1c0d9e"


@pytest.fixture(autouse=True)
def _variables():
    lines = ["LAB_MODEL=qwen3", "LAB_HOST=127.0.0.1", "LAB_N=300", "LAB_T=0.2", "LAB_EMPTY=", "LAB_DOCS=docs"]
    Path(".env").write_text("\n".join(lines), encoding="utf-8")


def model_with(field):
    name = "" if field.startswith("name:") else "\n    name: m"
    return f"models:\n  lab:\n    {field}{name}\nagents: {{a: Hi.}}"


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("name: ${LAB_MODEL}", "qwen3"),
        ("name: '${LAB_MODEL}:8b'", "qwen3:8b"),
        ("name: ${LAB_N}", "300"),
        ("name: ${LAB_MODEL:-other}", "qwen3"),
        ("name: ${LAB_UNSET:-llama3:8b}", "llama3:8b"),
        ("name: ${LAB_EMPTY:-other}", "other"),
        ("name: $${LAB_MODEL}", "${LAB_MODEL}"),
        ("name: costs $5, {so} $$", "costs $5, {so} $$"),
        ("base_url: http://${LAB_HOST}:${LAB_N}/v1", "http://127.0.0.1:300/v1"),
        ("max_tokens: ${LAB_N}", 300),
        ("fallback: ollama:${LAB_MODEL}", "ollama:qwen3"),
        ("settings: {temperature: '${LAB_T}', stop: ['${LAB_N}.']}", {"temperature": 0.2, "stop": ["300."]}),
    ],
)
def test_a_variable_is_filled_in_a_model(written, value):
    model = load_yaml(model_with(written)).models["lab"]
    assert getattr(model, written.partition(":")[0]) == value
    assert is_valid(model_with(written))


def test_a_variable_is_filled_wherever_a_model_is_named_and_in_other_settings(monkeypatch):
    monkeypatch.setenv("LAB_MODEL", "ollama:real")
    Path("docs").mkdir()
    team = load_yaml("""
model: ${LAB_MODEL}
budget: ${LAB_N} calls
agents:
  a:
    model: ${LAB_MODEL}
    max_tokens: ${LAB_N}
    memory:
      embeddings: ${LAB_MODEL}
    tools:
      - files: ${LAB_DOCS}
""")
    agent = team.team
    assert (team.model, agent.model, agent.memory.embeddings) == ("ollama:real",) * 3
    assert (team.budget.calls, agent.max_tokens, Path(agent.tools[0].folder).name) == (300, 300, "docs")


def test_a_value_is_never_read_as_yaml_or_filled_again(monkeypatch):
    monkeypatch.setenv("LAB_MODEL", "a: [b] # ${LAB_N}")
    assert load_yaml(model_with("name: ${LAB_MODEL}")).models["lab"].name == "a: [b] # ${LAB_N}"


def test_the_server_gets_the_value_and_the_store_keeps_the_variable(server):
    server.says("Hello.")
    team = load_yaml("model: openai-chat:${LAB_MODEL}\nagents: {a: Hi.}")
    run_sync(team, "Go.")
    assert server.requests[0]["model"] == "qwen3"
    assert "${LAB_MODEL}" in team.origin["text"]


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("name: ${LAB_UNSET}", "t.yaml:3: LAB_UNSET is not set"),
        ("name: ${LAB_EMPTY}", "LAB_EMPTY is not set"),
        ("name: $LAB_MODEL", "write ${LAB_MODEL}"),
        ("name: '%LAB_MODEL%'", "write ${LAB_MODEL}"),
        ("name: os.environ/LAB_MODEL", "write ${LAB_MODEL}"),
        ("name: '{{ env.LAB_MODEL }}'", "write ${LAB_MODEL}"),
        ("name: ${env:LAB_MODEL}", "write a variable as ${NAME}"),
        ("name: ${{ env.LAB_MODEL }}", "write a variable as ${NAME}"),
        ("name: ${LAB_MODEL", "write a variable as ${NAME}"),
        ("api_key_env: ${LAB_KEY}", "write just LAB_KEY"),
        ("settings: {seed: ${LAB_N}}", "put a variable in quotes"),
        ("settings: {stop: [${LAB_N}]}", "put a variable in quotes"),
    ],
)
def test_a_variable_that_cannot_be_filled_is_named(written, complaint):
    with pytest.raises(ConfigError) as caught:
        load_yaml(model_with(written))
    assert complaint in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "value", "written"),
    [
        ("LAB_TOKEN", "short", "settings: {user: '${LAB_TOKEN}'}"),
        ("LAB_MODEL", KEY, "name: ${LAB_MODEL}"),
        ("LAB_URL", "http://me:h0rse-battery9@127.0.0.1/v1", "base_url: ${LAB_URL}"),
    ],
)
def test_a_secret_is_never_filled_in_or_shown(variable, value, written, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=f"{variable} seems to hold a secret") as caught:
        load_yaml(model_with(written))
    assert value not in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ("instructions: '${LAB_MODEL}'", "is not filled from the environment in `instructions`"),
        ("capabilities: ['${LAB_MODEL}']", "is not filled from the environment in `capabilities`"),
        ("tools: [mcp: 'server ${LAB_DOCS}']", "is not filled in a command"),
        ("tools: [mcp: {command: server, env: ['${LAB_N}']}]", "write just LAB_N"),
    ],
)
def test_a_variable_is_refused_where_it_would_be_passed_on_as_text(fields, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load_yaml(f"agents: {{a: {{{fields}}}}}")


@pytest.mark.parametrize(
    ("fields", "warnings"),
    [
        ("description: 'Knows ${LAB_MODEL}.'", 1),
        ("tools: [mcp: {command: 'server --header ${LAB_N}', env: LAB_N}]", 1),
        ("tools: [mcp: [sh, -c, 'server ${LAB_N}']]", 0),
        ("prompt: 'It costs ${price}, or $5.'", 0),
        ("examples: [[Where is home?, '${HOME}']]", 0),
    ],
)
def test_text_that_may_be_meant_as_it_is_stays(fields, warnings, caplog):
    agent = load_yaml(f"agents: {{a: {{{fields}}}}}").team
    assert "${" in repr(dict(agent))
    assert len(caplog.messages) == warnings
