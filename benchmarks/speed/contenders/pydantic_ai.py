"""Pydantic AI: an agent, inside a DBOS workflow on SQLite where durable."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from . import BEGIN, GO_ON, INSTRUCTIONS, sdk

model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=sdk.client()))
writer = Agent(model, name="writer", instructions=INSTRUCTIONS)


async def drain(ctx, events):
    """An agent with a handler streams its requests."""
    async for _ in events:
        pass


async def durably(program, folder, stream=False):
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    database = f"sqlite:///{folder / 'store.db'}"
    DBOS(
        config={"name": "speed", "system_database_url": database, "enable_otlp": False, "log_level": "ERROR"}
    )
    durability = DBOSDurability(event_stream_handler=drain if stream else None)
    agent = Agent(model, name="writer", instructions=INSTRUCTIONS, capabilities=[durability])

    @DBOS.workflow()
    async def workflow():
        return await program(agent)

    DBOS.launch()
    try:
        return await workflow()
    finally:
        DBOS.destroy(destroy_registry=True)


async def cold(folder):
    return (await writer.run(BEGIN)).output


async def step(folder, count, stream):
    async def chain(agent):
        text = BEGIN
        for _ in range(count):
            text = (await agent.run(text)).output
        return text

    return await durably(chain, folder, stream)


async def fan(folder, count, stream):
    runs = (writer.run(f"Topic {n}.", event_stream_handler=drain if stream else None) for n in range(count))
    return [result.output for result in await asyncio.gather(*runs)]


async def chunk(folder):
    async with writer.run_stream(BEGIN) as result:
        return [text async for text in result.stream_text(delta=True, debounce_by=None)]


async def disk(folder, count):
    async def talk(agent):
        history = []
        for _ in range(count):
            result = await agent.run(GO_ON, message_history=history)
            history = result.all_messages()
        return result.output

    return await durably(talk, folder)
