"""What is known of how long a client waits: the longest that it has, and the times after which it has hung up.

Timeouts agree on a call's age, while an interrupted program leaves all its calls at one time. So departures are
judged together with the others of their moment.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple

from proxy.clock import CallLater
from proxy.policy.send_window import PROOF, USUAL_STEP, Patience
from proxy.recent import Recent

SHORTEST = 0.25  # a client that leaves sooner never meant to wait
_MOMENT = 0.05
_WHOLE_SECOND = 0.08
_FORGET_AFTER = 600.0
_MOST_CLIENTS = 10_000
_MOST_HANG_UPS = 4


class ClientKey(NamedTuple):
    address: str  # or its name
    user_agent: str
    host: str


@dataclass(slots=True)
class _HangUp:
    age: float
    at: float
    is_a_timeout: bool = False  # it came after a whole number of seconds, or twice
    was_outlasted: bool = False  # since then. It stays a mark all the same, as a program may have several timeouts.


@dataclass(slots=True)
class _Client:
    hang_ups: list[_HangUp] = field(default_factory=list)
    outlasted: float = 0  # the longest that it has stayed
    outlasted_at: float = -inf
    leaving: tuple[float, float] | None = None  # the least and greatest age of this moment's departures

    def patience(self, now: float) -> Patience:
        hang_ups = [one for one in self.hang_ups if now < one.at + _FORGET_AFTER]
        outlasted = self.outlasted if now < self.outlasted_at + _FORGET_AFTER else 0
        return Patience(
            timeout=min((one.age for one in hang_ups if one.is_a_timeout and not one.was_outlasted), default=inf),
            hang_ups=sorted(one.age for one in hang_ups),
            outlasted=max(outlasted - PROOF / 2, 0) // USUAL_STEP * USUAL_STEP,
        )


_NOTHING = Patience(inf, [], 0)


def _tolerance(age: float) -> float:
    return 0.15 + 0.02 * age


class ClientTimeouts:
    def __init__(self, call_later: CallLater, on_learned: Callable[[ClientKey, float], None]) -> None:
        self._call_later = call_later
        self._on_learned = on_learned
        self._clients: Recent[ClientKey, _Client] = Recent(_MOST_CLIENTS)
        self._waiting: dict[ClientKey, dict[Callable[[], None], None]] = {}

    def known(self, key: ClientKey, now: float) -> Patience:
        return _NOTHING if (client := self._clients.get(key)) is None else client.patience(now)

    def learned(self, now: float) -> Iterator[tuple[ClientKey, float]]:
        """The latest first."""
        timeouts = ((key, client.patience(now).timeout) for key, client in reversed(self._clients.items()))
        return ((key, timeout) for key, timeout in timeouts if timeout < inf)

    def watch(self, key: ClientKey, wake: Callable[[], None]) -> None:
        """Has a waiting call woken when more is known of its client."""
        self._waiting.setdefault(key, {})[wake] = None

    def unwatch(self, key: ClientKey, wake: Callable[[], None]) -> None:
        del self._waiting[key][wake]
        if not self._waiting[key]:
            del self._waiting[key]

    def stayed(self, key: ClientKey, age: float, now: float) -> None:
        if age < USUAL_STEP and key not in self._clients:
            return
        client = self._client(key)
        before = self.known(key, now)
        for hang_up in client.hang_ups:
            hang_up.was_outlasted |= age > hang_up.age + PROOF / 2 + 0.02 * age
        if age >= client.outlasted or now >= client.outlasted_at + _FORGET_AFTER:
            client.outlasted = age
            client.outlasted_at = now
        self._wake_if_changed(key, before, now)

    def left(self, key: ClientKey, age: float, now: float) -> None:
        client = self._client(key)
        if client.leaving is None:
            self._call_later(_MOMENT, partial(self._judge, key, client, now))
        least, greatest = client.leaving or (age, age)
        client.leaving = min(least, age), max(greatest, age)

    def _judge(self, key: ClientKey, client: _Client, now: float) -> None:
        assert client.leaving is not None
        age, greatest = client.leaving
        client.leaving = None
        tolerance = _tolerance(age)
        before = client.patience(now)
        if greatest - age > tolerance:
            return
        is_whole = age > 0.5 and abs(age - round(age)) <= _WHOLE_SECOND
        latest = _HangUp(round(age) if is_whole else round(age, 2), now, is_whole)
        others = [one for one in client.hang_ups if now < one.at + _FORGET_AFTER]
        if same := next((one for one in others if abs(one.age - age) <= tolerance), None):
            others.remove(same)
            is_again = now - same.at > tolerance
            latest.age = same.age if same.is_a_timeout else latest.age if is_whole else min(latest.age, same.age)
            latest.is_a_timeout |= same.is_a_timeout or is_again
            latest.at = now if latest.is_a_timeout else same.at
        others.sort(key=lambda one: (one.is_a_timeout, one.at))
        client.hang_ups = [*others[1 - _MOST_HANG_UPS :], latest]
        if latest.is_a_timeout and not (same and same.is_a_timeout):
            self._on_learned(key, latest.age)
        self._wake_if_changed(key, before, now)

    def _client(self, key: ClientKey) -> _Client:
        return self._clients.put(key, self._clients.get(key) or _Client())

    def _wake_if_changed(self, key: ClientKey, before: Patience, now: float) -> None:
        if self.known(key, now) != before:
            for wake in self._waiting.get(key, ()):
                wake()
