"""What the agent's tests share: a typed output, a tool, and a way to run an agent against a script."""

from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from coterie import run
from coterie.testing import Request, ScriptedModel


class Verdict(BaseModel):
    ship: bool
    title: str = Field(default="", max_length=20)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class ScriptedResult(NamedTuple):
    output: Any
    requests: list[Request]


async def run_scripted(agent, *script, task="Go.", **options) -> ScriptedResult:
    """Run an agent whose model gives the replies of `script`. Return its output and what it sent."""
    model = ScriptedModel(*script)
    result = await run(agent, task, model=model, **options)
    return ScriptedResult(result.output, model.requests)
