"""Redis's clock, which all instances go by, and how long its answers take."""

from collections import deque
from math import inf

from proxy.clock import Clock


class SharedTime:
    def __init__(self, clock: Clock) -> None:
        self.local = clock.now
        self._offset = clock.epoch() - clock.now()
        self._recent = deque([0.0] * 5, maxlen=5)
        self._shortest = inf

    def now(self) -> float:
        return self.local() + self._offset

    @property
    def round_trip(self) -> float:
        """On the high side, but not moved by one stray answer."""
        return sorted(self._recent)[-2]

    @property
    def longest_trip(self) -> float:
        return max(self._recent)

    def observe(self, sent: float, redis_time: float) -> None:
        """Redis read its clock between `sent` and now. The middle of a short trip is the best guess, as in NTP."""
        received = self.local()
        self._recent.append(trip := received - sent)
        self._shortest *= 1.01  # so that it follows a link that has become slower for good
        if trip <= self._shortest or not sent <= redis_time - self._offset <= received:
            self._shortest = trip
            self._offset = redis_time - (sent + received) / 2
