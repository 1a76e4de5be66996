"""What an author wrote about a tool reaches the model, and every tool that is accepted can be called."""

import asyncio
import json
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated, NotRequired, Unpack

import pytest
from pydantic import BaseModel, Field
from typing_extensions import Doc, TypedDict

from coterie import Agent, ConfigError, Files, Memory, tool
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._tools.toolbox import Toolbox
from coterie.testing import call
from tests.tools.calling import results

FORMAT_1 = DEFAULTS_BY_NUMBER[1]


def schema_of(function, **options):
    return Toolbox([function], **options).schemas[0]


class Stop(BaseModel):
    town: Annotated[str, "text 1"]


@dataclass
class Leg:
    miles: Annotated[int, "text 2"]


class Options(TypedDict):
    colour: Annotated[str, "text 3"]
    size: NotRequired[int]


def plan(
    city: Annotated[str, "text 4"],
    stops: list[Annotated[Stop, "text 5"]],
    leg: Leg | None,
    options: Options,
    day: Annotated[int, Doc("text 6")] | None,
    seats: Annotated[int, Field(description="text 7")],
) -> Annotated[str, "text 8"]:
    """Plan a trip.

    Args:
        seats: text 9

    Returns:
        text 10
    """


def test_the_text_in_annotations_reaches_the_model_once():
    schema = schema_of(plan)
    assert schema.parameters["properties"]["city"] == {"type": "string", "description": "text 4"}
    sent = json.dumps([schema.description, schema.parameters])
    assert [sent.count(f'text {n}"') + sent.count(f"text {n}\\n") for n in range(1, 11)] == [1] * 10


def test_a_run_of_format_1_keeps_the_descriptions_that_it_had():
    schema = schema_of(plan, defaults=FORMAT_1)
    assert schema.description == "Plan a trip."
    assert json.dumps(schema.parameters).count("text") == 1
    assert schema_of(lambda **filters: 0, defaults=FORMAT_1).parameters["additionalProperties"] is False


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        ("Args:\n    city (str): In\n        English.", "Returns:\n    Kelvin.\n\nNote:\n    It is slow."),
        ("Args:\n    city: In\n        English.", "Never call it twice."),
        ("Parameters\n----------\ncity : str\n    In\n    English.", "Returns\n-------\nfloat\n    Kelvin."),
        (
            ":param city: In\n    English.\n:type city: str",
            ":returns: Kelvin.\n:raises KeyError: If unknown.",
        ),
    ],
)
def test_all_of_a_docstring_reaches_the_model(parameters, rest):
    def weather(city: str): ...

    weather.__doc__ = f"Get the weather.\n\n{parameters}\n\n{rest}"
    schema = schema_of(weather)
    assert schema.description == f"Get the weather.\n\n{rest}"
    assert schema.parameters["properties"]["city"]["description"] == "In\nEnglish."


def test_the_docstring_of_a_call_method_reaches_the_model():
    class Search:
        """The library."""

        def __call__(self, title: str):
            """Find a book."""

    assert schema_of(Search()).description == "The library.\n\nFind a book."


def test_built_in_tools_are_described_as_they_always_were(tmp_path):
    entries = [Files(tmp_path), Memory(), "state", "bus", Agent("b", description="Knows.")]
    assert json.dumps([s.parameters for s in Toolbox(entries).schemas]) == json.dumps(
        [s.parameters for s in Toolbox(entries, defaults=FORMAT_1).schemas]
    )
    assert Toolbox(entries).schemas == Toolbox(entries, defaults=FORMAT_1).schemas


async def test_a_model_can_give_args_and_kwargs():
    def find(**filters):
        return filters

    def price(item: str, **counts: int):
        return [item, counts]

    def paint(**options: Unpack[Options]):
        return options

    def add(start: int = 0, *numbers: int):
        return start + sum(numbers)

    calls = [
        call("find", filters="x", p0=1),
        call("price", item="tea", cups="2"),
        call("paint", colour="red"),
        call("add", numbers=[1, 2]),
    ]
    done = await results(
        [find, price, paint, add], *calls, call("price", item="tea", cups="many"), call("paint")
    )
    assert [text for text, _ in done[:4]] == [
        '{"filters":"x","p0":1}',
        '["tea",{"cups":2}]',
        '{"colour":"red"}',
        "3",
    ]
    assert [failed for _, failed in done[4:]] == [True, True]
    assert schema_of(price).parameters["additionalProperties"] == {"type": "integer"}
    assert list(schema_of(price).parameters["properties"]) == ["item"]


async def test_kwargs_give_a_model_no_keyword_that_the_author_did_not_offer():
    def query(user: str, **filters):
        return user

    def fetch(url: str, **kwargs):
        return kwargs

    tools = [partial(query, user="ann"), fetch]
    done = await results(
        tools, call("query", user="bo"), call("fetch", url="x", verify=False), call("query", a=1)
    )
    assert [failed for _, failed in done] == [True, True, False]


def logged(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Shop:
    def price(self, item: str): ...


def make(kind: type[Stop]): ...


@pytest.mark.parametrize(
    ("function", "advice"),
    [(logged(plan), "functools.wraps"), (Shop.price, r"Shop\(\).price"), (make, "kind is a class")],
)
def test_a_tool_that_could_never_be_called_is_refused_with_the_fix(function, advice):
    with pytest.raises(ConfigError, match=advice):
        Agent("a", tools=[function])


def by_keyword(function):
    def inner(**keywords):
        return function(**keywords)

    return inner


def in_thread(function):
    async def inner(*args, **kwargs):
        return await asyncio.to_thread(function, *args, **kwargs)

    return inner


class Counted:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def look_up(id):
    return "pong"


@pytest.mark.parametrize("decorate", [logged, by_keyword, in_thread, Counted, lambda f: logged(logged(f))])
async def test_a_decorator_without_wraps_is_refused_only_if_it_hides_a_required_parameter(decorate):
    ping = tool(decorate(lambda loud=False: "pong"), name="ping", description="Ping")
    assert await results([ping], call("ping")) == [("pong", False)]
    with pytest.raises(ConfigError, match="a function that needs id"):
        Agent("a", tools=[decorate(look_up)])


async def test_a_wrapper_that_supplies_the_parameter_or_tells_of_it_is_accepted():
    def first(*args, **kwargs):
        return look_up(7, *args, **kwargs)

    def added(*args, **kwargs):
        kwargs["id"] = 7
        return look_up(*args, **kwargs)

    class Service:
        @logged
        def ping(self):
            return "pong"

    for function in (first, added, partial(logged(look_up), id=7), Service().ping):
        assert await results([tool(function, name="ping")], call("ping")) == [("pong", False)]
    told = tool(by_keyword(look_up), name="ping", description="Give an id.")
    assert await results([told], call("ping", id=7)) == [("pong", False)]


def test_a_decorator_with_wraps_keeps_the_schema():
    assert schema_of(wraps(plan)(logged(plan))) == schema_of(plan)
