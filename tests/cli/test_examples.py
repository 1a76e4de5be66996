"""Each shipped example ends done with no warning, or waits for its person, on the command that it shows."""

import json
import re
import shlex
import shutil
from itertools import count
from pathlib import Path

import pytest

from coterie import load, run
from coterie.testing import ScriptedModel, call
from tests.conftest import ROOT

SHIPPED = ROOT / "src" / "coterie" / "examples"
EXAMPLES = sorted([*ROOT.glob("examples/*.yaml"), *SHIPPED.glob("*.yaml"), SHIPPED / "custom.py"])
EXAMPLES.remove(SHIPPED / "researcher.yaml")  # It needs a web site, which tests/webpages gives it.


def value_for(schema, definitions, number):
    """Return a value that fits a schema. A choice depends on `number`, and a verdict is always no."""
    if "$ref" in schema:
        return value_for(definitions[schema["$ref"].rpartition("/")[2]], definitions, number)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][number % len(schema["enum"])]
    if "anyOf" in schema:
        return value_for(schema["anyOf"][0], definitions, number)
    if schema.get("properties", {}).keys() == {"file", "quote"}:
        return {"file": "documents.yaml", "quote": "YOUR QUESTION"}
    match schema.get("type"):
        case "object":
            fields = schema["properties"].items()
            return {name: value_for(field, definitions, number) for name, field in fields}
        case "array":
            return [value_for(schema["items"], definitions, number)] * schema.get("minItems", 0)
        case "boolean":
            return False
        case "integer" | "number":
            return number
        case _:
            return "Words"


def contrary_model(first_number):
    """Return a model that runs on, never agrees and never approves. It uses its first tool once."""
    numbers = count(first_number)

    def reply(request):
        number = next(numbers)
        if request.tools and not request.messages[-1].results:
            schema = request.tools[0].parameters
            required = {name: schema["properties"][name] for name in schema.get("required", ())}
            arguments = {name: value_for(field, {}, number) for name, field in required.items()}
            return call(request.tools[0].name, **arguments)
        if request.output:
            return json.dumps(value_for(request.output, request.output.get("$defs"), number))
        return f"Point {number}. " * 150

    return ScriptedModel(reply)


def command_in(path):
    """Return the file, the task and the options of the command in an example's opening comment."""
    comment = re.sub(r"\n#     +", " ", path.read_text(encoding="utf-8"))
    batch = re.search(r"coterie batch (\S+) .*--task (\".*\")", comment)
    return shlex.split(" ".join(batch.groups()) if batch else re.search(r"coterie run (.*)", comment)[1])


@pytest.mark.parametrize("first_number", [0, 2])
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
async def test_an_example_gives_no_warning_even_on_a_contrary_model(path, first_number):
    _, task, *options = command_in(path)
    values = dict(option.split("=") for option in options[1::2])
    copy = Path(shutil.copy(path, "."))
    if path.suffix == ".py":
        from coterie.examples.custom import team
    else:
        team = load(copy)

    done = await run(team, task, values=values, model=contrary_model(first_number), answers={})
    assert done.warnings == []
    is_for_a_person = path.stem == "swarm" and first_number == 2
    assert done.status == ("waiting" if is_for_a_person else "done")


def test_the_demo_prints_no_warning(server, coterie):
    server.says(lambda body: "Words.")
    done = coterie("run", ROOT / "examples" / "explain.yaml", "Why?", "--model", "openai-chat:mock", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["warnings"]) == (0, "done", [])
