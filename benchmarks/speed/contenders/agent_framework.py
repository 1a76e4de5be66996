"""Microsoft Agent Framework: an agent, inside a workflow with file checkpoints where durable."""

import asyncio
import logging

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

from . import BEGIN, GO_ON, INSTRUCTIONS, sdk

writer = Agent(
    client=OpenAIChatCompletionClient("mock", async_client=sdk.client()), instructions=INSTRUCTIONS
)
logging.getLogger("agent_framework._workflows._validation").setLevel(logging.ERROR)  # the loop is meant


async def ask(prompt, stream=False):
    if stream:
        return "".join([update.text async for update in writer.run(prompt, stream=True)])
    return (await writer.run(prompt)).text


async def durably(advance, value, count, folder):
    """One superstep, and so one checkpoint, for each call of `advance`."""
    from agent_framework import FileCheckpointStorage, WorkflowBuilder, WorkflowContext, executor

    @executor(id="turn")
    async def turn(state: dict, ctx: WorkflowContext[dict, dict]) -> None:
        state = {"value": await advance(state["value"]), "left": state["left"] - 1}
        await (ctx.send_message if state["left"] else ctx.yield_output)(state)

    storage = FileCheckpointStorage(folder)
    builder = WorkflowBuilder(count + 1, start_executor=turn, checkpoint_storage=storage, output_from=[turn])
    result = await builder.add_edge(turn, turn).build().run({"value": value, "left": count})
    return result.get_outputs()[-1]["value"]


async def cold(folder):
    return await ask(BEGIN)


async def step(folder, count, stream):
    return await durably(lambda text: ask(text, stream), BEGIN, count, folder)


async def fan(folder, count, stream):
    return await asyncio.gather(*(ask(f"Topic {n}.", stream) for n in range(count)))


async def chunk(folder):
    return [update.text async for update in writer.run(BEGIN, stream=True)]


async def disk(folder, count):
    from agent_framework import Message

    async def talk(history):  # of plain lists, which a checkpoint holds in less room than messages
        history = [*history, ["user", GO_ON]]
        return [*history, ["assistant", await ask([Message(role, [text]) for role, text in history])]]

    return (await durably(talk, [], count, folder))[-1][1]
