"""A tool that ran is never reported as failed for what it returned, and no exception of its escapes."""

import array
import asyncio
import itertools
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePosixPath
from subprocess import CompletedProcess
from types import MappingProxyType, SimpleNamespace
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr

from coterie import Agent, Context, StepError, TeamError, run, tool
from coterie._foundation.plain_values import for_a_model
from coterie.testing import ScriptedModel, call
from tests.tools.calling import results


class Account(BaseModel):
    key: SecretStr = SecretStr("hunter2")
    pin: int = Field(default=1234, exclude=True)
    data: Any = None


@dataclass
class Reading:
    data: Any


def forms_of(work):
    """Return a function as a sync tool, an async tool and a tool that is team code."""

    async def awaited():
        return work()

    @tool(team=True)
    async def in_a_team(ctx: Context):
        return work()

    return [tool(work, name="plain"), awaited, in_a_team]


async def outcomes(work):
    return await results(forms_of(work), call("plain"), call("awaited"), call("in_a_team"))


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (
            ["caf\udce9.txt", PurePosixPath("\udce9"), {"\udce9": 1}],
            ["caf\ufffd.txt", "\ufffd", {"\ufffd": 1}],
        ),
        ([b"text", memoryview(b"\x89PNG")], ["text", "[4 bytes that are not UTF-8 text]"]),
        ([{"a": 1}.keys(), range(2), map(str, [1])], [["a"], [0, 1], ["1"]]),
        (
            [MappingProxyType({"a": 1}), SimpleNamespace(b=2), Reading(range(1))],
            [{"a": 1}, {"b": 2}, {"data": [0]}],
        ),
        (CompletedProcess("ls", 0, b"a"), {"returncode": 0, "stdout": "a", "stderr": None}),
        (Account(data=range(1)), {"key": "**********", "data": [0]}),
        ({1: "a", None: (True, 1.5), (1, "b"): {3, 2}}, {"1": "a", "None": [True, 1.5], "1,b": [2, 3]}),
    ],
)
def test_ordinary_values_are_converted(value, shown):
    assert for_a_model(value) == shown


async def test_numpy_values_are_converted_for_every_kind_of_tool():
    np = pytest.importorskip("numpy")
    value = {
        np.int64(1): [np.int8(2), np.float32(0.1), np.bool_(True), np.longdouble(2)],
        "grid": np.eye(2, dtype=int),
        "days": np.array(["2026-01-02"], dtype="datetime64[ns]"),
        "table": np.array([(1, "a")], dtype=[("id", int), ("name", "U1")]),
    }
    shown = (
        '{"1":[2,0.1,true,2.0],"grid":[[1,0],[0,1]],"days":["2026-01-02T00:00:00.000000000"],'
        '"table":[{"id":1,"name":"a"}]}'
    )
    assert await outcomes(lambda: value) == [(shown, False)] * 3


def test_narrow_floats_in_an_array_show_no_false_digits():
    np = pytest.importorskip("numpy")
    narrow = [np.array([[0.1]], "float32"), np.array(0.1, "float16"), array.array("f", [0.1, 16777216])]
    assert for_a_model(narrow) == [[[0.1]], 0.1, [0.1, 16777216]]
    assert for_a_model(np.array([0.10000000149011612])) == [0.10000000149011612]


def test_narrow_floats_in_a_table_show_no_false_digits():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"a": [0.1], "b": [0.10000000149011612]}).astype({"a": "float32"})
    assert for_a_model([table, table.a]) == [[{"a": 0.1, "b": 0.10000000149011612}], [0.1]]


async def test_a_step_or_a_check_may_return_a_numpy_number():
    np = pytest.importorskip("numpy")

    def count() -> int:
        return np.int64(3)

    async def team(ctx: Context, task):
        await ctx.run(Agent("a", checks=[lambda text: np.bool_(True)]), task)
        return await ctx.step(count)

    output = (await run(team, "Go.", model=ScriptedModel("Done."))).output
    assert (output, type(output)) == (3, int)


