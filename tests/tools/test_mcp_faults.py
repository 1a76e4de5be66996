"""`MCP`, against servers that are noisy, forgetful, overloaded or loose with the protocol."""

import asyncio
import json
import logging
import socket
import sys
import threading
from pathlib import Path

import pytest

from coterie import MCP, Agent, Context, StepError, replay, run, tool
from coterie._team.step_resources import current_resources
from coterie.testing import ScriptedModel, call
from tests import mcp_odd_server
from tests.support.journals import recorded

mcp_server = pytest.importorskip("mcp.server")
uvicorn = pytest.importorskip("uvicorn")

ODD_COMMAND = [sys.executable, "-S", mcp_odd_server.__file__]
SSE = {"content-type": "text/event-stream"}
PLAIN = {"content-type": "text/plain"}
HTML = {"content-type": "text/html"}


@pytest.fixture
def odd(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with mcp_odd_server.HttpServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.released.set()
        server.shutdown()


def rpc_error(code, message):
    return json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}})


def say_tool(*command, **fields):
    return MCP(*command, untrusted=False, **fields).tool("say")


async def outcomes(say, *script):
    """Make calls in one run, and return each one's result or error. A function is called between them."""

    async def team(ctx: Context, task):
        found = []
        for entry in script:
            if callable(entry):
                entry()
                continue
            try:
                found.append(await ctx.step(say, **entry))
            except StepError as error:
                found.append(error.message)
        return found

    return (await run(team, "x")).output


def unknown_outcomes():
    return [step.unsure for step in recorded("last", "step_ended")]


async def offered_by(server):
    model = ScriptedModel("Done.")
    await run(Agent("a", tools=[MCP(url=server.url)]), "x", model=model)
    return {schema.name: schema.parameters for schema in model.requests[0].tools}


# Results


async def test_a_model_is_shown_the_text_and_the_structured_content_and_a_replay_agrees():
    result = {"content": [{"type": "text", "text": "3 rows"}], "structuredContent": {"ids": [4, None]}}
    agent = Agent("a", tools=[MCP(ODD_COMMAND)])
    model = ScriptedModel(
        [call("say", result=result), call("say", result=result | {"isError": True})], "Done."
    )
    done = await run(agent, "x", model=model)
    good, bad = model.requests[-1].messages[-1].results
    assert (good.text, good.error) == ('3 rows\n{"ids":[4,null]}', False)
    assert bad.error
    assert bad.text.endswith(good.text)
    assert (await replay(agent, done.id)).output == "Done."


async def test_a_tool_that_ran_does_not_fail_for_the_shape_of_its_result(odd):
    schema = {"type": "object", "required": ["id"]}
    odd.pages = {
        None: {"tools": [{"name": "say", "inputSchema": {"type": "object"}, "outputSchema": schema}]}
    }
    results = [
        {"content": [], "structuredContent": {"other": 1}},
        {"content": [{"type": "text", "text": "Only text."}]},
        {"structuredContent": [1, 2]},
        {"content": [{"type": "image", "data": "QUJD"}, {"type": "table", "rows": 2}], "isError": None},
    ]
    found = await outcomes(say_tool(url=odd.url, allow="say"), *({"result": each} for each in results))
    blocks = '[image left out: it is not text]\n{"type":"table","rows":2}'
    assert found == [{"other": 1}, "Only text.", [1, 2], blocks]


async def test_an_answer_with_half_a_character_is_named_and_no_banner_is_quoted(odd):
    body = r'{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "text", "text": "cut \ud83d"}]}}'
    over_http = body.replace("ID", "1")
    errors = await outcomes(say_tool(ODD_COMMAND), {"noise": f"{body}\n"})
    errors += await outcomes(
        say_tool(url=odd.url), {"body": over_http}, {"body": f"data: {over_http}\n\n", "headers": SSE}
    )
    for error in errors:
        assert error.endswith("half of a character such as an emoji. The call may have taken effect.")


# Standard output


async def test_noise_on_standard_output_is_passed_over_in_silence(caplog):
    anothers_answer = '{"jsonrpc": "2.0", "id": ID, "result": {"content": "wrong"}}'
    noises = ["Working\n", "Working... ", "\x1b[0m", "\ufeff", "50%\r", f"upstream said: {anothers_answer}\n"]
    found = await outcomes(say_tool(ODD_COMMAND), *({"noise": noise} for noise in noises))
    assert found == ["ok"] * len(noises)
    assert caplog.records == []


