"""Values in Redis, changed by one generic compare-and-set.

Whoever wrote last knows the value, and while busy would win every time. So a writer that loses takes the key's
*turn*, which holds other writers off for the round trip that it needs to try again.
"""

import secrets
from collections.abc import Callable
from hashlib import sha1
from typing import NamedTuple, TypeVar

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, ResponseError

from proxy.store.redis.client import PREFIX, RedisClient, send
from proxy.store.redis.timing import SharedTime


class NewValue(NamedTuple):
    value: bytes  # if it equals the stored one, the key is left alone
    seconds: float  # to keep it


Result = TypeVar("Result")
Step = Callable[[dict[str, bytes], float], tuple[dict[str, NewValue], Result]]  # from the stored values and the time

_MOST_TRIES = 20
_TURN_SLACK = 0.02
# KEYS: the values, then their turns. ARGV: the writer, the length of a turn, then (old, new, lifetime) for each value.
_SWAP = """
local now, n, stored = redis.call('TIME'), #KEYS / 2, redis.call('MGET', unpack(KEYS))
local stale, blocked, writes = false, false, false
for i = 1, n do
  stale = stale or (stored[i] or '') ~= ARGV[3 * i]
  blocked = blocked or (stored[n + i] or ARGV[1]) ~= ARGV[1]
  writes = writes or ARGV[3 * i + 1] ~= ARGV[3 * i]
end
if stale or (writes and blocked) then
  if writes and not blocked then
    for i = 1, n do redis.call('SET', KEYS[n + i], ARGV[1], 'PX', ARGV[2]) end
  end
  return {now[1], now[2], {unpack(stored, 1, n)}}
end
for i = 1, n do
  if ARGV[3 * i + 1] ~= ARGV[3 * i] then redis.call('SET', KEYS[i], ARGV[3 * i + 1], 'PX', ARGV[3 * i + 2]) end
  if stored[n + i] == ARGV[1] then redis.call('DEL', KEYS[n + i]) end
end
return {now[1], now[2]}
"""
_SWAP_HASH = sha1(_SWAP.encode(), usedforsecurity=False).hexdigest()


class Contended(Exception):
    """Redis is up, but other instances got in first every time."""


class Values:
    def __init__(self, client: RedisClient, timing: SharedTime) -> None:
        self._client = client
        self._timing = timing
        self._seen: dict[str, tuple[bytes, float]] = {}  # with when it expires

    async def update(self, keys: list[str], step: Step[Result], *, probing: bool = False) -> Result:
        """Runs `step` once for each try. It starts from the values last seen, so without a rival one trip is enough."""
        writer = secrets.token_hex(6)
        only_read = True
        async with self._client.connection(probing=probing) as connection:
            stored = {key: self._last_seen(key) for key in keys}
            for tries in range(_MOST_TRIES):
                now = self._timing.now()
                writes, result = step(stored, now)
                only_read = only_read and all(writes[key].value == stored[key] for key in keys)
                if (tries and only_read) or (found := await self._swap(connection, writer, stored, writes)) is None:
                    self._seen.update({key: (value, now + seconds) for key, (value, seconds) in writes.items()})
                    return result
                stored = found
        raise Contended

    def sweep(self) -> None:
        now = self._timing.now()
        self._seen = {key: entry for key, entry in self._seen.items() if entry[1] > now}

    def _last_seen(self, key: str) -> bytes:
        value, expires = self._seen.get(key, (b"", 0))
        return value if expires > self._timing.now() else b""

    async def _swap(
        self, connection: AbstractConnection, writer: str, stored: dict[str, bytes], writes: dict[str, NewValue]
    ) -> dict[str, bytes] | None:
        """Returns what Redis holds instead, if it did not take the writes."""
        command: list[str | bytes | float] = ["EVALSHA", _SWAP_HASH, 2 * len(stored)]
        command += [PREFIX + kind + key for kind in ("", "turn:") for key in stored]
        command += writer, _milliseconds(2 * self._timing.longest_trip + _TURN_SLACK)
        for key, old in stored.items():
            command += old, writes[key].value, _milliseconds(writes[key].seconds)
        sent = self._timing.local()
        (reply,) = await send(connection, command)
        if isinstance(reply, NoScriptError):
            sent = self._timing.local()
            _, reply = await send(connection, ("SCRIPT", "LOAD", _SWAP), command)
        if isinstance(reply, ResponseError):
            raise reply
        seconds, micros, *found = reply
        self._timing.observe(sent, int(seconds) + int(micros) / 1e6)
        return {key: value or b"" for key, value in zip(stored, found[0], strict=True)} if found else None


def _milliseconds(seconds: float) -> int:
    return max(int(seconds * 1000), 1)
