"""The metrics. Calls add to plain numbers, which prometheus-client reads at a scrape.

Its own counters take a lock and look up their labels, several microseconds for each call.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 90.0, 300.0)
METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT"})
OTHER = "other"
UNSENT_READS = ("hit", "shared", "stale")  # the cache answered these in place of the API
CACHE_RESULTS = (*UNSENT_READS, "revalidated", "miss")
_MOST_UNLISTED = 100
_MOST_CLIENTS = 5


class Series:
    """The numbers of one route of one host."""

    def __init__(self, host: str, route: str) -> None:
        self.host = host
        self.route = route
        self.requests: defaultdict[tuple[str, int], int] = defaultdict(int)  # by method and status
        self.durations = [0] * (len(BUCKETS) + 1)
        self.waits = [0] * (len(BUCKETS) + 1)
        self.duration_sum = self.wait_sum = 0.0
        self.attempts = self.throttled = self.version_defaulted = 0
        self.answered_at = 0.0  # when the latest call ended that had reached the API
        self.failed_under_400 = 0  # by a rule, or since the reply broke off
        self.queued = self.in_flight = self.tunnels = 0
        self.retries: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.ca_rejections: dict[str, tuple[float, float]] = {}  # by client: its first and its latest

    def reject_ca(self, client: str, now: float) -> None:
        self.ca_rejections[client] = self.ca_rejections.pop(client, (now,))[0], now
        if len(self.ca_rejections) > _MOST_CLIENTS:
            del self.ca_rejections[next(iter(self.ca_rejections))]


@dataclass(slots=True)
class ClientUsage:
    """What one named client has asked of one host."""

    calls: int = 0
    attempts: int = 0  # which is what a limit counts
    waited: float = 0


class Metrics:
    def __init__(self) -> None:
        self.series: dict[tuple[str, str], Series] = {}
        self.hosts: dict[str, list[Series]] = {}  # a host in the file may have none yet
        self.reloads: Counter[str] = Counter(ok=0, rejected=0)
        self.store_errors: Counter[str] = Counter(cache=0, journal=0, outbox=0, quotas=0, snapshots=0, tokens=0)
        self.lookups: Counter[tuple[str, str]] = Counter()  # by host and result
        self.cache: defaultdict[tuple[str, str], int] = defaultdict(int)  # reads, by host and what the cache did
        self.clients: defaultdict[tuple[str, str], ClientUsage] = defaultdict(ClientUsage)  # by client and host
        self.readings: Callable[[], Iterable[Metric]] = tuple  # of state that lives elsewhere
        self.open_circuits: Callable[[], set[str]] = set
        self._unlisted: set[str] = set()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def host_label(self, key: str | None, name: str) -> str:
        if key is None and len(self._unlisted) < _MOST_UNLISTED:
            self._unlisted.add(name)
        return key or (name if name in self._unlisted else OTHER)

    def series_of(self, host: str, route: str = "") -> Series:
        if (host, route) not in self.series:
            self.series[host, route] = Series(host, route)
            self.hosts.setdefault(host, []).append(self.series[host, route])
        return self.series[host, route]

    def by_host(self) -> dict[str, list[Series]]:
        return {host: routes for host, routes in self.hosts.items() if routes}

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_routes()
        hosts = self.by_host()
        open_circuits = self.open_circuits()
        for name, text in (("queued", "Calls that wait for a limit or a pause."), ("in_flight", "Attempts under way.")):
            yield gauge(name, text, "host", {h: sum(getattr(s, name) for s in own) for h, own in hosts.items()})
        yield gauge("circuit_open", "1 while a breaker is open.", "host", {h: h in open_circuits for h in hosts})
        yield counter(
            "tunnels", "Tunnels opened.", "host", {h: sum(s.tunnels for s in own) for h, own in hosts.items()}
        )
        yield counter("config_reloads", "Reloads of the file.", "result", self.reloads)
        yield counter("store_errors", "Failed writes to state_dir or the database.", "store", self.store_errors)
        lookups = CounterMetricFamily("outrigger_lookups", "Lookups, by what they proved.", labels=["host", "result"])
        for labels, count in self.lookups.items():
            lookups.add_metric(labels, count)
        yield lookups
        reads = CounterMetricFamily("outrigger_cache", "Reads, by what the cache did.", labels=["host", "result"])
        for labels, count in self.cache.items():
            reads.add_metric(labels, count)
        yield reads
        yield from self._of_clients()
        yield from self.readings()

    def _of_clients(self) -> Iterator[Metric]:
        for name, text, number in (
            ("requests", "Calls of a named client.", "calls"),
            ("attempts", "Their attempts, which is what they take of a limit.", "attempts"),
            ("wait_seconds", "Their time in queues, pauses and backoff.", "waited"),
        ):
            family = CounterMetricFamily(f"outrigger_client_{name}", text, labels=["client", "host"])
            for labels, usage in self.clients.items():
                family.add_metric(labels, getattr(usage, number))
            yield family

    def _of_routes(self) -> Iterator[Metric]:
        def family(name: str, text: str, *more: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"outrigger_{name}", text, labels=["host", "route", *more])

        def histogram(name: str, text: str) -> HistogramMetricFamily:
            return HistogramMetricFamily(f"outrigger_{name}_seconds", text, labels=["host", "route"])

        requests = family("requests", "Calls, by the status that the client got.", "method", "status")
        attempts = family("attempts", "Attempts to reach an upstream.")
        throttled = family("throttled", "Attempts that the upstream throttled.")
        defaulted = family("api_version_defaulted", "Calls that named no API version.")
        retries = family("retries", "Retries, by the status or code before them.", "reason")
        errors = family("errors", "Calls that ended with an error of the proxy's.", "error")
        durations = histogram("request_duration", "Time from a call's arrival to its end.")
        waits = histogram("wait", "Time in queues, pauses and backoff.")
        bounds = [*map(str, BUCKETS), "+Inf"]
        for labels, series in self.series.items():
            for (method, status), count in series.requests.items():
                requests.add_metric([*labels, method, str(status)], count)
            for by_word, counts in ((retries, series.retries), (errors, series.errors)):
                for word, count in counts.items():
                    by_word.add_metric([*labels, word], count)
            attempts.add_metric(labels, series.attempts)
            throttled.add_metric(labels, series.throttled)
            defaulted.add_metric(labels, series.version_defaulted)
            durations.add_metric(
                labels, list(zip(bounds, accumulate(series.durations), strict=True)), series.duration_sum
            )
            waits.add_metric(labels, list(zip(bounds, accumulate(series.waits), strict=True)), series.wait_sum)
        yield from (requests, attempts, throttled, defaulted, retries, errors, durations, waits)


def gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"outrigger_{name}", text, labels=[label] if label else []), values)


def counter(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    return _filled(CounterMetricFamily(f"outrigger_{name}", text, labels=[label] if label else []), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], float(value))
    return family
