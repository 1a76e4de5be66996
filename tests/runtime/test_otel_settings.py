"""OpenTelemetry's own variables, in a program that uses Coterie as a library."""

import os
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from coterie import Agent, ConfigError, Pipeline, run_sync
from coterie._runtime.otel import tracer_provider
from coterie.testing import ScriptedModel

SPANS_OF_A_RUN = 3


class Collector(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.headers = {}
        self.resources = []
        self.spans = []

    def collect(self, settings, runs=1):
        """Make some runs with these lines in `.env`, and wait for their spans."""
        endpoint = f"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{self.server_port}"
        Path(".env").write_text(f"COTERIE_OTEL=on\n{endpoint}\n{settings}", encoding="utf-8")
        for _ in range(runs):
            run_sync(Pipeline(Agent("a")), "Go.", model=ScriptedModel(a=["Done."]), store=":memory:")
        tracer_provider().shutdown()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.headers = self.headers
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.resources.append({a.key: a.value.string_value for a in sent.resource.attributes})
            self.server.spans += [span for scope in sent.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments): ...


@pytest.fixture
def collector(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith("OTEL_") or variable.lower().endswith("_proxy"):
            monkeypatch.delenv(variable)
    tracer_provider.cache_clear()
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,)).start()
        yield collector
        collector.shutdown()
    tracer_provider.cache_clear()


def test_the_settings_in_dotenv_apply_and_stay_out_of_the_environment(collector, caplog):
    collector.collect(
        'OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20abc,x-team=lab"\n'
        "OTEL_SERVICE_NAME=shop\nOTEL_RESOURCE_ATTRIBUTES=stage=test\nOTEL_TRACES_EXPORTER=console,otlp"
    )
    assert (collector.headers["Authorization"], collector.headers["x-team"]) == ("Bearer abc", "lab")
    assert (collector.resources[0]["service.name"], collector.resources[0]["stage"]) == ("shop", "test")
    assert len(collector.spans) == SPANS_OF_A_RUN
    assert not [name for name in os.environ if name.startswith("OTEL_")]
    assert caplog.messages == []


def test_the_environment_wins_over_dotenv(collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "real")
    collector.collect("OTEL_SERVICE_NAME=shop")
    assert collector.resources[0]["service.name"] == "real"


@pytest.mark.parametrize("sampler", ["traceidratio", "parentbased_traceidratio"])
def test_a_ratio_sends_whole_runs_or_nothing_of_them(sampler, collector):
    collector.collect(f"OTEL_TRACES_SAMPLER={sampler}\nOTEL_TRACES_SAMPLER_ARG=0.5", runs=24)
    spans_by_trace = Counter(span.trace_id for span in collector.spans)
    assert set(spans_by_trace.values()) == {SPANS_OF_A_RUN}
    assert len(spans_by_trace) < 24


@pytest.mark.parametrize(
    "setting",
    [
        "OTEL_TRACES_EXPORTER=none",
        "OTEL_TRACES_EXPORTER=NONE",
        "OTEL_SDK_DISABLED=true",
        "OTEL_TRACES_SAMPLER=always_off",
        "OTEL_TRACES_SAMPLER=parentbased_always_off",
    ],
)
def test_each_way_of_switching_off_sends_nothing(setting, collector):
    collector.collect(setting)
    assert collector.spans == []


@pytest.mark.parametrize("setting", ["OTEL_TRACES_EXPORTER=zipkin", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"])
def test_a_way_of_sending_that_is_not_used_is_pointed_out(setting, collector, caplog):
    collector.collect(setting)
    assert "only by OTLP over HTTP" in caplog.text


@pytest.mark.parametrize("setting", ["OTEL_BSP_MAX_QUEUE_SIZE=0", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=many"])
def test_a_setting_that_the_sdk_refuses_stops_the_run_before_it_begins(setting, collector):
    with pytest.raises(ConfigError, match="refuses one of the OTEL_ variables"):
        collector.collect(setting)
