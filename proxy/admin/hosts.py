"""Gathers each host's facts and has them judged. Recent figures are differences between samples of the counters."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from operator import sub
from typing import Any, NamedTuple

from proxy.addresses import Url, split_authority
from proxy.admin.limits_status import (
    Configured,
    Lesson,
    LimitsView,
    client_limits_by_host,
    configured_limits,
    described_limit,
)
from proxy.admin.shares import Shares, whole_rates
from proxy.clock import Clock, iso_time
from proxy.config.rules import Config, Host
from proxy.config.selection import api_of
from proxy.config.values import Rate
from proxy.limits.gate import Gate
from proxy.observe.failures import HostFailures
from proxy.observe.health import RECENT, Health, Kind, Level, Symptoms, health_of
from proxy.observe.metrics import CACHE_RESULTS, OTHER, Series
from proxy.observe.recorder import Recorder
from proxy.pipeline.routing import Router
from proxy.recent import Recent
from proxy.store.quotas import StoredQuotas

SAMPLE_SECONDS = 5
_SAMPLES = int(RECENT) // SAMPLE_SECONDS
_MINUTE = 60 // SAMPLE_SECONDS
_ENOUGH_FOR_A_SHARE = 20  # calls, before a percentage of them means anything
_REJECTION_COUNTS_FOR = 600.0
_LESSONS_SHOWN = 6
_MOST_NAMES = 4096
_RANKS = {level: rank for rank, level in enumerate(Level)}


class Counts(NamedTuple):
    """Since the start."""

    calls: int = 0
    failed: int = 0
    retries: int = 0
    throttled: int = 0
    attempts: int = 0
    tunnels: int = 0
    by_kind: tuple[int, ...] = (0,) * len(Kind)


_NOTHING = Counts()
_OF_A_MINUTE = Counts._fields[:4]


class OtherFacts(NamedTuple):
    """What the breakers and the outbox know, by host."""

    open_circuits: set[str]
    jobs: Mapping[str, int]
    oldest_jobs: Mapping[str, float]  # as dates


class Row:
    """One host on the page."""

    __slots__ = ("label", "series", "failures", "host", "limits", "samples", "counts", "health", "rank")

    host: Host
    limits: list[Configured]

    def __init__(self, label: str, series: list[Series], failures: HostFailures) -> None:
        self.label = label
        self.series = series
        self.failures = failures
        self.samples = deque([_NOTHING], _SAMPLES)
        self.counts = _NOTHING
        self.health: Health | None = None
        self.rank = _RANKS[Level.BAD], 1, label  # until it is judged: right after those in trouble

    def ago(self, samples: int) -> Counts:
        return self.samples[-min(samples, len(self.samples))]


class Hosts:
    def __init__(self, router: Router, clock: Clock, recorder: Recorder, gate: Gate, quotas: StoredQuotas) -> None:
        self._router = router
        self._clock = clock
        self._metrics = recorder.metrics
        self._failures = recorder.failures
        self._limits = LimitsView(gate, quotas, self._label_of)
        self._labels = Recent[str, str](_MOST_NAMES)
        self._shares = Shares(self._metrics)
        self._rows: dict[str, Row] = {}
        self._config: Config | None = None
        self._in_file: dict[str, Host] = {}
        self._hosts_seen = 0  # how many the metrics had at the last update
        self._by_limit: dict[str | None, list[str]] = {}  # the hosts that share each named one
        self._offset = 0.0

    def rows(self) -> list[Row]:
        """The worst first, as each was last judged."""
        self.refresh()
        return sorted(self._rows.values(), key=lambda row: row.rank)

    def refresh(self) -> None:
        config = self._router.config
        seen = self._metrics.hosts
        if config is not self._config or len(seen) != self._hosts_seen:
            self._update_rows(config)
        self._limits.refresh()

    def begin_round(self) -> None:
        self._limits.sample()

    def sample(self, rows: Iterable[Row], other_facts: OtherFacts) -> None:
        for row in rows:
            self.judge(row, other_facts)
            row.samples.append(row.counts)
            self._shares.sample(row.label, rates_of(row), self._clock.now())

    def judge(self, row: Row, other_facts: OtherFacts) -> list[Lesson]:
        """Works out the row's health anew. Returns the limits that were learned for its host."""
        now = self._clock.now()
        series = row.series
        failures = row.failures
        label = row.label
        if (counts := _counts(row)) != row.counts:  # an idle host's samples share one tuple, which saves memory
            row.counts = counts
        # The last minute shows a change soonest, but a share needs enough calls.
        then = row.ago(_MINUTE if counts.calls - row.ago(_MINUTE).calls >= _ENOUGH_FOR_A_SHARE else _SAMPLES)
        attempted = row.ago(_MINUTE) if counts.calls > then.calls else then  # a call may wait for minutes
        recent = dict(zip(Kind, map(sub, counts.by_kind, then.by_kind), strict=True)) if counts.failed else {}
        seconds = sum([one.duration_sum - one.wait_sum for one in series]) - failures.unusual_seconds
        lessons = self._limits.lessons(label, now)
        oldest_job = other_facts.oldest_jobs.get(label)
        facts = Symptoms(
            now,
            calls=counts.calls - then.calls,
            attempts=counts.attempts - attempted.attempts,
            throttled=counts.throttled - attempted.throttled,
            tunnels=counts.tunnels - then.tunnels,
            failing=failures.failing(recent),
            was_called=counts != _NOTHING,
            succeeded_at=failures.succeeded_at(),
            usual_seconds=seconds / (counts.calls - counts.failed) if counts.calls > counts.failed else 0,
            unanswered_since=self._limits.unanswered_since(label),
            in_flight=sum([one.in_flight for one in series]),
            queued=sum([one.queued for one in series]),
            circuit_open=label in other_facts.open_circuits,
            pauses=[lesson.hold for lesson in lessons if lesson.hold],
            spent_quotas=self._limits.spent_quotas(row.limits, now),
            ca_rejections={
                client: first
                for one in series
                for client, (first, last) in one.ca_rejections.items()
                if now < last + _REJECTION_COUNTS_FOR
            },
            jobs=other_facts.jobs.get(label, 0),
            oldest_job=oldest_job and oldest_job - self._date_offset(),
        )
        row.health = health_of(facts, row.health)
        row.rank = _RANKS[row.health.level], row.ago(_SAMPLES).calls - counts.calls, label
        return lessons

    def summary(self, row: Row) -> dict[str, Any]:
        assert row.health is not None and row.health.since is not None
        return {"host": row.label, **row.health._asdict(), "since": iso_time(row.health.since + self._date_offset())}

    def described(self, row: Row, other_facts: OtherFacts) -> dict[str, Any]:
        lessons = self.judge(row, other_facts)
        now = self._clock.now()
        counts = row.counts
        then = row.ago(_MINUTE)
        lookups = self._metrics.lookups
        learned = [one.text for kind in ("pace", "count") for one in lessons if one.kind == kind]
        return {
            **self.summary(row),
            **_totals(row.series),
            "last_minute": {name: getattr(counts, name) - getattr(then, name) for name in _OF_A_MINUTE},
            "profile": api_of(row.host.rule.policy, Url("https", row.label.partition(":")[0], 443))[0],
            "limit": described_limit(row.host.rule.host_limit),
            "limits": self._limits.described(row.label, row.limits, now),
            **self._shares.described(
                row.label, counts.attempts - then.attempts, rates_of(row), self._sharing_with(row)
            ),
            "learned": learned[0] if learned else None,
            "lessons": [{"kind": one.kind, "scope": one.scope, "text": one.text} for one in lessons[:_LESSONS_SHOWN]],
            "paused_for": round(max((one.hold.until - now for one in lessons if one.hold), default=0), 1),
            "circuit_open": row.label in other_facts.open_circuits,
            "lookups": {one: n for one in ("found", "missing", "unknown") if (n := lookups.get((row.label, one)))},
            "cache": {one: n for one in CACHE_RESULTS if (n := self._metrics.cache.get((row.label, one)))},
        }

    def level_of(self, label: str) -> Level | None:
        """As it was last judged."""
        health = self._rows[label].health if label in self._rows else None
        return health.level if health else None

    def is_in_file(self, row: Row) -> bool:
        return row.label in self._in_file

    def changed_rows(self) -> list[Row]:
        """The rows that have had a failure since the last call."""
        if not (labels := self._failures.changed):
            return []
        self._failures.changed = set()
        self.refresh()
        return [self._rows[label] for label in labels]

    def _sharing_with(self, row: Row) -> list[str]:
        return self._by_limit.get(row.host.rule.host_limit.name) or [row.label]

    def _update_rows(self, config: Config) -> None:
        stale = list(self._rows.values()) if config is not self._config else []
        if config is not self._config:
            self._config = config
            self._in_file = {host.key: host for host in config.hosts.values() if host.key}
            self._labels.clear()
        for label in self._in_file:
            self._metrics.hosts.setdefault(label, [])
        for label, series in self._metrics.hosts.items():
            if label not in self._rows:
                stale.append(self._rows.setdefault(label, Row(label, series, self._failures.of(label))))
        of_clients = client_limits_by_host(config) if stale else {}
        for row in stale:
            row.host = self._in_file.get(row.label, config.unlisted)
            row.limits = configured_limits(row.label, row.host, of_clients.get(row.label, ()))
        self._hosts_seen = len(self._metrics.hosts)
        self._by_limit = {}
        for row in self._rows.values():
            if name := row.host.rule.host_limit.name:
                self._by_limit.setdefault(name, []).append(row.label)

    def _label_of(self, host: str) -> str:
        if host not in self._labels:
            try:
                name, port = split_authority(host)
            except ValueError:  # a pause from Redis may name anything
                return OTHER
            self._labels.put(host, self._metrics.host_label(self._router.config.host(name, port or 0).key, name))
        return self._labels[host]

    def _date_offset(self) -> float:
        """The date less the monotonic time. It is kept steady, so that a `since` does not flicker."""
        if abs((offset := self._clock.epoch() - self._clock.now()) - self._offset) > 0.5:
            self._offset = offset
        return self._offset


