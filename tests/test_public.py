import re
import subprocess
import sys
import tomllib
from pathlib import Path

import coterie
import coterie.testing
from tests.conftest import ROOT


def test_the_exports_are_these_and_no_more():
    exported = """
        MCP Agent Budget BudgetExceeded ConfigError Conflict ContentFiltered Context ContextOverflow
        CoterieError Debate Dispatch Diverged Event Files Finish Graph Human Memory Model
        ModelError ModelRefused
        OutputError Parallel Pipeline Reflect RoundTable Run StepError StoreError Supervisor Swarm
        TeamError Unfinished Vote batch compare create_app
        idempotency_key load replay run run_sync stream tool"""
    assert coterie.__all__ == exported.split()
    assert all(getattr(coterie, name) for name in coterie.__all__)
    assert coterie.testing.__all__ == ["ScriptedModel", "call", "cut", "forbid_real_calls"]


def test_the_core_depends_on_nothing_heavy():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    light = """aiohttp docstring-parser filelock genai-prices jinja2 markdown-it-py platformdirs pydantic
        python-dotenv rich ruamel.yaml typer typing-extensions"""
    assert [re.match(r"[\w.-]+", each)[0] for each in project["dependencies"]] == light.split()


TYPED = """
from typing import Literal, assert_type
from pydantic import BaseModel
from coterie import Agent, Context, Model, Pipeline, Reflect, Run, run, run_sync, stream, tool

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
