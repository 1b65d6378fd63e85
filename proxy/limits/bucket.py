"""A bucket whose level the API reports in its replies: the file's `allowance`."""

from collections import deque
from math import inf
from typing import NamedTuple

from proxy.limits.limiter import Limiter

# A share of the bucket is left unspent, since a call may cost more than its estimate, as GraphQL queries do.
_HEADROOM = 0.1
_MOST_HEADROOM = 0.5
_EASES_BY = 0.998  # headroom that a refusal has raised shrinks by this with each accepted call
# Room is also left for this many calls like the costliest of late, since a few such may hide among cheap ones.
_COSTLY_CALLS = 4
_SAMPLES = 40
_IDLE_AFTER = 300.0


class Report(NamedTuple):
    remaining: float
    refill: float  # per second
    size: float | None


class Bucket(Limiter):
    """It refuses no call: one that cannot wait for it is sent, and the API decides."""

    __slots__ = ("_level", "_at", "_refill", "_size", "_headroom", "_under_way", "_report_sent_at", "_costs")

    def __init__(self, now: float) -> None:
        self._level = self._refill = self._size = 0.0
        self._at = now
        self._headroom = _HEADROOM
        self._under_way = 0
        self._costs: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)  # when, and how much
        self._report_sent_at = -inf  # when the call with the latest report was sent

    def wait_for(self, cost: float, now: float) -> float:
        if not (self._refill and self._size):
            return 0
        recent = [spent for at, spent in self._costs if at > now - self._size / self._refill] or [cost]
        for_costly_calls = _COSTLY_CALLS * (max(recent) - cost)
        headroom = max(self._headroom * self._size, min(for_costly_calls, _MOST_HEADROOM * self._size))
        needed = (self._under_way + 1) * cost + headroom
        if needed > self._size and self._under_way:
            return inf
        wait = (min(needed, self._size) - self._level_at(now)) / self._refill
        return wait if wait > 1e-6 else 0

    def take(self, now: float) -> None:
        self._under_way += 1

    def end(self, sent_at: float, now: float, cost: float, report: Report | None, *, throttled: bool) -> None:
        self._under_way -= 1
        if cost:
            self._costs.append((now, cost))
        if report is None:
            self._level = self._level_at(now) - cost
            self._at = now
            return
        self._size = report.size or max(self._size, report.remaining + cost)
        # The reply to an older call may have been slow on its way, so it can only lower the level.
        self._level = (
            report.remaining if sent_at >= self._report_sent_at else min(report.remaining, self._level_at(now))
        )
        self._at = now
        self._refill = report.refill
        self._report_sent_at = max(sent_at, self._report_sent_at)
        if throttled and self._size:  # an API may want more in the bucket than the call would then cost
            self._headroom = min(max(self._headroom, report.remaining / self._size) + _HEADROOM / 2, _MOST_HEADROOM)
        else:
            self._headroom = max(self._headroom * _EASES_BY, _HEADROOM)

    def reading(self, now: float) -> Report | None:
        return Report(max(self._level_at(now), 0), self._refill, self._size) if self._size else None

    def is_idle(self, now: float) -> bool:
        return not self._under_way and now > self._at + _IDLE_AFTER

    def _level_at(self, now: float) -> float:
        return min(self._level + (now - self._at) * self._refill, self._size)
