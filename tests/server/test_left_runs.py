"""A client that times out and tries again rejoins its run."""

import asyncio
import threading

import httpx2
import mcp
import pytest

from tests.server.clients import COMPLETIONS, chat, content_of, mcp_transport, openai_client
from tests.support.journals import recorded, until


def test_the_openai_clients_retry_rejoins_its_run(serve, server, gate):
    with openai_client(serve()) as client:
        threading.Timer(1.5, gate.set).start()
        completion = client.chat.completions.create(**chat("x"), timeout=1)
        assert (completion.choices[0].message.content, len(server.requests)) == ("x!!", 2)
        assert client.chat.completions.create(**chat("x")).id != completion.id


def test_a_run_that_nobody_comes_back_for_is_cancelled_and_a_late_retry_continues_it(serve, server, gate):
    served = serve()
    with pytest.raises(httpx2.ReadTimeout):
        served.http.post(COMPLETIONS, json=chat("x"), timeout=1)
    until(lambda: [ended.status for ended in recorded("last", "run_ended")] == ["cancelled"])
    gate.set()
    assert content_of(served.http.post(COMPLETIONS, json=chat("x"))) == "x!!"
    assert [body["messages"][-1]["content"] for body in server.requests] == ["x", "x!", "x!"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_call_reports_progress_and_its_retry_rejoins_the_run(serve, server, gate, mode):
    messages = []

    async def on_progress(progress, total, message):
        messages.append(message)
        if message == "b is working.":
            gate.set()

    async with mcp.Client(mcp_transport(serve()), mode=mode) as client:
        with pytest.raises(mcp.MCPError, match="timed out"):
            await client.call_tool("duo", {"task": "x"}, read_timeout_seconds=1)
        await asyncio.sleep(0.3)
        result = await client.call_tool("duo", {"task": "x"}, progress_callback=on_progress)
    assert (result.content[0].text, len(server.requests)) == ("x!!", 2)
    assert messages[:2] == ["a is working.", "b is working."]
