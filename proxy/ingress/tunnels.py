"""CONNECT and redirected TLS: intercepts HTTP to a named host, and relays everything else."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import structlog

from proxy.addresses import as_ip, join_authority
from proxy.failure import Failure, StartError
from proxy.http1.heads import is_request
from proxy.ingress.arrival import Arrivals
from proxy.message import Request
from proxy.net.connection import Connection
from proxy.net.guard import is_internal
from proxy.net.hello import HANDSHAKE, Hello, NotHello, peek_hello
from proxy.net.relay import relay
from proxy.pipeline.routing import Destination, origin_of
from proxy.recent import Recent
from proxy.upstream.connector import Connect

Seen = TypeVar("Seen")
ContextFor = Callable[[str], Awaitable[ssl.SSLContext]]
Advised = Recent[tuple[str, str, str], float]  # until when an event is not logged again for a client and host

log = structlog.get_logger()

_SILENCE = 1.0  # a client that says nothing for this long may be waiting for the server to speak
_HANDSHAKE_SECONDS = 30.0
_LONGEST_SILENCE = 900.0
_ADVISED_EVERY = 600.0
_MOST_ADVISED = 1000
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_OLD_TLS = ("UNSUPPORTED_PROTOCOL", "NO_SHARED_CIPHER", "VERSION_TOO_LOW", "NO_SUITABLE_SIGNATURE_ALGORITHM")


class Tunnels:
    def __init__(self, connect: Connect, context_for: ContextFor) -> None:
        self._connect = connect
        self._context_for = context_for
        self._advised: Advised = Recent(_MOST_ADVISED)
        self._relaying: set[_Tunnel] = set()

    def reload(self) -> None:
        for tunnel in self._relaying:
            tunnel.close_if_forbidden()

    async def by_connect(self, arrivals: Arrivals, request: Request) -> None:
        router = arrivals.entrance.router
        client = arrivals.client
        route = None
        try:
            arrivals.admit(request)
            authority = request.authority or request.target.rstrip("/")
            destination = router.destination("https", authority, arrivals.peer.remote)
            route = router.route(destination)
            tunnel = self._tunnel(arrivals, destination)
            arrivals.check_open(destination)
            upstream = None if destination.host.intercepted else await tunnel.dial(raw=True)
        except Failure as failure:
            request.length = 0
            await arrivals.refuse(failure, request, route)
            return
        client.write(_ESTABLISHED)
        if as_ip(destination.url.host) and (named := await _named_by_tls(arrivals, destination, upstream)):
            if upstream is not None:
                upstream.close()
            arrivals.address = destination.url.host
            await self._tunnel(arrivals, named).intercept(await _hello(arrivals))
        else:
            await (tunnel.look_inside(decrypted=False) if upstream is None else tunnel.relay(upstream))

    async def by_server_name(self, arrivals: Arrivals) -> None:
        """For a client that was redirected here, and takes the proxy for its API."""
        arrivals.client.keep_alive = False
        hello = await _hello(arrivals)
        try:
            arrivals.admit()
            if hello is None or not hello.server_name:
                raise Failure("bad_request", "A TLS client named no host. Give it the proxy as http://, not https://.")
            destination = arrivals.redirected("https", f"{hello.server_name}:443")
            arrivals.check_open(destination)
        except Failure as failure:
            arrivals.entrance.router.nowhere.series.errors[failure.code] += 1
            if failure.code != "unauthorized" or arrivals.entrance.refusals.allows():
                log.warning("tunnel", client=arrivals.peer.address, error=failure.code, detail=failure.message)
            return
        tunnel = self._tunnel(arrivals, destination)
        await (tunnel.intercept(hello) if destination.host.intercepted else tunnel.pass_through(raw=True))

    def _tunnel(self, arrivals: Arrivals, destination: Destination) -> "_Tunnel":
        return _Tunnel(arrivals, destination, self._connect, self._context_for, self._advised, self._relaying)


class _Tunnel:
    """The session ends with the tunnel, unless HTTP is found inside. Then it goes on, with calls to that host."""

    def __init__(
        self,
        arrivals: Arrivals,
        destination: Destination,
        connect: Connect,
        context_for: ContextFor,
        advised: Advised,
        relaying: set["_Tunnel"],
    ) -> None:
        self._relaying = relaying
        self._upstream: Connection | None = None
        self._refusal: Failure | None = None  # by a file that came into force while it was open
        self._arrivals = arrivals
        self._client = arrivals.client
        self._destination = destination
        self._connect = connect
        self._context_for = context_for
        self._advised = advised
        self._policy = destination.host.rule.policy
        self._series = arrivals.entrance.router.route(destination).series
        self._has_upstream = any(rule.policy.upstream for rule in destination.host.rules)
        self._began = self._client.clock.now()
        self._client.keep_alive = False

    async def look_inside(self, *, decrypted: bool) -> None:
        """Silence decides nothing: a ClientHello or a request gets the policy however late it comes."""
        client = self._client

        def is_ours() -> bool | None:
            return True if not decrypted and client.buffer[:1] == bytes([HANDSHAKE]) else is_request(client.buffer)

        upstream = None
        verdict = await _peek(self._arrivals, is_ours, _SILENCE)
        if verdict is None and not (client.ended or self._has_upstream):
            upstream, verdict = await self._hear_both(is_ours, raw=not decrypted)
        elif verdict is None:
            verdict = await _peek(self._arrivals, is_ours, _LONGEST_SILENCE)
        if verdict is False:
            await self._give_up_on_policy("what it carries is not HTTP/1", raw=not decrypted, upstream=upstream)
            return
        if upstream is not None:
            upstream.close()
        if verdict and client.buffer[0] == HANDSHAKE:
            await self.intercept(await _hello(self._arrivals))
        elif verdict:
            self._go_inside("https" if decrypted else "http")

    async def intercept(self, hello: Hello | None) -> None:
        client = self._client
        if hello is None or not hello.speaks_http1:
            await self._give_up_on_policy("its TLS offers no HTTP/1", raw=True)
            return
        try:
            client.start_tls(await self._context_for(self._destination.url.host))
        except (StartError, OSError) as error:
            self._report(Failure("internal_error", detail=str(error)))
            return
        if not await _peek(self._arrivals, lambda: (client.tls and client.tls.established) or None, _HANDSHAKE_SECONDS):
            self._report_rejection()
            return
        if self._series.ca_rejections:
            self._series.ca_rejections.pop(self._arrivals.peer.address, None)
        if hello.protocols:
            self._go_inside("https")
        else:
            await self.look_inside(decrypted=True)

    async def dial(self, *, raw: bool) -> Connection:
        destination = self._destination
        guarded = _is_guarded(destination)
        url = destination.url._replace(host=destination.address or destination.url.host)
        proxy = destination.config.proxy_for(destination.host.rule, url)
        origin = replace(origin_of(destination.url, self._policy, proxy, guarded=guarded, raw=raw), address=url.host)
        return await self._connect(origin, self._policy.timeouts.connect)

    async def pass_through(self, *, raw: bool) -> None:
        """For a client that already believes it is connected, so a failure can only close the connection."""
        try:
            upstream = await self.dial(raw=raw)
        except Failure as failure:
            self._report(failure)
            self._client.abort()
            return
        await self.relay(upstream)

    async def relay(self, upstream: Connection) -> None:
        self._series.tunnels += 1
        self._series.answered_at = self._client.clock.now()
        self._upstream = upstream
        self._relaying.add(self)
        try:
            self.close_if_forbidden()  # the file may have changed while it connected
            up, down = await relay(self._client, upstream, self._client.waker, self._policy.timeouts.idle)
        finally:
            self._relaying.remove(self)
        self._report(self._refusal, bytes_up=up, bytes_down=down)

    def close_if_forbidden(self) -> None:
        """If the file that is in force now would refuse to open it."""
        arrivals = self._arrivals
        upstream = self._upstream
        before = self._destination
        if upstream is None or upstream.lost or before.config is arrivals.entrance.router.config:
            return
        destination = arrivals.entrance.router.again(before)
        try:
            arrivals.admit()
            arrivals.check_allowed(destination)
            if _is_guarded(destination) and not _is_guarded(before) and _leads_inwards(before, upstream):
                raise Failure("forbidden", detail="`hosts` no longer names this loopback or link-local address")
        except Failure as failure:
            self._refusal = failure.without_frames()
            self._client.abort()
            upstream.abort()

    async def _hear_both(
        self, is_ours: Callable[[], bool | None], *, raw: bool
    ) -> tuple[Connection | None, bool | None]:
        """Connects, sends nothing, and waits for either side to speak. A server that speaks first is not HTTP."""
        upstream = None

        async def connect() -> None:
            nonlocal upstream
            with suppress(Failure):  # a call that follows reports this for itself
                upstream = await self.dial(raw=raw)
                upstream.on_event = self._client.waker.wake
                self._client.waker.wake()

        def look() -> bool | None:
            # An HTTP server that tires of the silence may say so with a 408, which is no greeting.
            greets = upstream is not None and upstream.buffer and not b"HTTP/".startswith(upstream.buffer[:5])
            return False if (verdict := is_ours()) is None and greets else verdict

        connecting = asyncio.create_task(connect())
        verdict = await _peek(self._arrivals, look, _LONGEST_SILENCE)
        connecting.cancel()
        return upstream, verdict

    async def _give_up_on_policy(self, why: str, *, raw: bool, upstream: Connection | None = None) -> None:
        if self._has_upstream:
            self._report(Failure("forbidden", detail=f"{why}, and a tunnel would go around this host's `upstream`"))
            self._client.abort()
            return
        client = self._arrivals.peer.address
        host = self._destination.url.host
        advice = "It gets no policy. To say that this is meant, set `https: tunnel` for this host."
        log.warning("not_intercepted", client=client, host=host, detail=why, advice=advice)
        await (self.pass_through(raw=raw) if upstream is None else self.relay(upstream))

    def _go_inside(self, scheme: str) -> None:
        url = self._destination.url
        self._arrivals.inside = (scheme, join_authority(url.host, url.port))
        self._client.keep_alive = True

    def _report(self, failure: Failure | None, **counts: int) -> None:
        url = self._destination.url
        seconds = self._client.clock.now() - self._began
        fields = {"client": self._arrivals.peer.address, **counts, "duration_ms": round(seconds * 1000, 1)}
        if self._arrivals.named is not None:
            fields["client_name"] = self._arrivals.named.name
        if failure is None:
            log.info("tunnel", **fields, host=url.host, port=url.port)
        else:
            self._series.errors[failure.code] += 1
            detail = failure.detail or failure.message
            log.warning("tunnel", **fields, host=url.host, port=url.port, error=failure.code, detail=detail)

    def _report_rejection(self) -> None:
        reason = getattr(self._client.error, "reason", None) or "the client closed the connection"
        if reason in _OLD_TLS:
            event = "client_tls_failed"
            advice = "The client's TLS is too old. Set `server.legacy_tls: true`."
        else:
            event = "client_rejected_ca"
            self._series.reject_ca(self._arrivals.peer.address, self._client.clock.now())
            advice = (
                "Have the client trust the proxy's CA, which `outrigger ca` prints. If it has a bundle of its own, run "
                "`outrigger ca --add-to FILE` on that. If it pins certificates, set `https: tunnel` for this host."
            )
        self._series.errors[event] += 1
        client = self._arrivals.peer.address
        host = self._destination.url.host
        if (now := self._client.clock.now()) >= self._advised.get((event, client, host), now):
            self._advised.put((event, client, host), now + _ADVISED_EVERY)
            log.warning(event, client=client, host=host, detail=reason, advice=advice)


def _is_guarded(destination: Destination) -> bool:
    return destination.remote and (destination.host.key is None or bool(destination.address))


def _leads_inwards(destination: Destination, upstream: Connection) -> bool:
    """Behind an `upstream_proxy`, the connection's peer is that proxy."""
    if destination.config.proxy_for(destination.host.rule, destination.url) is not None:
        return as_ip(destination.url.host) is not None and is_internal(destination.url.host)
    peer = upstream.transport.get_extra_info("peername")
    return peer is not None and is_internal(peer[0])


