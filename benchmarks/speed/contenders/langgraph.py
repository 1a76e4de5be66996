"""LangGraph: a graph of one node that calls the model, with the SQLite checkpointer where durable."""

import asyncio
import os
from typing import Annotated, TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph, add_messages

from . import BEGIN, GO_ON, INSTRUCTIONS, sdk

model = ChatOpenAI(model="mock", stream_usage=True, http_async_client=sdk.transport())


class Text(TypedDict):
    text: str
    left: int


def looping(state, node):
    graph = StateGraph(state).add_node("writer", node).add_edge(START, "writer")
    return graph.add_conditional_edges("writer", again)


async def again(state):
    return "writer" if state["left"] else END


def writing(**options):
    async def write(state):
        reply = await model.ainvoke([("system", INSTRUCTIONS), ("user", state["text"])], **options)
        return {"text": reply.content, "left": state["left"] - 1}

    return write


def single(**options):
    return StateGraph(Text).add_node("writer", writing(**options)).add_edge(START, "writer").compile()


async def durably(graph, state, folder):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(str(folder / "store.db")) as saver:
        return await graph.compile(checkpointer=saver).ainvoke(state, {"configurable": {"thread_id": "1"}})


async def cold(folder):
    return (await single().ainvoke({"text": BEGIN, "left": 1}))["text"]


async def step(folder, count, stream):
    graph = looping(Text, writing(stream=stream))
    return (await durably(graph, {"text": BEGIN, "left": count}, folder))["text"]


async def fan(folder, count, stream):
    graph = single(stream=stream)
    states = await asyncio.gather(*(graph.ainvoke({"text": f"Topic {n}.", "left": 1}) for n in range(count)))
    return [state["text"] for state in states]


async def chunk(folder):
    events = single().astream({"text": BEGIN, "left": 1}, stream_mode="messages")
    return [message.content async for message, _ in events]


async def disk(folder, count):
    from langgraph.channels.delta import DeltaChannel

    def extend(messages, writes):
        return [*messages, *(message for write in writes for message in write)]

    class Talk(TypedDict):
        messages: Annotated[list, DeltaChannel(extend) if os.environ["VARIANT"] == "delta" else add_messages]
        left: int

    async def talk(state):
        reply = await model.ainvoke([("system", INSTRUCTIONS), *state["messages"], ("user", GO_ON)])
        return {"messages": [("user", GO_ON), reply], "left": state["left"] - 1}

    return (await durably(looping(Talk, talk), {"messages": [], "left": count}, folder))["messages"][
        -1
    ].content
