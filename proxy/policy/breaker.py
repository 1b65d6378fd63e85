"""The circuit breaker: one run of failures. A success ends the run, and with it this object."""

from proxy.config.models import Breaker


class Circuit:
    __slots__ = ("_failures", "_opened_at", "_cooling_since")

    def __init__(self) -> None:
        self._failures = 0
        self._opened_at: float | None = None
        self._cooling_since = 0.0

    @property
    def is_open(self) -> bool:
        return self._opened_at is not None

    def open_for(self, breaker: Breaker, now: float) -> float:
        """Seconds until a call may probe; 0 if one may go."""
        return max(self._cooling_since + breaker.cooldown - now, 0) if self.is_open else 0

    def let_through(self, now: float) -> None:
        """A probe starts the cooldown again, so that one that hangs or is cancelled cannot jam the circuit."""
        self._cooling_since = now

    def fail(self, breaker: Breaker, now: float) -> None:
        self._failures += 1
        if self._failures >= breaker.failures:
            self._opened_at = self._opened_at or now
            self._cooling_since = now

    def is_closed_by_success(self, sent_at: float) -> bool:
        """A slow success of a call from before the circuit opened says nothing of the API's health now."""
        return self._opened_at is None or sent_at > self._opened_at
