"""Sending a run to OpenTelemetry as spans."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.model_server import Raw, Say

TEAM = """
model: openai-chat:mock
agents:
  finder: {instructions: Secret orders., tools: [tools.py:look]}
  writer: Write.
team:
  pipeline: [finder, {human: editor}, writer]
"""


TEAM_THAT_FAILS_MID_CALL = """
import asyncio
import coterie

async def fail(ctx, task):
    await asyncio.sleep(0.5)
    1 / 0

async def team(ctx, task):
    await asyncio.gather(ctx.run(coterie.Agent("a"), task), ctx.run(fail, task))
"""
STATUS_ERROR = 2


@pytest.fixture
def spans(monkeypatch):
    """What an OTLP receiver on loopback has been sent."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for scope in resource.scope_spans:
                    received.extend(scope.spans)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

        def log_message(self, *arguments): ...

    Path("t.yaml").write_text(TEAM, encoding="utf-8")
    Path("tools.py").write_text("def look(word: str): return 'Secret result.'", encoding="utf-8")
    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{receiver.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=receiver.serve_forever, args=(0.01,)).start()
        yield received
        receiver.shutdown()


def attributes_of(span):
    attributes = {}
    for attribute in span.attributes:
        field = attribute.value.WhichOneof("value")
        attributes[attribute.key] = getattr(attribute.value, field)
    return attributes


def test_spans_have_their_parents_and_tokens_and_come_once_over_a_pause_a_failure_and_a_replay(
    spans, coterie, server
):
    server.says(
        Raw("busy", 500),
        Say(calls=[("look", {"word": "Secret"})]),
        "Secret notes.",
        Raw("Secret", 400),
        "Done.",
    )
    env = {"COTERIE_OTEL": "on"}
    coterie("run", "t.yaml", "Secret task", env=env)
    coterie("answer", "last", "Fine.", env=env)
    coterie("resume", "last", env=env)
    coterie("resume", "last", env=env)
    coterie("replay", "last", env=env)

    names = {span.span_id: span.name for span in spans}
    assert len(names) == len(spans)
    assert len({span.trace_id for span in spans}) == 1

    tree = []
    for span in spans:
        parent = names[span.parent_span_id] if span.parent_span_id else None
        tree.append((parent, span.name, "failed" if span.status.code == STATUS_ERROR else "ok"))
    top = "invoke_workflow pipeline"
    finder = "invoke_agent finder"
    writer = "invoke_agent writer"
    assert tree == [
        (finder, "chat mock", "failed"),
        (finder, "chat mock", "ok"),
        (finder, "execute_tool look", "ok"),
        (finder, "chat mock", "ok"),
        (top, finder, "ok"),
        (top, "invoke_workflow editor", "ok"),
        (writer, "chat mock", "failed"),
        (top, writer, "failed"),
        (None, top, "failed"),
        (writer, "chat mock", "ok"),
        (top, writer, "ok"),
        (None, top, "ok"),
    ]

    calls = [attributes_of(span) for span in spans if span.name == "chat mock"]
    assert sum(call["gen_ai.usage.input_tokens"] for call in calls) == server.input_tokens
    assert sum(call["gen_ai.usage.output_tokens"] for call in calls) == server.output_tokens
    assert calls[1]["gen_ai.provider.name"] == "openai"
    assert calls[1]["gen_ai.operation.name"] == "chat"
    assert "Secret" not in str(spans)


def test_nothing_is_sent_unasked(spans, coterie, server):
    server.says(lambda body: "Notes.")
    coterie("run", "t.yaml", "Task")
    assert spans == []


def test_an_unknown_setting_is_refused(spans, coterie, server):
    refused = coterie("run", "t.yaml", "Task", env={"COTERIE_OTEL": "maybe"})
    assert refused.returncode == 2
    assert spans == []


def test_content_is_sent_on_request(spans, coterie, server):
    server.says(lambda body: "Notes.")
    coterie("run", "t.yaml", "Task", env={"COTERIE_OTEL": "content"})
    sent = attributes_of(spans[0])
    messages = json.loads(sent["gen_ai.input.messages"])
    assert messages == [{"role": "user", "parts": [{"type": "text", "content": "Task"}]}]
    assert "Secret orders." in sent["gen_ai.system_instructions"]
    assert "Notes." in sent["gen_ai.output.messages"]


def test_work_that_ends_after_its_parent_still_has_that_parent(spans, coterie, server):
    server.says(lambda body: Say("Slow.", delay=30))
    Path("team.py").write_text(TEAM_THAT_FAILS_MID_CALL, encoding="utf-8")
    coterie("run", "team.py:team", "x", "--model", "openai-chat:mock", env={"COTERIE_OTEL": "on"})
    assert len(spans) == 4
    parents = {span.parent_span_id for span in spans if span.parent_span_id}
    assert parents <= {span.span_id for span in spans}


def test_a_tools_price_is_a_span_under_that_of_its_call(spans, coterie, server):
    priced = "import coterie\n@coterie.tool(price=0.25)\ndef look(word: str): return 'Found.'"
    Path("tools.py").write_text(priced, encoding="utf-8")
    server.says(Say(calls=[("look", {"word": "sky"})]), "Notes.")
    coterie("run", "t.yaml", "Go.", env={"COTERIE_OTEL": "on"})
    by_name = {span.name: span for span in spans}
    assert by_name["charge look"].parent_span_id == by_name["execute_tool look"].span_id
    assert attributes_of(by_name["charge look"])["gen_ai.usage.cost"] == 0.25
