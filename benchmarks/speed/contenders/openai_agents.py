"""OpenAI Agents. Its SQLite session keeps a conversation's history, and not the place that a run reached."""

import asyncio
from contextlib import closing

from agents import Agent, OpenAIChatCompletionsModel, Runner, SessionSettings, SQLiteSession

from . import BEGIN, GO_ON, INSTRUCTIONS, sdk

writer = Agent("writer", instructions=INSTRUCTIONS, model=OpenAIChatCompletionsModel("mock", sdk.client()))


async def ask(text, stream=False, session=None):
    if not stream:
        return (await Runner.run(writer, text, session=session)).final_output
    result = Runner.run_streamed(writer, text, session=session)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def cold(folder):
    return await ask(BEGIN)


async def step(folder, count, stream):
    text, unread = BEGIN, SessionSettings(limit=0)  # every step is saved, and none is sent again
    with closing(SQLiteSession("1", folder / "store.db", session_settings=unread)) as session:
        for _ in range(count):
            text = await ask(text, stream, session)
    return text


async def fan(folder, count, stream):
    return await asyncio.gather(*(ask(f"Topic {n}.", stream) for n in range(count)))


async def chunk(folder):
    return [
        event.data.delta
        async for event in Runner.run_streamed(writer, BEGIN).stream_events()
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    ]


async def disk(folder, count):
    with closing(SQLiteSession("1", folder / "store.db")) as session:
        for _ in range(count):
            text = await ask(GO_ON, session=session)
    return text
