"""What the status page shows, and the gauges that read the same state."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice, pairwise
from math import inf
from typing import TYPE_CHECKING, Any, Protocol

from prometheus_client.core import Metric

from proxy import __version__
from proxy.addresses import host_key, split_authority
from proxy.admin import outbox_status
from proxy.config.models import RateLimit
from proxy.config.treatment import hosts_by_treatment
from proxy.limits.gate import Gate
from proxy.limits.pace import Pace
from proxy.message import printable
from proxy.observe.metrics import Series, counter, gauge
from proxy.observe.recorder import Recorder
from proxy.pipeline.breakers import Breakers
from proxy.pipeline.call import Surroundings
from proxy.store.journal import Journal

if TYPE_CHECKING:
    from proxy.outbox.dispatcher import Dispatcher

SAMPLE_SECONDS = 5
_SAMPLES = 60
_CLIENTS_SHOWN = 50
_CHARTED = ("calls", "failed", "retries", "throttled")
_FAILURE_FIELDS = ("timestamp", "correlation_id", "method", "host", "path", "status", "error", "attempts")


class Shared(Protocol):
    @property
    def up(self) -> bool: ...


class Status:
    def __init__(
        self,
        around: Surroundings,
        recorder: Recorder,
        gate: Gate,
        journal: Journal,
        breakers: Breakers,
        redis: Shared | None,
        outbox: "Callable[[], Dispatcher | None]",
    ) -> None:
        self._around, self._recorder, self._metrics = around, recorder, recorder.metrics
        self._gate, self._journal, self._breakers, self._redis = gate, journal, breakers, redis
        self._history: dict[str, deque[tuple[int, ...]]] = defaultdict(lambda: deque(maxlen=_SAMPLES))
        self._outbox = outbox
        self.listen = ""
        self.loaded_at = datetime.now(UTC)
        self.problems: list[str] = []
        self._metrics.readings = self._readings
        self._metrics.open_circuits = self._breakers.open_circuits

    @property
    def stopping(self) -> bool:
        return self._around.stop_by is not None

    def sample(self) -> None:
        for host, series in self._metrics.by_host().items():
            totals = _totals(series)
            self._history[host].append(tuple(totals[name] for name in _CHARTED))

    def now(self) -> dict[str, Any]:
        config, journal = self._around.router.config, self._journal
        learned, open_circuits = self._learned(), self._breakers.open_circuits()
        hosts = [
            self._host(label, series) | learned.get(label, {}) | {"circuit_open": label in open_circuits}
            for label, series in self._metrics.by_host().items()
        ]
        return {
            "version": __version__,
            "listen": self.listen,
            "stopping": self.stopping,
            "config": {
                "file": config.path and config.path.name,
                "loaded_at": self.loaded_at,
                "problems": self.problems,
            },
            **hosts_by_treatment(config),
            "redis_up": self._redis and self._redis.up,
            "sample_seconds": SAMPLE_SECONDS,
            "hosts": sorted(filter(_has_traffic, hosts), key=lambda host: (-host["calls"], host["host"])),
            "failures": [
                {name: event[name] for name in _FAILURE_FIELDS} for event in reversed(self._recorder.recent_failures)
            ],
            "client_timeouts": [
                {"client": key.address, "user_agent": printable(key.user_agent), "host": key.host, "seconds": seconds}
                for key, seconds in islice(
                    self._around.client_timeouts.learned(self._around.clock.now()), _CLIENTS_SHOWN
                )
            ],
            "journal": {
                "counts": journal.counts,
                "failing": journal.failing,
                "entries": [entry.shown() for entry in journal.latest],
            },
            "outbox": (outbox := self._outbox()) and outbox_status.described(outbox, self._around.clock.epoch()),
        }

    def _host(self, label: str, series: list[Series]) -> dict[str, Any]:
        config, totals = self._around.router.config, _totals(series)
        name, port = host_key(label)
        host = config.hosts.get((name, port), config.unlisted)
        samples = [(0,) * len(_CHARTED), *self._history.get(label, ()), tuple(totals[name] for name in _CHARTED)]
        samples = samples[1:] if len(samples) > _SAMPLES + 1 else samples
        charts = {name: [b[n] - a[n] for a, b in pairwise(samples)] for n, name in enumerate(_CHARTED)}
        return {"host": label, **totals, "limit": _described(host.rule.host_limit), "history": charts}

    def _learned(self) -> dict[str, dict[str, Any]]:
        """For each host's label, the tightest that any of its credentials has learned."""
        now, config = self._around.clock.now(), self._around.router.config
        found: dict[str, dict[str, Any]] = {}
        for key, throttle in self._gate.throttles.items():
            if (learned := throttle.learned) is not None:
                name, port = split_authority(key.partition(" ")[0])
                row = found.setdefault(self._metrics.host_label(config.host(name, port or 0).key, name), {})
                scopes = learned.credential, *learned.endpoints.values()
                paused_for = max((scope.pause.wait(now) for scope in scopes if scope.pause), default=0)
                row["paused_for"] = max(row.get("paused_for", 0), round(paused_for, 1))
                running = [one for one in learned.counts.latest if one.reset_at > now]
                if paces := [scope.pace for scope in scopes if scope.pace and scope.pace.allowed(now) < inf]:
                    row["learned"] = _described_pace(paces[0], now)
                elif tightest := min(running, key=lambda one: one.calls, default=None):
                    row.setdefault("learned", f"{tightest.calls} left for {tightest.reset_at - now:.0f} s")
        return found

    def _readings(self) -> Iterator[Metric]:
        yield gauge("journal_entries", "Writes that are open in the journal.", "state", self._journal.counts)
        yield gauge("config_rejected", "1 while the file on disk is rejected.", "", {"": bool(self.problems)})
        yield counter(
            "log_lines_dropped", "Lines that the log's reader did not take.", "", {"": self._recorder.writer.dropped}
        )
        yield gauge(
            "tasks", "Tasks: one for each client connection, and a few more.", "", {"": len(asyncio.all_tasks())}
        )
        if (outbox := self._outbox()) is not None:
            yield from outbox_status.gauges(outbox, self._around.router.config, self._around.clock.epoch())
        if self._redis is not None:
            yield gauge("redis_up", "1 while Redis answers.", "", {"": self._redis.up})


def _totals(routes: list[Series]) -> dict[str, int]:
    totals = Counter(dict.fromkeys((*_CHARTED, "queued", "in_flight", "tunnels", "rejected_ca"), 0))
    for series in routes:
        totals.update(
            calls=sum(series.requests.values()),
            failed=series.failed_by_rule
            + sum(count for (_, status), count in series.requests.items() if status >= 400),
            retries=series.retries.total(),
            throttled=series.throttled,
            queued=series.queued,
            in_flight=series.in_flight,
            tunnels=series.tunnels,
            rejected_ca=series.errors["client_rejected_ca"],
        )
    return dict(totals)


def _has_traffic(host: dict[str, Any]) -> bool:
    return any(host[name] for name in ("calls", "retries", "queued", "in_flight", "tunnels", "rejected_ca"))


def _described(limit: RateLimit) -> str | None:
    parts = [*map(str, limit.rate), *([f"{limit.concurrency} at once"] if limit.concurrency else [])]
    per = " and ".join(selector.argument for selector in limit.per)
    return ", ".join(parts) + (f" per {per}" if per else "") if parts else None


def _described_pace(pace: Pace, now: float) -> str:
    allowed = pace.allowed(now)
    if pace.caps_concurrency:
        return f"{allowed:.0f} at once"
    return f"{allowed:.0f}/s" if allowed >= 2 else f"{allowed * 60:.0f}/min"
