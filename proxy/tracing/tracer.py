"""Gathers spans into batches, and sends those to the collector. No call waits for that."""

import asyncio
import os
from collections import deque
from contextlib import suppress
from urllib.parse import unquote

import structlog
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proxy import __version__
from proxy.addresses import Url
from proxy.exchange import TracedAttempt
from proxy.failure import Failure
from proxy.message import Reply
from proxy.observe.log import Event
from proxy.pipeline.attempt import Attempt
from proxy.pipeline.call import Call
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.posting import post
from proxy.pipeline.routing import Router
from proxy.tracing.spans import add_spans
from proxy.upstream.connector import Connect

log = structlog.get_logger()

MOST_BYTES = 8 << 20  # of the batches that wait. Beyond it, the oldest go.
_SPANS_IN_A_BATCH = 1024
_MOST_ATTEMPTS = 100  # of one call
_LAST_BATCHES_WITHIN = 2.0
_PATH = "/v1/traces"
_RETRYABLE = (429, 502, 503, 504)  # OTLP 1.0, "Retryable Response Codes"


class Tracer:
    def __init__(self, collector: Url, router: Router, connect: Connect) -> None:
        self._url = collector._replace(path=collector.path.removesuffix(_PATH) + _PATH)
        self._router = router
        self._connect = connect
        self._headers = _from_environment("OTEL_EXPORTER_OTLP_HEADERS") | {"Content-Type": "application/x-protobuf"}
        self._resource = {"service.name": "outrigger", "service.version": __version__}
        self._resource |= _from_environment("OTEL_RESOURCE_ATTRIBUTES")
        self._resource["service.name"] = os.environ.get("OTEL_SERVICE_NAME") or self._resource["service.name"]
        self._waiting: deque[bytes] = deque()
        self._size = 0
        self._is_failing = False
        self._begin_batch()

    def note_attempt(self, delivery: Delivery, attempt: Attempt) -> None:
        record = delivery.call.record
        time = delivery.call.time
        outcome = attempt.outcome
        assert outcome is not None
        ended = outcome.status if isinstance(outcome, Reply) else outcome.code
        if len(record.traced) < _MOST_ATTEMPTS:
            record.traced += (TracedAttempt(attempt.began, time.now(), ended, time.waited),)

    def note_call(self, call: Call, event: Event) -> None:
        add_spans(self._spans, call, event)
        if len(self._spans.spans) >= _SPANS_IN_A_BATCH:
            self._end_batch()

    async def export(self) -> None:
        self._end_batch()
        while self._waiting:
            batch = self._waiting[0]
            try:
                status = await post(self._connect, self._router.config, self._url, self._headers, batch)
            except Failure as failure:
                self._report(failure.code)
                return
            self._report(None if status < 300 else f"it answered {status}")
            if status in _RETRYABLE:
                return
            if self._waiting and self._waiting[0] is batch:  # it may have been dropped meanwhile, to make room
                self._size -= len(self._waiting.popleft())

    async def finish(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.export(), _LAST_BATCHES_WITHIN)

    def _begin_batch(self) -> None:
        self._batch = ExportTraceServiceRequest()
        of_resource = self._batch.resource_spans.add()
        for key, value in self._resource.items():
            of_resource.resource.attributes.add(key=key).value.string_value = value
        self._spans = of_resource.scope_spans.add()
        self._spans.scope.name = "outrigger"
        self._spans.scope.version = __version__

    def _end_batch(self) -> None:
        if not self._spans.spans:
            return
        self._waiting.append(batch := self._batch.SerializeToString())
        self._size += len(batch)
        while self._size > MOST_BYTES:
            self._size -= len(self._waiting.popleft())
        self._begin_batch()

    def _report(self, why: str | None) -> None:
        if why is not None and not self._is_failing:
            log.warning("tracing_failed", detail=why, advice="Calls go on. Check server.tracing.")
        elif why is None and self._is_failing:
            log.info("tracing_recovered")
        self._is_failing = why is not None


def _from_environment(name: str) -> dict[str, str]:
    """As OpenTelemetry's SDKs read it: `a=1,b=2`, with values percent-encoded."""
    pairs = (pair.partition("=") for pair in os.environ.get(name, "").split(","))
    found = {key.strip(): unquote(value.strip()) for key, equals, value in pairs if equals}
    return {key: value for key, value in found.items() if (key + value).isprintable()}
