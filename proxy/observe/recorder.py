"""Turns the record of a call into its log line and its metrics."""

import re
from bisect import bisect_left
from datetime import UTC, datetime
from logging import INFO, WARNING
from zlib import crc32

import structlog
from multidict import istr

from proxy.exchange import UNLOGGED, Exchange, Retried
from proxy.failure import Failure
from proxy.message import Headers, Reply, from_wire, printable
from proxy.observe import mask
from proxy.observe.failures import Failures
from proxy.observe.log import Event, LogWriter
from proxy.observe.metrics import BUCKETS, METHODS, UNSENT_READS, Metrics, Series
from proxy.policy.hints import headers_seen
from proxy.policy.verdict import Verdict

log = structlog.get_logger()

# W3C Trace Context, section 3.2. An ID of all zeros is not valid.
TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})(?P<span>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?:-|$)"
)
_RETRIES_KEPT = 9
_CONTENT_TYPE = istr("Content-Type")
_ETAG = istr("ETag")
_LAST_MODIFIED = istr("Last-Modified")
_REQUEST_IDS = tuple(map(istr, ("X-Request-Id", "Request-Id", "X-Amzn-RequestId", "X-GitHub-Request-Id")))


def shown_path(exchange: Exchange) -> str:
    if (shown := exchange.masked_path) is None:
        path = exchange.path
        shown = exchange.masked_path = mask.path(path if path.isascii() else printable(from_wire(path)))
    return shown


