"""Makes a call of a request: who sent it, where it is going, and whether it may."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache

from multidict import istr

from proxy.addresses import Url, split_authority
from proxy.clock import Clock
from proxy.config.clients import NamedClient
from proxy.config.models import Client as ClientSettings
from proxy.failure import Failure
from proxy.ingress.client import Client
from proxy.ingress.logins import Logins
from proxy.ingress.peer import Peers
from proxy.message import Reply, Request
from proxy.observe.log_limit import LogLimit
from proxy.pipeline.facts import Facts, facts_of
from proxy.pipeline.routing import Destination, ResolvedRoute, Router
from proxy.pipeline.timing import Shutdown

_HOST = istr("Host")

Serve = Callable[[Facts, Client, Reply | Failure | None, bool], Awaitable[None]]


class Entrance:
    """What every client's connection shares."""

    def __init__(
        self,
        router: Router,
        serve: Serve,
        is_own: Callable[[tuple[str, int], str], bool],
        clock: Clock,
        shutdown: Shutdown,
    ) -> None:
        self.router = router
        self.serve = serve
        self.is_own = is_own
        self.clock = clock
        self.shutdown = shutdown
        self.loop = asyncio.get_running_loop()
        self._own: tuple[str, str] | None = None
        self.refusals = LogLimit(clock.now)
        self.hand_over: Callable[[int], None] | None = None  # gives a successor a copy of a connection's descriptor
        self.reload()

    def let_in(self, name: str, password: str) -> None:
        """For the program under `exec`."""
        self._own = name, password
        self.reload()

    def reload(self) -> None:
        config = self.router.config
        own = None
        if self._own is not None:
            own = config.clients.get(self._own[0]) or NamedClient(self._own[0], ClientSettings()), self._own[1]
        self.peers = Peers(config)
        self.logins = Logins(config.clients, own) if config.clients else None


