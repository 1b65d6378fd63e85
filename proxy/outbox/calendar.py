"""The date, by which jobs expire. A jump that the proxy sees ages none of them."""

import structlog

from proxy.clock import Clock
from proxy.store.job_upkeep import Dates

log = structlog.get_logger()

_A_JUMP = 60.0


class Calendar:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._dates, self._offset = clock, Dates(0), clock.epoch() - clock.now()

    def dates(self) -> Dates:
        now = self._clock.epoch()
        jump, self._offset = now - self._clock.now() - self._offset, now - self._clock.now()
        if abs(jump) > _A_JUMP:
            log.warning("clock_jumped", seconds=round(jump), advice="That does not count towards any job's `keep`.")
            self._dates = Dates(now, max(self._dates.jump + jump, 0), now - _A_JUMP)
        return self._dates._replace(now=now)
