"""A function's parameters become a schema, and a model's JSON becomes its arguments."""

import asyncio
import datetime
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from coterie import Agent, ConfigError, tool
from coterie.testing import call
from tests.tools.calling import results, schemas


class Place(BaseModel):
    city: str


async def test_a_schema_comes_from_the_signature_and_the_docstring():
    def search(
        title: "str", schema: Literal["a", "b"] = "a", *, limit: Annotated[int, Field(gt=0)] = 5, **rest
    ) -> list:
        """Search the library.

        Args:
            title: Words of the title.
        """

    [schema] = await schemas(search)
    assert (schema.name, schema.description) == ("search", "Search the library.")
    assert schema.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["title"],
        "properties": {
            "title": {"type": "string", "description": "Words of the title."},
            "schema": {"type": "string", "enum": ["a", "b"], "default": "a"},
            "limit": {"type": "integer", "exclusiveMinimum": 0, "default": 5},
        },
    }


async def test_arguments_arrive_as_their_annotated_types():
    def plan(place: Place, /, day: datetime.date, _note: str = "none"):
        return {"city": place.city, "weekday": day.weekday(), "note": _note}

    done = await results([plan], call("plan", place={"city": "Oslo"}, day="2026-12-25"))
    assert done == [('{"city":"Oslo","weekday":4,"note":"none"}', False)]


async def test_methods_partials_and_flags_make_tools():
    class Shop:
        @tool(name="price", description="What it costs.")
        def lookup(self, item: str) -> str:
            return f"{item}: 3"

    def query(secret: object, text: str) -> str:
        return text.upper()

    tools = [Shop().lookup, partial(query, secret=object())]
    offered = [
        (schema.name, schema.description, list(schema.parameters["properties"]))
        for schema in await schemas(*tools)
    ]
    assert offered == [("price", "What it costs.", ["item"]), ("query", "", ["text"])]
    assert await results(tools, call("price", item="tea"), call("query", text="a")) == [
        ("tea: 3", False),
        ("A", False),
    ]
    assert Shop().lookup("tea") == "tea: 3"


def test_a_parameter_that_a_model_cannot_supply_is_refused():
    def lock(it: asyncio.Lock): ...

    def unknown(it: "Missing"): ...  # noqa: F821

    with pytest.raises(ConfigError, match="lock has a parameter that cannot come from JSON"):
        Agent("a", tools=[lock])
    with pytest.raises(ConfigError, match="Missing, cannot be found"):
        Agent("a", tools=[unknown])
