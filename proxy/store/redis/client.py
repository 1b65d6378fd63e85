"""The connections to Redis, and whether it is up."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

import structlog
from redis.asyncio.connection import AbstractConnection, ConnectionPool, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from proxy.store.redis.timing import SharedTime
from proxy.tasks import Tasks

Command = Sequence[str | bytes | float]

log = structlog.get_logger()

PREFIX = "outrigger:1:"  # the number is the version of what is stored
TIMEOUT = 0.5
CONNECT_TIMEOUT = 2.0
FAILURES = (RedisError, OSError)
_CONNECTIONS = 32
_TRIPS_TO_CONNECT = 5  # TCP, TLS, AUTH, CLIENT SETINFO, SELECT


class Down(Exception):
    pass


class RedisClient:
    def __init__(self, url: str, timing: SharedTime, tasks: Tasks) -> None:
        self._options: dict[str, Any] = {
            "socket_timeout": None,
            "socket_connect_timeout": CONNECT_TIMEOUT,
            **parse_url(url),
            "retry": Retry(NoBackoff(), 0),  # a call is better off within its instance's share at once
            "protocol": 2,
            "decode_responses": False,
            "max_connections": 2 * _CONNECTIONS,
        }
        self.database = self._options.get("db", 0)
        self.up: bool | None = None
        self.pool = ConnectionPool(**self._options)
        self._timing = timing
        self._tasks = tasks
        self._at_once = asyncio.Semaphore(_CONNECTIONS)

    @asynccontextmanager
    async def connection(self, *, probing: bool = False) -> AsyncIterator[AbstractConnection]:
        """Turns any failure into `Down`. Only a probe is let through while Redis is down, and it does not queue."""
        async with nullcontext() if probing else self._at_once:
            if not (self.up or probing):
                raise Down
            pool = self.pool
            seconds = TIMEOUT if self.up else CONNECT_TIMEOUT
            try:
                async with asyncio.timeout(seconds + _TRIPS_TO_CONNECT * self._timing.round_trip):
                    connection = await pool.get_connection()  # type: ignore[no-untyped-call]
                try:
                    yield connection
                finally:
                    if pool is not self.pool:
                        await connection.disconnect(nowait=True)
                    await pool.release(connection)
            except FAILURES as error:
                if pool is self.pool:  # a dropped pool's failure says nothing about the new one
                    self._mark_down(error)
                raise Down(str(error) or "no answer in time") from None

    def mark_up(self) -> None:
        if not self.up:
            log.info("redis_up")
        self.up = True

    async def close(self) -> None:
        self.up = False
        await _close_idle(self.pool)

    def _mark_down(self, error: Exception) -> None:
        if self.up is not False:
            advice = "Calls go on, each instance within its share of every limit."
            log.warning("redis_down", detail=str(error) or "no answer in time", advice=advice)
        self.up = False
        # After a failover the open connections still lead to the old server, which answers but takes no writes.
        self._tasks.spawn(_close_idle(self.pool))
        self.pool = ConnectionPool(**self._options)


async def send(connection: AbstractConnection, *commands: Command) -> list[Any]:
    """One round trip. A command that Redis refuses has its `ResponseError` in place of a reply."""
    replies: list[Any] = []
    async with asyncio.timeout(TIMEOUT):
        await connection.send_packed_command(connection.pack_commands(commands))
        for _ in commands:
            try:
                replies.append(await connection.read_response())
            except ResponseError as error:
                replies.append(error)
    return replies


async def _close_idle(pool: ConnectionPool) -> None:
    with suppress(*FAILURES):
        await pool.disconnect(inuse_connections=False)
