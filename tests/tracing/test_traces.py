"""Traces as a collector gets them, decoded by OpenTelemetry's own package."""

import socket
import subprocess
import sys
import time

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from proxy import addresses
from proxy.tracing import tracer
from tests.support.peers import answer, get, reset
from tests.support.programs import HOST, ROOT, wait_for

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


def spans_at(collector, at_least):
    def decoded():
        batches = [ExportTraceServiceRequest.FromString(call.body) for call in collector.calls]
        return [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]

    wait_for(lambda: len(decoded()) >= at_least, 30)
    return decoded()


def attributes(span):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in span.attributes}


def test_call_is_a_span_under_the_clients_with_a_child_for_each_attempt(start, api):
    collector, server = api(), api(answer(503, headers={"Retry-After": 1}), 200)
    proxy = start(server={"tracing": collector.url}, hosts={HOST: {"routes": [{"match": "GET /orders/*"}]}})
    get(proxy, f"{server.url}/orders/7?key=hunter2", TRACED)
    call, first, second = spans_at(collector, 3)
    assert (collector.calls[0].target, collector.calls[0].headers["content-type"]) == (
        "/v1/traces",
        "application/x-protobuf",
    )
    assert (call.name, call.kind, call.parent_span_id.hex()) == ("GET /orders/*", Span.SPAN_KIND_SERVER, PARENT)
    assert {span.trace_id.hex() for span in (call, first, second)} == {TRACE}
    assert {(span.name, span.kind, span.parent_span_id) for span in (first, second)} == {
        ("GET", Span.SPAN_KIND_CLIENT, call.span_id)
    }
    assert (
        call.start_time_unix_nano <= first.start_time_unix_nano < first.end_time_unix_nano < second.start_time_unix_nano
    )
    required = {"http.request.method": "GET", "url.path": "/orders/7", "url.scheme": "http", "http.route": "/orders/*"}
    assert required.items() <= attributes(call).items()
    assert attributes(second) == {
        "http.request.method": "GET",
        "server.address": HOST,
        "server.port": server.port,
        "url.full": f"{server.url}/orders/7",
        "http.response.status_code": 200,
        "http.request.resend_count": 1,
    }
    assert (attributes(first)["error.type"], first.status.code, call.status.code) == (
        "503",
        Status.STATUS_CODE_ERROR,
        0,
    )
    assert [event.name for event in call.events] == ["wait"] and b"hunter2" not in collector.calls[0].body
    assert {one.headers["traceparent"] for one in server.calls} == {TRACED["traceparent"]}


def test_time_that_a_slow_body_takes_is_no_wait(start, api):
    collector, server = api(), api(answer(503, headers={"Retry-After": 1}), 200)
    proxy = start(server={"tracing": collector.url})
    with socket.create_connection((HOST, proxy.port)) as client:
        client.sendall(f"PUT {server.url}/orders/7 HTTP/1.1\r\nContent-Length: 1\r\n\r\n".encode())
        time.sleep(0.05)
        client.sendall(b"x")
        call, _, _ = spans_at(collector, 3)
    assert [attributes(event)["outrigger.held_by"] for event in call.events] == ["backoff"]


def test_4xx_is_an_error_of_the_attempt_alone_and_no_reply_is_one_of_both(start, api):
    collector = api()
    proxy = start(defaults={"retry": False}, server={"tracing": collector.url})
    for server in (api(404), api(reset)):
        get(proxy, server.url)
    errors = [attributes(span).get("error.type") for span in spans_at(collector, 4)]
    assert errors == [None, "404", "upstream_closed", "upstream_closed"]


def test_trace_that_the_client_does_not_sample_is_left_out_and_a_broken_header_starts_a_new_one(start, api):
    collector, server = api(), api()
    proxy = start(server={"tracing": collector.url})
    get(proxy, f"{server.url}/unsampled", {"traceparent": f"00-{TRACE}-{PARENT}-00"})
    get(proxy, f"{server.url}/broken", {"traceparent": f"00-{'0' * 32}-{PARENT}-01"})
    call, _ = spans_at(collector, 2)
    assert (attributes(call)["url.path"], call.parent_span_id) == ("/broken", b"") and any(call.trace_id)


def test_batch_that_the_collector_cannot_take_yet_is_sent_again(start, api):
    collector = api(503, 200)
    get(start(server={"tracing": collector.url}), api().url)
    wait_for(lambda: len(collector.calls) == 2, 30)
    assert collector.calls[0].body == collector.calls[1].body


def test_log_has_the_trace_id_with_tracing_off(start, api):
    get(proxy := start(), api().url, TRACED)
    assert proxy.logged("call")[0]["trace_id"] == TRACE


def test_with_tracing_off_nothing_of_it_is_imported():
    program = "import sys, proxy.cli.run, proxy.app.proxy; print([m for m in sys.modules if 'telemetry' in m or 'proxy.tracing' in m or 'apprise' in m])"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT, check=True).stdout
        == "[]\n"
    )


def test_batches_for_a_collector_that_is_down_have_a_bound(monkeypatch):
    monkeypatch.setattr(tracer, "MOST_BYTES", 10_000)
    monkeypatch.setattr(tracer, "add_spans", lambda spans, call, event: spans.spans.add(name="x"))
    traces = tracer.Tracer(addresses.url(f"http://{HOST}:1"), None, None)
    for _ in range(50_000):
        traces.note_call(None, {})
    assert 0 < sum(map(len, traces._waiting)) <= 10_000
