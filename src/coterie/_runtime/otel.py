"""Sending a run to OpenTelemetry as spans, following its conventions for generative AI.

A span is sent once, when the event that ends it is on disk. Its id is made from its run and its path, so work
that one process finished finds the parent span that a later process ends.
"""

from __future__ import annotations

import logging
import threading
from collections import Counter
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from coterie._foundation.environment import dotenv_exported, read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, encode_json
from coterie._types.events import (
    Abandoned,
    Charged,
    Embedded,
    Event,
    Failure,
    MemberEnded,
    MemberStarted,
    Replied,
    StepEnded,
    StepStarted,
)
from coterie._types.messages import Message
from coterie._types.prices import is_price_path
from coterie._types.provider import Reply, Request
from coterie._types.record import RunRecord

# The vendors whose conventional name differs from Coterie's model prefix.
_VENDOR_NAMES = {"openai-chat": "openai", "azure": "azure.ai.openai", "gemini": "gcp.gemini"}
_REQUESTS = ("chat", "embeddings")
_TRACE_ID_DIGITS = 32
_SPAN_ID_DIGITS = 16
# These replace the SDK's defaults, which would drop the spans of a wide run and lose five seconds at a kill.
_QUEUE_SIZE = 50_000
_DELAY_MILLISECONDS = 500

logger = logging.getLogger("coterie")


class _PresetIds(IdGenerator, threading.local):
    """Gives the next span the ids that were set here. The SDK has no other way to choose a span's id."""

    trace_id = 1
    span_id = 1

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


_next_ids = _PresetIds()


@cache
def tracer_provider() -> TracerProvider:
    """Return Coterie's own provider, since an application's would draw ids at random. It flushes at exit.

    Raises:
        ConfigError: If the SDK refuses one of its settings.
    """
    _warn_of_other_exporters()
    try:
        with dotenv_exported("OTEL_"):
            return _make_provider()
    except ValueError as error:
        raise ConfigError(f"OpenTelemetry refuses one of the OTEL_ variables: {error}") from None


