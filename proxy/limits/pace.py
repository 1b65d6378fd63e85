"""Finds the pace that an API accepts from nothing but its 429s.

At a refusal the API's allowance is empty. So what it accepted between two episodes of refusals, over the time
between them, is its rate, whether it counts in windows or in a bucket. The pace starts just below that and rises,
slowly and then ever faster as in TCP CUBIC, until the next refusal measures it anew or it expires. If refusals keep
coming at one number of calls in flight, that number is what is held.
"""

from collections import deque
from math import inf
from typing import NamedTuple

from proxy.limits.limiter import Limiter

_START = 0.96  # of the measured rate
# The pace is the level times 2 ** progress². Progress reaches 1, which doubles it, after both of these.
_CALLS_TO_DOUBLE = 150
_SECONDS_TO_DOUBLE = 10.0
_MOST_PROGRESS = 2.0  # sixteen times the level
_ROUGH_HASTE = 4  # progress is this much faster until two estimates agree, since the limit may have changed
_SAMPLE = 12  # accepted calls that an estimate needs
_SMALL_CAP = 4  # calls at once. Held as a rate, so small a cap would be only three quarters used.
_FORGET_AFTER = 150.0
_QUIET_RUN = 60  # accepted calls in a row that show the stray refusals to be over
# With no further refusal a pace expires, since the limit may be gone. It lasts for the longest of these.
_LASTS_SECONDS = 20.0
_LASTS_BLACKOUTS = 3
_LASTS_CALLS = 80


class Traffic:
    __slots__ = ("sent", "in_flight")

    def __init__(self) -> None:
        self.sent = self.in_flight = 0


class Departure(NamedTuple):
    number: int
    at: float
    in_flight: int  # other calls, when it left


def _alike(in_flight: int, other: int) -> bool:
    """Calls whose refusal is still on its way count as in flight, so either number may be a little too high."""
    return min(in_flight, other) >= max(0.88 * max(in_flight, other) - 0.6, 1)


