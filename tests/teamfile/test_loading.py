import codecs
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from coterie import Agent, ConfigError, Pipeline, Reflect, load, run_sync
from coterie._teamfile.schema import team_schema
from coterie.testing import ScriptedModel, call
from tests.conftest import ROOT

TEAM = """\
model: lab
models:
  lab:
    api: openai-chat
    name: my-model
    base_url: http://127.0.0.1:8000/v1
    api_key_env: LAB_KEY
    price: {input: 1.0, output: 4.0}
agents:
  researcher: {instructions: List the key facts., max_tokens: 400, on_length: keep}
  writer: |
    Explain clearly → café.
    Two lines.
  editor: Critique the draft. Do not rewrite it.
team:
  pipeline:
    - researcher
    - reflect: {author: writer, critic: editor, rounds: 2}
"""
EXPECTED = Pipeline(
    Agent("researcher", "List the key facts.", max_tokens=400, on_length="keep"),
    Reflect(
        Agent("writer", "Explain clearly → café.\nTwo lines.\n"),
        critic=Agent("editor", "Critique the draft. Do not rewrite it."),
    ),
)


def loaded(content):
    Path("t.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load("t.yaml")


@pytest.mark.parametrize(
    "content",
    [
        TEAM,
        TEAM.encode("utf-8-sig"),
        TEAM.replace("\n", "\r\n"),
        TEAM.replace("\n", "\r"),
        TEAM.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEAM.encode("utf-16-be"),
        TEAM.encode("utf-16-le"),
        TEAM.encode("utf-32"),
        f"# A team\n---\n{TEAM}---\n",
        TEAM.replace("agents:", "Agents:")
        .replace("max_tokens", "Max-Tokens")
        .replace("pipeline", "PIPELINE"),
        TEAM.replace("- researcher", "- Researcher").replace("keep", "Keep").replace("400", '"400"'),
    ],
    ids=range(11),
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    team = loaded(content)
    assert team.team == EXPECTED
    assert (team.model.name, team.model.price.output) == ("my-model", 4)


@pytest.mark.parametrize("name", ["no", "on", "true", "null", "007", "1.10", "2027-01-01", "1:30"])
def test_a_name_that_looks_like_something_else_stays_a_name(name):
    team = loaded(
        f"agents:\n  {name}: {name}\nteam:\n  reflect:\n    author: {name}\n    critic: {name}"
    ).team
    assert team == Reflect(Agent(name, name), Agent(name, name))


def test_a_text_that_a_comment_may_have_cut_is_warned_of(caplog):
    loaded("agents:\n  a: Be kind. # always\n  b: 'Fix bug #12' #1\n  c: {role: , goal: x}\nteam: a #first")
    assert not caplog.text
    assert loaded("agents:\n  a: Fix bug #12 first").team.instructions == "Fix bug"
    assert "t.yaml:2: the text ends at #" in caplog.text


def test_anchors_and_merges_share_fields():
    team = loaded(
        "agents:\n  a: &base {instructions: Hi, max_tokens: 5}\n  b: {<<: *base, max_tokens: 6}\nteam: b"
    )
    assert team.team == Agent("b", "Hi", max_tokens=6)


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
        ("agents:\n  a: caf\xe9".encode("cp1252"), "t.yaml:2: this is not UTF-8 text. Save it as UTF-8."),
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
        loaded(content)
    assert message in str(caught.value)


def test_an_unknown_placeholder_is_reported_with_its_line_before_any_call():
    team, model = (
        loaded("agents:\n  a: x\n  b:\n    prompt: On {topc}\nteam: {pipeline: [a, b]}"),
        ScriptedModel(),
    )
    with pytest.raises(
        ConfigError, match=r"t.yaml:4: agent 'b': prompt: \{topc\} has no value. Did you mean 'topic'"
    ):
        run_sync(team, "Go.", model=model, values={"topic": "tea"})
    assert model.requests == []


def bomb(first, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#" * (256 * 1024 + 1), "over the limit of 256 KiB"),
        ("team: " + "[" * 100_000, "deeper than the limit of 40 levels"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)),
            "deeper than the limit",
        ),
        (bomb("x", 30), "over the limit of 20,000 values"),
        (bomb("x" * 200_000, 2), "over the limit of 20,000 values"),
        ("team: &a [*a]", "names no finished &a"),
        ("agents:\n" + "".join(f"  a{n}: {{checks: a{n + 1}}}\n" for n in range(999)), "more than 40 levels"),
    ],
    ids=range(7),
)
def test_a_file_past_a_limit_is_refused(content, message):
    with pytest.raises(ConfigError, match=message):
        loaded(content)


