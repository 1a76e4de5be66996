"""A value that passes through the journal comes back the same, live and on replay, or an error says why."""

import json
import sys
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from markupsafe import Markup
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    computed_field,
    field_serializer,
    field_validator,
    model_validator,
)

from coterie import Agent, ConfigError, Context, Human, Pipeline, StepError, batch, replay, run
from coterie._foundation.recorded import Recorded, read_result
from coterie._store import open_store
from coterie.testing import ScriptedModel, call
from tests.support.model_server import Say


class Approve(BaseModel):
    model_config = ConfigDict(extra="forbid")
    reason: str


class Reject(BaseModel):
    model_config = ConfigDict(extra="forbid")
    reason: str


class Escalate(Reject):
    to: str


class Case(BaseModel):
    decision: Approve | Reject
    earlier: list[Approve | Reject] = []


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100


class Doubled(BaseModel):
    amount: int

    @model_validator(mode="after")
    def double(self):
        self.amount *= 2
        return self


@dataclass
class Tally:
    name: str
    total: int = field(init=False, default=0)


@dataclass(frozen=True, slots=True)
class Point:
    x: Any


class Swapped(BaseModel):
    model_config = ConfigDict(extra="forbid")
    left: int = Field(alias="right")
    right: int = Field(alias="left")

    @computed_field
    def both(self) -> int:
        return self.left + self.right


class Scored(BaseModel):
    _score: float = 0.0


class Guarded(BaseModel):
    name: str
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    link: HttpUrl


class Pair(NamedTuple):
    first: Any
    second: Any


class Colour(Enum):
    BLUE = "blue"


class Mood(Enum):
    BLUE = "blue"


class Access(Flag):
    READ = 1
    WRITE = 2


def changed(value, **attributes):
    for name, attribute in attributes.items():
        setattr(value, name, attribute)
    return value


def returning(value, annotation):
    def make(task):
        return value

    make.__annotations__ = {"return": annotation}
    return make


REJECT = Reject(reason="no")
SAME = [
    (REJECT, Approve | Reject),
    ([Approve(reason="a"), REJECT], list[Approve | Reject]),
    ({"a": REJECT}, dict[str, Approve | Reject]),
    (Case(decision=REJECT, earlier=[Escalate(reason="no", to="Ada")]), Case),
    (Escalate(reason="no", to="Ada"), Reject),
    (changed(Tally("a"), total=7), Tally),
    (Price(cents=5), Price),
    (Doubled(amount=1), Doubled),
    ({"a": Doubled(amount=1)}, dict[str, Doubled]),
    (500, Annotated[int, AfterValidator(lambda dollars: dollars * 100)]),
    (Swapped(left=1, right=2), Swapped),
    (changed(Scored(), _score=0.5), Scored),
    (Loose(link="https://example.com/", more=(1, 2)), Loose),
    (RootModel[tuple[int, Any]]((1, {2})), RootModel[tuple[int, Any]]),
    (Mood.BLUE, Colour | Mood),
    ("2020-01-01", date | str),
    (Decimal("1.10"), float | Decimal),
    ({1: "a", (2, 3): "b"}, dict),
    (REJECT, object),
    ([Point((1, 2)), Pair({1}, frozenset("a")), Access.READ | Access.WRITE], list),
    (
        {"$": "instance", "when": datetime(2024, 10, 27, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/London"))},
        dict,
    ),
    (
        (Counter("aab"), defaultdict(list, a=[1]), timedelta(1), Path("a"), UUID(int=1), b"a"),
        tuple,
    ),
]


@pytest.mark.parametrize(("value", "annotation"), SAME, ids=[repr(value)[:40] for value, _ in SAME])
async def test_a_result_is_the_same_live_on_replay_and_in_a_rerun(value, annotation):
    team = returning(value, annotation)
    live = await run(team, "x")
    replayed = await replay(team, live.id)
    rerun = await run(team, "x", reuse=live.id)
    assert rerun.reused
    for output in (live.output, replayed.output, rerun.output):
        assert output == value
        assert repr(output) == repr(value)


async def test_the_next_stage_gets_the_twin_that_was_returned():
    team = Pipeline(returning(REJECT, Approve | Reject), lambda d: type(d).__name__, keep_task=False)
    assert (await run(team, "x")).output == "Reject"


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ({"cents": 5}, Price, Price(cents=5)),
        ((REJECT,), list[Approve | Reject], [REJECT]),
        (REJECT, dict, {"reason": "no"}),
        (1, float, 1.0),
        (Markup("a"), str, "a"),
        ({"a": (Markup("b"), defaultdict(lambda: 0, c=1))}, dict, {"a": ("b", {"c": 1})}),
    ],
)
async def test_a_result_of_another_type_is_converted_once(value, annotation, expected):
    team = returning(value, annotation)
    live = await run(team, "x")
    assert repr(live.output) == repr((await replay(team, live.id)).output) == repr(expected)


