"""Lists and resets the quotas in Redis."""

import secrets
from collections.abc import Iterable
from functools import partial
from math import inf
from typing import Any

from redis.exceptions import ResponseError

from proxy.limits.rate import Spent
from proxy.store.ledger import encode
from proxy.store.quotas import RESET, QuotaKey
from proxy.store.redis.client import PREFIX, Down, RedisClient, send
from proxy.store.redis.rates import RATE, decode_or_empty
from proxy.store.redis.values import NewValue, Values

_KEYS_IN_A_STEP = 500
_RESET_KEPT_FOR = 40 * 86_400


class RedisQuotas:
    """Each method raises Down if Redis fails, or refuses a command."""

    def __init__(self, client: RedisClient, values: Values) -> None:
        self._client = client
        self._values = values

    async def last_reset(self) -> bytes:
        return await self._run("GET", PREFIX + RESET) or b""

    async def counts(self, most: float = inf) -> dict[QuotaKey, Spent]:
        """With their times on Redis's clock."""
        found: dict[QuotaKey, Spent] = {}
        cursor = b"0"
        while len(found) < most:
            cursor, names = await self._run("SCAN", cursor, "MATCH", f"{PREFIX}{RATE}*", "COUNT", _KEYS_IN_A_STEP)
            parsed = (QuotaKey.from_shared(name.decode(errors="replace").removeprefix(PREFIX + RATE)) for name in names)
            if keys := list(filter(None, parsed)):
                stored = await self._run("MGET", *(PREFIX + RATE + key.shared for key in keys))
                found |= {key: decode_or_empty(value) for key, value in zip(keys, stored, strict=True) if value}
            if cursor == b"0":
                break
        return found

    async def reset(self, keys: Iterable[QuotaKey]) -> None:
        """Stores empty counts. Deleted keys would pass for lost data, and the instances would refill them."""
        for key in keys:
            await self._values.update([RATE + key.shared], partial(_emptied, float(key.period)))
        await self._run("SET", PREFIX + RESET, secrets.token_hex(8), "EX", _RESET_KEPT_FOR)

    async def _run(self, *command: str | bytes | float) -> Any:
        async with self._client.connection() as connection:
            (reply,) = await send(connection, command)
        if isinstance(reply, ResponseError):  # out here, since a missing right is no outage for the limits
            raise Down(str(reply))
        return reply


def _emptied(period: float, stored: dict[str, bytes], now: float) -> tuple[dict[str, NewValue], None]:
    ((name, value),) = stored.items()
    empty = Spent(at=now, refunds=decode_or_empty(value).refunds + 1)
    return {name: NewValue(encode(empty), 2 * period)}, None  # it has to outlast what any instance remembers
