"""Bounds the log lines of something that any stranger can cause."""

from collections.abc import Callable
from math import inf

import structlog

log = structlog.get_logger()

_LINES = 10
_PERIOD = 60.0


class LogLimit:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._until = -inf
        self._count = 0

    def allows(self) -> bool:
        if self._now() >= self._until:
            self._until = self._now() + _PERIOD
            self._count = 0
        self._count += 1
        if self._count == _LINES + 1:
            log.warning("unauthorized_flood", advice="For the rest of this minute they are only counted.")
        return self._count <= _LINES
