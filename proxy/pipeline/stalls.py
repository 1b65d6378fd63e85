"""Notices that the proxy itself stood still, as when it is swapped out, throttled or stopped.

Clients may have given up meanwhile, and sent their writes again. All those copies then arrive at once.
"""

from collections.abc import Callable
from math import inf

from proxy.clock import CallLater, Timer

_TICK = 0.2
_STALL = 0.5
_BACKLOG_DRAINS_IN = 1.0


class Stalls:
    def __init__(self, now: Callable[[], float], call_later: CallLater) -> None:
        self._now = now
        self._call_later = call_later
        self._ticked_at = inf
        self._ended_at = -inf
        self._timer: Timer | None = None

    def start(self) -> None:
        self._ticked_at = self._now()
        self._timer = self._call_later(_TICK, self._tick)

    def stop(self) -> None:
        self._ticked_at = inf
        if self._timer is not None:
            self._timer.cancel()

    def may_have_delayed(self, arrived: float, now: float) -> bool:
        """A call may ask before the late tick has come."""
        if now - self._ticked_at > _STALL:
            self._ticked_at = self._ended_at = now
        return arrived < self._ended_at + _BACKLOG_DRAINS_IN

    def _tick(self) -> None:
        self.may_have_delayed(inf, self._now())
        self.start()
