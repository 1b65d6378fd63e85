"""A client's connection: reads its requests one after the other, and works out where each is going."""

import asyncio
import logging
from time import monotonic

import structlog
from multidict import CIMultiDict, istr

from proxy.config.addresses import Url, join_authority, split_authority
from proxy.failure import Failure
from proxy.forward.call import Call
from proxy.forward.router import Site
from proxy.forward.serve import serve
from proxy.forward.services import Services
from proxy.forward.tunnels import Tunnel
from proxy.message import Request
from proxy.wire.connection import Connection
from proxy.wire.descriptors import DESCRIPTORS
from proxy.wire.heads import is_request, parse_request, take_head
from proxy.wire.hello import HANDSHAKE
from proxy.wire.origin import Origin
from proxy.wire.waker import Waker

log = structlog.get_logger()

HEAD_SECONDS = 30.0
_KEEP_ALIVE = 900.0  # longer than clients keep theirs, so that a write does not cross our close
_LINGER_SILENCE, _LINGER = 2.0, 30.0
_HOST = istr("Host")


class Client(Connection):
    """What a listener makes of each connection that it accepts."""

    __slots__ = ("_services", "_reverse")

    def __init__(self, services: Services, reverse: Url | None) -> None:
        super().__init__()
        self._services, self._reverse = services, reverse

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if (address := transport.get_extra_info("peername")) is None:  # already reset
            self.abort()
        else:
            Session(self._services, self, address, self._reverse)


