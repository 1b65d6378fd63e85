"""The failed calls of each host: the latest in full, and all of them as counts. A success never comes here."""

import re
import time
from collections import deque
from collections.abc import Iterator
from heapq import nlargest
from http.client import responses
from itertools import chain, islice
from math import inf
from typing import Any, NamedTuple

from proxy.exchange import Exchange, Retried
from proxy.failure import KINDS, Failure
from proxy.limits.limit import OF_A_CLIENT
from proxy.message import Reply
from proxy.observe.health import RECENT, Failing, Kind
from proxy.observe.log import Event
from proxy.observe.metrics import Metrics, Series
from proxy.policy.hints import read_hints
from proxy.recent import Recent

MOST_KEPT = 8192
_MOST_LISTS = 2048
_ROOM_MADE = 1 / 16  # the share of them that is dropped when there are too many
_LONGEST_TEXT = 300
_ENDS_AN_EPISODE = 100  # after this many other answers, a failure's `since` starts anew
_OF_THE_API = (Kind.FAULT, Kind.THROTTLED, Kind.DENIED, Kind.REFUSED)
_NO_REPLY = {
    "dns_failed": "The API's name does not resolve",
    "connect_failed": "The API accepts no connection",
    "connect_timeout": "Connecting takes too long",
    "tls_failed": "TLS with the API fails",
    "upstream_closed": "The API closed the connection unanswered",
    "upstream_timeout": "The API did not answer in time",
    "bad_response": "The API's reply is not HTTP/1",
    "token_failed": "No token could be fetched",
    "outcome_unknown": "A write was sent and not answered",
    "circuit_open": "The breaker is open",
}
_CAUSES = _NO_REPLY | {
    "rate_limited": "The limit had no room in time",
    "paused": "The API's pause was too long to wait out",
    "cancelled": "The client left",
    "outbox_failed": "The write was neither accepted nor sent",
    "shutting_down": "The proxy was stopping",
}
_COPIED = (
    *("timestamp", "correlation_id", "method", "host", "path", "status", "error", "attempts"),
    *("wait_ms", "duration_ms", "reference", "job", "upstream_request_id", "client_name"),
)


class Failed(NamedTuple):
    number: int
    fields: tuple[Any, ...]
    cause: str
    retried: tuple[Retried, ...]
    words: str  # what a search looks in

    def shown(self) -> dict[str, Any]:
        shown = dict(zip(_COPIED, self.fields, strict=True))
        history = [one._asdict() for one in self.retried]
        if shown["attempts"] > (self.retried[-1].attempt if self.retried else 0):
            last = shown["error"] if shown["error"] in KINDS else str(shown["status"])
            history.append({"attempt": shown["attempts"], "outcome": last, "duration_ms": None, "delay_ms": None})
        return shown | {"number": self.number, "cause": self.cause, "history": history}


class Trouble(NamedTuple):
    """A host's counts since the start."""

    calls: int  # that failed by more than an ordinary 4xx
    attempts: int  # that met a fault


