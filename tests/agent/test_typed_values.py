"""What a model or a person writes as a type is read as they meant it, or is asked for again."""

import json
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum, IntEnum, auto
from fractions import Fraction
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator
from typing_extensions import TypedDict

from coterie import Agent, Human, Pipeline, replay, run
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie.testing import ScriptedModel, call
from tests.agent.scripted import run_scripted


class Address(BaseModel):
    city: str | None = None
    zip: str | None = Field(default=None, validation_alias=AliasChoices("zip", "postcode"))


@dataclass
class Place:
    city: str = ""


class Filters(TypedDict, total=False):
    city: str


class Person(BaseModel):
    name: str
    home: Address


class Mood(Enum):
    HAPPY = auto()
    SAD = auto()


class Level(IntEnum):
    LOW = 10
    HIGH = 20


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


class Entry(BaseModel):
    model_config = ConfigDict(strict=True)

    mood: Mood = Mood.SAD
    amount: Decimal
    due: datetime


async def reason_for_asking_again(output, reply, good_reply):
    _, requests = await run_scripted(Agent("a", output=output), reply, good_reply)
    assert len(requests) == 2
    return requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("output", "reply", "good_reply", "reason"),
    [
        (
            Address,
            '{"Address": {"city": "Oslo"}}',
            "{}",
            "schema: Its keys should be spelled exactly as the fields city, zip",
        ),
        (Address, '{"City": "Oslo", "ZIP": "1"}', "{}", "exactly as the fields"),
        (Address, 'Sorry: {"error": "not found"}', "{}", "exactly as the fields"),
        (Address, '{"city": "Oslo", "postCode": "1"}', "{}", "exactly as the fields"),
        (Place, '{"result": {"city": "Oslo"}}', "{}", "exactly as the fields city"),
        (Filters, '{"town": "Oslo"}', "{}", "exactly as the fields city"),
        (list[Address], '[{"city": "Oslo"}, {"town": "Bergen"}]', "[]", "1: Its keys should"),
        (Address | None, '{"address": {"city": "Oslo"}}', "null", "exactly as the fields"),
        (Person, '{"name": "A", "home": {"town": "Oslo"}}', '{"name": "A", "home": {}}', "home: Its keys"),
    ],
)
async def test_an_object_with_the_wrong_keys_is_asked_for_again(output, reply, good_reply, reason):
    assert reason in await reason_for_asking_again(output, reply, good_reply)


async def test_a_copy_of_the_schema_is_no_answer():
    class Item(BaseModel):
        type: str | None = None

    _, [request] = await run_scripted(Agent("a", output=Item), "{}")
    assert "repeats the schema" in await reason_for_asking_again(Item, json.dumps(request.output), "{}")


class Open(BaseModel, extra="allow"):
    city: str = ""


class Renamed(BaseModel):
    city: str = ""

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"city": data.get("town", data.get("city"))}


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (Address, "{}", Address()),
        (Address, '{"city": "Oslo", "country": "NO"}', Address(city="Oslo")),
        (Address, '{"postcode": "1"}', Address(zip="1")),
        (Open, '{"town": "Oslo"}', Open(town="Oslo")),
        (Renamed, '{"town": "Oslo"}', Renamed(city="Oslo")),
        (Address | Place, '{"type": "Place"}', Place()),
        (Decimal, '{"value": 12345678901234567.89}', Decimal("12345678901234567.89")),
        (Decimal, "1.10", Decimal("1.10")),
        (Decimal, '"1.10"', Decimal("1.10")),
        (
            list[Decimal],
            "So:\n[0.1234567890123456789012, 5]",
            [Decimal("0.1234567890123456789012"), Decimal(5)],
        ),
        (Fraction, "0.12345678901234567890123", Fraction("0.12345678901234567890123")),
        (float | Decimal, "0.5", 0.5),
        (datetime, '"20240315"', datetime(2024, 3, 15)),
        (datetime, "20240315", datetime(2024, 3, 15)),
        (date, '"20240315"', date(2024, 3, 15)),
        (datetime, "1710460800", TypeAdapter(datetime).validate_python("2024-03-15T00:00:00Z")),
        (datetime | date, '"2024-03-15"', date(2024, 3, 15)),
        (date | datetime, '"2024-03-15T00:00:00"', datetime(2024, 3, 15)),
        (int | date, "20240315", 20240315),
        (Mood, '"SAD"', Mood.SAD),
        (Mood, "sad", Mood.SAD),
        (Mood, '"Mood.SAD"', Mood.SAD),
        (Mood, "2", Mood.SAD),
        (list[Mood], '["2"]', [Mood.SAD]),
        (dict[Mood, Level], '{"HAPPY": "HIGH"}', {Mood.HAPPY: Level.HIGH}),
        (Size, '"l"', Size.LARGE),
        (
            Entry,
            '{"mood": "HAPPY", "amount": 0.10, "due": "2024-03-15T10:00:00"}',
            Entry(mood=Mood.HAPPY, amount=Decimal("0.10"), due=datetime(2024, 3, 15, 10)),
        ),
    ],
)
async def test_a_value_with_one_reading_is_read_whole(output, reply, value):
    result = await run_scripted(Agent("a", output=output), reply)
    assert repr(result.output) == repr(value)


