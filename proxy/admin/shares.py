"""Each named client's share of a host, and of its limits. A host that no named client calls stores nothing."""

from collections import deque
from collections.abc import Sequence
from heapq import nlargest
from typing import Any

from proxy.config.models import RateLimit
from proxy.config.values import Rate
from proxy.observe.metrics import OTHER, ClientUsage, Metrics

_MINUTE = 60.0
_MOST_SHOWN = 10
_STEPS = 48  # samples in each period
_UNUSED = 0, 0, 0.0

Sample = dict[str, tuple[int, int, float]]  # each client's calls, attempts and seconds waited


def whole_rates(label: str, limit: RateLimit) -> list[Rate]:
    """The rates that count every attempt under this label, so that a client's share of them can be told."""
    is_divided = limit.per or (not limit.name and (label == OTHER or label.startswith("*")))
    return [] if is_divided else [rate for rate in limit.rate if not rate.unit]


class _History:
    """One host's usage, as it was a minute ago, and a whole period ago for each of its longer rates."""

    def __init__(self) -> None:
        self.usages: dict[str, ClientUsage] = {}
        self._samples: dict[float, deque[tuple[float, Sample]]] = {}  # by period

    def sample(self, periods: set[float], now: float) -> None:
        latest = self._latest()
        self._samples = {period: self._samples.get(period) or deque([(now, {})]) for period in periods}
        for period, samples in self._samples.items():
            if now >= samples[-1][0] + period / _STEPS:
                # An idle host's samples share one table, which saves memory.
                samples.append((now, samples[-1][1] if latest == samples[-1][1] else latest))
            while samples[0][0] < now - period and len(samples) > 1:
                samples.popleft()

    def within(self, period: float) -> Sample:
        """What each client has used within the last `period` seconds."""
        then = self._samples[period][0][1] if period in self._samples else {}
        return {
            name: (calls - before[0], attempts - before[1], waited - before[2])
            for name, (calls, attempts, waited) in self._latest().items()
            if calls > (before := then.get(name, _UNUSED))[0]
        }

    def _latest(self) -> Sample:
        return {name: (one.calls, one.attempts, one.waited) for name, one in self.usages.items()}


class Shares:
    def __init__(self, metrics: Metrics) -> None:
        self._usages = metrics.clients
        self._usages_seen = 0
        self._hosts: dict[str, _History] = {}

    def sample(self, label: str, rates: Sequence[Rate], now: float) -> None:
        self._add_new_clients()
        if label in self._hosts:
            self._hosts[label].sample({_MINUTE, *map(_period_of, rates)}, now)

    def described(self, label: str, attempts: int, rates: Sequence[Rate], sharing: Sequence[str]) -> dict[str, Any]:
        """`attempts` is the host's own count for the last minute. `sharing` has the hosts that its rates count."""
        self._add_new_clients()
        if label not in self._hosts:
            return {"clients": [], "client_count": 0}
        history = self._hosts[label]
        recent = history.within(_MINUTE)
        histories = [self._hosts[one] for one in sharing if one in self._hosts]
        uses = {rate: [one.within(_period_of(rate)) for one in histories] for rate in rates}
        names = recent.keys() | history.within(max(map(_period_of, rates), default=_MINUTE)).keys()
        # A client's attempts count as its call ends, so some may be from before that minute.
        whole = max(attempts, sum(one[1] for one in recent.values()), 1)

        def client(name: str) -> dict[str, Any]:
            calls, sent, waited = recent.get(name, _UNUSED)
            used = {rate: sum(one.get(name, _UNUSED)[1] for one in samples) for rate, samples in uses.items()}
            return {
                "client": name,
                "calls": calls,
                "attempts": sent,
                "share": round(sent / whole, 3),
                "of_rates": {str(rate): round(count / _allowed_by(rate), 3) for rate, count in used.items()},
                "mean_wait_ms": round(waited / max(calls, 1) * 1000, 1),
            }

        busiest = nlargest(_MOST_SHOWN, names, key=lambda name: (recent.get(name, _UNUSED)[1], name))
        return {"clients": list(map(client, busiest)), "client_count": len(names)}

    def _add_new_clients(self) -> None:
        if len(self._usages) != self._usages_seen:
            self._usages_seen = len(self._usages)
            for (name, label), usage in self._usages.items():
                self._hosts.setdefault(label, _History()).usages[name] = usage


def _period_of(rate: Rate) -> float:
    return max(rate.period, _MINUTE)


def _allowed_by(rate: Rate) -> float:
    return rate.calls * _period_of(rate) / rate.period