class Recorder:
    def __init__(self, writer: LogWriter, metrics: Metrics) -> None:
        self.writer = writer
        self.metrics = metrics
        self.failures = Failures(metrics)
        self.own_calls = 0  # deliveries of jobs, lookups and polls
        self.own_failed = 0

    def started(self, exchange: Exchange) -> None:
        log.debug(
            "call_started",
            correlation_id=exchange.correlation_id,
            client=exchange.client_address,
            method=exchange.method[:32],
            host=exchange.host,
            path=shown_path(exchange),
        )

    def retry(
        self,
        exchange: Exchange,
        series: Series,
        outcome: Reply | Failure,
        verdict: Verdict,
        began: float,
        now: float,
        delay: float,
    ) -> None:
        if verdict.fault:
            self.failures.add_retried_fault(series.host, outcome, verdict.means, began, now)
        reason = outcome.code if isinstance(outcome, Failure) else str(outcome.status)
        series.retries[reason] += 1
        retried = Retried(exchange.attempts, reason, round((now - began) * 1000, 1), round(delay * 1000, 1))
        exchange.retried = (*(exchange.retried or ()), retried)[-_RETRIES_KEPT:]
        if isinstance(outcome, Failure):
            fields = _failure_fields(outcome)
        else:
            fields = {"status": outcome.status, "headers": headers_seen(outcome.headers)}
        if series.host.startswith("*."):
            fields["host_key"] = series.host
        if series.route:
            fields["route"] = series.route
        if verdict.means is not None:
            fields["means"] = verdict.means
        if verdict.hints.delay is not None:
            fields["hint_ms"] = round(verdict.hints.delay * 1000, 1)
        log.info(
            "retry",
            correlation_id=exchange.correlation_id,
            host=exchange.host,
            attempt=exchange.attempts,
            duration_ms=retried.duration_ms,
            delay_ms=retried.delay_ms,
            throttled=verdict.throttled,
            **fields,
        )

    def call(self, exchange: Exchange, series: Series, arrived: float, now: float) -> Event:
        reply = exchange.reply
        method = exchange.method
        waited = exchange.waited
        assert reply is not None
        duration = now - arrived
        status = reply.status
        series.requests[method if method in METHODS else "OTHER", status] += 1
        series.durations[bisect_left(BUCKETS, duration)] += 1
        series.duration_sum += duration
        if waited:
            series.waits[bisect_left(BUCKETS, waited)] += 1
            series.wait_sum += waited
        else:
            series.waits[0] += 1
        if exchange.attempts:
            series.answered_at = now
        headers = reply.headers
        request_id = None if headers.keys().isdisjoint(_REQUEST_IDS) else _request_id_in(headers)
        # Straight to the writer: structlog's chain would add a tenth to the cost of a call.
        event: Event = {
            "timestamp": datetime.now(UTC),
            "level": "info",
            "event": "call",
            "correlation_id": exchange.correlation_id,
            "client": exchange.client_address,
            "method": method[:32],
            "host": exchange.host,
            "path": exchange.masked_path or shown_path(exchange),
            "route": series.route or None,
            "status": status,
            "error": None,
            "attempts": exchange.attempts,
            "wait_ms": int(waited * 1e5) / 100 if waited else 0,
            "duration_ms": int(duration * 1e5) / 100,
            "content_type": headers.get(_CONTENT_TYPE, "")[:200] or None,
        }
        # Apart, since Python builds a literal of more than 15 entries the slow way.
        event["bytes_up"] = exchange.bytes_up
        event["bytes_down"] = exchange.bytes_down
        event["upstream_request_id"] = request_id
        if series.host != exchange.host and series.host.startswith("*."):
            event["host_key"] = series.host
        failure = exchange.failure
        if exchange.reference is not None:
            event["reference"] = exchange.reference
        if exchange.client_name is not None:
            event["client_name"] = exchange.client_name
            usage = self.metrics.clients[exchange.client_name, series.host]
            usage.calls += 1
            usage.attempts += exchange.attempts
            usage.waited += exchange.waited
        if exchange.log_fields is not None:
            event.update(exchange.log_fields)
            if _is_own(event):
                self.own_calls += 1
            elif status < 400 and failure is None:
                self.failures.of(series.host).add_local(duration - waited)
        if (result := exchange.cache) is not None:
            event["cache"] = result
            self.metrics.cache[series.host, result] += 1
            if status < 400 and failure is None and result in UNSENT_READS:
                self.failures.of(series.host).add_local(duration - waited)
        elif method == "GET" and status == 200 and (validator := headers.get(_ETAG) or headers.get(_LAST_MODIFIED)):
            event["validator"] = crc32(validator.encode("utf-8", "replace"))  # by which `report` sees a reply repeat
        if exchange.cost is not None:
            event["cost"] = round(exchange.cost, 6) if exchange.cost % 1 else int(exchange.cost)
            if exchange.cost_is_guessed:
                event["cost_guessed"] = True
        if exchange.traceparent is not None and (parent := TRACEPARENT.match(exchange.traceparent)):
            event["trace_id"] = parent["trace"]
        if exchange.held_by is not None:
            event["held_by"] = exchange.held_by
        if exchange.left_after is not None:
            event["client_left_ms"] = round(exchange.left_after * 1000, 1)
        if exchange.api_version is not None:
            event["api_version"], event["api_version_defaulted"] = exchange.api_version
            series.version_defaulted += exchange.api_version[1]
        if exchange.judged is not None and (means := exchange.means) is not None:
            event["means"] = means
            if failure is None and means in ("throttled", "temporary"):
                event.update(error=means, level="warning")
        if failure is not None:
            event.update(_failure_fields(failure), level="warning")
        if error := event["error"]:
            series.errors[str(error)] += 1
            series.failed_under_400 += status < 400
        if error or status >= 400:
            self._failed(exchange, series, event, now, duration - waited)
        if self.writer.level <= (WARNING if error else INFO) and exchange.log_fields is not UNLOGGED:
            self.writer.emit(event)
        return event

    def _failed(self, exchange: Exchange, series: Series, event: Event, now: float, seconds: float) -> None:
        self.own_failed += _is_own(event)
        if "lookup" in event and event["status"] == 404:  # an answer like any other
            return
        if "poll" in event and event["error"] is None:  # the API's old reply to a job
            self.failures.of(series.host).add_local(seconds)
        else:
            self.failures.add(exchange, series.host, event, now)


def _request_id_in(headers: Headers) -> str:
    return printable(next(headers[name] for name in _REQUEST_IDS if name in headers)[:200])


def _is_own(event: Event) -> bool:
    return "delivery" in event or "lookup" in event or "follows" in event


def _failure_fields(failure: Failure) -> Event:
    fields: Event = {"error": failure.code, "detail": failure.detail or failure.message}
    if failure.timeout:
        fields |= {"timeout": failure.timeout[0], "timeout_ms": round(failure.timeout[1] * 1000)}
    return fields
