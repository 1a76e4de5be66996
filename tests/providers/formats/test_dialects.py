"""A tool's schema, whoever wrote it, goes out in a form that the server takes."""

import copy
import json
import random

import jsonschema
import pytest
from pydantic import BaseModel, Field

from coterie import Agent, Model, run, tool
from coterie._providers.formats.dialects import FittedRequest
from coterie._providers.formats.emulation import _without_tools
from coterie._providers.formats.schemas import OPENAI_SUBSET, to_strict_schema
from coterie._types.provider import Request, ToolSchema
from tests.providers.formats.odd_schemas import ODD_SCHEMAS, TEXT, with_x
from tests.providers.formats.streams import QUESTION
from tests.providers.formats.test_any_stream import ODD_VALUES, places_in
from tests.support.journals import recorded
from tests.support.model_server import Say
from tests.support.vendors import Messages
from tests.support.vendors.strict_server import nodes

DIALECTS = ["openai", "anthropic", "gemini", "grammar"]
GEMINI_KEYWORDS = {"type", "description", "nullable", "anyOf", "enum", "items", "properties", "required"}
GEMINI_KEYWORDS |= {"pattern", "minimum", "maximum", "minItems", "maxItems", "title", "default"}
each_schema = pytest.mark.parametrize(("schema", "arguments"), ODD_SCHEMAS.values(), ids=ODD_SCHEMAS)


def fitted(schema, dialect="openai"):
    request = Request("a", "", [QUESTION], (ToolSchema("t", "", schema),), output=schema)
    return FittedRequest(request, dialect).request


def sent(schema, dialect="openai"):
    return fitted(schema, dialect).tools[0].parameters


def server_tool(name, schema):
    def echo(**arguments):
        return arguments

    served = tool(echo, name=name)
    served.schema = schema
    return served


def allows(schema, value):
    return jsonschema.Draft202012Validator(schema).is_valid(value)


async def test_every_vendor_takes_odd_schemas_and_the_store_keeps_them_as_they_were(vendor):
    tools = [server_tool(name, schema) for name, (schema, _) in ODD_SCHEMAS.items()]
    assert (await run(Agent("a", tools=tools), "Go.", model=vendor.says("ok").model())).output == "ok"
    assert recorded("last", "reply")[0].request.tools[0].parameters == ODD_SCHEMAS["no_items"][0]


@each_schema
def test_a_repaired_schema_is_valid_and_allows_the_arguments(schema, arguments):
    jsonschema.Draft202012Validator.check_schema(sent(schema))
    assert allows(sent(schema), arguments)
    emulated = _without_tools(fitted(schema, "grammar")).output
    assert allows(emulated, {"tool": "t", "arguments": arguments})
    assert allows(emulated, {"answer": arguments if schema else "Text."})


@each_schema
def test_gemini_gets_only_its_subset(schema, arguments):
    assert allows(sent(schema, "gemini"), arguments)
    for node in nodes(sent(schema, "gemini")):
        assert node.keys() <= GEMINI_KEYWORDS
        assert isinstance(node.get("type", ""), str)
        assert all(isinstance(value, str) for value in node.get("enum", ()))
        assert set(node.get("required", ())) <= set(node.get("properties", ()))
        assert node.get("type") != "array" or node["items"].keys() & {"type", "anyOf"}


async def test_gemini_is_known_behind_a_gateway(server):
    model = Model(provider="openrouter", name="google/gemini-3", base_url=server.says("ok").url)
    await run(Agent("a", tools=[server_tool("t", with_x({"type": ["string", "null"]}))]), "Go.", model=model)
    assert server.requests[0]["tools"][0]["function"]["parameters"] == with_x(TEXT | {"nullable": True})


