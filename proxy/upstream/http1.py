"""Streams over HTTP/1, where each has a connection to itself."""

from collections.abc import Callable

from proxy.failure import BrokenBody, Failure
from proxy.http1.bodies import BodyReader, chunk, framing_fields, last_chunk
from proxy.message import CHUNKED, Data, Reply, Request
from proxy.net.connection import Connection
from proxy.net.origin import Origin
from proxy.net.tls import refusal_of_our_certificate
from proxy.upstream.connector import Connect
from proxy.upstream.pool import Pinned, Pool
from proxy.upstream.replies import closed_early, take_reply


class Http1Stream:
    __slots__ = ("may_be_stale", "_connection", "_origin", "_home", "_request", "_searched", "_body")

    def __init__(self, connection: Connection, origin: Origin, home: Pool | Pinned, was_idle: bool) -> None:
        self.may_be_stale = was_idle
        self._connection = connection
        self._origin = origin
        self._home = home
        self._request: Request | None = None
        self._searched = 0  # the bytes that are known to hold no end of a head
        self._body: BodyReader | None = None

    @property
    def can_send(self) -> bool:
        return not (self._connection.congested or self._connection.transport.is_closing())

    @property
    def has_ended(self) -> bool:
        return self._connection.ended

    def watch(self, wake: Callable[[], None]) -> None:
        self._connection.on_event = wake

    def is_usable(self) -> bool:
        connection = self._connection
        if connection.buffer:  # on a new connection this is an early answer, as from a server that is full
            return not self.may_be_stale
        if connection.ended and not self.may_be_stale:
            unsent = Failure("connect_failed", detail="closed before the request was sent", transient=True)
            raise refusal_of_our_certificate(connection.error) or unsent
        return not connection.ended

    def send_head(self, request: Request, target: str, fields: str, data: Data, trailers: str | None) -> None:
        self._request = request
        is_chunked = request.length == CHUNKED
        if is_chunked or request.upgrade:
            fields += framing_fields(request, chunked=is_chunked)
        if (via := self._origin.via) is not None and not self._origin.tunnelled:
            fields += via.authorization
        head = f"{request.method} {target} HTTP/1.1{request.block}{fields}\r\n\r\n".encode("latin-1")
        self._connection.write(head + (_in_a_chunk(data, trailers) if is_chunked else data))

    def send_body(self, data: Data, trailers: str | None) -> None:
        assert self._request is not None
        self._connection.write(_in_a_chunk(data, trailers) if self._request.length == CHUNKED else data)

    def take_reply(self) -> Reply | None:
        connection = self._connection
        request = self._request
        if len(connection.buffer) > self._searched:
            self.may_be_stale = False
        elif not connection.ended:
            return None
        elif self.may_be_stale and isinstance(self._home, Pool):
            self._home.note_close(self._origin.key, connection)
        assert request is not None
        reply = take_reply(connection, request.method, self._searched)
        self._searched = len(connection.buffer) if reply is None else 0
        if reply is not None and 0 < reply.length <= len(connection.buffer):
            reply.body = connection.take(reply.length)
            reply.whole = True
        return reply

    def read(self, reply: Reply) -> Data:
        if self._body is None:
            self._body = BodyReader(self._connection, reply)
        try:
            data = self._body.read()
        except BrokenBody as error:
            raise closed_early(self._connection, str(error)) from None
        reply.whole = self._body.done
        reply.trailers = self._body.trailers
        return data

    def pause(self) -> None:
        self._connection.pause()

    def check_line(self) -> None:
        if self._connection.unacknowledged():
            raise closed_early(self._connection, "the pooled connection was dropped on the way")

    def hand_over(self) -> Connection:
        return self._connection

    def release(self) -> None:
        connection = self._connection
        idle_since = connection.idle_since if self._request is None else connection.clock.now()
        self._home.put(self._origin, connection, idle_since)

    def abort(self) -> None:
        if self._request is None:
            self._connection.close()
        else:
            self._connection.abort()


class Http1Upstreams:
    def __init__(self, pool: Pool, connect: Connect) -> None:
        self._pool = pool
        self._connect = connect

    def reuse(
        self, origin: Origin, pinned: Pinned | None, used_since: float, is_for_a_write: bool
    ) -> Http1Stream | None:
        if pinned is not None and origin in pinned:
            connection = pinned.take(origin) or self._pool.take(origin, used_since)
            return None if connection is None else Http1Stream(connection, origin, pinned, True)
        take = self._pool.take_for_a_write if is_for_a_write else self._pool.take
        connection = take(origin, used_since)
        return None if connection is None else Http1Stream(connection, origin, self._pool, True)

    async def open(self, origin: Origin, pinned: Pinned | None, timeout: float) -> Http1Stream:
        home = pinned if pinned is not None and origin in pinned else self._pool
        return Http1Stream(await self._connect(origin, timeout), origin, home, was_idle=False)


def _in_a_chunk(data: Data, trailers: str | None) -> bytes:
    return chunk(data) if trailers is None else chunk(data) + last_chunk(trailers)