async def _named_by_tls(arrivals: Arrivals, address: Destination, upstream: Connection | None) -> Destination | None:
    """The intercepted host whose name a CONNECT to an address carries. Only a verified certificate can vouch for it."""
    client = arrivals.client
    router = arrivals.entrance.router
    policy = address.host.rule.policy
    if not router.config.intercepts or (address.host.key and policy.https == "tunnel") or not policy.tls.verify:
        return None
    if upstream is not None:
        upstream.on_event = client.waker.wake

    def has_spoken() -> bool | None:
        return bool(client.buffer or (upstream and (upstream.buffer or upstream.ended))) or None

    await _peek(arrivals, has_spoken, _SILENCE if upstream is None else _LONGEST_SILENCE)
    hello = await _hello(arrivals) if client.buffer[:1] == bytes([HANDSHAKE]) else None
    if hello is None or not hello.server_name or not hello.speaks_http1:
        return None
    try:
        named = router.destination("https", f"{hello.server_name}:{address.url.port}", address.remote)
    except Failure:
        return None
    verifies = all(rule.policy.tls.verify for rule in named.host.rules)
    # A name that the file does not list must not lead out of the address's own policy.
    is_fit = named.host.intercepted and verifies and (named.host.key or not address.host.key)
    is_fit = is_fit and (arrivals.named is None or arrivals.named.may_call(named.url.host, named.url.port))
    return router.at_address(named, address.url.host) if is_fit and not as_ip(named.url.host) else None


async def _peek(arrivals: Arrivals, look: Callable[[], Seen | None], seconds: float) -> Seen | None:
    client = arrivals.client
    client.busy = False
    client.idle_since = client.clock.now()
    while (seen := look()) is None and not client.ended and client.clock.now() < client.idle_since + seconds:
        await client.waker.wait(client.idle_since + seconds)
    client.busy = True
    return seen


async def _hello(arrivals: Arrivals) -> Hello | None:
    with suppress(NotHello):
        return await _peek(arrivals, lambda: peek_hello(arrivals.client.buffer), _HANDSHAKE_SECONDS)
    return None