@pytest.mark.parametrize(
    ("output", "reply", "good_reply", "reason"),
    [
        (datetime, '"2024"', '"2024-01-01"', "write it like 2024-03-15T14:30:00Z"),
        (datetime, "20240315103000", '"2024-01-01"', "several ways"),
        (datetime, '"15032024"', '"2024-01-01"', "several ways"),
        (date, "0", '"2024-01-01"', "several ways"),
        (time, "1430", '"14:30"', "write it like 14:30:00"),
        (list[Decimal], "[0.1, 0.10000000000000000001]", "[]", "as a string"),
        (Mood, '"ANGRY"', "SAD", "one of HAPPY, SAD"),
    ],
)
async def test_a_value_with_several_readings_is_asked_for_again(output, reply, good_reply, reason):
    assert reason in await reason_for_asking_again(output, reply, good_reply)


async def test_what_a_validator_makes_is_left_alone():
    oslo = ZoneInfo("Europe/Oslo")
    in_oslo = BeforeValidator(lambda text: datetime.strptime(text, "%d%m%Y").replace(tzinfo=oslo))
    result = await run_scripted(Agent("a", output=Annotated[datetime, in_oslo]), '"15032024"')
    assert result.output.tzinfo is oslo


async def test_an_enum_is_shown_by_its_names_in_the_schema_the_examples_and_the_next_prompt():
    example = Entry(mood=Mood.HAPPY, amount=Decimal(1), due=datetime(2024, 1, 1))
    team = Pipeline(Agent("a", output=Entry, examples=[("x", example)]), Agent("b", prompt="{input}"))
    model = ScriptedModel(a={"mood": "SAD", "amount": "1", "due": "2024-03-15T00:00:00"}, b="Noted.")
    done = await run(team, "Go.", model=model)

    first, second = model.requests
    assert first.output["$defs"]["Mood"] == {"enum": ["HAPPY", "SAD"], "type": "string"}
    assert first.output["properties"]["mood"]["default"] == "SAD"
    assert json.loads(first.messages[1].text)["mood"] == "HAPPY"
    assert json.loads(second.messages[-1].text)["mood"] == "SAD"
    assert (await replay(team, done.id)).output == "Noted."


async def test_an_enum_of_texts_is_shown_by_its_values():
    _, [request] = await run_scripted(Agent("a", output=Size), "s")
    assert '"enum":["s","l"]' in request.system


async def test_a_model_with_its_own_init_is_offered_only_what_it_can_read():
    class Diary(BaseModel):
        mood: Mood

        def __init__(self, **data):
            super().__init__(**data)

    output, [request] = await run_scripted(Agent("a", output=Diary), {"mood": 2})
    assert request.output["$defs"]["Mood"]["enum"] == [1, 2]
    assert output.mood is Mood.SAD


async def test_a_tools_arguments_are_read_in_the_same_way():
    booked = []

    def book(mood: Mood, day: datetime, where: Address) -> None:
        booked.append((mood, day, where))

    lost = call("book", mood="SAD", day="20240315", where={"town": "Oslo"})
    whole = call("book", mood="SAD", day="20240315", where={"city": "Oslo"})
    await run_scripted(Agent("a", tools=[book]), lost, whole, "Booked.")
    assert booked == [(Mood.SAD, datetime(2024, 3, 15), Address(city="Oslo"))]


async def test_an_optional_field_in_another_spelling_still_reaches_a_tool():
    class Query(BaseModel):
        text: str
        user_id: int | None = None

    found = []

    def find(query: Query) -> None:
        found.append(query)

    await run_scripted(Agent("a", tools=[find]), call("find", query={"text": "a", "userId": 4}), "Found.")
    assert found == [Query(text="a", user_id=4)]


async def test_a_tools_result_shows_an_enum_by_its_name():
    def moods() -> dict:
        return {"today": Mood.SAD, "levels": [Level.LOW], "size": Size.LARGE}

    _, requests = await run_scripted(Agent("a", tools=[moods]), call("moods"), "Sad.")
    assert requests[1].messages[-1].results[0].text == '{"today":"SAD","levels":["LOW"],"size":"l"}'


@pytest.mark.parametrize("answer", ["SAD", "sad", Mood.SAD])
async def test_a_person_chooses_an_enum_by_its_name(answer):
    person = Human("ann", output=Mood)
    waiting = await run(person, "How are you?", id="r")
    [question] = waiting.questions
    assert question.schema["enum"] == ["HAPPY", "SAD"]
    assert (await run(person, "How are you?", id="r", answers={question.id: answer})).output is Mood.SAD


async def test_a_run_of_format_1_reads_replies_as_it_did(monkeypatch):
    monkeypatch.setattr("coterie._runtime.start.CURRENT_DEFAULTS", DEFAULTS_BY_NUMBER[1])
    team = Pipeline(Agent("a", output=Mood), Agent("b", prompt="{input}"), Agent("c", output=Address))
    model = ScriptedModel(a="2", b="  Maybe 6.</think>7", c={"Address": {"city": "Oslo"}})
    assert (await run(team, "Go.", model=model)).output == Address()
    first, second, third = model.requests
    assert '"enum":[1,2]' in first.system
    assert second.messages[-1].text == "2"
    assert third.messages[-1].text.endswith(":\nMaybe 6.</think>7")
