"""A rate as pure steps over its state, so that memory, SQLite and Redis can each hold that state.

Two rules act together. A leaky bucket spaces the calls. A log of the last period caps them, since a bucket
that lets a tenth go at once would otherwise have to run a tenth slower to keep the cap.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from proxy.config.models import RateLimit

LONGEST_SPACED = 60.0  # a rate with a longer period is a quota
_MARGIN = 0.03  # a period is lengthened by this share, for jitter on the way to the upstream
_LONGEST_MARGIN = 1.0
NEVER_LATE = 0.02  # a call that leaves within this of its reserved moment is on time
_SLOTS = 100  # calls within a hundredth of a period share an entry of the log, under the latest one's time
_ROUNDING = 1e-6
_SPREAD = 3  # the last three tenths of a period's calls are spread over what is left of it
_TIMER_SLACK = 0.005  # a timer that fires this late costs no throughput


class Spent(NamedTuple):
    level: float = 0.0  # calls in the bucket, at the time `at`
    at: float = 0.0
    total: float = 0  # calls in the log, or their cost
    log: tuple[tuple[float, float], ...] = ()
    refunds: int = 0  # how often it was lowered on purpose, which tells that from a Redis that has lost calls

    def shifted(self, seconds: float) -> "Spent":
        """The same on a clock that is this far ahead."""
        return self._replace(at=self.at + seconds, log=tuple((time + seconds, count) for time, count in self.log))


class Charge(NamedTuple):
    """What a call asks of a rate that counts cost."""

    cost: float = 1
    corrects: float | None = None  # set if it mends a reservation made this many seconds ago; it may then be negative


class Meter(NamedTuple):
    calls: int
    period: float
    window: float  # the period with its margin
    at_once: int | None  # None for a quota, which is not spaced
    capped: bool  # False for a token bucket
    charge: Charge | None = None  # None for a rate that counts calls

    def charging(self, charge: Charge) -> "Meter":
        return self if self.charge is None else self._replace(charge=charge)

    @property
    def weight(self) -> float:
        return 1 if self.charge is None else min(self.charge.cost, self.calls)

    @property
    def is_quota(self) -> bool:
        return self.period > LONGEST_SPACED

    def is_late(self, seconds: float) -> bool:
        """Whether a call that leaves this long after its reserved moment needs a new turn, or crowds the next.

        Half of the margin is left for the way to the upstream. A quota or a cost is never charged twice.
        """
        return not (self.is_quota or self.charge) and seconds > max((self.window - self.period) / 2, NEVER_LATE)

    def earliest(self, spent: Spent, now: float, ahead: int = 0, weight: float = 1) -> float:
        """When a call may leave that has `ahead` others before it."""
        moment = now
        if self.at_once is not None:
            interval = self.window / self.calls
            first = 1 if self.charge is None else min(weight, self.at_once)
            drained = spent.at + spent.level * interval
            moment = max(now, spent.at, max(drained, now) + (ahead + first - self.at_once) * interval)
            # The last calls of a period are spread out, or the tenth that went at once would leave as long a gap.
            if self.capped and spent.log and weight <= (left := self.calls - spent.total) < _SPREAD * self.at_once:
                moment = max(moment, spent.at + (spent.log[0][0] + self.window - spent.at) * weight / (left + weight))
        if self.capped:
            periods, ahead = divmod(ahead, self.calls)
            room = now
            excess = spent.total + ahead + min(weight, self.calls) - self.calls
            for time, count in spent.log:
                if excess <= _ROUNDING:
                    break
                room = max(now, time + self.window)
                excess -= count
            moment = max(moment, room + periods * self.window)
        return moment

    def spend(self, spent: Spent, now: float, weight: float = 1) -> Spent:
        per_second = self.calls / self.window
        level = spent.level - max(now - spent.at, 0) * per_second
        level = weight + (level if level >= -_TIMER_SLACK * per_second else 0)
        log = spent.log
        total = spent.total + weight
        expired = 0
        while expired < len(log) and log[expired][0] + self.window <= now:
            total -= log[expired][1]
            expired += 1
        log = log[expired:]
        if log and self._slot(log[-1][0]) >= self._slot(now):
            return Spent(level, now, total, (*log[:-1], (max(now, log[-1][0]), log[-1][1] + weight)), spent.refunds)
        return Spent(level, now, total, (*log, (now, weight)), spent.refunds)

    def correct(self, spent: Spent, now: float, change: float, age: float) -> Spent:
        """More cost counts from now. Less is taken back from the time of the reservation, if that still counts."""
        if change > 0:
            return self.spend(spent, max(now, spent.at), min(change, self.calls))
        log = list(spent.log)
        owed = -change
        for n, (time, count) in enumerate(log):
            if age < self.window and owed > 0 and time >= now - age - self.period / _SLOTS:
                log[n] = (time, max(count - owed, 0))
                owed = max(owed - count, 0)
        total = sum(count for _, count in log)
        return Spent(spent.level + change + owed, spent.at, total, tuple(log), spent.refunds + 1)

    def fuller(self, one: Spent, other: Spent) -> Spent:
        """Joins two accounts of the same calls, trusting whichever counted more."""
        slots: dict[int, tuple[float, float]] = {}
        for time, count in (*one.log, *other.log):
            known_time, known_count = slots.get(self._slot(time), (time, count))
            slots[self._slot(time)] = max(time, known_time), max(count, known_count)
        last = max(one, other, key=lambda spent: spent.at + spent.level * self.window / self.calls)
        log = tuple(sorted(entry for entry in slots.values() if entry[0] + self.window > last.at))
        return Spent(last.level, last.at, sum(count for _, count in log), log, max(one.refunds, other.refunds))

    def added(self, spent: Spent, more: Spent) -> Spent:
        """Joins two accounts of different calls."""
        for time, count in more.log:
            spent = self.spend(spent, max(time, spent.at), count)
        return spent

    def forgotten_at(self, spent: Spent) -> float:
        return spent.at + self.window * max(1, spent.level / self.calls)

    def _slot(self, time: float) -> int:
        return int(time * _SLOTS / self.period)


def refund(spent: Spent) -> Spent:
    """Takes back a call that was never sent."""
    if not spent.log:
        return spent
    time, count = spent.log[-1]
    return Spent(spent.level - 1, spent.at, spent.total - 1, spent.log[:-1] + (((time, count - 1),) * (count > 1)))


def reserve(
    meters: Sequence[Meter], states: Sequence[Spent], now: float, horizon: float, weight: int = 1
) -> tuple[list[Spent] | None, float]:
    """Reserves a call on all the meters at once. Returns their new states and the wait until its moment, or no
    states if that wait is beyond the horizon."""
    pairs = list(zip(meters, states, strict=True))
    if (charge := meters[0].charge) is not None and charge.corrects is not None:
        shared = charge.cost * weight if charge.cost > 0 else charge.cost
        return [meter.correct(spent, now, shared, charge.corrects) for meter, spent in pairs], 0
    moment = max(meter.earliest(spent, now, weight=weight * meter.weight) for meter, spent in pairs)
    if moment - now > horizon:
        return None, moment - now
    return [meter.spend(spent, moment, weight * meter.weight) for meter, spent in pairs], moment - now


@lru_cache(maxsize=4096)
def meters_of(limit: RateLimit) -> tuple[Meter, ...]:
    meters: list[Meter] = []
    for calls, period, unit in sorted(limit.rate, key=lambda rate: (bool(rate.unit), rate.period)):
        burst = None if meters else limit.burst
        spaced = max(calls // 10, 1) if period <= LONGEST_SPACED and not unit else None
        window = period + min(period * _MARGIN, _LONGEST_MARGIN)
        meters.append(Meter(calls, period, window, burst or spaced, not burst, Charge() if unit else None))
    return tuple(meters)