async def test_the_sdk_still_logs_when_it_is_debugged_or_is_not_used_by_coterie(caplog):
    with caplog.at_level(logging.DEBUG, logger="mcp"):
        await outcomes(say_tool(ODD_COMMAND), {})
    assert "Odd server 1.0" in caplog.text
    logging.getLogger("mcp.client.stdio").error("Of another client.", exc_info=ValueError())
    assert "Of another client." in caplog.text


async def test_a_command_that_fails_to_start_is_quoted_from_standard_output_too():
    Path("server.py").write_text("print('No licence found')", encoding="utf-8")
    [error] = await outcomes(say_tool([sys.executable, "-S", "server.py"]), {})
    assert error.endswith("could not be started: Connection closed. It last wrote: No licence found")


# Sessions


@pytest.mark.parametrize(
    "response",
    [
        {"status": 404},
        {"status": 404, "body": rpc_error(-32001, "Session not found")},
        {"status": 400, "body": rpc_error(-32000, "Bad Request: No valid session ID provided")},
        {"status": 400, "body": rpc_error(-32000, "Bad Request: Server not initialized")},
        {"status": 400, "body": "Invalid session ID", "headers": PLAIN},
    ],
)
async def test_an_expired_session_is_renewed_and_the_call_is_made_once(odd, response, caplog):
    odd.unknown_session = response
    found = await outcomes(say_tool(url=odd.url), {"n": 1}, odd.live_sessions.clear, {"n": 2}, {"n": 3})
    assert found == ["ok"] * 3
    assert odd.calls == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert (odd.sessions_begun, odd.live_sessions) == (2, set())
    assert caplog.records == []


async def test_calls_share_one_new_session_and_one_under_way_keeps_its_answer(odd):
    say = say_tool(url=odd.url)

    async def expire() -> None:
        while not odd.calls:
            await asyncio.sleep(0.005)
        odd.live_sessions.clear()

    async def team(ctx: Context, task):
        slow = asyncio.ensure_future(ctx.step(say, waits=True))
        await ctx.step(expire)
        quick = await asyncio.gather(*(ctx.step(say, n=n) for n in range(4)))
        odd.released.set()
        return [*quick, await slow]

    assert (await run(team, "x")).output == ["ok"] * 5
    assert (len(odd.calls), odd.sessions_begun) == (5, 2)


async def test_a_session_is_renewed_only_once_for_a_call(odd):
    odd.responses["tools/call"] = {"status": 404}
    [error] = await outcomes(say_tool(url=odd.url), {})
    assert "answered HTTP 404 Not Found" in error
    assert odd.sessions_begun == 2


