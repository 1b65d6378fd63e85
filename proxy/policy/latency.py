"""How long a route's replies have lately taken."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable

from proxy.recent import Recent

_SAMPLES = 24
_QUICK = 0.1  # far within the margin, so such endpoints are not worth telling apart
_RECENT = 60.0

Samples = deque[tuple[float, float]]  # when, and how many seconds
EndpointSamples = Recent[tuple["Latency", str], Samples]


class Latency:
    __slots__ = ("_all", "_by_endpoint", "_has_slow_endpoints", "_cut_off", "is_known", "first_sent_at")

    def __init__(self, by_endpoint: EndpointSamples) -> None:
        """All routes share that table, so that one bound holds for all."""
        self._all: Samples = deque(maxlen=_SAMPLES)
        self._by_endpoint = by_endpoint
        self._has_slow_endpoints = False
        self.is_known = False
        self._cut_off: tuple[float, float] | None = None
        self.first_sent_at: float | None = None  # of an attempt under way, until any reply has come

    def add(self, seconds: float, endpoint: Callable[[], str], now: float) -> None:
        self._all.append(sample := (now, seconds))
        self._cut_off = self.first_sent_at = None
        self.is_known = True
        if self._has_slow_endpoints or seconds >= _QUICK:
            self._has_slow_endpoints = True
            key = self, endpoint()
            self._by_endpoint.put(key, self._by_endpoint.get(key) or deque(maxlen=_SAMPLES)).append(sample)

    def cut_off(self, seconds: float, now: float) -> None:
        """An attempt ended unanswered. Until a reply says otherwise, the next would take as long."""
        self._cut_off = now, seconds

    def recent(self, endpoint: Callable[[], str], now: float, *, cautious_below: float) -> float | None:
        """A time near the endpoint's longest below that bound, but at least its usual. For a new one, the route's.

        A rare reply that comes too late even for a call sent at once is no reason to refuse a held one.
        """
        at_least = [] if self.first_sent_at is None else [now - self.first_sent_at]
        if self._cut_off is not None and now < self._cut_off[0] + _RECENT:
            at_least.append(self._cut_off[1])
        own = self._by_endpoint.get((self, endpoint())) if self._has_slow_endpoints else None
        if samples := own or self._all:
            times = sorted(seconds for at, seconds in samples if at > samples[-1][0] - _RECENT)
            at_least.append(times[(len(times) - 1) // 2])
            if own:
                at_least += times[: min(len(times) - len(times) // 12, bisect_left(times, cautious_below))][-1:]
        return max(at_least, default=None)
