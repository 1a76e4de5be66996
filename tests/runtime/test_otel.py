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


@pytest.fixture
def spans(monkeypatch):
    """What an OTLP receiver on loopback has been sent."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            received.extend(
                span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans
            )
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


def facts(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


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
    for command in (
        ["run", "t.yaml", "Secret task"],
        ["answer", "last", "Fine."],
        *[["resume", "last"]] * 2,
        ["replay", "last"],
    ):
        coterie(*command, env={"COTERIE_OTEL": "on"})
    names = {span.span_id: span.name for span in spans}
    assert (len(names), len({span.trace_id for span in spans})) == (len(spans), 1)
    tree = [
        (names[span.parent_span_id] if span.parent_span_id else None, span.name, span.status.code == 2)
        for span in spans
    ]
    top, finder, writer = "invoke_workflow pipeline", "invoke_agent finder", "invoke_agent writer"
    assert tree == [
        *[(finder, "chat mock", True), (finder, "chat mock", False), (finder, "execute_tool look", False)],
        *[(finder, "chat mock", False), (top, finder, False), (top, "invoke_workflow editor", False)],
        *[(writer, "chat mock", True), (top, writer, True), (None, top, True)],
        *[(writer, "chat mock", False), (top, writer, False), (None, top, False)],
    ]
    calls = [facts(span) for span in spans if span.name == "chat mock"]
    assert [sum(each[f"gen_ai.usage.{way}_tokens"] for each in calls) for way in ("input", "output")] == [
        server.input_tokens,
        server.output_tokens,
    ]
    assert (calls[1]["gen_ai.provider.name"], calls[1]["gen_ai.operation.name"], "Secret" in str(spans)) == (
        "openai",
        "chat",
        False,
    )


def test_nothing_is_sent_unasked_and_content_only_on_request(spans, coterie, server):
    server.says(lambda body: "Notes.")
    coterie("run", "t.yaml", "Task")
    assert (spans, coterie("run", "t.yaml", "Task", env={"COTERIE_OTEL": "maybe"}).returncode) == ([], 2)
    coterie("run", "t.yaml", "Task", env={"COTERIE_OTEL": "content"})
    sent = facts(spans[0])
    assert json.loads(sent["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Task"}]}
    ]
    assert (
        "Secret orders." in sent["gen_ai.system_instructions"],
        "Notes." in sent["gen_ai.output.messages"],
    ) == (True, True)


def test_work_that_ends_after_its_parent_still_has_that_parent(spans, coterie, server):
    server.says(lambda body: Say("Slow.", delay=30))
    Path("team.py").write_text(
        "import asyncio, coterie\nasync def fail(ctx, task):\n    await asyncio.sleep(0.5)\n    1 / 0\n"
        "async def team(ctx, task):\n"
        "    await asyncio.gather(ctx.run(coterie.Agent('a'), task), ctx.run(fail, task))",
        encoding="utf-8",
    )
    coterie("run", "team.py:team", "x", "--model", "openai-chat:mock", env={"COTERIE_OTEL": "on"})
    assert len(spans) == 4
    assert {span.parent_span_id for span in spans} - {b""} <= {span.span_id for span in spans}
