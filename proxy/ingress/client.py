"""A client's socket as the link of its calls: frames each reply for it, and knows whether it can take another."""

import asyncio

from proxy.addresses import join_authority
from proxy.clock import Clock
from proxy.http1.bodies import BodyReader, chunk, coding_field, framing_fields, goes_in_chunks, last_chunk
from proxy.message import Reply, Request, to_wire
from proxy.net.connection import Connection
from proxy.net.relay import relay
from proxy.net.waker import Waker
from proxy.pipeline.timing import Shutdown
from proxy.pipeline.upload import Upload
from proxy.upstream.pool import Pinned

_RESET_WITHIN = 0.2
_ROUND_TRIP = 0.05


class Client(Connection):
    __slots__ = ("waker", "pinned", "keep_alive", "unread", "busy", "_shutdown")

    def __init__(self, clock: Clock, shutdown: Shutdown, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(clock)
        self.waker = Waker(clock, loop)
        self._shutdown = shutdown
        self.on_event = self.waker.wake
        self.pinned: Pinned | None = None
        self.keep_alive = True
        self.busy = False  # with a call or a tunnel; else it has been idle since `idle_since`
        self.idle_since = self.clock.now()
        self.unread = False  # it may still be sending what nobody will read

    def body_of(self, request: Request) -> BodyReader:
        return BodyReader(self, request)

    def base_url(self, request: Request) -> str:
        host = request.headers.get("Host") or join_authority(*self.transport.get_extra_info("sockname")[:2])
        return f"http://{to_wire(host)}"

    def give_interim(self, status: int, reason: str, fields: str) -> None:
        self.write(f"HTTP/1.1 {status} {reason}{fields}\r\n\r\n".encode("latin-1"))

    def is_sent_on_after(self, reply: Reply) -> bool:
        """To another process, while this one gives way."""
        return True

    def begin_reply(self, request: Request, upload: Upload | None, reply: Reply, fields: str) -> None:
        body = b"" if request.method == "HEAD" else reply.body
        # After a 417 a client sends its request again without Expect, and no body for the first (RFC 9110, 10.1.1).
        if upload is not None and not upload.source.done and not (reply.status == 417 and upload.awaits_continue):
            self.unread = True
        if self._shutdown.is_giving_way and self.is_sent_on_after(reply):
            request.keep_alive = False
        self.keep_alive = request.keep_alive and not self.unread and self._shutdown.by is None
        if reply.length < 0:
            fields += coding_field(reply, chunked=(chunked := goes_in_chunks(reply, request)))
            if chunked:
                body = _chunked(reply, body)
            else:
                reply.remove("Trailer")
                self.keep_alive = False
        if reply.status == 101:
            fields += framing_fields(reply, chunked=False)
            self.keep_alive = False
        elif not self.keep_alive:
            fields += "\r\nConnection: close"
        elif not request.http11:
            fields += "\r\nConnection: keep-alive"
        self.write(f"HTTP/1.1 {reply.status} {reply.reason}{reply.block}{fields}\r\n\r\n".encode("latin-1") + body)

    def continue_reply(self, request: Request, reply: Reply, data: bytes | bytearray) -> None:
        self.write(_chunked(reply, data) if goes_in_chunks(reply, request) else data)

    def break_reply(self, request: Request, reply: Reply) -> None:
        self.keep_alive = False
        if not reply.whole and (self.congested or (reply.length < 0 and not goes_in_chunks(reply, request))):
            self.abort()

    async def take_over(self, upstream: Connection, idle: float) -> tuple[int, int]:
        return await relay(self, upstream, self.waker, idle)

    async def was_still_there(self) -> bool:
        """A close that crossed the reply is followed by a reset. A reset alone is from one that left a reply unread."""
        self.flush()
        deadline = self.clock.now() + _ROUND_TRIP
        while not (self.buffer or self.ended) and self.clock.now() < deadline:
            await self.waker.wait(deadline)
        if not self.ended or isinstance(self.error, ConnectionResetError):
            return True
        while not self.was_reset() and self.unacknowledged() and (now := self.clock.now()) < deadline + _ROUND_TRIP:
            await self.waker.wait(now)
        return not self.was_reset()

    async def took_reply(self) -> bool:
        """A client that only half-closed takes the reply. One that is gone answers it with a reset."""
        if self.buffer:  # it has pipelined more requests
            self.flush()
        else:
            self.write_eof()
        deadline = self.clock.now() + _RESET_WITHIN
        while not (reset := self.was_reset()) and (now := self.clock.now()) < deadline:
            await self.waker.wait(min(now + 0.01, deadline))
        if reset:
            self.abort()
        return not reset


def _chunked(reply: Reply, data: bytes | bytearray) -> bytes:
    return chunk(data) + (last_chunk(reply.trailers) if reply.whole else b"")