def rates_of(row: Row) -> list[Rate]:
    return whole_rates(row.label, row.host.rule.host_limit)


def has_traffic(row: Row) -> bool:
    return any(
        one.requests or one.attempts or one.queued or one.in_flight or one.tunnels or one.errors for one in row.series
    )


def _counts(row: Row) -> Counts:
    retries = throttled = attempts = tunnels = 0
    for one in row.series:
        retries += one.retries.total()
        throttled += one.throttled
        attempts += one.attempts
        tunnels += one.tunnels
    by_kind = tuple(row.failures.counts.values())
    return Counts(
        calls=row.failures.calls(),
        failed=sum(by_kind),
        retries=retries,
        throttled=throttled,
        attempts=attempts,
        tunnels=tunnels,
        by_kind=by_kind,
    )


def _totals(routes: list[Series]) -> dict[str, int]:
    """Since the start, as the metrics count them."""
    totals = Counter(dict.fromkeys((*_OF_A_MINUTE, "queued", "in_flight", "tunnels", "rejected_ca"), 0))
    for series in routes:
        totals.update(
            calls=sum(series.requests.values()),
            failed=series.failed_under_400
            + sum(count for (_, status), count in series.requests.items() if status >= 400),
            retries=series.retries.total(),
            throttled=series.throttled,
            queued=series.queued,
            in_flight=series.in_flight,
            tunnels=series.tunnels,
            rejected_ca=series.errors["client_rejected_ca"],
        )
    return dict(totals)
