"""Making requests of a server that the `serve` fixture has started."""

import httpx2
import openai

COMPLETIONS = "/v1/chat/completions"


def openai_client(served, key="none"):
    return openai.OpenAI(base_url=f"{served.url}/v1", api_key=key, http_client=httpx2.Client(trust_env=False))


def chat(text, model="duo", **fields):
    """Return the body of a chat completion with one message."""
    return {"model": model, "messages": [{"role": "user", "content": text}], **fields}


def content_of(response):
    """Return the text of a chat completion."""
    return response.json()["choices"][0]["message"]["content"]


def start_run(served, team, task="x", **fields):
    """Start a run through /runs, and return its id."""
    return served.http.post("/runs", json={"team": team, "task": task, **fields}).json()["id"]


def status_of(served, id):
    return served.http.get(f"/runs/{id}").json()["status"]
