"""Sums up a JSON log by host, in memory that does not grow with the log."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import orjson

from proxy.addresses import host_key
from proxy.observe.metrics import UNSENT_READS
from proxy.recent import Recent

_MOST_HOSTS = _MOST_VALIDATORS = 2000
_MOST_WORDS = 100
OTHER_HOSTS = "(other hosts)"
_OTHER_CLIENTS = "(other clients)"
_STEP = math.log(1.02)
_WAVE = 3  # throttled attempts in a row
_LONGEST_CYCLE = 150.0  # between waves further apart, the clients were probably idle
_WRITES = ("POST", "PATCH", "PUT", "DELETE")
_MOST_ROUTES_ADVISED = 10
_WORD_OF_A_PATH = re.compile(r"[A-Za-z_.-]*|v[0-9.]+")  # any other segment is an ID, or is masked
_TIMEOUTS = ("connect", "attempt", "idle", "total")


class Spread:
    """A histogram of milliseconds, to within two percent."""

    def __init__(self) -> None:
        self.count = 0
        self._steps: Counter[int] = Counter()

    def add(self, milliseconds: float) -> None:
        self._steps[int(math.log(min(max(milliseconds, 0.1), 1e10)) // _STEP)] += 1
        self.count += 1

    def quantile(self, share: float) -> float:
        seen = 0
        for step, count in sorted(self._steps.items()):
            if (seen := seen + count) >= share * self.count:
                return math.exp((step + 0.5) * _STEP)
        return 0


@dataclass(slots=True)
class Waves:
    """Runs of throttled attempts. What the API accepts from the start of one to the next is its rate."""

    throttled: int = 0
    count: int = 0  # of waves
    within: int = 0  # the throttled attempts that belong to a wave
    accepted: int = 0  # between two waves, in these seconds
    seconds: float = 0
    before_first: int = 0  # accepted before the first wave
    _run: int = 0
    _since: int = 0  # accepted since the latest wave began
    _began: float | None = None

    def accept(self) -> None:
        self._run = 0
        self._since += 1

    def refuse(self, timestamp: str) -> None:
        self.throttled += 1
        self._run += 1
        self.within += _WAVE if self._run == _WAVE else self._run > _WAVE
        if self._run == _WAVE:
            now = datetime.fromisoformat(timestamp).timestamp()
            if self._began is None:
                self.before_first = self._since
            elif 0 < now - self._began < _LONGEST_CYCLE:
                self.accepted += self._since
                self.seconds += now - self._began
            self.count += 1
            self._began = now
            self._since = 0


@dataclass(slots=True)
class ClientTally:
    """One named client at one host. The tries of its jobs and its lookups take from the limit too."""

    calls: int = 0
    attempts: int = 0
    held_ms: float = 0
    turned_away: int = 0
    busiest_minute: int = 0  # in attempts
    _minute: str = ""
    _in_minute: int = 0

    def add(self, event: dict[str, Any], *, is_own: bool) -> None:
        attempts = int(event["attempts"])
        minute = str(event["timestamp"])[: len("2030-01-01T00:00")]
        self._in_minute = attempts + (self._in_minute if minute == self._minute else 0)
        self._minute = minute
        self.attempts += attempts
        self.busiest_minute = max(self.busiest_minute, self._in_minute)
        if not is_own:
            self.calls += 1
            self.held_ms += event.get("wait_ms") or 0
            self.turned_away += event.get("error") in ("rate_limited", "paused")


@dataclass(slots=True)
class HostTally:
    calls: int = 0
    succeeded: int = 0
    retries: int = 0
    most_attempts: int = 0  # of one call that met a fault
    rescued: int = 0  # succeeded after more than one attempt
    waited_out: int = 0  # succeeded at the first attempt, after a wait
    duplicates: int = 0  # answered, and not sent
    accepted: int = 0  # as jobs
    delivered: int = 0
    settled: int = 0  # open writes that the proxy closed
    resolved: int = 0  # and those that a person did
    tries: int = 0  # of jobs
    lookups: int = 0
    polls: int = 0  # of operations
    unasked: int = 0  # reads that the cache answered with no attempt of their own
    revalidated: int = 0
    stood_in: int = 0
    repeated_reads: int = 0  # uncached reads whose ETag or date had been seen before
    validators: Recent[tuple[object, object], None] = field(default_factory=lambda: Recent(_MOST_VALIDATORS))
    held_ms: float = 0
    left_while_held: int = 0
    turned_away: int = 0  # by a limit or a pause
    abandoned_writes: int = 0
    abandoned_routes: set[str] = field(default_factory=set)  # the names of those writes' routes
    abandoned_patterns: set[str] = field(default_factory=set)  # a `match` for each such write with no route
    routes: dict[str, Waves] = field(default_factory=dict)
    clients: dict[str, ClientTally] = field(default_factory=dict)
    durations: Spread = field(default_factory=Spread)
    waits: Spread = field(default_factory=Spread)
    gave_up: Spread = field(default_factory=Spread)
    waves: Waves = field(default_factory=Waves)
    timeouts: Counter[tuple[str, int]] = field(default_factory=Counter)  # by setting and its milliseconds
    first_faults: Counter[str] = field(default_factory=Counter)  # of first attempts, by status or code
    timed_out_routes: set[str] = field(default_factory=set)

    @property
    def is_used(self) -> bool:
        return bool(self.calls or self.tries or self.lookups or self.settled or self.resolved)

    def add_call(self, event: dict[str, Any]) -> None:
        status = int(event["status"])
        error = event.get("error")
        duration = float(event["duration_ms"])
        is_own = event.get("delivery") or event.get("lookup") or event.get("follows")
        is_duplicate = bool(event.get("duplicate") or event.get("resend"))
        if error == "throttled" or (status == 429 and not (error or event.get("means") or event.get("poll"))):
            self._refuse(event)
        elif not error and event.get("means") not in ("final", "spent") and (is_own or not _is_local(event)):
            self.waves.accept()
            if (waves := self._waves_of_route(event)) is not None:
                waves.accept()
        if self._add_timeout(event) and event.get("route") and len(self.timed_out_routes) < 5:
            self.timed_out_routes.add(str(event["route"]))
        if name := event.get("client_name"):
            self._client(str(name)).add(event, is_own=bool(is_own))
        if is_own:
            self.tries += "delivery" in event
            self.lookups += "lookup" in event
            self.polls += "follows" in event
            return
        self.calls += 1
        self._add_read(event)
        self.durations.add(duration)
        if (waited := event.get("wait_ms") or 0) >= 1:
            self.waits.add(waited)
            self.held_ms += waited
        self.duplicates += is_duplicate
        self.accepted += "job" in event and not is_duplicate
        self.turned_away += error in ("rate_limited", "paused")
        if status < 400 and not error:
            self.succeeded += 1
            if not _is_local(event):
                self.rescued += (retried := event.get("attempts", 1) > 1)
                self.waited_out += waited >= 1 and not retried
        if (left := event.get("client_left_ms", duration if error == "cancelled" else None)) is not None:
            self.gave_up.add(left)
            self.left_while_held += waited >= 1
            if event.get("method") in _WRITES:
                self._add_abandoned_write(event)

    def add_closed_write(self, event: dict[str, Any]) -> None:
        """A job that has ended, or an open write that a lookup, a resend or a person has closed."""
        if event["event"] == "outbox_job":
            self.delivered += event["state"] == "delivered"
        elif event.get("by") == "person":
            self.resolved += 1
        else:
            self.settled += 1

    def add_retry(self, event: dict[str, Any]) -> None:
        reason = str(event.get("error") or event["status"])
        self.retries += 1
        if event.get("throttled") or (reason == "429" and not event.get("means")):
            self._refuse(event)
        elif event["attempt"] > 1:
            self.most_attempts = max(self.most_attempts, int(event["attempt"]) + 1)
        elif reason in self.first_faults or len(self.first_faults) < _MOST_WORDS:
            self.first_faults[reason] += 1
        self._add_timeout(event)

    def _add_read(self, event: dict[str, Any]) -> None:
        self.unasked += (result := event.get("cache")) in ("hit", "shared")
        self.revalidated += result == "revalidated"
        self.stood_in += result == "stale"
        if "validator" in event:
            self.repeated_reads += (reply := (hash(event["path"]), event["validator"])) in self.validators
            self.validators.put(reply, None)

    def _add_abandoned_write(self, event: dict[str, Any]) -> None:
        self.abandoned_writes += 1
        if len(self.abandoned_routes) + len(self.abandoned_patterns) >= _MOST_ROUTES_ADVISED:
            return
        if route := event.get("route"):
            self.abandoned_routes.add(str(route))
        elif (path := str(event.get("path"))).startswith("/"):
            segments = [segment if _WORD_OF_A_PATH.fullmatch(segment) else "*" for segment in path.split("/")]
            self.abandoned_patterns.add(f"{event['method']} {'/'.join(segments)}")

    def _client(self, name: str) -> ClientTally:
        if name not in self.clients and len(self.clients) >= _MOST_WORDS:
            name = _OTHER_CLIENTS
        return self.clients.get(name) or self.clients.setdefault(name, ClientTally())

    def _refuse(self, event: dict[str, Any]) -> None:
        self.waves.refuse(event["timestamp"])
        if (waves := self._waves_of_route(event)) is not None:
            waves.refuse(event["timestamp"])

    def _waves_of_route(self, event: dict[str, Any]) -> Waves | None:
        if (route := str(event.get("route") or "")) not in self.routes and len(self.routes) >= _MOST_WORDS:
            return None
        return self.routes.get(route) or self.routes.setdefault(route, Waves())

    def _add_timeout(self, event: dict[str, Any]) -> bool:
        if event.get("timeout") not in _TIMEOUTS:
            return False
        key = event["timeout"], int(event["timeout_ms"])
        if key in self.timeouts or len(self.timeouts) < _MOST_WORDS:
            self.timeouts[key] += 1
        return True


def _is_local(event: dict[str, Any]) -> bool:
    """Whether its answer came from the proxy's own stores."""
    is_kept = event.get("cache") in UNSENT_READS
    return is_kept or "job" in event or "duplicate" in event or "poll" in event