def _make_provider() -> TracerProvider:
    resource = Resource.create()
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "coterie"}))
    endpoint = read_setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    base_url = read_setting("OTEL_EXPORTER_OTLP_ENDPOINT").rstrip("/")
    if base_url and not endpoint:
        endpoint = f"{base_url}/v1/traces"
    provider = TracerProvider(resource=resource, id_generator=_next_ids)
    # Where it is given None, the SDK reads the variable.
    queue_size = None if read_setting("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUE_SIZE
    delay = None if read_setting("OTEL_BSP_SCHEDULE_DELAY") else _DELAY_MILLISECONDS
    processor = BatchSpanProcessor(
        OTLPSpanExporter(endpoint), max_queue_size=queue_size, schedule_delay_millis=delay
    )
    provider.add_span_processor(processor)
    return provider


def _chosen_exporters() -> list[str]:
    return (read_setting("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(",", " ").split()


def _is_switched_off() -> bool:
    """Return whether OpenTelemetry's own variables say to send nothing."""
    return read_setting("OTEL_SDK_DISABLED").lower() == "true" or "none" in _chosen_exporters()


def _warn_of_other_exporters() -> None:
    """Say so if the variables ask for another way of sending. They may be meant for the application's own."""
    protocol = read_setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or read_setting(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    if "otlp" not in _chosen_exporters() or protocol.lower() not in ("", "http/protobuf"):
        logger.warning(
            "Coterie sends spans only by OTLP over HTTP, whatever OTEL_TRACES_EXPORTER and "
            "OTEL_EXPORTER_OTLP_PROTOCOL say. OTEL_EXPORTER_OTLP_TRACES_ENDPOINT says where they go."
        )


@dataclass(slots=True)
class _Span:
    operation: str
    name: str
    path: str
    start: float
    end: float
    attributes: dict[str, Any]  # Their names lack the "gen_ai." prefix.
    error: Failure | None


class SpanExporter:
    """Turns one run's events into spans as they are committed.

    Args:
        record: The run, whose events grow as it goes on.
        known_events: How many events an earlier process committed. Their spans are not sent again.
        with_content: Whether spans hold prompts, replies, arguments and results.
    """

    def __init__(self, record: RunRecord, known_events: int, *, with_content: bool) -> None:
        self._record = record
        self._known_events = known_events
        self._with_content = with_content
        self._events_read = 0
        self._members: dict[str, MemberStarted] = {}
        self._steps: dict[str, StepStarted] = {}
        # Work that is tried again gets another span, so ids depend on how many have ended at a path.
        self._ended_spans: Counter[str] = Counter()
        # A member counts as ended only at the next resume, since its cancelled work may end after it does.
        self._ended_members: set[str] = set()
        self._sends_spans = not _is_switched_off() and self._is_sampled()

    def _is_sampled(self) -> bool:
        """Return the sampler's decision on the run's outermost span, which holds for all the others.

        That span is sent last, so its children cannot wait to follow it. A ratio is decided by the trace's
        id, so every process that continues the run decides alike.
        """
        trace_id = self._id_for("", _TRACE_ID_DIGITS)
        result = tracer_provider().sampler.should_sample(Context(), trace_id, self._record.started.team)
        return result.decision is Decision.RECORD_AND_SAMPLE

    def export(self, committed_events: int) -> None:
        """Send the spans that the newly committed events end."""
        if not self._sends_spans:
            return
        for event in self._record.events[self._events_read : committed_events]:
            self._events_read += 1
            self._read(event)

    @property
    def _is_new_event(self) -> bool:
        return self._events_read > self._known_events

    def _read(self, event: Event) -> None:
        if event.type == "member_started":
            self._members[event.path] = event
        elif event.type == "step_started":
            self._steps[event.path] = event
        elif event.type == "run_resumed":
            self._ended_spans.update(self._ended_members)
            self._ended_members.clear()
        elif event.type == "member_ended" and event.path in self._members:
            self._send(_member_span(self._members[event.path], event))
            self._ended_members.add(event.path)
        elif event.type == "step_ended" and event.path in self._steps:
            self._send(self._step_span(self._steps.pop(event.path), event))
            self._ended_spans[event.path] += 1
        elif event.type == "charged" or (event.type == "abandoned" and is_price_path(event.path)):
            self._send(_price_span(event))
            self._ended_spans[event.path] += 1
        elif (
            event.type == "embedded"
            or event.type == "abandoned"
            or (event.type == "reply" and not event.reused)
        ):
            self._send(self._call_span(event))
            self._ended_spans[event.path] += 1

    def _step_span(self, started: StepStarted, ended: StepEnded) -> _Span:
        attributes = {"tool.name": started.name, "tool.call.id": started.key}
        if self._with_content:
            attributes["tool.call.arguments"] = as_text(started.arguments)
            attributes["tool.call.result"] = as_text(ended.result)
        return _Span("execute_tool", started.name, ended.path, started.at, ended.at, attributes, ended.error)

    def _call_span(self, event: Replied | Abandoned | Embedded) -> _Span:
        vendor, colon, model = event.model.partition(":")
        if not colon:
            vendor = "custom"
            model = event.model
        usage = event.usage
        attributes: dict[str, Any] = {
            "provider.name": _VENDOR_NAMES.get(vendor, vendor),
            "request.model": model,
            "agent.name": event.request.agent if event.type == "reply" else event.agent,
            "usage.input_tokens": usage.input_tokens,
            "usage.output_tokens": usage.output_tokens,
            "usage.cache_read.input_tokens": usage.cached_tokens,
            "usage.cache_write.input_tokens": usage.cache_write_tokens,
            "usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
        if event.type == "reply" and event.reply:
            attributes["response.finish_reasons"] = [_finish_reason(event.reply)]
            if self._with_content and self._is_new_event:
                attributes |= _content_attributes(event.request, event.reply)
        error = None
        if event.type == "reply":
            error = event.error
        elif event.type == "abandoned":
            error = Failure("Abandoned", event.reason)
        is_embedding = event.path.rpartition("/")[2].startswith("embedding#")
        operation = "embeddings" if is_embedding else "chat"
        return _Span(operation, model, event.path, event.at - usage.seconds, event.at, attributes, error)

    def _send(self, span: _Span) -> None:
        if not self._is_new_event:
            return
        _next_ids.trace_id = self._id_for("", _TRACE_ID_DIGITS)
        _next_ids.span_id = self._id_for(span.path, _SPAN_ID_DIGITS)
        attributes = {f"gen_ai.{name}": value for name, value in span.attributes.items()}
        attributes["gen_ai.operation.name"] = span.operation
        attributes["coterie.run.id"] = self._record.id
        attributes["coterie.path"] = span.path
        tracer = tracer_provider().get_tracer("coterie")
        sent = tracer.start_span(
            f"{span.operation} {span.name}",
            context=trace.set_span_in_context(self._parent_of(span.path)),
            kind=trace.SpanKind.CLIENT if span.operation in _REQUESTS else trace.SpanKind.INTERNAL,
            attributes=attributes,
            start_time=int(span.start * 1e9),
        )
        if span.error:
            sent.set_attribute("error.type", span.error.kind)
            # An error's message may quote a reply, so it counts as content.
            sent.set_status(trace.StatusCode.ERROR, span.error.message if self._with_content else None)
        sent.end(int(span.end * 1e9))

    def _parent_of(self, path: str) -> trace.Span:
        parent_path = path.rpartition("/")[0]
        if not parent_path:
            return trace.INVALID_SPAN
        context = trace.SpanContext(
            trace_id=self._id_for("", _TRACE_ID_DIGITS),
            span_id=self._id_for(parent_path, _SPAN_ID_DIGITS),
            is_remote=False,
            trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED),
        )
        return trace.NonRecordingSpan(context)

    def _id_for(self, path: str, hex_digits: int) -> int:
        started = self._record.started
        seed = f"{started.id} {started.at} {path} {self._ended_spans[path]}"
        return int(sha256(seed.encode()).hexdigest()[:hex_digits], 16)


def _member_span(started: MemberStarted, ended: MemberEnded) -> _Span:
    operation = "invoke_agent" if started.kind == "agent" else "invoke_workflow"
    attributes = {"agent.name": started.name}
    return _Span(operation, started.name, ended.path, started.at, ended.at, attributes, ended.error)


def _price_span(event: Charged | Abandoned) -> _Span:
    attributes = {"tool.name": event.agent, "usage.cost": event.usage.cost}
    error = Failure("Abandoned", event.reason) if event.type == "abandoned" else None
    return _Span("charge", event.agent, event.path, event.at, event.at, attributes, error)


def _finish_reason(reply: Reply) -> str:
    if reply.cut:
        return "length"
    return "tool_call" if reply.message.calls else "stop"


def _content_attributes(request: Request, reply: Reply) -> dict[str, str]:
    content = {
        "system_instructions": [{"type": "text", "content": request.system}],
        "input.messages": [_message_json(message) for message in request.messages],
        "output.messages": [_message_json(reply.message) | {"finish_reason": _finish_reason(reply)}],
    }
    return {name: encode_json(value).decode() for name, value in content.items()}


def _message_json(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    for result in message.results:
        parts.append({"type": "tool_call_response", "id": result.id, "response": result.text})
    if message.text:
        parts.append({"type": "text", "content": message.text})
    for call in message.calls:
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    role = "tool" if message.results and not message.text else message.role
    return {"role": role, "parts": parts}