class HostFailures:
    def __init__(self, series: list[Series]) -> None:
        self._series = series
        self.counts = dict.fromkeys(Kind, 0)
        self._local = 0  # answers from the proxy's own stores, which say nothing of the API
        self.unusual_seconds = 0.0  # how long those and the failed calls took, less their waits
        self._retried_faults = 0
        self._successes_seen = 0
        self._succeeded_at = -inf
        self._latest: dict[Kind, tuple[Failing, int]] = {}  # each with the count of other answers at that time

    def calls(self) -> int:
        return sum([sum(one.durations) for one in self._series]) - self._local

    def succeeded(self) -> int:
        return self.calls() - sum(self.counts.values()) + sum([one.tunnels for one in self._series])

    def succeeded_at(self) -> float:
        """When the latest success ended, or a failure that followed it before this was asked."""
        if (successes := self.succeeded()) != self._successes_seen:
            self._successes_seen = successes
            self._succeeded_at = max(one.answered_at for one in self._series)
        return self._succeeded_at

    def trouble(self) -> Trouble:
        calls = sum(self.counts.values()) - self.counts[Kind.REFUSED]
        return Trouble(calls, attempts=self.counts[Kind.FAULT] + self._retried_faults)

    def add(self, kind: Kind, failing: Failing, seconds: float) -> None:
        """`failing` describes this one call. If its `cause` is empty, that of the failure before it is kept."""
        self.counts[kind] += 1
        self.unusual_seconds += seconds
        self._extend_run(kind, failing)

    def add_local(self, seconds: float) -> None:
        self._local += 1
        self.unusual_seconds += seconds

    def add_retried_fault(self, failing: Failing) -> None:
        self._retried_faults += 1
        self._extend_run(Kind.FAULT, failing)

    def failing(self, recent: dict[Kind, int]) -> dict[Kind, Failing]:
        return {
            kind: failing._replace(calls=recent.get(kind, 0), calls_since=self._other_answers(kind) - others)
            for kind, (failing, others) in self._latest.items()
        }

    def _extend_run(self, kind: Kind, failing: Failing) -> None:
        others = self._other_answers(kind)
        if kind in self._latest:
            before, others_then = self._latest[kind]
            is_recent = failing.latest_at < before.latest_at + RECENT
            if is_recent and others == others_then:
                since = min(before.in_a_row_since, failing.in_a_row_since)
                failing = failing._replace(in_a_row=before.in_a_row + failing.in_a_row, in_a_row_since=since)
            if is_recent and others < others_then + _ENDS_AN_EPISODE:
                failing = failing._replace(since=before.since)
            if not failing.cause:
                failing = failing._replace(cause=before.cause, silent=before.silent, lacks_token=before.lacks_token)
        self._latest[kind] = failing._replace(cause=failing.cause or _CAUSES["circuit_open"] + "."), others

    def _other_answers(self, kind: Kind) -> int:
        return self.succeeded() + sum([self.counts[other] for other in _OF_THE_API if other is not kind])


