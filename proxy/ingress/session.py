"""A client's connection: reads its requests one after the other, and closes it with care."""

import asyncio
from collections.abc import Awaitable

import structlog

from proxy.addresses import Url
from proxy.failure import Failure
from proxy.http1.heads import is_request, parse_request, take_head
from proxy.ingress.arrival import Arrivals, Entrance
from proxy.ingress.client import Client
from proxy.ingress.tunnels import Tunnels
from proxy.message import Reply
from proxy.net.descriptors import DESCRIPTORS
from proxy.net.hello import HANDSHAKE

log = structlog.get_logger()

HEAD_SECONDS = 30.0
_KEEP_ALIVE = 900.0  # longer than clients keep theirs, so that a write does not cross our close
_LINGER_SILENCE = 2.0
_LINGER = 30.0


class Session(Client):
    """What a listener makes of each connection that it accepts. It is in `sessions` until it closes."""

    __slots__ = ("task", "_entrance", "_tunnels", "_sessions", "_reverse", "_arrivals")

    def __init__(self, entrance: Entrance, tunnels: Tunnels, sessions: set["Session"], reverse: Url | None) -> None:
        super().__init__(entrance.clock, entrance.shutdown, entrance.loop)
        self._entrance = entrance
        self._tunnels = tunnels
        self._sessions = sessions
        self._reverse = reverse

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if (source := transport.get_extra_info("peername")) is None:  # already reset
            self.abort()
            return
        self._arrivals = Arrivals(self._entrance, self, source, self._reverse)
        self._sessions.add(self)
        self.task = self._entrance.loop.create_task(self._run(overloaded=DESCRIPTORS.used > DESCRIPTORS.client_limit))

    def is_sent_on_after(self, reply: Reply) -> bool:
        """By `Connection: close`, if it cannot be handed over.

        That waits while more requests are pipelined, and within a login by NTLM or Negotiate.
        """
        return not (self._can_be_handed_over() or self.buffer or reply.status == 401)

    async def _run(self, *, overloaded: bool) -> None:
        waker = self.waker
        now = self.clock.now
        try:
            if overloaded:
                await self._turn_away()
            while self.keep_alive:
                self.busy = False
                self.idle_since = now()
                while self.congested or not self.buffer:
                    if self.lost or (self.ended and not self.buffer) or now() >= self.idle_since + _KEEP_ALIVE:
                        return
                    if self._shutdown.is_giving_way and self._was_handed_over():
                        return
                    await waker.wait(self.idle_since + _KEEP_ALIVE)
                self.busy = True
                await self._next()
        except Exception:
            log.exception("internal_error", client=self._arrivals.peer.address)
        finally:
            self.busy = True
            if not self.lost and (self.unread or self.buffer or self.unsent()):
                await self._linger()
            self._finish()

    def _next(self, raw: bytearray | None = None) -> Awaitable[None]:
        """Not a coroutine itself: every level of them costs each call, at each of its waits."""
        if raw is None and self.buffer[0] == HANDSHAKE and self._may_tunnel():
            return self._tunnels.by_server_name(self._arrivals)
        try:
            if (raw := raw or take_head(self, 0)) is None:
                return self._await_head()
            request = parse_request(raw)
        except Failure as failure:
            return self._arrivals.refuse(failure)
        if request.method == "CONNECT" and self._may_tunnel():
            return self._tunnels.by_connect(self._arrivals, request)
        return self._arrivals.serve(request)

    def _can_be_handed_over(self) -> bool:
        """TLS, a CONNECT and a connection's own login are state that another process would lack."""
        return self._entrance.hand_over is not None and self._arrivals.inside is None and not self.pinned

    def _was_handed_over(self) -> bool:
        """For an idle one. Whatever its client writes from now on waits in the kernel for the successor."""
        if (hand_over := self._entrance.hand_over) is None or not self._can_be_handed_over() or self.unsent():
            return False
        try:
            hand_over(self.transport.get_extra_info("socket").fileno())
        except OSError:  # out of descriptors
            return False
        self.pause()  # epoll would go on reporting a socket that another process has open
        return True

    def _may_tunnel(self) -> bool:
        return self._arrivals.inside is None and self._reverse is None

    async def _turn_away(self) -> None:
        advice = "The proxy has too many connections. Retry after Retry-After, or raise its limit (ulimit -n)."
        await self._arrivals.refuse(Failure("rate_limited", advice, detail="out of descriptors", retry_after=1))
        can_afford_to_linger = DESCRIPTORS.used < (DESCRIPTORS.client_limit + DESCRIPTORS.limit) // 2
        self.unread = can_afford_to_linger

    async def _await_head(self) -> None:
        try:
            if (raw := await self._rest_of_head()) is not None:
                await self._next(raw)
        except Failure as failure:
            await self._arrivals.refuse(failure)

    async def _rest_of_head(self) -> bytearray | None:
        deadline = self.clock.now() + HEAD_SECONDS
        searched = 0
        has_line = None
        while (raw := take_head(self, searched)) is None and self.buffer:
            searched = len(self.buffer)
            if has_line is None and searched < 4096:  # each look starts from the first byte, so there are few
                has_line = is_request(self.buffer)
            if has_line is False:
                raise Failure("bad_request", "The first line is not `METHOD target HTTP/1.1`.")
            if self.ended:
                raise Failure("bad_request", "The connection closed within the head of a request.")
            if self.clock.now() >= deadline:
                raise Failure("client_timeout", timeout=("head", HEAD_SECONDS))
            if self._shutdown.by is not None:
                raise Failure("shutting_down", retry_after=1)
            await self.waker.wait(deadline)
        return raw

    async def _linger(self) -> None:
        """Closing over unread input sends a reset, which can wipe out the answer before the client reads it."""
        began = self.clock.now()
        idle = self._entrance.router.nowhere.policy.timeouts.idle
        last = began
        unsent = -1
        self.write_eof()
        while not self.lost:
            now = self.clock.now()
            left = self.unsent()
            if (self.take() and now < began + _LINGER) or left != unsent:
                last = now
                unsent = left
            if not left and (self.ended or now >= last + _LINGER_SILENCE or self._shutdown.by is not None):
                return
            if now >= last + idle:
                self.abort()
            else:
                await self.waker.wait(now + (0.1 if left else _LINGER_SILENCE))

    def _finish(self) -> None:
        self.close()
        self.waker.close()
        if self.pinned is not None:
            self.pinned.close()
        self._sessions.discard(self)
        del self._arrivals, self.task  # these refer back, and would wait for the garbage collector
