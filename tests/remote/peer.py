"""An agent on the official SDK, with nothing of Coterie's. What it is sent says how it behaves."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.journals import until


class Peer(AgentExecutor):
    """`card` is what it serves as its card. A task of "slow" asks nothing until `gate` is set."""

    def __init__(self, url, binding):
        self.url = url
        self.messages = []
        self.tasks = set()
        self.keys = []
        self.gate = threading.Event()
        interface = a2a.AgentInterface(url=f"{url}/agent", protocol_binding=binding, protocol_version="1.0")
        card = a2a.AgentCard(name="peer", version="1", supported_interfaces=[interface])
        self.card = MessageToDict(card)
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        self.app = Starlette(
            routes=[
                Route("/.well-known/agent-card.json", self._card),
                *create_jsonrpc_routes(handler, "/agent"),
                *create_rest_routes(handler, path_prefix="/agent"),
            ]
        )

    async def _card(self, request):
        self.keys.append(request.headers.get("authorization"))
        return JSONResponse(self.card)

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        text = context.get_user_input()
        task = context.current_task
        if task is None:
            task = new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
        self.tasks.add(task.id)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        if text == "slow":
            while not self.gate.is_set():
                await asyncio.sleep(0.01)
            await updater.requires_input(updater.new_agent_message([a2a.Part(text="Which colour?")]))
        elif text == "fail" and not self.gate.is_set():
            await updater.failed(updater.new_agent_message([a2a.Part(text="Out of paint.")]))
        else:
            if text != "nothing":
                await updater.add_artifact([a2a.Part(text="Painted "), a2a.Part(text=text)])
            if text == "archive":
                await updater.add_artifact(
                    [a2a.Part(raw=b"PK", filename="r.zip", media_type="application/zip")]
                )
            await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@contextmanager
def serving(make):
    """Yield what `make` returns for an address on loopback, while its `app` is served there."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        made = make(f"http://127.0.0.1:{listener.getsockname()[1]}")
        config = uvicorn.Config(made.app, log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            until(lambda: server.started)
            yield made
        finally:
            server.should_exit = True
            thread.join()