class Tally:
    def __init__(self) -> None:
        self.lines = self.skipped = 0
        self.hosts: dict[str, HostTally] = {}
        self._keys: Recent[str, str] = Recent(_MOST_HOSTS)

    def add(self, line: bytes) -> None:
        self.lines += 1
        try:
            event = orjson.loads(line[line.index(b"{") :])  # past the prefix that compose and kubectl add
            if "level" not in event or "timestamp" not in event:
                raise KeyError
            if event["event"] == "call" and event["host"]:
                self._host(event).add_call(event)
            elif event["event"] == "retry":
                self._host(event).add_retry(event)
            elif event["event"] in ("outbox_job", "journal_entry_resolved"):
                self._host(event).add_closed_write(event)
        except (ValueError, KeyError, TypeError, AttributeError):
            self.skipped += 1

    def _host(self, event: dict[str, Any]) -> HostTally:
        # By its key in the file: advice for one host behind a wildcard would cut it off from that policy.
        name = event.get("host_key") or self._keys.get(event["host"]) or event["host"]
        if name != event["host"]:  # the events of the journal and the outbox name no key
            self._keys.put(event["host"], name)
        if name not in self.hosts:
            host_key(name)  # raises ValueError unless it is a host, and so skips the line
            name = name if len(self.hosts) < _MOST_HOSTS else OTHER_HOSTS
            return self.hosts.get(name) or self.hosts.setdefault(name, HostTally())
        return self.hosts[name]
