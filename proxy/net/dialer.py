"""Opens upstream connections: DNS, the address checks, TCP and TLS."""

import asyncio
import socket
import ssl
import sys
from contextlib import suppress
from math import inf
from weakref import WeakValueDictionary

import aiohappyeyeballs

from proxy.failure import Failure
from proxy.net import guard
from proxy.net.connection import Connection
from proxy.net.descriptors import DESCRIPTORS
from proxy.net.origin import Origin, Trust
from proxy.net.resolver import AddressInfo, Resolver
from proxy.net.tls import handshake_failure, upstream_context
from proxy.net.waker import Waker
from proxy.recent import Recent

_NEXT_ADDRESS_AFTER = 0.25  # RFC 8305
RESUMES = sys.version_info >= (3, 12, 8)  # before, each look at a session leaks 6 KB (python/cpython#116810)
_MOST_SESSIONS = _MOST_CONTEXTS = 256
_NO_RESUMPTION_FOR = 3600.0


class Upstream(Connection):
    __slots__ = ("__weakref__", "opened_at")

    def __init__(self) -> None:
        super().__init__()
        self.opened_at = 0.0

    @property
    def was_answered(self) -> bool:
        return self.idle_since > self.opened_at or (self.tls is not None and self.tls.established)


class Dialer:
    def __init__(self) -> None:
        self.listeners: list[tuple[str, int]] = []
        self._resolver = Resolver()
        self._open: WeakValueDictionary[tuple[str, int, str], Upstream] = WeakValueDictionary()
        self._contexts: Recent[Trust, ssl.SSLContext] = Recent(_MOST_CONTEXTS)
        self._loading_trust = asyncio.Lock()
        # The whole object, since the ticket of TLS 1.3 comes after the handshake.
        self._sessions: Recent[str, ssl.SSLObject] = Recent(_MOST_SESSIONS)
        self._balked: Recent[str, float] = Recent(_MOST_SESSIONS)

    def is_own(self, peer: tuple[str, int], host: str) -> bool:
        """Whether a client is this proxy's own connection to `host`, which a firewall rule has sent back.

        The kernel may give a client the same port for another destination. So one that has had an answer is no loop.
        """
        found = self._open.get((*peer, host))
        return found is not None and not (found.lost or found.was_answered)

    async def secure(self, connection: Connection, waker: Waker, origin: Origin, trust: Trust) -> None:
        context = self._contexts.get(trust) or await self._load_context(trust)
        latest = self._sessions.get(origin.key)
        now = connection.clock.now()
        may_resume = latest is not None and latest.context is context and now >= self._balked.get(origin.key, -inf)
        resumed = latest.session if latest is not None and may_resume else None
        connection.start_tls(context, origin.host.removesuffix("."), resumed)
        try:
            while not (connection.tls and connection.tls.established):
                if connection.ended:
                    raise handshake_failure(connection.error, legacy=trust.legacy)
                await waker.wait(inf)
        except BaseException:
            if resumed is not None:  # some servers close on a resumption, or hang
                self._balked.put(origin.key, now + _NO_RESUMPTION_FOR)
            raise
        if RESUMES:
            self._sessions.put(origin.key, connection.tls.session)

    async def dial(self, origin: Origin) -> Upstream:
        if DESCRIPTORS.used >= DESCRIPTORS.limit:
            message = "The proxy has run out of file descriptors. Retry later, or raise its limit (ulimit -n)."
            raise Failure("connect_failed", message, detail="out of descriptors", transient=True)
        DESCRIPTORS.used += 1  # while it connects; from then on the connection counts itself
        try:
            addresses = await self._addresses(origin)
            sock = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)
            source = sock.getsockname()[:2]
            _, connection = await asyncio.get_running_loop().create_connection(Upstream, sock=sock)
        except OSError as error:
            code = "dns_failed" if isinstance(error, socket.gaierror) else "connect_failed"
            advice = "The upstream proxy cannot be reached. Check its address." if origin.via else None
            raise Failure(code, advice, detail=str(error), transient=True) from None
        finally:
            DESCRIPTORS.used -= 1
        connection.enable_keepalive()
        self._open[source[0], source[1], origin.host.removesuffix(".")] = connection
        return connection

    async def _load_context(self, trust: Trust) -> ssl.SSLContext:
        """In a thread, since the system's roots take tens of milliseconds. Later connections must not queue here."""
        try:
            async with self._loading_trust:
                return self._contexts.put(trust, await asyncio.to_thread(upstream_context, trust))
        except OSError as error:
            message = "A file in this host's tls settings cannot be read. Run `outrigger check`."
            raise Failure("tls_failed", message, detail=str(error)) from None

    async def _addresses(self, origin: Origin) -> list[AddressInfo]:
        target = origin.address or origin.host
        first_hop = (origin.via.host, origin.via.port) if origin.via else (target, origin.port)
        if origin.private_only and origin.via and not guard.is_private(origin.host):  # that proxy resolves the name
            raise _in_clear()
        addresses = await self._resolver.resolve(*first_hop)
        if origin.private_only and not origin.via:
            addresses = [address for address in addresses if guard.is_private(address[4][0])]
            if not addresses:
                raise _in_clear()
        if origin.guarded and origin.via:  # that proxy resolves the name, but may share this machine
            with suppress(OSError):
                _outward(await self._resolver.resolve(target, origin.port))
        elif origin.guarded:
            addresses = _outward(addresses)
        if any(guard.reaches(own, *address[4][:2]) for own in self.listeners for address in addresses):
            raise Failure("loop")
        return addresses


def _in_clear() -> Failure:
    message = (
        "The file adds a credential to this call, which would travel in clear beyond the private network. "
        "Set `upstream: https://…` for this host, or allow it with `tls.required: false`."
    )
    return Failure("forbidden", message)


def _outward(addresses: list[AddressInfo]) -> list[AddressInfo]:
    if outward := [address for address in addresses if not guard.is_internal(address[4][0])]:
        return outward
    raise Failure("forbidden", "A remote client reaches a loopback or link-local address only if `hosts` names it.")
