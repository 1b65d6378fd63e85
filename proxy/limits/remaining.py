"""Holds calls before the API would refuse them, going by the remaining count in its replies."""

from math import inf

from proxy.limits.limiter import Limiter
from proxy.limits.pause import Ramp
from proxy.policy.hints import Remaining

# APIs round a reset to the second, so two resets this close are the same one. Or each reply would put it off.
_SAME_WINDOW = 1.0


class RemainingCount(Limiter):
    __slots__ = ("calls", "reset_at", "unanswered", "reporter", "_known_after", "_after_reset")

    def __init__(self) -> None:
        self.calls = 0
        self.reset_at = -inf
        self.unanswered = 0  # calls that were sent and have no reply yet, so `calls` does not reflect them
        self.reporter = ""  # the endpoint whose reply had the count
        self._known_after = 0  # how many calls had been sent when that reply came
        self._after_reset = Ramp()

    def learn(self, remaining: Remaining, reporter: str, number: int, sent: int, now: float) -> None:
        """From the reply to call `number`, of the `sent` so far.

        Replies overtake each other, so a higher count is believed only from a call that left after the last one came.
        """
        reset_at = now + remaining.reset
        newer = number > self._known_after or (now >= self.reset_at and remaining.reset > 0)
        if not newer and remaining.calls >= self.calls:
            return
        if remaining.calls < self.calls and now < self.reset_at < reset_at <= self.reset_at + _SAME_WINDOW:
            reset_at = self.reset_at  # rounded up, the earliest reading is the truest
        self.calls = remaining.calls
        self.reset_at = reset_at
        self.reporter = reporter
        self._known_after = sent
        self._after_reset.restart(reset_at)

    def is_continued_by(self, remaining: Remaining, number: int, in_flight: int, now: float) -> bool:
        """Whether this could be the next reading of the same counter, with `in_flight` other calls under way."""
        if now >= self.reset_at or abs(now + remaining.reset - self.reset_at) > _SAME_WINDOW + 0.1:
            return False
        spent = self.calls - remaining.calls
        return 0 < spent <= in_flight + 1 or (number <= self._known_after and 0 < -spent <= in_flight + 1)

    def is_contradicted_by(self, remaining: Remaining, number: int, in_flight: int, now: float) -> bool:
        """Whether this is surely the same window, and yet the count is too high to come from the same counter."""
        overtaking = 0 if number > self._known_after else self._known_after - number + in_flight + 1
        return now < self.reset_at - _SAME_WINDOW and remaining.calls >= self.calls + overtaking

    def spent_for(self, now: float) -> float:
        """Seconds until the reset, if the calls under way use up what remains."""
        return max(self.reset_at - now, 0) if self._is_spent() else 0

    def wait(self, now: float) -> float:
        if not self._is_spent():
            return 0
        # A sliding window frees only one call at its reset, so one goes and its reply tells the rest.
        return self.reset_at - now if now < self.reset_at else self._after_reset.wait(now)

    def take(self, now: float) -> None:
        if now >= self.reset_at:
            self._after_reset.take(now)

    def succeed_without_count(self, now: float) -> None:
        if now >= self.reset_at:
            self._after_reset.succeed(now)

    def is_stale(self, now: float) -> bool:
        return now >= self._after_reset.ends

    def _is_spent(self) -> bool:
        return self.calls <= self.unanswered
