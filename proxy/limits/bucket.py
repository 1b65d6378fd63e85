"""A bucket whose level the API reports in its replies: the file's `allowance`."""

from collections import deque
from math import inf
from typing import NamedTuple

from proxy.limits.limiter import Limiter

# For calls that cost more than their estimate, as GraphQL queries do.
_IN_HAND = 0.1
_MOST_IN_HAND = 0.5  # of its size
_EASES_BY = 0.998  # with each call that is accepted
# For a few dear queries among many cheap ones.
_CAUTION = 4
_SAMPLES = 40
_IDLE_AFTER = 300.0


class Report(NamedTuple):
    remaining: float
    refill: float  # a second
    size: float | None


class Bucket(Limiter):
    """It is the API's word and not the user's, so a call that cannot wait for it is sent."""

    __slots__ = ("_level", "_at", "_refill", "_size", "_in_hand", "_under_way", "_told_by", "_costs")

    def __init__(self, now: float) -> None:
        self._level = self._refill = self._size = 0.0
        self._at = now
        self._in_hand = _IN_HAND
        self._under_way = 0
        self._costs: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)  # when, and how much
        self._told_by = -inf  # when the call with the latest report was sent

    def wait_for(self, cost: float, now: float) -> float:
        if not (self._refill and self._size):
            return 0
        recent = [spent for at, spent in self._costs if at > now - self._size / self._refill] or [cost]
        dearest = _CAUTION * (max(recent) - cost)  # this call may be one of those that cost more than the estimate
        in_hand = max(self._in_hand * self._size, min(dearest, _MOST_IN_HAND * self._size))
        needed = (self._under_way + 1) * cost + in_hand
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
        self._level = report.remaining if sent_at >= self._told_by else min(report.remaining, self._level_at(now))
        self._at = now
        self._refill = report.refill
        self._told_by = max(sent_at, self._told_by)
        if throttled and self._size:  # an API may ask for more before a call than the call then costs
            self._in_hand = min(max(self._in_hand, report.remaining / self._size) + _IN_HAND / 2, _MOST_IN_HAND)
        else:
            self._in_hand = max(self._in_hand * _EASES_BY, _IN_HAND)

    def reading(self, now: float) -> Report | None:
        return Report(max(self._level_at(now), 0), self._refill, self._size) if self._size else None

    def is_idle(self, now: float) -> bool:
        return not self._under_way and now > self._at + _IDLE_AFTER

    def _level_at(self, now: float) -> float:
        return min(self._level + (now - self._at) * self._refill, self._size)
