"""Each named client's share of a host, over the last minute. A host that no named client calls stores nothing."""

from collections import deque
from collections.abc import Sequence
from heapq import nlargest
from typing import Any

from proxy.config.models import RateLimit
from proxy.config.values import Rate
from proxy.observe.metrics import OTHER, Metrics, Usage

_MINUTE, _MOST_SHOWN = 60.0, 10
_UNUSED = 0, 0, 0.0

Sample = dict[str, tuple[int, int, float]]  # each client's calls, attempts and seconds waited


def whole_rates(label: str, limit: RateLimit) -> list[Rate]:
    """The rates that count every attempt under this label, so that a client's share of them can be told."""
    is_divided = limit.per or (not limit.name and (label == OTHER or label.startswith("*")))
    return [] if is_divided else [rate for rate in limit.rate if not rate.unit]


class Shares:
    def __init__(self, metrics: Metrics, samples: int, now: float) -> None:
        self._usages, self._usages_seen = metrics.clients, 0
        self._hosts: dict[str, tuple[dict[str, Usage], deque[Sample]]] = {}
        self._times = deque([now], samples)

    def begin_round(self, now: float) -> None:
        """Before each host is sampled."""
        self._add_new_clients()
        self._times.append(now)

    def sample(self, label: str) -> None:
        if label in self._hosts:
            usages, samples = self._hosts[label]
            latest = _sample_of(usages)
            # An idle host's samples share one table, which saves memory.
            samples.append(samples[-1] if latest == samples[-1] else latest)

    def described(self, label: str, attempts: int, rates: Sequence[Rate], now: float) -> dict[str, Any]:
        """`attempts` is the host's own count for that minute."""
        self._add_new_clients()
        if label not in self._hosts:
            return {"clients": [], "client_count": 0}
        usages, samples = self._hosts[label]
        recent = [
            (sent - then[1], waited - then[2], calls - then[0], name)
            for name, (calls, sent, waited) in _sample_of(usages).items()
            if calls > (then := samples[0].get(name, _UNUSED))[0]
        ]
        # A client's attempts count as its call ends, so some may be from before that minute.
        whole, seconds = max(attempts, sum(one[0] for one in recent), 1), now - self._times[0]
        allowed = {str(rate): rate.calls / rate.period * max(seconds, min(rate.period, _MINUTE)) for rate in rates}
        clients = [
            {
                "client": name,
                "calls": calls,
                "attempts": sent,
                "share": round(sent / whole, 3),
                "of_rates": {rate: round(sent / most, 3) for rate, most in allowed.items()},
                "mean_wait_ms": round(waited / calls * 1000, 1),
            }
            for sent, waited, calls, name in nlargest(_MOST_SHOWN, recent)
        ]
        return {"clients": clients, "client_count": len(recent)}

    def _add_new_clients(self) -> None:
        if len(self._usages) != self._usages_seen:
            self._usages_seen = len(self._usages)
            for (name, label), usage in self._usages.items():
                if label not in self._hosts:
                    self._hosts[label] = {}, deque([{}], self._times.maxlen)
                self._hosts[label][0][name] = usage


def _sample_of(usages: dict[str, Usage]) -> Sample:
    return {name: (one.calls, one.attempts, one.waited) for name, one in usages.items()}