async def test_database_rows_keep_every_column_even_from_a_cursor_within_the_result():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.row_factory = sqlite3.Row
    with closing(connection):
        done = await outcomes(lambda: {"rows": connection.execute("SELECT 1 AS id, 2 AS id")})
    assert done == [('{"rows":[{"id":1,"id (2)":2}]}', False)] * 3


def test_pandas_tables_keep_their_labels():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"town": ["a", "a"], "sold": [1, 2], "on": [pd.NaT, pd.NaT]})
    assert for_a_model(table.head(1)) == [{"town": "a", "sold": 1, "on": None}]
    assert for_a_model(table.groupby("town")[["sold"]].sum()) == [{"town": "a", "sold": 3}]
    assert for_a_model([table.sold, table.town.value_counts()]) == [[1, 2], {"a": 2}]


def holds_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("work", [lambda: object(), holds_itself, lambda: [itertools.repeat(0)]])
async def test_the_model_is_told_that_only_the_result_was_lost(work):
    for text, failed in await outcomes(work):
        assert not failed
        assert text.startswith("The tool ran to its end")


async def test_a_lost_result_counts_as_a_call_and_the_author_is_warned():
    agent = Agent("a", tools=[tool(lambda: object(), name="send")], must_call=["send"])
    done = await run(agent, "Go.", model=ScriptedModel(call("send"), "Sent."))
    assert done.output == "Sent."
    assert "send ran, but the model was not shown its result" in done.warnings[0].text


async def test_a_generator_gives_what_it_yields_and_what_it_returns():
    def count(up_to: int, total: int | None = None):
        yield from range(up_to)
        return total

    done = await results(
        [count], call("count", up_to=2), call("count", up_to=2, total=0), call("count", up_to=0, total=5)
    )
    assert [json.loads(text) for text, _ in done] == [[0, 1], {"yielded": [0, 1], "returned": 0}, 5]


async def test_without_parallel_tool_calls_the_calls_of_one_reply_run_in_order():
    events = []

    async def work(n: int):
        events.append(n)
        await asyncio.sleep(0.01)
        events.append(-n)

    agent = Agent("a", tools=[work], settings={"parallel_tool_calls": False})
    await run(agent, "Go.", model=ScriptedModel([call("work", n=n) for n in (1, 2, 3)], "Done."))
    assert events == [1, -1, 2, -2, 3, -3]


# Odd exceptions


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


class Empty(Exception):
    def __len__(self):
        return 0


@dataclass(frozen=True)
class Frozen(Exception):
    code: int = 1


class Touchy(Exception):
    @property
    def response(self):
        raise RuntimeError("not read yet")


class Fatal(BaseException):
    pass


ODD = [GeneratorExit, SystemExit, asyncio.CancelledError, Unprintable, Empty, Frozen, Touchy, Fatal]


def raising(error_class):
    def work(*_):
        raise error_class()

    return work


@pytest.mark.parametrize("error_class", ODD)
async def test_an_odd_exception_is_an_error_result(error_class):
    for text, failed in await outcomes(raising(error_class)):
        assert failed
        assert text.startswith(error_class.__name__)


@pytest.mark.parametrize("error_class", ODD)
async def test_an_odd_exception_in_a_step_a_check_or_team_code_fails_the_run_cleanly(error_class):
    async def step(text):
        raise error_class()

    async def team_code(ctx: Context, text):
        raise error_class()

    for check, expected in [(raising(error_class), StepError), (step, StepError), (team_code, TeamError)]:
        with pytest.raises(expected) as raised:
            await run(Agent("a", checks=[check]), "Go.", model=ScriptedModel("Done."))
        assert raised.value.run.status == "failed"


async def test_what_a_tool_does_with_tasks_cannot_hang_the_run():
    async def fail(error):
        raise error

    async def awaits_an_exit():
        await asyncio.create_task(fail(GeneratorExit()))

    async def cancels_itself():
        asyncio.current_task().cancel()
        await asyncio.sleep(600)

    async def has_a_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(KeyError("tea")))

    tools = [awaits_an_exit, cancels_itself, has_a_group]
    done = await results(tools, *(call(function.__name__) for function in tools))
    assert done[:2] == [("GeneratorExit", True), ("CancelledError", True)]
    assert done[2][0].endswith("KeyError: 'tea'")