async def test_a_private_lock_is_made_anew():
    assert (await run(returning(Guarded(name="a"), Guarded), "x")).output.name == "a"


class Card(BaseModel):
    number: str

    @field_serializer("number")
    def mask(self, number):
        return "*" * len(number)


class Session(BaseModel):
    _token: str = ""


@pytest.mark.parametrize(
    ("value", "message"),
    [(Card(number="4111-1111"), "Card has a serializer"), (changed(Session(), _token="4111-1111"), "secret")],
)
async def test_what_a_class_hides_is_not_stored_and_its_step_is_not_repeated_unasked(value, message):
    calls = []

    def pay(task) -> type(value):
        calls.append(task)
        return value

    with pytest.raises(StepError, match=message):
        await run(pay, "x", id="r")
    assert (await run(pay, "x", id="r")).status == "waiting"
    assert calls == ["x"]
    async with open_store(None) as store:
        assert "4111" not in repr(await store.read("r"))


@pytest.mark.parametrize(
    ("module", "name"), [("planted", "Thing"), ("subprocess", "Popen"), ("os", "system")]
)
def test_a_stored_name_imports_and_calls_nothing(module, name, monkeypatch):
    Path("planted.py").write_text("raise AssertionError('it was imported')", encoding="utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    exact = [{"$": "instance", "module": module, "class": name, "attributes": {}}]
    with pytest.raises(ValueError, match="no such class is defined"):
        read_result(Recorded({}, exact), Any)
    assert "planted" not in sys.modules


@pytest.mark.parametrize(("task", "annotation"), [(REJECT, Approve | Reject), (Price(cents=5), Price)])
async def test_a_task_is_read_back_as_it_was_given(task, annotation):
    async def team(ctx: Context, task: annotation):
        return task

    done = await run(team, task)
    assert (await replay(team, done.id)).output == task


async def test_a_twin_of_a_runs_task_is_another_task():
    async def team(ctx: Context, task: Approve | Reject):
        return task

    await run(team, REJECT, id="r")
    assert (await run(team, REJECT, id="r")).output == REJECT
    with pytest.raises(ConfigError, match="another task"):
        await run(team, Approve(reason="no"), id="r")


class Ticket(BaseModel):
    price: Price
    id: UUID = Field(default_factory=uuid4)


async def answered(team, answer):
    waiting = await run(team, "x", id="r")
    answers = {waiting.questions[0].id: answer}
    done = await run(team, "x", id="r", answers=answers)
    assert (await replay(team, "r")).output == done.output
    return done.output


@pytest.mark.parametrize("answer", [REJECT, '{"type": "Reject", "reason": "no"}'])
async def test_a_person_chooses_between_twins(answer):
    assert await answered(Human("boss", output=Approve | Reject), answer) == REJECT


async def test_an_answer_that_could_be_either_twin_is_rejected():
    with pytest.raises(ConfigError, match="Reject"):
        await answered(Human("boss", output=Approve | Reject), {"reason": "no"})


async def test_an_answer_is_validated_once_and_keeps_its_defaults():
    ticket = await answered(Human("boss", output=Ticket), {"price": {"cents": 5}})
    assert ticket.price.cents == 500


async def test_an_instance_that_its_validator_would_change_again_is_rejected_as_an_answer():
    with pytest.raises(ConfigError, match="as a dict"):
        await answered(Human("boss", output=Price), Price(cents=5))


async def test_a_model_chooses_a_twin_by_its_tag_and_is_asked_again_without_one(server):
    untagged = json.dumps({"value": {"reason": "no"}})
    tagged = json.dumps({"value": {"type": "Reject", "reason": "no"}})
    done = await run(
        Agent("judge", output=Approve | Reject), "x", model=server.says(untagged, tagged).model()
    )
    assert done.output == REJECT
    assert len(server.requests) == 2


async def test_twins_within_a_class_are_tagged_in_the_schema_and_in_examples():
    case = Case(decision=REJECT, earlier=[Approve(reason="a"), REJECT])
    model = ScriptedModel(lambda request: request.messages[1].text)
    done = await run(Agent("judge", output=Case, examples=[("x", case)]), "x", model=model)
    assert done.output == case
    reject = model.requests[0].output["$defs"]["Reject"]
    assert reject["properties"]["type"] == {"type": "string", "const": "Reject"}
    assert reject["required"] == ["type", "reason"]
    assert Case.model_validate({"decision": {"reason": "a"}}).decision == Approve(reason="a")


async def test_a_tag_of_the_classes_own_is_not_left_to_its_default():
    class Yes(BaseModel):
        verdict: Literal["yes"] = "yes"

    class No(BaseModel):
        verdict: Literal["no"] = "no"

    model = ScriptedModel('{"value": {}}', '{"value": {"verdict": "no"}}')
    assert (await run(Agent("judge", output=Yes | No), "x", model=model)).output == No()


async def test_a_models_output_with_a_fresh_default_is_validated_once():
    agent = Agent("clerk", output=Ticket)
    done = await run(agent, "x", model=ScriptedModel('{"price": {"cents": 5}}'))
    assert done.output.price.cents == 500
    assert (await replay(agent, done.id)).output == done.output


async def test_a_model_chooses_a_twin_as_a_tools_argument(server):
    decisions = []

    def decide(decision: Approve | Reject):
        decisions.append(decision)

    model = server.says(
        Say(calls=[("decide", {"decision": {"type": "Reject", "reason": "no"}})]), "Done."
    ).model()
    await run(Agent("judge", tools=[decide]), "x", model=model)
    assert decisions == [REJECT]


async def test_a_run_of_format_1_keeps_its_untagged_requests_and_its_plain_results(monkeypatch):
    from coterie._store.defaults import DEFAULTS_BY_NUMBER

    monkeypatch.setattr("coterie._runtime.start.CURRENT_DEFAULTS", DEFAULTS_BY_NUMBER[1])
    model = ScriptedModel('{"value": {"reason": "no"}}')
    await run(Agent("judge", output=Approve | Reject), "x", model=model)
    assert "const" not in repr(model.requests)
    assert (await run(returning(REJECT, Approve | Reject), "x")).output == Approve(reason="no")


def decide(task) -> Approve | Reject:
    return Reject(reason="r")


TAGGED = {"type": "Reject", "reason": "r"}


@pytest.mark.parametrize("first", [decide, Agent("judge", output=Approve | Reject)])
async def test_a_twin_keeps_its_tag_in_the_next_prompt_and_in_the_results(first):
    model = ScriptedModel(judge=lambda request: json.dumps(TAGGED), clerk="Told.")
    team = Pipeline(first, Agent("clerk", prompt="{input}"), keep_task=True)
    done = await run(team, "Go.", model=model)
    assert json.loads(model.requests[-1].messages[-1].text) == TAGGED
    assert (await replay(team, done.id)).output == "Told."

    for _ in ("bought", "reused"):
        await batch(first, [{"q": "Go."}], task="q", model=model, out="out.jsonl")
        assert json.dumps(TAGGED, separators=",:") in Path("out.jsonl").read_text(encoding="utf-8").replace(
            " ", ""
        )


async def test_a_twin_keeps_its_tag_as_a_tools_result():
    model = ScriptedModel(call("decide", task="Go."), "Told.")
    await run(Agent("clerk", tools=[decide]), "Go.", model=model)
    assert json.loads(model.requests[-1].messages[-1].results[0].text) == TAGGED


async def test_a_result_of_another_class_than_the_annotated_one_is_an_error():
    def stale(task) -> Approve:
        return Reject(reason="r")

    with pytest.raises(StepError, match="it is a Reject, and its annotation says Approve"):
        await run(stale, "Go.")


async def test_a_time_keeps_its_zone():
    def when(task) -> datetime:
        return datetime(2020, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))

    assert (await run(when, "Go.")).output.tzinfo == ZoneInfo("Europe/Paris")
