import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_type_hints

import pytest

import coterie
import coterie.testing
from coterie import Agent, ConfigError, Member, Supervisor, run_sync, tool
from coterie.testing import ScriptedModel, call
from tests.conftest import ROOT


def test_the_exports_are_these_and_no_more():
    exported = """
        MCP Agent Attachment Budget BudgetExceeded Cascade Citation CommandResult ConfigError Conflict
        ContentFiltered Context ContextOverflow
        CoterieError Debate Dispatch Diverged Event Files Finish Graph Human InputRefused Member Memory Model
        ModelError ModelRefused
        OutputError Parallel Pipeline Question Reflect RemoteAgent RoundTable Run RunSummary Runner
        Skills StepError StoreError Supervisor Swarm
        TeamError ToolContext Unfinished Usage Vote WebPages Workspace batch compare create_app
        evaluate idempotency_key load replay run run_sync stream tool tune"""
    assert coterie.__all__ == exported.split()
    assert all(getattr(coterie, name) for name in coterie.__all__)
    assert coterie.testing.__all__ == [
        "Request",
        "ScriptedModel",
        "call",
        "cut",
        "forbid_real_calls",
        "recording",
    ]


def test_member_can_annotate_a_function_whose_module_does_not_import_context():
    names = {"Member": Member}
    exec("def twice(member: Member[int], other: Member) -> None: ...", names)
    assert get_type_hints(names["twice"])["member"] == Member[int]


def test_a_lead_may_use_any_tool_name_that_its_supervisor_does_not():
    def lead(name, **fields):
        return Agent("lead", tools=[tool(lambda: "found", name=name)], **fields)

    writer = Agent("writer")
    model = ScriptedModel(call("fetch"), "Done.")
    assert run_sync(Supervisor(writer, lead=lead("fetch")), "x", model=model).output == "Done."
    assert model.requests[1].messages[-1].results[0].text == "found"
    Supervisor(writer, lead=lead("forward", output=int))
    Supervisor(writer, lead=lead("delegate"), plan=True)
    for name, brief in ("fetch", 100), ("forward", None), ("delegate", None):
        with pytest.raises(ConfigError, match=f"lead: it has a tool called '{name}'"):
            Supervisor(writer, lead=lead(name), brief=brief)


def test_the_core_depends_on_nothing_heavy():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    light = """aiohttp chardet docstring-parser filelock genai-prices jinja2 jsonschema
        platformdirs pydantic python-dotenv rich ruamel.yaml truststore typer typing-extensions"""
    assert [re.match(r"[\w.-]+", each)[0] for each in project["dependencies"]] == light.split()


