"""Each host's retry budget: scattered faults are all retried, and an outage is not multiplied."""

from proxy.recent import Recent

# Keeps up with one attempt in three failing, and holds a partial outage to a quarter more load.
_REFILL = 0.25
# Seconds in which no retry is asked for: from when the budget fills by itself, and by when it is full.
_QUIET_AFTER = 1.0
_FULL_AFTER = 60.0
_MOST_HOSTS = 10_000


class _Spent:
    __slots__ = ("retries", "asked_at")

    def __init__(self, now: float) -> None:
        self.retries = 0.0  # counted up from 0, so that a reload can change the size
        self.asked_at = now


class Budgets:
    def __init__(self) -> None:
        self.spent: Recent[str, _Spent] = Recent(_MOST_HOSTS)  # a healthy host has no entry

    def has_room(self, host: str, size: int, now: float) -> bool:
        return self._retries(host, size, now) + 1 <= size

    def take(self, host: str, size: int, now: float) -> bool:
        retries = self._retries(host, size, now)
        spent = self.spent.put(host, _Spent(now))
        spent.retries = retries + (granted := retries + 1 <= size)
        return granted

    def succeed(self, host: str, *, retry: bool) -> None:
        """A retry that succeeds is given back."""
        if (spent := self.spent.get(host)) is not None:
            spent.retries -= 1 if retry else _REFILL
            if spent.retries <= 0:
                del self.spent[host]

    def _retries(self, host: str, size: int, now: float) -> float:
        if (spent := self.spent.get(host)) is None:
            return 0
        quiet = max(now - spent.asked_at - _QUIET_AFTER, 0)
        return max(spent.retries - size * quiet / (_FULL_AFTER - _QUIET_AFTER), 0)
