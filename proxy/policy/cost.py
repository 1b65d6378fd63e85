"""What a route's calls have lately cost."""

from collections import deque
from statistics import fmean

DEAREST = 1e9  # anything more is no cost
LEAST_GUESS = 10  # even an empty prompt has its framing

_ABOVE_THE_MEAN = 3
_SAMPLES = 40
_RECENT = 120.0
_MEAN_OF = 3600.0


class RecentCosts:
    __slots__ = ("_estimate", "_costs")

    def __init__(self) -> None:
        self._estimate = 0.0
        self._costs: deque[tuple[float, float]] | None = None  # when, and how much

    def add(self, cost: float, now: float) -> None:
        """The estimate errs high, since a surplus is soon given back. It skips the dearest, which may be a one-off."""
        self._costs = self._costs or deque(maxlen=_SAMPLES)
        self._costs.append((now, cost))
        costs = sorted(one for at, one in self._costs if at > now - _RECENT)
        self._estimate = min(costs[-2:][0], _ABOVE_THE_MEAN * sum(costs) / len(costs))

    def estimate(self, now: float) -> float | None:
        """It expires, or one that is more than a quota has left would refuse the very calls that could lower it."""
        return self._estimate if self._costs and self._costs[-1][0] > now - _RECENT else None

    def mean(self, now: float) -> float | None:
        """For a call whose own cost cannot be read. None of that is given back, so it must not be high."""
        costs = [cost for at, cost in self._costs or () if at > now - _MEAN_OF]
        return fmean(costs) if costs else None