class Pace(Limiter):
    """Exists from the first episode of refusals, and holds calls from the second: one episode slows nothing."""

    def __init__(self, traffic: Traffic, first: Departure, in_flight: int, now: float) -> None:
        self.level: float | None = None  # calls a second, or calls at once
        self.caps_concurrency = False
        self._traffic = traffic
        self._cycles: deque[tuple[int, float]] = deque(maxlen=8)  # calls accepted, in seconds
        self._latency = self._refusal_took = 0.0
        self._blackout = self._longest_blackout = 0.0  # from an episode's start until a call is accepted again
        self._peak = 0.0  # the highest estimate since refusals last proved a limit
        self._last_active = self._refused_at = self._next = now
        self._rough = True  # no second estimate has confirmed the level
        self._noisy = False  # the API also refuses calls at random
        self._begin_episode(first, in_flight, now)

    def _begin_episode(self, onset: Departure, in_flight: int, now: float) -> None:
        self._onset = onset
        self._in_flight = in_flight
        self._refused = 1
        self._accepted = 0
        self._in_a_row = 0
        self._idle = 0.0
        self._largest_accepted = 0
        self._episode_began = now
        self._recovered_at = inf
        self._refused_at = now
        self._next = max(self._next, now)

    def allowed(self, now: float) -> float:
        if self.level is None or now >= self._expires_at(self.level):
            return inf
        growth = 2.0 ** (self._progress(now) ** 2)
        return int(self.level * growth) if self.caps_concurrency else self.level * growth * _START

    def is_forgotten(self, now: float) -> bool:
        since = self._refused_at if self.level is None else self._expires_at(self.level)
        return now - since > _FORGET_AFTER

    def wait(self, now: float) -> float:
        if (allowed := self.allowed(now)) == inf:
            return 0
        if not self.caps_concurrency:
            return max(self._next - now, 0)
        # Calls that last far longer than the others, such as streams, hold nobody for good.
        return 0 if self._traffic.in_flight < allowed else max(self._last_active + self._long_gap() - now, 0)

    def take(self, now: float) -> None:
        """A turn that nobody took is saved, so that a burst within the limit goes at once."""
        # Time in which no call wanted to go is left out of the estimate, or it would pass for a low limit.
        self._idle += max(now - max(self._last_active, self._next) - self._long_gap(), 0)
        self._last_active = now
        if not self.caps_concurrency:
            self._next += 1 / self.allowed(now)

    def paused(self, until: float) -> None:
        """The time of a pause counts towards the API's window, unlike time in which the clients were idle."""
        self._last_active = max(self._last_active, until)
        self._next = max(self._next, until)

    def accept(self, call: Departure, now: float) -> None:
        self._latency += (now - call.at - self._latency) / (8 if self._latency else 1)
        if call.at <= self._episode_began:
            return
        if self._recovered_at == inf:
            self._recovered_at = now
            self._blackout = call.at - self._episode_began
            self._longest_blackout = max(self._longest_blackout, self._blackout)
        self._accepted += 1
        self._largest_accepted = max(self._largest_accepted, call.in_flight)
        self._in_a_row += 1
        self._noisy &= self._in_a_row < _QUIET_RUN

    def refuse(self, call: Departure, proven_in_flight: int | None, now: float) -> None:
        """`proven_in_flight` is given if the refusals are too dense to be strays."""
        if self.level is not None and now >= self._expires_at(self.level):
            self.level = None
            self.caps_concurrency = False
        self._in_a_row = 0
        self._refusal_took = now - call.at
        # Successes may take seconds, and so arrive after the next refusals. Calls that were not refused show them.
        slow_successes = call.number - self._onset.number - self._refused >= _SAMPLE
        same_episode = call.at <= self._episode_began or (self._recovered_at == inf and not slow_successes)
        if same_episode or (proven_in_flight is None and (self._noisy or self.level is None)):
            self._refused += call.number > self._onset.number
            if same_episode:
                self._refused_at = now
                self._next = max(self._next, now)
                self._in_flight = min(self._in_flight, call.in_flight)
                # A rate looks like a cap to a client with a fixed number of threads, until it refuses fewer calls.
                if self.caps_concurrency and not _alike(self._in_flight, self._onset.in_flight):
                    self.level = None
                    self.caps_concurrency = False
            return
        measured, capped = self._estimate(call)
        if proven_in_flight is not None or capped != self.caps_concurrency:
            self._peak = measured
            self._noisy = False
        elif measured < 0.75 * self._peak:
            # Slowing down by a quarter would have cured refusals this sparse if a limit caused them.
            measured = self._peak
            self._noisy = True
        self._peak = max(self._peak, measured)
        level = measured
        if self.level is not None and not (capped or self.caps_concurrency) and self._progress(now) >= 0.7:
            # The pace rose a long way before this refusal, so the limit has risen, and the average is too low.
            level = max(level, 0.7 * self.allowed(now))
        self._rough = self.level is None or not 0.85 < level / self.level < 1.15
        self.level = level
        self.caps_concurrency = capped
        self._begin_episode(call, call.in_flight, now)

    def _estimate(self, call: Departure) -> tuple[float, bool]:
        """The level, and whether it is a number of calls at once."""
        accepted = max(call.number - self._onset.number - self._refused, 1)
        self._cycles.appendleft((accepted, max(call.at - self._onset.at - self._idle, 0.001)))
        # Only a small number in flight suggests a cap. A large one grows with the pace anyway.
        small_cap = self._accepted >= _SAMPLE and self._largest_accepted < call.in_flight <= _SMALL_CAP
        # At a cap, no call is refused with fewer in flight than the first one had.
        was_level = _alike(self._in_flight, self._onset.in_flight)
        may_be_cap = (self.level is None and was_level) or (small_cap and not self.caps_concurrency)
        if may_be_cap and _alike(call.in_flight, self._in_flight):
            return min(call.in_flight, self._in_flight), True
        if self.level and self.caps_concurrency and call.in_flight >= max(self.level / 2, 1):
            return call.in_flight, True
        calls = seconds = 0.0
        for cycle_calls, cycle_seconds in self._cycles:
            part = min((_SAMPLE - calls) / cycle_calls, 1)  # older cycles only fill the sample up
            calls += part * cycle_calls
            seconds += part * cycle_seconds
            if calls >= _SAMPLE:
                break
        return calls / seconds, False

    def _expires_at(self, level: float) -> float:
        each_call = 0 if self._accepted >= _LASTS_CALLS else (self._latency if self.caps_concurrency else 1) / level
        return self._refused_at + max(
            _LASTS_SECONDS, _LASTS_BLACKOUTS * self._longest_blackout, _LASTS_CALLS * each_call
        )

    def _progress(self, now: float) -> float:
        haste = _ROUGH_HASTE if self._rough else 1
        seconds = max(_SECONDS_TO_DOUBLE / haste, 10 * self._refusal_took, 4 * self._blackout)
        by_time = max(now - self._recovered_at, 0) / seconds
        spent = (now - self._refused_at) / (self._expires_at(self.level or 1) - self._refused_at)
        fading = _MOST_PROGRESS * spent**3  # it rises before it expires, since a sudden leap would cost many 429s
        return min(max(min(self._accepted * haste / _CALLS_TO_DOUBLE, by_time), fading), _MOST_PROGRESS)

    def _long_gap(self) -> float:
        return max(1.0, 3 * self._latency)
