"""CrewAI: an agent, inside a flow with `@persist` where durable, which is lighter than crew checkpoints."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from crewai import LLM, Agent, Crew, Task

from . import BEGIN, GO_ON, INSTRUCTIONS, URL


@cache
def model(stream):
    return LLM(model="openai/gpt-4o-mini", base_url=URL, stream=stream)


def writer(stream=False):
    """With no watch on the context window, which would count tokens and summarise the conversation."""
    return Agent(
        role="Writer", goal=INSTRUCTIONS, backstory="", llm=model(stream), respect_context_window=False
    )


async def durably(advance, value, count, folder):
    """One saved state for each call of `advance`."""
    from crewai.flow import Flow, persist, router, start
    from crewai.flow.persistence import SQLiteFlowPersistence

    class Loop(Flow):
        @persist(SQLiteFlowPersistence(str(folder / "store.db")))
        @start("again")
        async def turn(self):
            self.state.update(value=await advance(self.state["value"]), left=self.state["left"] - 1)

        @router(turn)
        async def decide(self):
            return "again" if self.state["left"] else "done"

    flow = Loop(max_method_calls=count + 1, suppress_flow_events=True)
    await flow.kickoff_async({"value": value, "left": count})
    return flow.state["value"]


async def cold(folder):
    return (await writer().kickoff_async(BEGIN)).raw


async def step(folder, count, stream):
    agent = writer(stream)

    async def write(text):
        return (await agent.kickoff_async(text)).raw

    return await durably(write, BEGIN, count, folder)


async def fan(folder, count, stream):
    # Each call holds a thread of the loop's pool, which by default has only a few.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(count))
    runs = (writer(stream).kickoff_async(f"Topic {n}.") for n in range(count))
    return [output.raw for output in await asyncio.gather(*runs)]


async def chunk(folder):
    task = Task(description=BEGIN, expected_output="Text.", agent=writer(True))
    crew = Crew(agents=[task.agent], tasks=[task], stream=True)
    return [each.content async for each in await crew.akickoff()]


async def disk(folder, count):
    agent = writer()

    async def talk(history):
        history = [*history, {"role": "user", "content": GO_ON}]
        return [*history, {"role": "assistant", "content": (await agent.kickoff_async(history)).raw}]

    return (await durably(talk, [], count, folder))[-1]["content"]