def test_agents_that_use_each_other_many_times_over_are_checked_once():
    agents = "".join(f"  a{n}: {{checks: [a{n + 1}, a{n + 1}, a{n + 1}]}}\n" for n in range(35))
    team = loaded(
        f"agents:\n{agents}  a35: {{prompt: '{{ok}}'}}\n"
        "  last: {prompt: '{x}'}\nteam: {pipeline: [a0, last]}"
    )
    with pytest.raises(ConfigError, match=r"\{x\} has no value"):
        run_sync(team, "Go.", values={"ok": 1})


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
    done = run_sync(loaded(f"agents:\n  a:\n    output: {output}"), "Go.", model=ScriptedModel(bad, good))
    assert (done.output, done.usage.calls) == (good, 2)


def test_choices_of_type_string_stay_as_they_were_typed():
    team = loaded("agents:\n  a:\n    output: {Type: String, Enum: [1, 2.10]}")
    assert run_sync(team, "Go.", model=ScriptedModel({"value": "2.10"})).output == "2.10"


def test_python_is_found_beside_the_file_and_read_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "modules", sys.modules)
    folder = tmp_path / "elsewhere"
    folder.mkdir()
    (folder / "shop_types.py").write_text(
        "import pydantic\nclass Total(pydantic.BaseModel):\n    sum: int", encoding="utf-8"
    )
    (folder / "t.yaml").write_text(
        "agents:\n  a: {tools: json.py:price, output: shop_types.py:Total}\n"
        "team: {pipeline: [a, json.py:show]}",
        encoding="utf-8",
    )
    for price in (3, 4):
        (folder / "json.py").write_text(
            f"from shop_types import Total\ndef price(): return {price}\n"
            "def show(total): return f'{isinstance(total, Total)} {total.sum}'",
            encoding="utf-8",
        )
        model = ScriptedModel(call("price"), lambda request: {"sum": request.messages[-1].results[0].text})
        assert run_sync(load(folder / "t.yaml"), "Go.", model=model).output == f"True {price}"
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def serch(): ...", "has no 'search'. Did you mean 'serch'"),
        ("\nimport nothing_such", r"code\d.py:2: ModuleNotFoundError"),
        ("\n\ndef search(:", r"code\d.py:3: SyntaxError"),
    ],
)
def test_a_mistake_in_the_python_is_reported_with_both_lines(code, message):
    name = f"code{code.count(chr(10))}.py"
    Path(name).write_text(code, encoding="utf-8")
    with pytest.raises(ConfigError, match=f"^t.yaml:2: .*{message}"):
        loaded(f"agents:\n  a: {{tools: [{name}:search]}}")


def test_the_schema_takes_valid_files_and_refuses_mistakes():
    jsonschema.Draft202012Validator.check_schema(team_schema())
    valid = jsonschema.Draft202012Validator(team_schema()).is_valid
    read = YAML(typ="safe", pure=True).load
    for text in [TEAM, *(path.read_text(encoding="utf-8") for path in ROOT.glob("examples/*.yaml"))]:
        assert valid(read(text))
    for right, wrong in [
        ("rounds: 2", "rounds: 0"),
        ("max_tokens", "cap"),
        ("reflect", "ponder"),
        ("input", "in"),
    ]:
        assert not valid(read(TEAM.replace(right, wrong)))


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
        loaded(text)


def test_examples_of_text_stay_as_they_were_typed():
    examples = "examples: [{Input: 1.10, output: 2.50}, [True, Null]]"
    assert loaded(f"agents: {{a: {{{examples}}}}}").team.examples == (("1.10", "2.50"), ("True", "Null"))
    typed = loaded("agents: {a: {output: number, examples: {input: 1.10, output: 2.50}}}")
    assert typed.team.examples == (("1.10", 2.5),)
