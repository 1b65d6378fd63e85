"""Learns a client's timeout from the calls that it leaves unanswered.

Timeouts agree on a call's age, while an interrupted program leaves all its calls at one time. So departures are
judged together with the others of their moment.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from proxy.clock import CallLater
from proxy.policy.send_window import PROOF, USUAL_TIMEOUTS
from proxy.recent import Recent

SHORTEST = 0.25  # a client that leaves sooner never meant to wait
_MOMENT = 0.05
_WHOLE_SECOND = 0.08
_FORGET_AFTER = 600.0
_FIRM_FOR = 60.0
_MOST_CLIENTS = 10_000


class ClientKey(NamedTuple):
    address: str  # or its name
    user_agent: str
    host: str


class Known(NamedTuple):
    timeout: float  # or infinity
    likely: Sequence[float]  # what it may well be, if that is not known: one that was forgotten or seen once counts
    ruled_out: float  # the greatest such value that the client has outlasted


_NOTHING = Known(inf, USUAL_TIMEOUTS, 0)


class _Client:
    __slots__ = ("timeout", "timed_out_at", "outlasted", "outlasted_at", "suspected", "ages", "lifted", "firm_until")

    def __init__(self) -> None:
        self.timeout, self.timed_out_at = inf, -inf
        self.outlasted, self.outlasted_at = 0.0, -inf  # the longest that it has stayed
        self.suspected = inf, -inf  # the age at its last departure, and when that was
        self.lifted = inf  # the timeout that a longer stay last lifted
        self.firm_until = -inf  # a timeout that came back after that is one of several, and is not lifted for a while
        self.ages: tuple[float, float] | None = None  # the least and greatest of this moment's departures

    def has_timeout(self, now: float) -> bool:
        return self.timeout < inf and now < self.timed_out_at + _FORGET_AFTER


def _tolerance(age: float) -> float:
    return 0.15 + 0.02 * age


class ClientTimeouts:
    def __init__(self, call_later: CallLater, on_learned: Callable[[ClientKey, float], None]) -> None:
        self._call_later, self._on_learned = call_later, on_learned
        self._clients: Recent[ClientKey, _Client] = Recent(_MOST_CLIENTS)
        self._waiting: dict[ClientKey, dict[Callable[[], None], None]] = {}

    def known(self, key: ClientKey, now: float) -> Known:
        if (client := self._clients.get(key)) is None:
            return _NOTHING
        timeout = client.timeout if client.has_timeout(now) else inf
        outlasted = client.outlasted if now < client.outlasted_at + _FORGET_AFTER else 0
        likely = sorted({*USUAL_TIMEOUTS, client.timeout, client.suspected[0]} - {inf})
        passed = bisect_right(likely, outlasted - PROOF / 2)
        return Known(timeout, likely[passed:], likely[passed - 1] if passed else 0)

    def learned(self, now: float) -> Iterator[tuple[ClientKey, float]]:
        """The latest first."""
        return ((key, one.timeout) for key, one in reversed(self._clients.items()) if one.has_timeout(now))

    def watch(self, key: ClientKey, wake: Callable[[], None]) -> None:
        """Has a waiting call woken when more is known of its client."""
        self._waiting.setdefault(key, {})[wake] = None

    def unwatch(self, key: ClientKey, wake: Callable[[], None]) -> None:
        del self._waiting[key][wake]
        if not self._waiting[key]:
            del self._waiting[key]

    def stayed(self, key: ClientKey, age: float, now: float) -> None:
        if age < USUAL_TIMEOUTS[0] and key not in self._clients:
            return
        client, before = self._client(key), self.known(key, now)
        if age > client.timeout + _tolerance(client.timeout) and now > client.firm_until:
            client.lifted, client.timeout = client.timeout, inf
        if age > client.suspected[0] + _tolerance(client.suspected[0]):
            client.suspected = inf, -inf
        if age >= client.outlasted or now >= client.outlasted_at + _FORGET_AFTER:
            client.outlasted, client.outlasted_at = age, now
        if self.known(key, now) != before:
            self._wake(key)

    def left(self, key: ClientKey, age: float, now: float) -> None:
        client = self._client(key)
        if client.ages is None:
            self._call_later(_MOMENT, partial(self._judge, key, client, now))
        least, greatest = client.ages or (age, age)
        client.ages = min(least, age), max(greatest, age)

    def _judge(self, key: ClientKey, client: _Client, now: float) -> None:
        assert client.ages is not None
        (age, greatest), client.ages = client.ages, None
        tolerance = _tolerance(age)
        if greatest - age > tolerance or age < SHORTEST:
            return
        known, (suspected, suspected_at) = self.known(key, now).timeout, client.suspected
        is_whole = age > 0.5 and abs(age - round(age)) <= _WHOLE_SECOND
        if abs(age - known) <= tolerance:
            client.timed_out_at = now
        elif is_whole or (abs(age - suspected) <= tolerance and tolerance < now - suspected_at < _FORGET_AFTER):
            client.timeout, client.timed_out_at = round(age) if is_whole else round(min(age, suspected), 2), now
            client.outlasted = min(client.outlasted, client.timeout)
            if abs(age - client.lifted) <= tolerance:
                client.firm_until = now + _FIRM_FOR
            self._on_learned(key, client.timeout)
            self._wake(key)
        elif abs(age - suspected) > tolerance or now > suspected_at + _FORGET_AFTER:
            client.suspected = age, now

    def _client(self, key: ClientKey) -> _Client:
        return self._clients.put(key, self._clients.get(key) or _Client())

    def _wake(self, key: ClientKey) -> None:
        for wake in self._waiting.get(key, ()):
            wake()
