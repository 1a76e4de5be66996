"""Making requests of a server that the `serve` fixture has started."""

from contextlib import asynccontextmanager

import httpx2
import openai
from mcp.client.streamable_http import streamable_http_client

from coterie import create_app
from tests.support.journals import until

COMPLETIONS = "/v1/chat/completions"


def openai_client(served, key=None):
    http = httpx2.Client(trust_env=False)
    return openai.OpenAI(base_url=f"{served.url}/v1", api_key=key or served.key, http_client=http)


@asynccontextmanager
async def mcp_transport(served):
    async with (
        httpx2.AsyncClient(headers=served.headers, trust_env=False, timeout=600) as http,
        streamable_http_client(f"{served.url}/mcp", http_client=http) as streams,
    ):
        yield streams


def chat(text, model="duo", **fields):
    """Return the body of a chat completion with one message."""
    return {"model": model, "messages": [{"role": "user", "content": text}], **fields}


def content_of(response):
    """Return the text of a chat completion."""
    return response.json()["choices"][0]["message"]["content"]


def start_run(served, team, task="x", **fields):
    """Start a run through /runs, and return its id."""
    return served.http.post("/runs", json={"team": team, "task": task, **fields}).json()["id"]


def ask_to_stop(served):
    """Send one signal to a server that has runs under way, and wait until it has taken note."""
    served.process.terminate()
    until(lambda: "Stopping once" in served.log)


def stop_at_once(served):
    ask_to_stop(served)
    served.process.terminate()


def status_of(served, id):
    return served.http.get(f"/runs/{id}").json()["status"]


@asynccontextmanager
async def in_process(teams, **options):
    """Yield a client of an app in this process. It gets each response whole."""
    app = create_app(teams, no_key=True, **options)
    transport = httpx2.ASGITransport(app)
    async with app.lifespan(), httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        yield client
