"""A run as OpenTelemetry spans, by the GenAI conventions.

A span is sent once, when the event that ends it is on disk. Its id is made from its run and its path, so work
that one process finished finds the parent that a later process ends.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from coterie._foundation.environment import read_setting
from coterie._foundation.jsonvalue import as_text, encode_json
from coterie._types.events import Abandoned, Event, Failure, MemberStarted, Replied, RunStarted, StepStarted
from coterie._types.messages import Message

_PROVIDERS = {"openai-chat": "openai", "azure": "azure.ai.openai", "gemini": "gcp.gemini"}


class _Chosen(IdGenerator, threading.local):
    trace_id = span_id = 1

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


_ids = _Chosen()


@cache
def provider() -> TracerProvider:
    """Our own, since an application's would draw ids at random. It flushes as the process exits."""
    resource = Resource.create()
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "coterie"}))
    made = TracerProvider(resource=resource, id_generator=_ids)
    base = read_setting("OTEL_EXPORTER_OTLP_ENDPOINT").rstrip("/")
    exporter = OTLPSpanExporter(
        read_setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or (base and f"{base}/v1/traces")
    )
    made.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=50_000, schedule_delay_millis=500))
    return made


class Spans:
    def __init__(self, started: RunStarted, events: Sequence[Event], known: int, content: bool) -> None:
        """`events` grows as the run does. The first `known` were another process's to send."""
        self._events, self._known, self._content, self._run = events, known, content, started
        self._read = 0
        self._open: dict[str, MemberStarted | StepStarted] = {}
        self._ended = Counter[str]()  # work that is tried again is another span
        self._ending: set[str] = set()  # members, whose cancelled work may still end after them

    def send(self, durable: int) -> None:
        for event in self._events[self._read : durable]:
            self._read += 1
            self._take(event)

    def _take(self, event: Event) -> None:
        if event.type == "member_started" or event.type == "step_started":
            self._open[event.path] = event
        elif event.type == "run_resumed":
            self._ended.update(self._ending)
            self._ending.clear()
        elif event.type == "abandoned" or (event.type == "reply" and not event.reused):
            self._call(event)
        elif event.type == "step_ended" and isinstance(step := self._open.pop(event.path, None), StepStarted):
            facts = {"tool.name": step.name, "tool.call.id": step.key}
            if self._content:
                facts |= {
                    "tool.call.arguments": as_text(step.arguments),
                    "tool.call.result": as_text(event.result),
                }
            self._span("execute_tool", step.name, event.path, step.at, event.at, facts, event.error)
        elif event.type == "member_ended" and isinstance(member := self._open.get(event.path), MemberStarted):
            operation = "invoke_agent" if member.kind == "agent" else "invoke_workflow"
            self._span(
                operation,
                member.name,
                event.path,
                member.at,
                event.at,
                {"agent.name": member.name},
                event.error,
            )

    def _call(self, event: Replied | Abandoned) -> None:
        usage, reply = event.usage, getattr(event, "reply", None)
        vendor, _, name = event.model.partition(":") if ":" in event.model else ("custom", "", event.model)
        facts: dict[str, Any] = {
            "provider.name": _PROVIDERS.get(vendor, vendor),
            "request.model": name,
            "agent.name": event.request.agent if event.type == "reply" else event.agent,
            "usage.input_tokens": usage.input_tokens,
            "usage.output_tokens": usage.output_tokens,
            "usage.cache_read.input_tokens": usage.cached_tokens,
            "usage.cache_write.input_tokens": usage.cache_write_tokens,
            "usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
        if reply:
            reason = "length" if reply.cut else "tool_call" if reply.message.calls else "stop"
            facts["response.finish_reasons"] = [reason]
        if reply and event.type == "reply" and self._content and self._read > self._known:
            facts |= {
                "system_instructions": encode_json(
                    [{"type": "text", "content": event.request.system}]
                ).decode(),
                "input.messages": encode_json([*map(_message, event.request.messages)]).decode(),
                "output.messages": encode_json(
                    [_message(reply.message) | {"finish_reason": reason}]
                ).decode(),
            }
        error = event.error if event.type == "reply" else Failure("Abandoned", event.reason)
        self._span("chat", name, event.path, event.at - usage.seconds, event.at, facts, error)

    def _span(
        self,
        operation: str,
        name: str,
        path: str,
        began: float,
        ended: float,
        facts: dict[str, Any],
        error: Failure | None,
    ) -> None:
        _ids.trace_id, _ids.span_id = self._number("", 32), self._number(path, 16)
        if operation.startswith("invoke"):
            self._ending.add(path)
        else:
            self._ended[path] += 1
        if self._read <= self._known:
            return
        context = trace.set_span_in_context(trace.INVALID_SPAN)
        if parent := path.rpartition("/")[0]:
            known = trace.SpanContext(_ids.trace_id, self._number(parent, 16), False, trace.TraceFlags(1))
            context = trace.set_span_in_context(trace.NonRecordingSpan(known))
        attributes = {
            f"gen_ai.{key}": value for key, value in (facts | {"operation.name": operation}).items()
        }
        attributes |= {"coterie.run.id": self._run.id, "coterie.path": path}
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        tracer = provider().get_tracer("coterie")
        span = tracer.start_span(
            f"{operation} {name}", context, kind, attributes, start_time=int(began * 1e9)
        )
        if error:
            span.set_attribute("error.type", error.kind)
            span.set_status(
                trace.StatusCode.ERROR, error.message if self._content else None
            )  # it may quote a reply
        span.end(int(ended * 1e9))

    def _number(self, path: str, digits: int) -> int:
        seed = f"{self._run.id} {self._run.at} {path} {self._ended[path]}"
        return int(sha256(seed.encode()).hexdigest()[:digits], 16)


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [
        {"type": "tool_call_response", "id": each.id, "response": each.text} for each in message.results
    ]
    parts += [{"type": "text", "content": message.text}] if message.text else []
    parts += [
        {"type": "tool_call", "id": each.id, "name": each.name, "arguments": each.arguments}
        for each in message.calls
    ]
    return {"role": "tool" if message.results and not message.text else message.role, "parts": parts}
