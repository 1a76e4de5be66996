"""Teams that take many turns of 1 KB, for measuring the store."""

import random

from coterie import Agent, Context
from coterie.testing import ScriptedModel

writer = Agent("writer", "Continue.")


def kilobytes():
    """Return a model whose every reply is a different 1,024 bytes, ending in white space."""
    rng = random.Random(1)
    return ScriptedModel(lambda request: rng.randbytes(511).hex() + " \n")


async def relay(ctx: Context, turns: int) -> int:
    """Make each reply the next prompt."""
    text = "Begin."
    for _ in range(turns):
        text = await ctx.run(writer, text)
    return turns


async def conversation(ctx: Context, turns: int) -> int:
    """Send the whole history with every turn."""
    speaker = writer.model_copy(update={"prompt": "{input}"})
    history = []
    for turn in range(turns):
        prompt = f"Turn {turn}."
        reply = await ctx.run(speaker, prompt, history=history)
        history.append({"role": "user", "content": prompt})
        history.append({"role": "assistant", "content": reply})
    return turns
