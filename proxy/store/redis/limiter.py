"""Rates, concurrency and pauses that hold across all the instances on one Redis.

No method fails because Redis does, and each coroutine may be cancelled at any point.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.limits.rate import Spent
from proxy.store.ledger import Meters, Reservation
from proxy.store.quotas import MOST_KNOWN, QuotaKey
from proxy.store.redis.client import CONNECT_TIMEOUT, Down, RedisClient
from proxy.store.redis.leases import RedisLeases
from proxy.store.redis.members import Members
from proxy.store.redis.pauses import OnPause, RedisPauses
from proxy.store.redis.quotas import RedisQuotas
from proxy.store.redis.rates import RedisRates
from proxy.store.redis.timing import SharedTime
from proxy.store.redis.values import Contended, Values
from proxy.tasks import Tasks

_HEARTBEAT = 0.5


class RedisLimiter:
    def __init__(
        self, url: str, on_pause: OnPause, on_lift_all: Callable[[], None], clock: Clock = SYSTEM_CLOCK
    ) -> None:
        """The callbacks tell what other instances did. `on_pause(key, subject, 0)` is a lift."""
        self._tasks = tasks = Tasks()
        self._timing = timing = SharedTime(clock)
        self._client = client = RedisClient(url, timing, tasks)
        self._values = values = Values(client, timing)
        self._members = members = Members(client, values)
        self._rates = RedisRates(values, members, timing, tasks)
        self._leases = RedisLeases(values, members, tasks)
        self._pauses = RedisPauses(client, timing, tasks, members.name, on_pause, on_lift_all)
        self._refill_due = False
        self._quotas = RedisQuotas(client, values)
        self._listed: dict[QuotaKey, Spent] = {}  # as at the start, or at the last reset
        self._last_reset: bytes | None = None

    @property
    def up(self) -> bool:
        return bool(self._client.up)

    async def start(self) -> None:
        await self._beat()
        for work in (self._keep_beating(), self._keep_syncing(), self._pauses.listen()):
            self._tasks.spawn(work)

    async def close(self) -> None:
        try:
            with suppress(Down, Contended, TimeoutError):
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    await self._pauses.send_all()
                    await self._tasks.cancel()
                    await self._members.leave()
        finally:
            await self._tasks.cancel()
            await self._client.close()

    def sweep(self) -> None:
        self._rates.sweep()
        self._values.sweep()

    async def reserve(self, meters: Meters, horizon: float) -> Reservation:
        """Reserves a call on all the meters, if that can be done for a moment within `horizon` seconds of when the
        answer is expected. A call that is cancelled while its request is under way may stay counted."""
        return await self._rates.reserve(meters, horizon) if meters else Reservation(True, 0)

    async def was_reset(self) -> bool:
        before = self._last_reset
        with suppress(Down):
            if (last_reset := await self._quotas.last_reset()) != before:
                self._last_reset = last_reset
                await self._rates.sync(everything=True)
                self._listed = await self._quotas.counts(MOST_KNOWN)
        return before not in (None, self._last_reset)

    def known_keys(self) -> Iterable[QuotaKey]:
        return self._listed

    def known_count(self, key: QuotaKey) -> Spent:
        spent = self._rates.last_seen(key.shared) or self._listed.get(key._replace(upstream=""), Spent())
        return spent.shifted(self._timing.local() - self._timing.now())

    async def acquire(self, key: str, holder: str, slots: int) -> bool:
        """A holder that is refused keeps its place in the wait queue by asking again within half a second."""
        return await self._leases.acquire(key, holder, slots)

    def release(self, key: str, holder: str) -> None:
        """Gives up a slot or a place in the wait queue. It does no harm if the holder has neither."""
        self._leases.release(key, holder)

    def announce(self, key: str, subject: str | None, seconds: float) -> None:
        """0 seconds lifts the pause. The key and the subject are stored as they are, so they must hold no secret."""
        self._pauses.announce(key, subject, seconds)

    def lift_all(self) -> None:
        self._pauses.lift_all()

    async def _beat(self) -> None:
        with suppress(Down):
            with suppress(Contended):
                await self._members.renew()
            if self._client.up is False:
                self._rates.keep_to_share(2 * _HEARTBEAT + 4 * self._timing.round_trip)
                self._refill_due = True
            self._client.mark_up()
            self._leases.renew()
            self._pauses.flush()

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT)
            await self._beat()

    async def _keep_syncing(self) -> None:
        """Apart from the heartbeat, which a long refill must not hold up."""
        while True:
            await asyncio.sleep(_HEARTBEAT)
            everything = self._refill_due
            self._refill_due = False
            with suppress(Down):
                await self._rates.sync(everything=everything)