async def test_a_server_on_the_sdk_has_its_session_renewed_and_may_send_megabytes(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server = mcp_server.MCPServer("large", log_level="WARNING")
    sessions = []
    expired = []

    @server.tool()
    def say(size: int) -> str:
        return "x" * size

    app = server.streamable_http_app()

    async def with_sessions(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"mcp-method") == b"server/discover":  # The client falls back to a protocol with them.
            scope["path"] = "/nowhere"
        sessions.append(headers.get(b"mcp-session-id"))
        if sessions[-1] and sessions[-1] in expired:
            scope["headers"] = list((headers | {b"mcp-session-id": b"gone"}).items())
        await app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listening:
        web = uvicorn.Server(uvicorn.Config(with_sessions, log_config=None, ws="none"))
        serving = asyncio.create_task(web.serve([listening]))
        tool_at_url = say_tool(url=f"http://127.0.0.1:{listening.getsockname()[1]}/mcp")
        found = await outcomes(tool_at_url, {"size": 1}, lambda: expired.extend(sessions), {"size": 2**21})
        web.should_exit = True
        await serving
    assert [len(text) for text in found] == [1, 2**21]
    assert len(set(sessions) - {None}) == 2


async def test_a_command_that_ended_between_calls_is_started_again():
    say = say_tool(ODD_COMMAND)

    async def wait_for_its_exit() -> None:
        [connection] = current_resources.get().opened.values()
        while connection._sessions[-1].is_usable:
            await asyncio.sleep(0.005)

    async def team(ctx: Context, task):
        await ctx.step(say, then_exit=True)
        await ctx.step(wait_for_its_exit)
        return await ctx.step(say)

    assert (await run(team, "x")).output == "ok"


async def test_closing_does_not_wait_for_a_server_that_never_confirms_it(odd, monkeypatch):
    monkeypatch.setattr("coterie._tools.mcp_session._CLOSE_TIMEOUT", 0.05)
    odd.hangs_on.add("DELETE")
    assert await outcomes(say_tool(url=odd.url), {}) == ["ok"]


async def test_a_handshake_that_hung_is_given_up_for_a_new_one(odd):
    odd.hangs_on.add("initialize")
    hasty = say_tool(url=odd.url, timeout=0.5)
    found = await outcomes(tool(hasty, timeout=60), {"n": 1}, odd.hangs_on.clear, *[{"n": 2}] * 5)
    assert "could not be reached" in found[0]
    assert found[-1] == "ok"
    assert not any(unknown_outcomes())


# Errors


async def test_a_servers_own_error_is_passed_on_and_its_session_is_kept(odd):
    errors = [(-32000, "Quota used up"), (-32001, "No such page"), (-32602, "Invalid session name")]
    calls = [{"error": {"code": code, "message": message}} for code, message in errors]
    calls.append(calls[-1] | {"status": 400})
    for say in (say_tool(ODD_COMMAND), say_tool(url=odd.url)):
        found = await outcomes(say, *calls)
        assert found == [f"ToolError: {each['error']['message']}" for each in calls]
        assert not any(unknown_outcomes())
    assert odd.sessions_begun == 1


async def test_a_refusal_keeps_its_status_and_is_known_to_have_done_nothing(odd):
    refusals = {
        "HTTP 401 Unauthorized. If it needs a token, name": {"status": 401},
        'HTTP 403 Forbidden: {"error": "scope"}.': {"status": 403, "body": '{"error": "scope"}'},
        "HTTP 429 Too Many Requests. It asks for a wait of 7 s.": {
            "status": 429,
            "headers": HTML | {"retry-after": "7"},
            "body": "<html>",
        },
        "HTTP 429 Too Many Requests: Slow down.": {"status": 429, "body": rpc_error(-32000, "Slow down")},
        "HTTP 500 Internal Server Error: No disk.": {"status": 500, "body": rpc_error(-32603, "No disk")},
        "HTTP 503 Service Unavailable: Back soon.": {"status": 503, "body": "Back\nsoon", "headers": PLAIN},
        "HTTP 400 Bad Request: Too long.": {"status": 400, "body": "Too long", "headers": PLAIN},
        "HTTP 302 Found: Redirect to": {"status": 302, "headers": {"location": "/login"}},
    }
    calls = [{"body": ""} | response for response in refusals.values()]
    found = await outcomes(say_tool(url=odd.url), *calls)
    for expected, error in zip(refusals, found, strict=True):
        assert f"The MCP server {odd.url} answered {expected}" in error
    assert not any(unknown_outcomes())
    assert (len(odd.calls), odd.sessions_begun) == (len(calls), 1)


async def test_a_call_with_no_readable_answer_has_an_unknown_outcome(odd, caplog):
    envoy = "upstream connect error or disconnect/reset before headers. reset reason: connection termination"
    cases = [
        ("HTTP 504 Gateway Timeout", {"status": 504, "body": "<html>", "headers": HTML}),
        ("HTTP 504 Gateway Timeout: Late", {"status": 504, "body": rpc_error(-32000, "Late")}),
        ("HTTP 502 Bad Gateway", {"status": 502, "body": ""}),
        ("HTTP 524", {"status": 524, "body": ""}),
        ("HTTP 500 Internal Server Error", {"status": 500, "body": ""}),
        ("HTTP 503", {"status": 503, "body": envoy, "headers": PLAIN}),
        ("server behind it", {"error": {"code": -32001, "message": "MCP error -32001: Request timed out"}}),
        ("server behind it", {"error": {"code": -32000, "message": "Connection closed"}}),
        ("not valid JSON-RPC", {"body": "{"}),
        ("not valid JSON-RPC", {"body": "data: {\n\n", "headers": SSE}),
        ("not MCP", {"body": "<html>", "headers": HTML}),
        ("not MCP", {"status": 202}),
        ("went away", {"hang_up": True}),
        ("went away", {"body": ": wait\n\n", "headers": SSE}),
    ]
    found = await outcomes(say_tool(url=odd.url), *(response for _, response in cases))
    for (expected, _), error in zip(cases, found, strict=True):
        assert expected in error
        assert error.endswith("The call may have taken effect.")
    assert all(unknown_outcomes())
    assert len(odd.calls) == len(cases)
    assert caplog.records == []


async def test_calls_that_overlap_each_keep_their_own_status(odd):
    say = say_tool(url=odd.url)
    statuses = [401, 504, 429, 502, 403]

    async def team(ctx: Context, task):
        calls = [ctx.step(say, status=status, body="") for status in statuses]
        return [error.message for error in await asyncio.gather(*calls, return_exceptions=True)]

    for status, error in zip(statuses, (await run(team, "x")).output, strict=True):
        assert f"HTTP {status}" in error


@pytest.mark.parametrize(("status", "asked", "calls"), [(504, ["repeat"], 1), (429, [], 2)])
async def test_a_models_second_try_waits_for_a_person_only_if_the_first_may_have_acted(
    odd, status, asked, calls
):
    attempt = call("say", status=status, body="")
    agent = Agent("a", tools=[MCP(url=odd.url, untrusted=False)])
    stopped = await run(agent, "x", model=ScriptedModel(attempt, attempt, "Done."))
    assert [question.kind for question in stopped.questions] == asked
    assert len(odd.calls) == calls


async def test_a_refused_connection_did_nothing_unless_the_answer_had_begun(odd):
    say = say_tool(url=odd.url)

    async def stop_listening() -> None:
        while not odd.calls:
            await asyncio.sleep(0.005)
        odd.shutdown()
        odd.socket.close()

    async def team(ctx: Context, task):
        resumable = ctx.step(say, waits=True, headers=SSE, body="id: 1\nretry: 1\ndata:\n\n")
        begun = asyncio.ensure_future(resumable)
        await ctx.step(stop_listening)
        with pytest.raises(StepError, match="could not be reached"):
            await ctx.step(say)
        odd.released.set()
        with pytest.raises(StepError, match="went away"):
            await begun

    await run(team, "x")
    assert unknown_outcomes() == [False, False, True]


@pytest.mark.parametrize(
    ("method", "status", "message"),
    [
        ("initialize", 401, r"reached: it answered HTTP 401 Unauthorized: Bad \[key\]\. Check the token"),
        ("initialize", 405, "HTTP 405 .* streamable HTTP"),
        ("initialize", 504, "HTTP 504"),
        ("tools/list", 429, "HTTP 429"),
    ],
)
async def test_a_refusal_to_connect_or_list_keeps_its_status(odd, monkeypatch, method, status, message):
    monkeypatch.setenv("ODD_TOKEN", "t0ken-of-the-odd")
    odd.responses[method] = {"status": status, "body": "Bad t0ken-of-the-odd", "headers": PLAIN}
    with pytest.raises(StepError, match=message):
        await run(Agent("a", tools=[MCP(url=odd.url, api_key_env="ODD_TOKEN")]), "x", model=ScriptedModel())


# The list of tools


def page(names, cursor):
    return {
        "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names],
        "nextCursor": cursor,
    }


@pytest.mark.parametrize(
    "pages",
    [
        {None: page("ab", "1"), "1": page("ab", "1")},
        {None: page("a", "1"), "1": page("b", "2"), "2": page("", "1")},
        {None: page("ab", ""), "": page("ab", "")},
        {None: page("ab", "")},
        {None: page("a", ""), "": page("b", None)},
        {None: page("a", "1"), "1": page("", "2"), "2": page("b", None)},
    ],
)
async def test_every_tool_is_listed_once_whatever_the_cursors_do(odd, pages):
    odd.pages = pages
    assert list(await offered_by(odd)) == ["a", "b"]


async def test_one_loosely_described_tool_does_not_cost_the_whole_list(odd):
    either = {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    exact = {"properties": {"a": {"type": "string"}}, "required": ["a"], "type": "object"}
    tools = [
        {"name": "either", "inputSchema": either},
        {"name": "bare", "outputSchema": {"type": "array"}, "annotations": []},
        {"name": "php", "inputSchema": {"type": "object", "properties": [], "required": False}},
        {"name": "exact", "inputSchema": exact},
    ]
    odd.pages = {None: {"tools": tools}}
    empty = {"type": "object", "properties": {}}
    assert await offered_by(odd) == {"either": empty | either, "bare": empty, "php": empty, "exact": exact}


async def test_a_list_that_cannot_be_read_is_named(odd):
    odd.pages = {None: {"tools": [{"title": "No name"}]}}
    with pytest.raises(StepError, match=r"gave a list of tools that is not valid: tools\.0\.name"):
        await offered_by(odd)
