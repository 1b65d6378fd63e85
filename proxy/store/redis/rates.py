"""Rates and quotas across instances.

While Redis is down, each instance goes on from the last state it saw, and counts each of its own calls once for
every instance. That holds it to its share, with no burst at the change in either direction.
"""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from proxy.limits.rate import NEVER_LATE, Meter, Spent, reserve
from proxy.store.ledger import Meters, Reservation, decode, encode
from proxy.store.redis.batches import Batches, Waiting
from proxy.store.redis.client import TIMEOUT, Down
from proxy.store.redis.members import Members
from proxy.store.redis.timing import SharedTime
from proxy.store.redis.values import Contended, NewValue, Values
from proxy.tasks import Tasks

RATE = "rate:"  # before each key
_MOST_KEYS = 200  # in one compare-and-set
_SYNCED_EACH_BEAT = 10
_NO_LEAD = 0.005  # a round trip this short fits in a rate's margin


class _Request(NamedTuple):
    meters: Meters
    horizon: float
    least_lead: float  # how far ahead its moment has to be


class _Answer(NamedTuple):
    granted: bool
    moment: float


class _Known(NamedTuple):
    meter: Meter
    spent: Spent
    stored: bytes | None  # the same in Redis's form, or None if Redis has yet to hear of it


class _Plan(NamedTuple):
    before: dict[str, _Known | None]
    after: dict[str, _Known]
    answers: dict[asyncio.Future[_Answer], _Answer]


class RedisRates:
    def __init__(self, values: Values, members: Members, timing: SharedTime, tasks: Tasks) -> None:
        self._values = values
        self._members = members
        self._timing = timing
        self._batches: Batches[_Answer, _Request] = Batches(tasks, self._serve, refusal=_Answer(False, 0))
        self._known: dict[str, _Known] = {}  # the one longest unseen comes first
        self._shares_until = 0.0

    async def reserve(self, meters: Meters, horizon: float) -> Reservation:
        """Reserves a moment that lies a round trip ahead, since a call that leaves late would crowd the next period.

        If the answer is late all the same, it tries twice more, the last time further ahead than any answer takes.
        """
        meters = {RATE + key: meter for key, meter in meters.items()}
        lead = 0.0
        for next_lead in (0.0, TIMEOUT, None):
            granted, moment = await self._batches.ask(next(reversed(meters)), _Request(meters, horizon, lead))
            wait = moment - self._timing.now()
            meters = {key: meter for key, meter in meters.items() if meter.is_late(-wait)}
            if not granted or not meters or next_lead is None:
                break
            lead = max(self._timing.longest_trip, next_lead)
        return Reservation(granted, max(wait, 0))

    def last_seen(self, key: str) -> Spent | None:
        known = self._known.get(RATE + key)
        return known and known.spent

    def keep_to_share(self, seconds: float) -> None:
        """Just after an outage, others may still spend their shares unseen."""
        self._shares_until = self._timing.now() + seconds

    async def sync(self, *, everything: bool) -> None:
        """Learns what the others have spent, in case Redis fails, and tells it what it has missed or lost."""
        keys = list(islice(self._known, None if everything else _SYNCED_EACH_BEAT))
        for first in range(0, len(keys), _MOST_KEYS):
            some = keys[first : first + _MOST_KEYS]
            if meters := {key: self._known[key].meter for key in some if key in self._known}:
                with suppress(Contended):
                    self._commit(await self._values.update(list(meters), partial(self._step, meters, {})))

    def sweep(self) -> None:
        now = self._timing.now()
        self._known = {key: known for key, known in self._known.items() if known.meter.forgotten_at(known.spent) > now}

    async def _serve(self, _: str, waiting: Waiting[_Answer, _Request]) -> None:
        meters: Meters = {}
        for request in waiting.values():
            if len(meters) >= _MOST_KEYS:
                break
            meters |= request.meters
        try:
            self._commit(await self._values.update(list(meters), partial(self._step, meters, waiting)))
        except Contended:
            again = _Answer(False, self._timing.now() + self._timing.round_trip + NEVER_LATE)
            self._commit(_Plan({}, {}, dict.fromkeys(waiting, again)))
        except Down:
            self._commit(self._plan(meters, waiting, None, self._timing.now()))

    def _step(
        self, meters: Meters, waiting: Waiting[_Answer, _Request], stored: dict[str, bytes], now: float
    ) -> tuple[dict[str, NewValue], _Plan]:
        plan = self._plan(meters, waiting, stored, now)
        writes = {
            key: NewValue(value or b"", meter.forgotten_at(spent) - now + 1)
            for key, (meter, spent, value) in plan.after.items()
        }
        return writes, plan

    def _plan(
        self, meters: Meters, waiting: Waiting[_Answer, _Request], stored: dict[str, bytes] | None, now: float
    ) -> _Plan:
        """Reserves for each waiting request that needs no keys but these. `stored` is None while Redis is down."""
        before = {key: self._known.get(key) for key in meters}
        joined = {key: _join(meter, before[key], stored[key] if stored else b"") for key, meter in meters.items()}
        spent = {key: known.spent for key, known in joined.items()}
        answers = {}
        lead = max(self._timing.round_trip - _NO_LEAD, 0)
        for answer, request in waiting.items():
            if answer.done() or not request.meters.keys() <= meters.keys():
                continue
            rates = list(request.meters.values())
            start = now + max(lead, request.least_lead) if stored else now
            in_shares = not stored or (now < self._shares_until and not any(rate.is_quota for rate in rates))
            weight = self._members.count if in_shares else 1
            after, wait = reserve(rates, [spent[key] for key in request.meters], start, request.horizon, weight)
            spent.update(zip(request.meters, after or (), strict=False))
            answers[answer] = _Answer(after is not None, start + wait)
        for key, known in joined.items():
            if spent[key] is not known.spent or known.stored is None:
                joined[key] = _Known(known.meter, spent[key], encode(spent[key]) if stored else None)
        return _Plan(before, joined, answers)

    def _commit(self, plan: _Plan) -> None:
        for key, known in plan.after.items():
            latest = self._known.pop(key, None)
            if latest is not None and latest is not plan.before[key]:  # another batch had this key as well
                known = _of_two_batches(known, latest)
            self._known[key] = known
        for answer, result in plan.answers.items():
            if not answer.done():
                answer.set_result(result)


def _join(meter: Meter, known: _Known | None, stored: bytes) -> _Known:
    """Joins this instance's count with the stored one, which also refills a Redis that has restarted empty."""
    if known is not None and known.stored == stored:
        return _Known(meter, known.spent, stored)
    if known is not None and not stored:
        return _Known(meter, known.spent, None)
    theirs = decode_or_empty(stored)
    # After a refund or a reset elsewhere, the fuller account would undo it.
    if known is None or (known.stored and theirs.refunds > known.spent.refunds):
        return _Known(meter, theirs, stored)
    spent = meter.fuller(theirs, known.spent)
    return _Known(meter, spent, stored if spent == theirs else None)


def _of_two_batches(one: _Known, other: _Known) -> _Known:
    if one.stored and other.stored:  # Redis has had both, so the later one holds all of the other
        return max(one, other, key=lambda known: (known.spent.refunds, known.spent.at))
    return _Known(one.meter, one.meter.fuller(one.spent, other.spent), None)


def decode_or_empty(stored: bytes) -> Spent:
    try:
        return decode(stored)
    except (ValueError, TypeError):  # not ours
        return Spent()