TYPED = """
from typing import Any, Literal, TypeVar, assert_type
from pydantic import BaseModel
from coterie import Agent, Context, Model, Pipeline, Reflect, Run, run, run_sync, stream, tool
from coterie import Member, Parallel, Question, RoundTable, Runner, RunSummary, Supervisor, Usage, Vote
from coterie.testing import Request, ScriptedModel, call

T = TypeVar("T")

class Verdict(BaseModel):
    ship: bool

@tool(timeout=5)
def count(text: str) -> int:
    return len(text)

async def fetch(url: str) -> bytes:
    return b""

model = Model(name="m", price={"input": 1, "output": 2})
judge = Agent("judge", "Decide.", output=Verdict, tools=[count, fetch], model=model, checks=[count])
writer = Agent("writer", examples=[("a", "b")])

async def team(ctx: Context, diff: str) -> list[Verdict]:
    assert_type(await ctx.run(writer, diff), str)
    assert_type(await ctx.run(fetch, diff), bytes)
    assert_type(await ctx.step(count, diff), int)
    assert_type(await ctx.step(fetch, diff), bytes)
    await ctx.step(count, 1)  # type: ignore[call-overload]
    return await ctx.map(judge, [diff])

async def main() -> None:
    assert_type((await run(judge, "x")).output, Verdict)
    async with Runner(on_event=print, make_deps=lambda found: assert_type(found, RunSummary)) as runner:
        assert_type((await runner.run(judge, "x", owner="u17")).output, Verdict)
        assert_type((await runner.resume(team, "id")).output, list[Verdict])
        await runner.run(judge, "x", onwer="u17")  # type: ignore[call-overload]
    async for event in stream(judge, "x"):
        if event.type == "text":
            assert_type(event.text, str)

assert_type(run_sync(judge, "x").output, Verdict)
assert_type(run_sync(writer, "x"), Run[str])
assert_type(run_sync(Agent("a", output=list[int]), "x").output, list[int])
choice: Agent[Literal["a", "b"]] = Agent("a", output=Literal["a", "b"])
assert_type(run_sync(team, "x").output, list[Verdict])
assert_type(run_sync(count, "x").output, int)
assert_type(run_sync(Pipeline(writer, count, judge), "x").output, Verdict)
assert_type(run_sync(Pipeline(writer, count), "x").output, int)
assert_type(run_sync(Reflect(judge, critic=writer), "x").output, Verdict)

assert_type(run_sync(Vote(judge, samples=3), "x").output, Verdict)
assert_type(Vote(judge, judge, check=count, name="panel"), Vote[Verdict])
assert_type(Vote(team, team), Vote[list[Verdict]])
assert_type(Vote(judge, count), Vote[Any])
mixed: Vote[Any] = Vote(judge, writer)
Vote(judge, writer, fetch, team, weights=[1, 2, 1, 1])
Vote(judge, sample=3)  # type: ignore[call-overload]
assert_type(run_sync(Parallel(writer, judge), "x").output, dict[str, Any])
assert_type(run_sync(Parallel(writer, merge=judge, quorum=1), "x").output, Verdict)
assert_type(Parallel(writer, merge=count), Parallel[int])
assert_type(Parallel(writer, merge=fetch), Parallel[bytes])
assert_type(run_sync(Supervisor(writer, lead=judge), "x").output, Verdict)
assert_type(Supervisor(writer, lead=Agent("a", output=Verdict), plan=True), Supervisor[Verdict])
assert_type(Supervisor(judge, lead=writer), Supervisor[Any])  # it may forward a verdict
assert_type(Supervisor(judge), Supervisor[Any])
assert_type(run_sync(RoundTable(writer), "x").output, list[dict[str, Any]])
assert_type(run_sync(RoundTable(writer, rounds=1, summary=judge), "x").output, Verdict)
assert_type(run_sync(Pipeline(writer, Vote(judge)), "x").output, Verdict)

def unpacked(stages: list[Agent[str]], members: list[Member], lead: Agent[Verdict] | None) -> list[Member]:
    assert_type(Vote(*stages), Vote[str])
    return [Pipeline(*stages), Pipeline(*members), Vote(*members), Parallel(*members, merge=lead),
            Supervisor(*members, lead=lead)]

def answer(member: Member[T]) -> T:
    return run_sync(member, "x").output

def verdict(member: Member[Verdict]) -> Verdict:
    return run_sync(member, "x").output

verdict(judge)
verdict(Vote(judge))
verdict(Pipeline(writer, judge))
verdict(writer)  # type: ignore[arg-type]
assert_type(answer(count), int)
assert_type(answer(judge), Verdict)
assert_type(run_sync(judge, "x").usage, Usage)
assert_type(run_sync(judge, "x").questions[0], Question)
ScriptedModel("a", {"b": 1}, [call("c")], lambda request: assert_type(request, Request))
ScriptedModel(writer=lambda request: assert_type(request, Request))
ScriptedModel(writer=["a", lambda request: request.system])  # in a list, only pyright infers it
Agent("a", max_token=1)  # type: ignore[call-arg]
run_sync(judge, "x", modle="local")  # type: ignore[call-overload]
"""


def test_a_type_checker_infers_each_output():
    Path("user.py").write_text(TYPED, encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        ROOT / ".mypy_cache" / "user",
        "user.py",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