class Failures:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._hosts = dict[str, HostFailures]()
        self._number = 0
        # A host's plain 4xx have a list of their own, so that a stream of 404s pushes out nothing worse.
        self._kept: Recent[tuple[str, bool], deque[Failed]] = Recent(_MOST_LISTS)
        self._size = 0
        self.changed: set[str] = set()  # the hosts with a failure that nobody has looked at yet

    def of(self, host: str) -> HostFailures:
        return self._hosts.get(host) or self._hosts.setdefault(host, HostFailures(self._metrics.hosts[host]))

    def add(self, exchange: Exchange, host: str, event: Event, now: float) -> None:
        """Call it once the call has been counted in its series."""
        kind = _kind_of(exchange, event)
        failure = exchange.failure
        assert exchange.reply is not None
        cause = _cause_of(failure or exchange.reply, event.get("means"), has_waited=bool(exchange.waited))
        seconds = max(float(event["duration_ms"]) / 1000 - exchange.waited, 0)
        failing = _one_failure("" if event["error"] == "circuit_open" else cause, failure, now - seconds, now)
        if kind is Kind.FAULT and _has_no_attempt_to_count(exchange):
            failing = failing._replace(in_a_row=0)
        if kind in (Kind.HELD, Kind.THROTTLED) and (wait := read_hints(exchange.reply, time.time, True).delay):
            failing = failing._replace(until=now + wait, is_by_a_limit=event["error"] == "rate_limited")
        self.of(host).add(kind, failing, seconds)
        self.changed.add(host)
        fields = tuple([one[:_LONGEST_TEXT] if isinstance(one, str) else one for one in map(event.get, _COPIED)])
        call = f"{event['host']}{event['path']}"[:_LONGEST_TEXT]
        words = f"{exchange.correlation_id}\n{call}\n{exchange.reference or ''}\n{event.get('job') or ''}"
        words = f"{words}\n{exchange.client_name or ''}".lower()
        self._number += 1
        key = host, kind is Kind.REFUSED
        self._kept.put(key, self._kept.get(key) or deque()).append(
            Failed(self._number, fields, cause, exchange.retried or (), words)
        )
        self._size += 1
        if self._size > MOST_KEPT:
            self._make_room()

    def add_retried_fault(
        self, host: str, outcome: Reply | Failure, means: str | None, began: float, now: float
    ) -> None:
        failure = outcome if isinstance(outcome, Failure) else None
        self.of(host).add_retried_fault(_one_failure(_cause_of(outcome, means), failure, began, now))
        self.changed.add(host)

    def latest(self, hosts: int, each: int) -> list[Failed]:
        """A few of each host that failed lately, so that a noisy one hides no other."""
        lists = islice(reversed(self._kept.values()), hosts)
        return sorted(chain.from_iterable(islice(reversed(kept), each) for kept in lists), reverse=True)

    def search(self, texts: list[str], most: int) -> list[Failed]:
        """Those that one of the texts names exactly come first."""

        def rank(one: Failed) -> tuple[bool, int]:
            names = re.split("[\n/]", one.words)
            return any(text in names for text in texts), one.number

        return nlargest(most, (one for one in self if any(text in one.words for text in texts)), key=rank)

    def __iter__(self) -> Iterator[Failed]:
        return chain.from_iterable(self._kept.values())

    def _make_room(self) -> None:
        """Shortens the longest lists, so a host with few failures keeps them however many others there are."""
        self._size = sum(map(len, self._kept.values()))
        while self._size > MOST_KEPT * (1 - _ROOM_MADE):
            longest = max(map(len, self._kept.values()))
            for kept in (one for one in self._kept.values() if len(one) == longest):
                for _ in range(max(longest // 16, 1)):
                    kept.popleft()
                    self._size -= 1


def _one_failure(cause: str, failure: Failure | None, began: float, now: float) -> Failing:
    is_silent = failure is not None and (bool(failure.timeout) or (failure.sent and failure.code == "cancelled"))
    return Failing(
        calls=0,  # `HostFailures.failing` fills in this and `calls_since`
        in_a_row=1,
        calls_since=0,
        since=began,
        in_a_row_since=began,
        cause=cause,
        silent=is_silent,
        lacks_token=failure is not None and failure.code == "token_failed",
        latest_at=now,
    )


def _has_no_attempt_to_count(exchange: Exchange) -> bool:
    """It ended while it waited for a retry, so its last attempt has been counted. Or the breaker let it make none."""
    if exchange.retried:
        return exchange.retried[-1].attempt == exchange.attempts
    return exchange.failure is not None and exchange.failure.code == "circuit_open"


def _kind_of(exchange: Exchange, event: Event) -> Kind:
    error = event["error"]
    status = event["status"]
    failure = exchange.failure
    assert isinstance(status, int)
    # A client that has used up its own limit says nothing of the host, which still serves the others.
    held = Kind.BLOCKED if (exchange.held_by or "").startswith(OF_A_CLIENT) else Kind.HELD
    if error == "cancelled" and failure is not None and status < 500:
        if status == 499 and (failure.sent or (exchange.waited and not exchange.attempts)):
            return Kind.FAULT if failure.sent else held
        return Kind.LEFT
    if error in ("rate_limited", "paused"):
        return held if error == "rate_limited" else Kind.HELD
    if error == "unauthorized" or (failure is not None and _is_a_refused_login(failure)):
        return Kind.DENIED
    if error == "duplicate" or (error == "outcome_unknown" and not exchange.attempts):
        return Kind.BLOCKED
    if error in _NO_REPLY or error in ("temporary", "cancelled"):
        return Kind.FAULT
    if error == "throttled" or (error is None and status == 429):
        return Kind.THROTTLED
    if error is not None:
        return Kind.LEFT if error == "client_timeout" else Kind.BLOCKED
    return Kind.FAULT if status >= 500 else Kind.DENIED if status in (401, 403, 407) else Kind.REFUSED


def _is_a_refused_login(failure: Failure) -> bool:
    """As opposed to a token endpoint that is down or slow."""
    return failure.code == "token_failed" and not (failure.transient or failure.timeout)


def _cause_of(outcome: Reply | Failure, means: object, *, has_waited: bool = False) -> str:
    if isinstance(outcome, Reply):
        meaning = f", which a rule calls {means}" if means else ""
        return f"The API answered {outcome.status} {responses.get(outcome.status, '')}".rstrip() + f"{meaning}."
    failure = outcome
    is_usual = failure.code in _CAUSES and failure.message == KINDS[failure.code].message
    cause = _CAUSES[failure.code] if is_usual else failure.message.rstrip(".")
    if failure.code == "cancelled":
        cause += " while the API was silent" if failure.sent else " while it was held" if has_waited else ""
    if failure.timeout:
        cause += f" (timeouts.{failure.timeout[0]}, {failure.timeout[1]:g} s)"
    if failure.detail and not failure.timeout:
        cause += f": {failure.detail[:_LONGEST_TEXT].rstrip('.')}"
    return f"{cause}."
