"""The connection to Redis: one generic compare-and-set, Redis's clock, and whether it is up."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import structlog
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

Result = TypeVar("Result")
# From the stored values and the time: the new values, each with the seconds to keep it, and a result.
Step = Callable[[list[bytes], float], tuple[list[tuple[bytes, float]], Result]]

log = structlog.get_logger()

PREFIX = "outrigger:1:"  # the number is the version of what is stored
_TIMEOUT, _CONNECT_TIMEOUT = 0.5, 2.0
_SWAP = """
local now, stored = redis.call('TIME'), redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  if (stored[i] or '') ~= ARGV[3 * i - 2] then return {now[1], now[2], stored} end
end
for i = 1, #KEYS do
  if ARGV[3 * i - 1] ~= ARGV[3 * i - 2] then redis.call('SET', KEYS[i], ARGV[3 * i - 1], 'PX', ARGV[3 * i]) end
end
return {now[1], now[2]}
"""


class Down(Exception):
    pass


class Link:
    def __init__(self, url: str) -> None:
        # redis-py would retry for many seconds. A call is better off within its instance's share at once.
        self.client: Any = Redis.from_url(
            url, socket_connect_timeout=_CONNECT_TIMEOUT, retry=Retry(NoBackoff(), 0), protocol=2, max_connections=1024
        )
        self.up: bool | None = None
        self.round_trip = _TIMEOUT  # the shortest lately
        self._swap = self.client.register_script(_SWAP)
        self._offset = time.time() - time.monotonic()
        self._seen: dict[str, tuple[bytes, float]] = {}
        self._at_once = asyncio.Semaphore(32)

    def now(self) -> float:
        return time.monotonic() + self._offset

    @asynccontextmanager
    async def use(self, *, probing: bool = False) -> AsyncIterator[None]:
        async with self._at_once:
            if not (self.up or probing):
                raise Down
            try:
                async with asyncio.timeout(_TIMEOUT if self.up else _CONNECT_TIMEOUT):
                    yield
            except (RedisError, OSError, ValueError, TypeError) as error:  # the last two: a value that is not ours
                if self.up is not False:
                    advice = "Calls go on, each instance within its share of every limit."
                    log.warning("redis_down", detail=str(error) or "no answer in time", advice=advice)
                self.up = False
                raise Down from None

    def mark_up(self) -> None:
        if not self.up:
            log.info("redis_up")
        self.up = True

    async def update(self, keys: list[str], step: Step[Result], *, probing: bool = False) -> Result:
        """Starts from the values last seen, so that an update without a rival takes one round trip."""
        stored = [self._seen[key][0] if key in self._seen else b"" for key in keys]
        while True:
            async with self.use(probing=probing):
                new, result = step(stored, self.now())
                arguments = [
                    (old, value, max(int(ttl * 1000), 1)) for old, (value, ttl) in zip(stored, new, strict=True)
                ]
                sent = time.monotonic()
                seconds, micros, *rival = await self._swap(
                    [PREFIX + key for key in keys], [part for group in arguments for part in group]
                )
            self.round_trip = min(self.round_trip * 1.01, time.monotonic() - sent)
            their_time = int(seconds) + int(micros) / 1e6
            self._offset = min(max(self._offset, their_time - time.monotonic()), their_time - sent)
            if not rival:
                self._seen.update({key: (value, sent + ttl) for key, (value, ttl) in zip(keys, new, strict=True)})
                return result
            stored = [value or b"" for value in rival[0]]

    def sweep(self) -> None:
        now = time.monotonic()
        self._seen = {key: entry for key, entry in self._seen.items() if entry[1] > now}
