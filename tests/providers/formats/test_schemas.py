"""Output schemas are enforced by the vendor where it can, and by the prompt where it cannot."""

import datetime
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from coterie import Agent, Pipeline, run
from tests.providers.samples import add, error_response


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(default=9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str = Field(min_length=2, pattern="^[A-Z]")


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    spare: Cat = Field(description="Another.")
    tags: set[str] = Field(min_length=2)
    since: datetime.date | None = None


class Tree(BaseModel):
    children: list["Tree"]


CAT = {"kind": "cat", "lives": 9}
SCHEMA_FIELDS = "response_format", "text", "output_config"


@pytest.mark.parametrize(
    ("kind", "value", "native"),
    [
        (Home, {"pet": CAT, "spare": CAT, "tags": ["a", "b"], "since": None}, "all"),
        (list[Literal["a", "b"]], {"value": ["a"]}, "all"),
        (Tree, {"value": {"children": []}}, "openai"),
        (dict[str, int], {"value": {"a": 1}}, "none"),
        (tuple[int, str], {"value": [1, "a"]}, "none"),
        (list, {"value": [1]}, "none"),
        (list[list[list[list[list[list[list[list[list[list[list[int]]]]]]]]]]], {"value": []}, "none"),
    ],
    ids=range(7),
)
async def test_a_schema_is_native_where_the_vendors_subset_can_say_it(vendor, kind, value, native):
    await run(Agent("a", output=kind, tools=[add]), "Go.", model=vendor.says(json.dumps(value)).model())
    [body] = vendor.requests
    assert any(name in body for name in SCHEMA_FIELDS) == (native == "all" or vendor.api.startswith(native))
    assert "matching this schema" in json.dumps(body)


async def test_a_rule_that_the_subset_drops_is_still_enforced(vendor):
    vendor.says('{"kind": "dog", "name": "R"}', '{"kind": "dog", "name": "Rex"}')
    assert (await run(Agent("a", output=Dog), "Go.", model=vendor.model())).output.name == "Rex"


async def test_a_model_without_native_schemas_is_asked_by_prompt_from_then_on(vendor):
    vendor.says(error_response(400, message="'json_schema' is not supported with this model."), "1", "2")
    assert (await run(Pipeline(*[Agent("a", output=int)] * 2), "Go.", model=vendor.model())).output == 2
    assert [any(name in body for name in SCHEMA_FIELDS) for body in vendor.requests] == [True, False, False]
