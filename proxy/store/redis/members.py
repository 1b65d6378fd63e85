"""Which instances are alive. Their number sets each one's share of a limit while Redis is down."""

import secrets

import orjson

from proxy.store.redis.client import RedisClient
from proxy.store.redis.values import NewValue, Values

_KEY = "members"
_MEMBER_FOR = 5.0


class Members:
    def __init__(self, client: RedisClient, values: Values) -> None:
        self.name = secrets.token_hex(6)
        self._client = client
        self._values = values
        self._names = [self.name]

    @property
    def count(self) -> int:
        return len(self._names)

    async def renew(self) -> None:
        """Also the probe of a Redis that is down: it always writes, so a read-only replica does not pass for up."""
        self._names = await self._values.update([_KEY], self._with_us, probing=True)

    async def leave(self) -> None:
        await self._values.update([_KEY], self._without_us)

    def _with_us(self, stored: dict[str, bytes], now: float) -> tuple[dict[str, NewValue], list[str]]:
        # A Redis that is back, or new, has yet to hear from the others, so they get the benefit of the doubt.
        renewed = [self.name] if self._client.up and stored[_KEY] else self._names
        members = _alive(stored[_KEY], now) | dict.fromkeys(renewed, now + _MEMBER_FOR)
        return {_KEY: NewValue(orjson.dumps(members), _MEMBER_FOR)}, list(members)

    def _without_us(self, stored: dict[str, bytes], now: float) -> tuple[dict[str, NewValue], None]:
        members = _alive(stored[_KEY], now)
        members.pop(self.name, None)
        return {_KEY: NewValue(orjson.dumps(members), _MEMBER_FOR)}, None


def _alive(stored: bytes, now: float) -> dict[str, float]:
    try:
        return {name: until for name, until in orjson.loads(stored).items() if until > now}
    except (ValueError, TypeError, AttributeError):  # absent, or not ours
        return {}
