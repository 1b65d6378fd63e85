"""A call and its attempts as spans, by OpenTelemetry's conventions for HTTP.

They are built as OTLP's own messages. The SDK would take several times as long as the call itself.
"""

from functools import lru_cache
from random import randbytes
from time import monotonic, time_ns
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status

from proxy.message import printable
from proxy.observe.log import Event
from proxy.observe.metrics import METHODS
from proxy.observe.recorder import TRACEPARENT
from proxy.pipeline.call import Call

_SHORTEST_WAIT = 0.001
_OF_THE_LOG = ("reference", "job", "duplicate", "cost", "client_name")


def add_spans(spans: ScopeSpans, call: Call, event: Event) -> None:
    """`event` is its line in the log, which is masked."""
    record = call.record
    route = call.facts.route
    parent = TRACEPARENT.match(record.traceparent) if record.traceparent else None
    if parent is not None and not int(parent["flags"], 16) & 1:  # the client's trace is not sampled
        return
    ids = randbytes(24)
    trace_id = bytes.fromhex(parent["trace"]) if parent else ids[8:]
    offset = time_ns() - int(monotonic() * 1e9)
    ended = call.time.ended_at or call.time.now()
    asked = route.destination.url
    span = spans.spans.add(
        trace_id=trace_id,
        span_id=ids[:8],
        parent_span_id=bytes.fromhex(parent["span"]) if parent else b"",
        start_time_unix_nano=offset + int(call.time.arrived * 1e9),
        end_time_unix_nano=offset + int(ended * 1e9),
    )
    has_client = call.client is not None
    outcome = event["status"], event["error"]
    span.MergeFromString(_of_call(record.method[:32], asked[:3], route.series.route, *outcome, has_client))
    add = span.attributes.add
    add(key="url.path").value.string_value = event["path"]
    add(key="client.address").value.string_value = record.client_address
    add(key="outrigger.correlation_id").value.string_value = record.correlation_id
    if record.reference or record.log_fields or record.cost or record.client_name:
        for name in _OF_THE_LOG:
            if name in event:
                add(key=f"outrigger.{name}").value.string_value = str(event[name])

    free_since = call.time.arrived
    waited = 0.0
    real = (route.upstream or asked)[:3]
    for number, tried in enumerate(record.traced):
        _add_wait(span, offset + int(free_since * 1e9), tried.waited - waited, "backoff" if number else record.held_by)
        free_since = tried.ended
        waited = tried.waited
        child = spans.spans.add(
            trace_id=trace_id,
            span_id=randbytes(8),
            parent_span_id=ids[:8],
            start_time_unix_nano=offset + int(tried.began * 1e9),
            end_time_unix_nano=offset + int(tried.ended * 1e9),
        )
        child.MergeFromString(_of_attempt(record.method[:32], real, tried.outcome, number))
        child.attributes.add(key="url.full").value.string_value = route.real_origin + event["path"]
    if not record.traced:
        _add_wait(span, span.start_time_unix_nano, record.waited, record.held_by)


def _add_wait(span: Span, began_ns: int, seconds: float, reason: str | None) -> None:
    if seconds >= _SHORTEST_WAIT:
        wait = span.events.add(name="wait", time_unix_nano=began_ns)
        _set(wait, {"outrigger.wait_ms": round(seconds * 1000), "outrigger.held_by": reason})


@lru_cache(maxsize=1024)
def _of_call(
    method: str, url: tuple[str, str, int], route: str, status: int, error: str | None, has_client: bool
) -> bytes:
    """What such spans have in common, ready to be merged into each. A 4xx is the client's fault, not the server's."""
    template = route.rpartition(" ")[2] if route.rpartition(" ")[2].startswith("/") else None
    kind = Span.SPAN_KIND_SERVER if has_client else Span.SPAN_KIND_INTERNAL
    has_failed = status >= 500 or (error is not None and status < 400)
    span = _http_span(method, url, kind, status, (error or str(status)) if has_failed else None)
    span.name = f"{span.name} {template}" if template else span.name
    _set(
        span, {"url.scheme": url[0], "http.route": template, "outrigger.route": route or None, "outrigger.error": error}
    )
    return span.SerializeToString()


@lru_cache(maxsize=1024)
def _of_attempt(method: str, url: tuple[str, str, int], outcome: int | str, resends: int) -> bytes:
    status = outcome if isinstance(outcome, int) else None
    span = _http_span(method, url, Span.SPAN_KIND_CLIENT, status, None if status and status < 400 else str(outcome))
    _set(span, {"http.request.resend_count": resends or None})
    return span.SerializeToString()


def _http_span(
    method: str, url: tuple[str, str, int], kind: "Span.SpanKind.ValueType", status: int | None, error: str | None
) -> Span:
    is_known = method in METHODS or method == "TRACE"
    span = Span(name=method if is_known else "HTTP", kind=kind)
    if error is not None:
        span.status.code = Status.STATUS_CODE_ERROR
    attributes = {
        "http.request.method": method if is_known else "_OTHER",
        "http.request.method_original": None if is_known else printable(method),
        "server.address": url[1],
        "server.port": url[2],
        "http.response.status_code": status,
        "error.type": error,
    }
    _set(span, attributes)
    return span


def _set(message: Any, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        if isinstance(value, int):
            message.attributes.add(key=key).value.int_value = value
        elif value is not None:
            message.attributes.add(key=key).value.string_value = value
