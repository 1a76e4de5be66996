"""Arguments that have one reading are read, for functions and servers alike, and the rest are asked again."""

import json
import random
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, BeforeValidator

from coterie import Agent, Context, run, tool
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._tools.arguments import fit_arguments
from coterie._tools.loose_json import read_loose_json, write_json
from coterie._tools.toolbox import Toolbox
from coterie.testing import ScriptedModel, call
from tests.tools.calling import results, written_call


class Place(BaseModel):
    city: str
    codes: list[int] = []


def book(
    name: str,
    rooms: list[int] | None = None,
    place: Place | None = None,
    nights: int = 1,
    pays_now: bool = False,
    meal: Literal["none", "full"] = "none",
    guests: tuple[str, ...] = (),
    note: str | None = None,
):
    given = dict(locals())
    defaults = (None, *book.__defaults__)
    return {
        key: value for (key, value), default in zip(given.items(), defaults, strict=True) if value != default
    }


def with_schema(schema):
    """Return a tool that passes its arguments on unchecked, as a server's does."""
    passes_on = tool(lambda **arguments: arguments, name="book")
    passes_on.schema = schema
    return passes_on


ANN = {"name": "Ann"}
CLEAR = [
    ('{"name": "Ann", "rooms": "[1, 2]"}', ANN | {"rooms": [1, 2]}),
    ('{"name": "Ann", "rooms": ["1", "2"]}', ANN | {"rooms": [1, 2]}),
    ('{"name": "Ann", "rooms": 7, "guests": "Bo"}', ANN | {"rooms": [7], "guests": ["Bo"]}),
    ('{"name": "Ann", "guests": "[\'Bo\', \'Cy\']"}', ANN | {"guests": ["Bo", "Cy"]}),
    (
        json.dumps(ANN | {"place": json.dumps({"city": "Oslo", "codes": "[3]"})}),
        ANN | {"place": {"city": "Oslo", "codes": [3]}},
    ),
    ('{"name": "Ann", "nights": "3", "pays_now": "True"}', ANN | {"nights": 3, "pays_now": True}),
    ('{"name": "Ann", "nights": null}', ANN),
    ('{"name": 1234, "meal": "Full"}', {"name": "1234", "meal": "full"}),
    ('{"Name": "Ann", "paysNow": true}', ANN | {"pays_now": True}),
    ('{"name": "one\ntwo\tthree"}', {"name": "one\ntwo\tthree"}),
    (json.dumps(json.dumps(ANN)), ANN),
    (json.dumps(json.dumps(json.dumps(ANN))), ANN),
    ('```json\n{"name": "a ``` b"}\n```', {"name": "a ``` b"}),
    ("{'name': 'It\\'s \"True\",}', 'pays_now': True,}", {"name": 'It\'s "True",}', "pays_now": True}),
    ('{name: "Ann"}', ANN),
    ('{"arguments": {"name": "Ann"}}', ANN),
    ('{"name": "book", "parameters": "{\\"name\\": \\"Ann\\"}"}', ANN),
    ('[{"name": "Ann"}]', ANN),
]


@pytest.mark.parametrize("is_servers", [False, True])
async def test_arguments_with_one_reading_are_read(is_servers):
    offered = with_schema(Toolbox([book]).schemas[0].parameters) if is_servers else book
    done = await results([offered], *(written_call("book", written) for written, _ in CLEAR))
    assert [text if failed else json.loads(text) for text, failed in done] == [meant for _, meant in CLEAR]


async def test_arguments_with_two_readings_or_none_are_refused():
    unclear = [
        '{"name": "Ann", "guests": "Bo, Cy"}',
        '{"name": "Ann", "guests": "[\'Bo\' \'Cy\']"}',
        '{"name": "Ann", "nights": 1, "nights": 9}',
        '{"name": "Ann", "pays_now": false, "paysNow": true}',
        '{"name": 3.10}',
        '{"name": null}',
        '{"name": "Ann"',
        '{"name": "Ann"}{"name": "Bo"}',
        '[{"name": "Ann"}, {"name": "Bo"}]',
        '{"name": "cancel", "arguments": {"name": "Ann"}}',
        '{"name": "C:\\new\\data"}',
        "[" * 100_000,
    ]
    for text, failed in await results([book], *(written_call("book", written) for written in unclear)):
        assert failed
        assert text.startswith("The arguments for book are not valid")


