"""Pauses across instances: published for those that listen, and stored for those that join or come back later.

A lift, which ends a pause early, is published as a pause whose end is minus the time of the lift.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import orjson
import structlog
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError, ReadOnlyError, ResponseError

from proxy.store.redis.client import CONNECT_TIMEOUT, FAILURES, PREFIX, Command, Down, RedisClient, send
from proxy.store.redis.timing import SharedTime
from proxy.tasks import Tasks

OnPause = Callable[[str, str | None, float], None]
_Target = tuple[str | None, str | None]  # a key and a subject
_Value = TypeVar("_Value")

log = structlog.get_logger()

MOST_PAUSES = 2000  # in Redis, and waiting to be sent; the same for lifts
_PAUSES = f"{PREFIX}pauses"
_LIFTS = f"{PREFIX}lifts"
_EVERY_PAUSE: _Target = (None, None)
_LONGEST = 86_400
_SENT_AT_ONCE = 200
_POLL = 0.1
_LONGEST_RETRY = 30.0


class RedisPauses:
    def __init__(
        self,
        client: RedisClient,
        timing: SharedTime,
        tasks: Tasks,
        name: str,
        on_pause: OnPause,
        on_lift_all: Callable[[], None],
    ) -> None:
        self._client = client
        self._timing = timing
        self._tasks = tasks
        self._name = name
        self._on_pause = on_pause
        self._on_lift_all = on_lift_all
        self._channel = f"{_PAUSES}:{client.database}"  # channels span databases
        self._unsent_pauses: dict[_Target, float] = {}  # with their ends
        self._unsent_lifts: dict[_Target, None] = {}
        self._sender: asyncio.Task[None] | None = None
        self._in_order = asyncio.Lock()
        self._last_lift: float | None = None
        self._warned = False

    def announce(self, key: str, subject: str | None, seconds: float) -> None:
        target = key, subject
        if seconds <= 0:
            self._unsent_pauses.pop(target, None)
            self._unsent_lifts[target] = None
            _trim(self._unsent_lifts)
        elif self._client.up:  # sent after an outage, it might undo a lift that was made meanwhile
            until = self._timing.now() + min(seconds, _LONGEST)
            self._unsent_pauses[target] = max(until, self._unsent_pauses.get(target, 0))
            _trim(self._unsent_pauses)
        self.flush()

    def lift_all(self) -> None:
        self._unsent_pauses.clear()
        self._unsent_lifts = {_EVERY_PAUSE: None}
        self.flush()

    def flush(self) -> None:
        idle = self._sender is None or self._sender.done()
        if idle and self._client.up and (self._unsent_pauses or self._unsent_lifts):
            self._sender = self._tasks.spawn(self.send_all())

    async def send_all(self) -> None:
        async with self._in_order:
            while self._unsent_pauses or self._unsent_lifts:
                lifts = _take(self._unsent_lifts)
                pauses = {} if self._unsent_lifts else _take(self._unsent_pauses)  # a pause outlasts an earlier lift
                try:
                    await self._run(self._commands(lifts, pauses))
                except Down:
                    self._unsent_pauses.clear()
                    self._unsent_lifts = lifts | self._unsent_lifts
                    _trim(self._unsent_lifts)
                    return

    async def listen(self) -> None:
        delay = _POLL
        while True:
            while not self._client.up:
                await asyncio.sleep(delay := _POLL)
            pool = self._client.pool
            connection = pool.make_connection()  # type: ignore[no-untyped-call]
            try:
                subscribed = await self._subscribe(connection)
                await self._catch_up()
                delay = _POLL if subscribed else _LONGEST_RETRY
                while subscribed and pool is self._client.pool:
                    if message := await connection.read_response(timeout=5 * _POLL):
                        self._hear(message[-1])
            except (Down, *FAILURES):  # the heartbeat reports an outage; this only has to come back after one
                delay = min(2 * delay, _LONGEST_RETRY)
            finally:
                await connection.disconnect(nowait=True)
            retry_at = self._timing.local() + delay
            await asyncio.sleep(_POLL)
            while pool is self._client.pool and self._timing.local() < retry_at:
                await asyncio.sleep(_POLL)

    def _commands(self, lifts: dict[_Target, None], pauses: dict[_Target, float]) -> list[Command]:
        """Each is stored before it is published, so an instance that subscribes and then reads misses none."""
        now = self._timing.now()
        commands: list[Command] = []
        for target in lifts:
            commands += [
                ("DEL", _PAUSES) if target == _EVERY_PAUSE else ("ZREM", _PAUSES, orjson.dumps(target)),
                ("ZADD", _LIFTS, now, orjson.dumps([self._name, *target])),
                ("PUBLISH", self._channel, orjson.dumps([self._name, *target, -now])),
            ]
        if lifts:
            commands += [("ZREMRANGEBYRANK", _LIFTS, 0, -MOST_PAUSES - 1), ("EXPIRE", _LIFTS, _LONGEST)]
        for target, until in pauses.items():
            commands += [
                ("ZADD", _PAUSES, "GT", until, orjson.dumps(target)),
                ("PUBLISH", self._channel, orjson.dumps([self._name, *target, until])),
            ]
        return [*commands, ("ZREMRANGEBYSCORE", _PAUSES, 0, now), ("ZREMRANGEBYRANK", _PAUSES, 0, -MOST_PAUSES - 1)]

    async def _run(self, commands: list[Command]) -> list[Any]:
        async with self._client.connection() as connection:
            return [None if self._is_refusal(reply) else reply for reply in await send(connection, *commands)]

    async def _subscribe(self, connection: AbstractConnection) -> bool:
        async with asyncio.timeout(2 * CONNECT_TIMEOUT):
            await connection.connect()  # type: ignore[no-untyped-call]
        (reply,) = await send(connection, ("SUBSCRIBE", self._channel))
        return not self._is_refusal(reply)

    def _is_refusal(self, reply: object) -> bool:
        """A missing right is no outage: rates and leases still work."""
        if isinstance(reply, ReadOnlyError | OutOfMemoryError):
            raise reply
        if isinstance(reply, ResponseError) and not self._warned:
            self._warned = True
            advice = "Pauses reach other instances late, or never. Give the Redis user `&outrigger:*` and +@pubsub."
            log.warning("redis_pauses_refused", detail=str(reply), advice=advice)
        return isinstance(reply, ResponseError)

    async def _catch_up(self) -> None:
        async with self._in_order:  # so each lift of our own is either in Redis or still unsent
            now = self._timing.now()
            self._last_lift = self._last_lift or now
            lifts, pauses = await self._run(
                [
                    ("ZRANGEBYSCORE", _LIFTS, f"({self._last_lift!r}", "+inf", "WITHSCORES"),
                    ("ZRANGEBYSCORE", _PAUSES, now, "+inf", "WITHSCORES"),
                ]
            )
            for (sender, key, subject), at in _entries(lifts, 3):
                self._apply(sender, key, subject, -at)
            for (key, subject), until in _entries(pauses, 2):
                self._apply("", key, subject, until)

    def _hear(self, message: bytes) -> None:
        with suppress(ValueError, TypeError):  # not ours
            sender, key, subject, until = orjson.loads(message)
            self._apply(sender, key, subject, float(until))

    def _apply(self, sender: str, key: str | None, subject: str | None, until: float) -> None:
        if until < 0:
            self._last_lift = max(self._last_lift or 0, -until)
        if sender == self._name:
            return
        seconds = until - self._timing.now()
        lifted = _EVERY_PAUSE in self._unsent_lifts or (key, subject) in self._unsent_lifts
        try:
            if key is None:
                self._on_lift_all()
            elif until < 0 or (seconds > 0 and not lifted):
                self._on_pause(key, subject, max(seconds, 0))
        except Exception:  # one bad message must not end the listening for good
            log.exception("internal_error")


def _entries(reply: list[bytes] | None, length: int) -> list[tuple[list[Any], float]]:
    entries = []
    parts = iter(reply or ())
    for member, score in zip(parts, parts, strict=True):
        with suppress(ValueError):  # not ours
            fields = orjson.loads(member)
            if isinstance(fields, list) and [isinstance(field, str | None) for field in fields] == [True] * length:
                entries.append((fields, float(score)))
    return entries


def _take(unsent: dict[_Target, _Value]) -> dict[_Target, _Value]:
    return {target: unsent.pop(target) for target in list(islice(unsent, _SENT_AT_ONCE))}


def _trim(unsent: dict[_Target, _Value]) -> None:
    """Drops the oldest beyond the bound. Those for a whole credential go last."""
    while len(unsent) > MOST_PAUSES:
        narrow = next((target for target in unsent if target[1] is not None), None)
        del unsent[narrow or next(target for target in unsent if target != _EVERY_PAUSE)]