class Session:
    __slots__ = (
        "services",
        "client",
        "waker",
        "peer",
        "source",
        "inside",
        "keep_alive",
        "pinned",
        "idle_since",
        "task",
        "_reverse",
        "_overloaded",
        "_admitted_by",
    )

    def __init__(self, services: Services, client: Connection, source: tuple[str, int], reverse: Url | None) -> None:
        loop = asyncio.get_running_loop()
        self.services, self.client, self.source, self._reverse = services, client, source, reverse
        self.waker = Waker(loop)
        self.peer = services.router.peers.of(source[0])
        self._admitted_by: object = None
        self.inside: tuple[str, str] | None = None  # the scheme and authority of an intercepted connection
        self.keep_alive = True
        self.pinned: dict[str, Connection | None] | None = None  # NTLM authenticates a connection, not a call
        self.idle_since: float | None = monotonic()  # None while there is work under way
        self._overloaded = DESCRIPTORS.used > DESCRIPTORS.client_limit
        client.on_event = self.waker.wake
        services.sessions.add(self)
        self.task = loop.create_task(self._run())

    def own_authority(self) -> str:
        return join_authority(*self.client.transport.get_extra_info("sockname")[:2])

    def pin(self, origin: Origin) -> None:
        self.pinned = {origin.key: None} | (self.pinned or {})

    def take_pinned(self, origin: Origin) -> Connection | None:
        if self.pinned is None or (connection := self.pinned.get(origin.key)) is None:
            return None
        self.pinned[origin.key] = None
        return None if connection.ended else connection

    def put_back(self, origin: Origin, upstream: Connection, now: float) -> None:
        if self.pinned is None or origin.key not in self.pinned:
            self.services.pool.put(origin, upstream, now)
        elif upstream.buffer or upstream.ended:
            upstream.close()
        else:
            self.pinned[origin.key], upstream.on_event = upstream, upstream.close

    async def _run(self) -> None:
        client, waker, unread = self.client, self.waker, False
        try:
            if self._overloaded:
                advice = "The proxy has too many connections. Retry after Retry-After, or raise its limit (ulimit -n)."
                await self._refuse(Failure("rate_limited", advice, detail="out of descriptors", retry_after=1))
                self.keep_alive, unread = False, DESCRIPTORS.used < (DESCRIPTORS.client_limit + DESCRIPTORS.limit) // 2
            while self.keep_alive:
                self.idle_since = monotonic()
                deadline = self.idle_since + _KEEP_ALIVE
                if not (client.buffer or client.ended):
                    await waker.wait(deadline)
                while client.congested or not client.buffer:
                    if client.lost or (client.ended and not client.buffer) or monotonic() >= deadline:
                        return
                    await waker.wait(deadline)
                self.idle_since = None
                if client.buffer[0] == HANDSHAKE and self.inside is None and self._reverse is None:
                    self.keep_alive = await Tunnel(self).by_server_name()
                    continue
                try:
                    if (raw := take_head(client, 0) or await self._rest_of_head()) is None:
                        continue
                    request = parse_request(raw)
                except Failure as failure:
                    await self._refuse(failure)
                    unread = True
                    continue
                if request.method == "CONNECT" and self.inside is None and self._reverse is None:
                    self.keep_alive = await Tunnel(self).by_connect(request)
                else:
                    await serve(call := self._call(request), call.failure)
                    unread = call.upload is not None and not call.upload.reader.done
                    del call  # an idle connection holds nothing of its last call
                del request, raw
        except Exception:
            log.exception("internal_error", client=self.peer.address)
        finally:
            self.idle_since = None
            if not client.lost and (unread or client.buffer or client.unsent()):
                await self._linger()
            self._close()

    async def _rest_of_head(self) -> bytearray | None:
        client, deadline, searched, has_line = self.client, monotonic() + HEAD_SECONDS, 0, None
        while (raw := take_head(client, searched)) is None and client.buffer:
            searched = len(client.buffer)
            if has_line is None and searched < 4096:  # each look starts from the first byte, so there are few
                has_line = is_request(client.buffer)
            if has_line is False:
                raise Failure("bad_request", "The first line is not `METHOD target HTTP/1.1`.")
            if client.ended:
                raise Failure("bad_request", "The connection closed within the head of a request.")
            if monotonic() >= deadline:
                raise Failure("client_timeout", timeout=("head", HEAD_SECONDS))
            if self.services.stop_by is not None:
                raise Failure("shutting_down", retry_after=1)
            await self.waker.wait(deadline)
        return raw

    def _call(self, request: Request) -> Call:
        """A call that is refused comes back with its `failure` set."""
        services, now, path = self.services, monotonic(), request.target.partition("?")[0]
        router, refusal = services.router, None
        try:
            if self._admitted_by is not router.peers:
                self.admit()
            site = self._site(request)
            if not path.startswith("/"):
                path = _complete_target(request, path)
            course = router.course(site, request, path)
            if site.denied or services.stop_by is not None:
                refusal = self.refusal(site)
        except Failure as failure:
            course, refusal, path = router.nowhere, failure, path if path.startswith("/") else ""
            request.keep_alive = False
        call = Call(self, request, course, path, now)
        call.failure = refusal
        if services.recorder.writer.level <= logging.DEBUG:
            services.recorder.started(call)
        return call

    def admit(self) -> None:
        self.peer = self.services.router.peers.of(self.source[0])  # anew, as a reload may have changed the answer
        if not self.peer.allowed:
            raise Failure("forbidden", "This client's address is not in the proxy's server.allow_clients.")
        self._admitted_by = self.services.router.peers

    def refusal(self, site: Site) -> Failure | None:
        if self.services.stop_by is not None:
            return Failure("shutting_down", retry_after=1)
        if site.denied:
            return Failure("forbidden", "The proxy's file does not name this host, and `unlisted` is `deny`.")
        return None

    def _site(self, request: Request) -> Site:
        router, host = self.services.router, request.headers.get(_HOST)
        if request.method == "CONNECT":
            raise Failure("bad_request", "This connection leads to one API. Send CONNECT to the proxy's own port.")
        if self._reverse is not None:
            return router.reverse_site(self._reverse)
        if self.inside is not None:
            site = router.site(*self.inside, self.peer.remote)
        elif request.authority is not None:
            site = router.site(request.scheme or "", request.authority, self.peer.remote)
        else:
            site = router.site("http", host or "", self.peer.remote)
            if self.services.dialer.is_own(self.source[:2], site.url.host):
                raise Failure("loop")
        if host != site.authority and not _names(host, site.url):
            request.set(_HOST, site.url.authority if self.inside or not site.authority.isascii() else site.authority)
        return site

    async def _refuse(self, failure: Failure) -> None:
        """Answers what never became a request."""
        request = Request()
        request.method, request.target, request.block, request.headers = "", "", "", CIMultiDict()
        request.http11, request.length, request.keep_alive = True, 0, False
        await serve(Call(self, request, self.services.router.nowhere, "", monotonic()), failure)

    async def _linger(self) -> None:
        """Closing over unread input sends a reset, which can wipe out the answer before the client reads it."""
        client, began = self.client, monotonic()
        idle, last, unsent = self.services.router.nowhere.policy.timeouts.idle, began, -1
        client.write_eof()
        while not client.lost:
            now, left = monotonic(), client.unsent()
            if (client.take() and now < began + _LINGER) or left != unsent:
                last, unsent = now, left
            if not left and (client.ended or now >= last + _LINGER_SILENCE or self.services.stop_by is not None):
                return
            if now >= last + idle:
                client.abort()
            else:
                await self.waker.wait(now + (0.1 if left else _LINGER_SILENCE))

    def _close(self) -> None:
        self.client.close()
        self.waker.close()
        for connection in (self.pinned or {}).values():
            if connection is not None:
                connection.close()
        self.services.sessions.discard(self)


def _names(host: str | None, url: Url) -> bool:
    """Whether a Host header agrees with the destination, however it is spelled."""
    try:
        name, port = split_authority(host or "")
    except ValueError:
        return False
    return name == url.host and port in (None, url.port)


def _complete_target(request: Request, path: str) -> str:
    if request.authority is not None and not path:
        request.target = f"/{request.target}"
        return "/"
    if request.target != "*":
        raise Failure("bad_request", "The target is neither a URL nor a path.")
    return path
