"""The circuit breaker: one run of failures. A success ends the run, and with it this object."""

from proxy.config.models import Breaker


class Circuit:
    __slots__ = ("_failures", "_opened_at")

    def __init__(self) -> None:
        self._failures = 0
        self._opened_at: float | None = None

    @property
    def is_open(self) -> bool:
        return self._opened_at is not None

    def closed_for(self, breaker: Breaker, now: float) -> float:
        """Seconds until a call may probe; 0 if one may go."""
        return 0 if self._opened_at is None else max(self._opened_at + breaker.cooldown - now, 0)

    def let_through(self, now: float) -> None:
        """A probe starts the cooldown again, so that one that hangs or is cancelled cannot jam the circuit."""
        if self._opened_at is not None:
            self._opened_at = now

    def fail(self, breaker: Breaker, now: float) -> None:
        self._failures += 1
        if self._failures >= breaker.failures:
            self._opened_at = now