def test_the_options_of_a_union_at_the_root_are_all_offered_and_described():
    schema = sent(ODD_SCHEMAS["one_of"][0])
    assert (list(schema["properties"]), schema["required"]) == (["kind", "id", "name"], ["kind"])
    assert '"required": ["kind", "name"], "properties": {"kind": {"const": "name"}' in schema["description"]
    assert not allows(schema, {"kind": "other"})
    assert "oneOf" in _without_tools(fitted(ODD_SCHEMAS["one_of"][0], "grammar")).system


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_base_that_the_options_share_is_required_by_each(dialect):
    schema = sent(ODD_SCHEMAS["shared_base"][0], dialect)
    assert set(schema["properties"]) == {"owner", "kind", "id", "name"}
    assert set(schema["required"]) == {"owner", "kind"}
    assert '"required": ["owner", "kind", "name"]' in schema["description"]


def test_gemini_gets_the_properties_of_every_part_of_an_inner_schema():
    inner = sent(ODD_SCHEMAS["all_of_within"][0], "gemini")["properties"]["x"]
    assert set(inner["properties"]) == {"owner", "kind", "id", "x"}
    assert set(inner["required"]) == {"owner", "kind", "id"}
    assert inner["properties"]["owner"] == TEXT
    assert "description" not in inner


def test_a_schema_within_the_subset_of_gemini_is_left_alone():
    schema = with_x(with_x({"type": "array", "items": TEXT}, description="Some."), required=["x"])
    assert sent(schema, "gemini") == schema


class Address(BaseModel):
    items: list[str] = Field(default=[], description="A property may have a keyword's name.")
    required: bool | None = None


class Order(BaseModel):
    to: Address
    counts: dict[str, int]
    code: str = Field(pattern="^[A-Z]+$", default="A")
    note: object = {"type": "array"}


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "grammar"])
def test_an_ordinary_schema_is_left_alone(dialect):
    schema = Order.model_json_schema()
    assert (
        json.dumps(sent(schema, dialect)) == json.dumps(fitted(schema, dialect).output) == json.dumps(schema)
    )


async def test_a_parameter_that_anthropic_cannot_name_reaches_the_tool_under_its_own():
    agent = Agent("a", tools=[server_tool("t", ODD_SCHEMAS["odd_names"][0])])
    call = Say(calls=[("t", {"_top_2": "a", "_top": "b"})], thinking="Hm.")
    with Messages().says(call, call, "ok") as server:
        await run(agent, "Go.", model=server.model())
    assert recorded("last", "step_ended")[0].result == {"$top": "a", "_top": "b"}
    for turn in server.requests[2]["messages"][1::2]:
        assert [block["type"] for block in turn["content"]] == ["thinking", "tool_use"]
        assert turn["content"][1]["input"] == {"_top_2": "a", "_top": "b"}


async def test_an_output_with_a_union_at_its_root_is_taken(vendor):
    class Contact(BaseModel, json_schema_extra={"anyOf": [{"required": ["mail"]}, {"required": ["phone"]}]}):
        mail: str = ""
        phone: str = ""

    done = await run(Agent("a", output=Contact), "Go.", model=vendor.says('{"mail": "m"}').model())
    assert done.output.mail == "m"


def test_references_that_multiply_do_not_make_a_schema_huge():
    definitions = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(35)}
    schema = {"$ref": "#/$defs/0", "properties": {"x": {"$ref": "#/$defs/0"}}, "$defs": definitions}
    assert len(json.dumps(sent(schema, "gemini"))) < 100_000


def test_no_mangled_schema_raises():
    rng = random.Random(1)
    schemas = [schema for schema, _ in ODD_SCHEMAS.values() if schema]
    values = [value for value in ODD_VALUES if value != "\ud83d"] + schemas
    for _ in range(500):
        schema = json.loads(json.dumps(rng.choice(schemas)))
        for _ in range(rng.randint(1, 3)):
            container, key = rng.choice(list(places_in(schema)))
            container[key] = copy.deepcopy(rng.choice(values))
        request = fitted(schema, rng.choice(DIALECTS))
        assert request.tools[0].parameters["type"] == "object"
        _without_tools(request)
        to_strict_schema(request.output or {}, OPENAI_SUBSET)
