import asyncio
import threading
from pathlib import Path

import pytest

from tests.support.model_server import prompt
from tests.support.web import listening

__all__ = ["listening"]

DUO = """
model: openai-chat:mock
agents: {a: First., b: {prompt: '{input}'}}
team: {pipeline: [a, b]}
"""

ASKING = """
async def asking(ctx, task):
    return await ctx.ask("How many?", output=int) + 1
"""

ADD = """
async def add(numbers: list[int]) -> int:
    '''Adds numbers.'''
    return sum(numbers)
"""


@pytest.fixture
def teams(server):
    """Write three teams, and return their names on a command line. Each model call adds "!" to its prompt."""
    Path("duo.yaml").write_text(DUO, encoding="utf-8")
    Path("asking.py").write_text(ASKING, encoding="utf-8")
    Path("add.py").write_text(ADD, encoding="utf-8")
    server.says(lambda body: prompt(body) + "!")
    return ["duo.yaml", "asking.py:asking", "add.py:add"]


@pytest.fixture
def serve(listening, teams):
    """Return a function that starts `coterie serve` for the three teams."""

    def start(*options, env=None):
        return listening("serve", *teams, *options, env=env)

    return start


@pytest.fixture
def gate(server, teams):
    """Hold back the replies to the second agent of `duo` until the returned event is set."""
    gate = threading.Event()

    async def reply(body):
        while prompt(body).endswith("!") and not gate.is_set():
            await asyncio.sleep(0.01)
        return prompt(body) + "!"

    server.says(reply)
    return gate