async def test_a_value_of_an_allowed_type_is_left_alone():
    given = [
        {"name": "[1, 2]", "note": "null"},
        {"name": "007", "note": ""},
        {"name": "book", "guests": ["1"]},
    ]
    done = await results([book], *(written_call("book", json.dumps(arguments)) for arguments in given))
    assert [json.loads(text) for text, _ in done] == given


async def test_a_tool_without_parameters_takes_every_way_of_saying_nothing():
    forms = ["", "null", "None", "[]", '""', '"{}"', '{"": ""}', '{"arguments": {}}']
    done = await results([tool(lambda: "noon", name="now")], *(written_call("now", form) for form in forms))
    assert done == [("noon", False)] * len(forms)


async def test_the_only_parameter_needs_no_name():
    def total(numbers: list[int]):
        return sum(numbers)

    def visit(place: Place):
        return place.city

    done = await results(
        [total, visit], written_call("total", "[1, 2]"), written_call("visit", '{"city": "Oslo"}')
    )
    assert done == [("3", False), ("Oslo", False)]


async def test_a_validator_still_gets_the_form_that_it_was_written_for():
    def count(words: Annotated[list[str], BeforeValidator(str.split)]):
        return len(words)

    assert await results([count], written_call("count", '{"words": "one"}')) == [("1", False)]


async def test_an_approval_shows_the_arguments_that_are_then_used():
    agent = Agent("a", tools=[tool(book, approval=True)])
    written = json.dumps('{"Name": "Ann", "rooms": "[1, 2]", "pays_now": True}')
    model = ScriptedModel(written_call("book", written), "Done.")
    waiting = await run(agent, "Go.", model=model)
    [question] = waiting.questions
    assert question.show == {"name": "Ann", "rooms": [1, 2], "pays_now": True}
    await run(agent, "Go.", model=model, id=waiting.id, answers={question.id: True})
    assert json.loads(model.requests[-1].messages[-1].results[0].text) == question.show


async def test_a_run_of_format_1_refuses_what_it_always_refused():
    async def team(ctx: Context, task) -> bool:
        toolbox = Toolbox([book], defaults=DEFAULTS_BY_NUMBER[1])
        answers = await toolbox.answer(ctx, [written_call("book", CLEAR[0][0])])
        return answers.results[0].error

    assert (await run(team, "Go.")).output is True


def test_a_number_keeps_every_digit():
    written = '{"price":0.12345678901234567890123}'
    assert fit_arguments(written, {"properties": {"price": {"type": "number"}}}, "pay") == written


Tags = Annotated[list[str], BeforeValidator(lambda tags: tags.split(":") if isinstance(tags, str) else tags)]


class Post(BaseModel):
    tags: Tags
    codes: list[int] = []


async def test_a_value_that_the_function_takes_is_left_alone_even_beside_one_that_is_fitted():
    def label(tags: Tags = (), codes: list[int] = (), post: Post | None = None, **more: list[int]):
        return post.tags if post else tags

    forms = [
        '{"tags": "a:b"}',
        "{'tags': 'a:b',}",
        '{"tags": "a:b", "codes": "[1]", "other": "[2]"}',
        '{"post": {"tags": "a:b", "codes": "[1]"}}',
        json.dumps({"post": json.dumps({"tags": "a:b", "codes": 1})}),
    ]
    done = await results([label], *(written_call("label", form) for form in forms))
    assert done == [('["a","b"]', False)] * len(forms)


