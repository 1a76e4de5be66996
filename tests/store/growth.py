"""Three ways to make many turns of 1 KB, for measuring the store."""

import random
from pathlib import Path

from coterie import Agent, Context, run
from coterie.testing import ScriptedModel

agent = Agent("writer", "Continue.")


def kilobytes():
    rng = random.Random(1)
    return ScriptedModel(lambda request: rng.randbytes(511).hex() + " \n")


async def relay(ctx: Context, turns: int) -> int:
    text = "Begin."
    for _ in range(turns):
        text = await ctx.run(agent, text)
    return turns


async def conversation(ctx: Context, turns: int) -> int:
    history = []
    for turn in range(turns):
        reply = await ctx.run(
            agent.model_copy(update={"prompt": "{input}"}), f"Turn {turn}.", history=history
        )
        history += [{"role": "user", "content": f"Turn {turn}."}, {"role": "assistant", "content": reply}]
    return turns


async def megabytes(way, turns, store, model):
    if way == "chat":
        for turn in range(turns):
            await run(agent, f"Turn {turn}.", chat="c", model=model, store=store)
    else:
        team = relay if way == "relay" else conversation
        assert (await run(team, turns, model=model, budget="1 h", store=store)).output == turns
    return (
        sum(path.stat().st_size for path in Path(store).parent.glob(f"{Path(store).name}*") if path.is_file())
        / 1e6
    )