class Arrivals:
    """The requests of one connection."""

    __slots__ = (
        "entrance",
        "client",
        "source",
        "reverse",
        "inside",
        "address",
        "peer",
        "named",
        "_login",
        "_admitted_by",
    )

    def __init__(self, entrance: Entrance, client: Client, source: tuple[str, int], reverse: Url | None) -> None:
        self.entrance = entrance
        self.client = client
        self.source = source
        self.reverse = reverse
        self.inside: tuple[str, str] | None = None  # the scheme and authority of an intercepted connection
        self.address = ""  # that its CONNECT named, if its TLS then named a host
        self.peer = entrance.peers.of(source[0])
        self.named: NamedClient | None = None
        self._login: tuple[str | None, str] | None = None  # the password and address by which that was found
        self._admitted_by: Peers | None = None

    def serve(self, request: Request) -> Awaitable[None]:
        entrance = self.entrance
        path = request.target.partition("?")[0]
        route = entrance.router.nowhere
        try:
            if self._admitted_by is not entrance.peers or entrance.logins is not None:
                self.admit(request)
            destination = self._destination(request)
            if path[:1] != "/":
                path = _complete_target(request, path)
            route = entrance.router.route(destination, request, path)
            if destination.denied or entrance.shutdown.by is not None or self.named is not None:
                self.check_open(destination)
        except Failure as failure:
            return self.refuse(failure, request, route, path if path[:1] == "/" else "")
        own_answer = _count_hop(request) if request.method in ("OPTIONS", "TRACE") else None
        return entrance.serve(self._facts(request, route, path), self.client, own_answer, True)

    def refuse(
        self, failure: Failure, request: Request | None = None, route: ResolvedRoute | None = None, path: str = ""
    ) -> Awaitable[None]:
        """With no `request`, for what never became one."""
        if request is None:
            request = Request.made("", "")
            self.client.unread = True
        request.keep_alive = False
        facts = self._facts(request, route or self.entrance.router.nowhere, path)
        is_logged = failure.code != "unauthorized" or self.entrance.refusals.allows()
        return self.entrance.serve(facts, self.client, failure.without_frames(), is_logged)

    def admit(self, request: Request | None = None) -> None:
        """Asked again after each reload, which may have changed the answer. A tunnel's calls are its CONNECT's."""
        peers = self.entrance.peers
        logins = self.entrance.logins
        if is_stale := self._admitted_by is not peers:
            self.peer = peers.of(self.source[0])
            self.named = None
            if not self.peer.allowed:
                raise Failure("forbidden", "This client's address is not in the proxy's server.allow_clients.")
        login = self._login
        if login is None or (self.inside is None and request is not None):
            address = self.peer.behind(request) if request and self.peer.trusted else self.peer.address
            login = request.headers.get("Proxy-Authorization") if request else None, address
        if logins is not None and (is_stale or self.named is None or login != self._login):
            self.named = None
            self.named = logins.client_of(*login)
        self._login = login
        self._admitted_by = peers

    def check_open(self, destination: Destination) -> None:
        if self.entrance.shutdown.by is not None:
            raise Failure("shutting_down", retry_after=1)
        self.check_allowed(destination)

    def check_allowed(self, destination: Destination) -> None:
        if destination.denied:
            raise Failure("forbidden", "The proxy's file does not name this host, and `unlisted` is `deny`.")
        if self.named is not None and not self.named.may_call(destination.url.host, destination.url.port):
            raise Failure("forbidden", f"This host is not among the `hosts` of the client {self.named.name}.")

    def redirected(self, scheme: str, authority: str) -> Destination:
        destination = self.entrance.router.destination(scheme, authority, self.peer.remote)
        if self.entrance.is_own(self.source[:2], destination.url.host):
            raise Failure("loop")
        return destination

    def _facts(self, request: Request, route: ResolvedRoute, path: str) -> Facts:
        address = self.peer.address if self.peer.trusted is None else self.peer.behind(request)
        return facts_of(request, path, route, address, None if self.named is None else self.named.name)

    def _destination(self, request: Request) -> Destination:
        router = self.entrance.router
        host = request.headers.get(_HOST)
        if request.method == "CONNECT":
            raise Failure("bad_request", "This connection leads to one API. Send CONNECT to the proxy's own port.")
        if self.reverse is not None:
            return router.behind_reverse(self.reverse)
        if self.inside is not None:
            destination = router.destination(*self.inside, self.peer.remote)
            if self.address:
                destination = router.at_address(destination, self.address)
        elif request.authority is not None:
            destination = router.destination(request.scheme or "", request.authority, self.peer.remote)
        else:
            destination = self.redirected("http", host or "")
        # The policy's credentials go to the destination, so a server there must not be asked for another host.
        if host != destination.authority and not _names((host or "")[:300], destination.url):
            request.set(_HOST, destination.url.authority)
        return destination


@lru_cache(maxsize=256)
def _names(host: str, url: Url) -> bool:
    """Whether a Host header agrees with the destination, however it is spelled."""
    try:
        name, port = split_authority(host)
    except ValueError:
        return False
    return name == url.host and port in (None, url.port)


def _complete_target(request: Request, path: str) -> str:
    if request.authority is not None and not path:
        is_about_the_server = request.method == "OPTIONS" and not request.target  # RFC 9112, section 3.2.4
        request.target = "*" if is_about_the_server else f"/{request.target}"
        return request.target[0]
    if request.target != "*":
        raise Failure("bad_request", "The target is neither a URL nor a path.")
    return path


def _count_hop(request: Request) -> Reply | None:
    """Returns the proxy's own answer if the request may go no further (RFC 9110, section 7.6.2)."""
    hops = request.headers.get("Max-Forwards", "")
    if not (hops.isascii() and hops.isdigit() and len(hops) < 10):
        return None
    if int(hops):
        request.set("Max-Forwards", str(int(hops) - 1))
        return None
    # The echo of a TRACE leaves the fields out, since they may hold credentials.
    echo = f"TRACE {request.target} HTTP/1.1\r\n\r\n".encode("latin-1") if request.method == "TRACE" else b""
    return Reply.made(200, "message/http" if echo else "text/plain", echo)