@pytest.mark.parametrize("codes", ["[1]", '"[1]"'])
async def test_a_number_keeps_its_type_and_its_digits(codes):
    def pay(loose, inner: dict, price: Decimal, prices: list[Decimal], codes: list[int]):
        return f"{loose!r} {inner} {price} {prices[0]}"

    digits = "0.12345678901234567890120"
    prices = codes.replace("1", digits)
    written = f'{{"loose":1.5e1,"inner":{{"n":1e0}},"price":{digits},"prices":{prices},"codes":{codes}}}'
    assert await results([pay], written_call("pay", written)) == [
        (f"15.0 {{'n': 1.0}} {digits} {digits}", False)
    ]


async def test_a_blank_or_a_stand_in_is_read_only_where_it_has_one_meaning():
    def purge(
        older_than: int | None = 30,
        limit: int | None = None,
        tags: list[str] | None = None,
        scopes: list[Literal["all", "own"]] = (),
    ):
        return [older_than, limit, tags, scopes]

    unclear = [{"older_than": ""}, *({"tags": word} for word in ["", "N/A", "undefined", "nil", "-", "all"])]
    clear = {"limit": "", "tags": "nation", "scopes": "all"}
    *refused, read = await results([purge], *(call("purge", **given) for given in [*unclear, clear]))
    assert [failed for _, failed in refused] == [True] * len(unclear)
    assert read == ('[30,null,["nation"],["all"]]', False)


NUMBERS = {"properties": {"xs": {"type": "array", "items": {"type": "integer"}}}}
OTHER = {"properties": {"y": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "meant"),
    [
        ({"oneOf": [NUMBERS, OTHER]}, [1, 2]),
        ({"anyOf": [OTHER, NUMBERS, NUMBERS]}, [1, 2]),
        ({"allOf": [NUMBERS, {"properties": {"xs": {"minItems": 1}}}]}, [1, 2]),
        ({"allOf": [{"oneOf": [{"$ref": "#/$defs/n"}, {"$ref": "#"}]}], "$defs": {"n": NUMBERS}}, [1, 2]),
        (NUMBERS | {"oneOf": [{"required": ["xs"]}, OTHER]}, [1, 2]),
        ({"oneOf": [NUMBERS, {"properties": {"xs": {"type": "string"}}}]}, '[1,"2"]'),
    ],
)
async def test_a_servers_schema_may_be_made_of_parts(schema, meant):
    [(text, _)] = await results([with_schema(schema)], call("book", xs='[1,"2"]'))
    assert json.loads(text) == {"xs": meant}


def random_json(rng, depth=0):
    words = [
        "type",
        "properties",
        "items",
        "anyOf",
        "allOf",
        "$ref",
        "enum",
        "#",
        "array",
        "string",
        "object",
    ]
    kinds = [
        lambda: rng.choice(words),
        lambda: "".join(rng.choices("'\"\\,]}:\n` aTrue", k=rng.randrange(8))),
        lambda: rng.choice([None, True, 0, Decimal("1.50")]),
        lambda: [random_json(rng, depth + 1) for _ in range(rng.randrange(3))],
        lambda: {rng.choice(words): random_json(rng, depth + 1) for _ in range(rng.randrange(4))},
    ]
    return rng.choice(kinds if depth < 4 else kinds[:3])()


def test_json_is_read_as_written_and_no_text_or_schema_raises_anything_but_a_value_error():
    rng = random.Random(0)
    for _ in range(1000):
        value = {"items": random_json(rng), "type": random_json(rng)}
        written = write_json(value)
        assert read_loose_json(written) == value
        assert read_loose_json(f"{written[:-1]},}}") == value
        schema = {"properties": {"items": random_json(rng), "type": {"$ref": "#/properties/items"}}}
        json.loads(fit_arguments(written, schema, "a"))
        cut = rng.randrange(len(written))
        with suppress(ValueError):
            json.loads(fit_arguments(written[:cut] + written[cut + 1 :], schema, "a"))
