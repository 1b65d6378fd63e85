"""Works out once for each destination what all its calls share: policy, origin, labels and keys."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, TypeVarTuple, cast

from proxy.addresses import DEFAULT_PORTS, Url, join_authority, split_authority
from proxy.config.checks import added_credentials, without_credentials
from proxy.config.models import Policy
from proxy.config.rules import Config, Host, Rule
from proxy.config.secret_files import file_version
from proxy.config.selection import Selection, api_of, select
from proxy.config.selectors import Content
from proxy.failure import Failure
from proxy.limits.keys import LimitKeys, limit_keys
from proxy.message import Request, basic_login
from proxy.net.origin import Origin, Trust, Via
from proxy.observe.metrics import METHODS, OTHER, Metrics, Series
from proxy.pipeline.own_login import OwnLogin
from proxy.policy.cost import RecentCosts
from proxy.policy.latency import EndpointSamples, Latency
from proxy.recent import Recent

Made = TypeVar("Made")
More = TypeVarTuple("More")

_MOST_DESTINATIONS = _MOST_ENDPOINTS = 4096
_MOST_CREDENTIALS = 16
_ECHOED = frozenset({"TRACE", "TRACK"})  # the reply is the request itself; TRACK is IIS's


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class ResolvedRoute:
    """What holds for the calls that share a destination and a rule."""

    destination: "Destination"
    rule: Rule
    policy: Policy
    series: Series
    origin: Origin
    upstream: Url | None  # set if calls go elsewhere than they were addressed
    real_origin: str  # the scheme and authority that they really go to
    prefix: str  # what comes before the client's target in the request line
    read_latency: Latency
    write_latency: Latency
    reads_body: bool
    costs: RecentCosts = field(default_factory=RecentCosts)
    known_keys: dict[object, LimitKeys] = field(default_factory=dict, repr=False)  # by credential and client
    derived: dict[object, Any] = field(default_factory=dict, repr=False)  # see `cached_in_route`

    @property
    def real_base(self) -> str:
        return self.real_origin + (self.upstream.path if self.upstream else "")

    def limit_keys(self, content: Content, credential: str, client: str | None) -> LimitKeys:
        rule = self.rule
        named = self.destination.config.clients.get(client or "")
        of_client = named.limit_at(self.destination.url.host, self.destination.url.port) if named else None
        keys = limit_keys(self.destination.name, rule, content, credential, named, of_client)
        limits = rule.host_limit, rule.route_limit, rule.api_limit
        if not (any(limit and limit.per for limit in limits) or len(credential) > 4096):
            if len(self.known_keys) >= _MOST_CREDENTIALS:
                self.known_keys.clear()
            self.known_keys[credential if client is None else (credential, client)] = keys
        return keys


def cached_in_route(make: Callable[[ResolvedRoute, *More], Made]) -> Callable[[ResolvedRoute, *More], Made]:
    """A cache of the function's own would keep the route alive after a reload, and with it the whole old file."""

    def cached(route: ResolvedRoute, /, *more: *More) -> Made:
        if (key := (make, more)) not in route.derived:
            route.derived[key] = make(route, *more)
        return cast(Made, route.derived[key])

    return cached


@cached_in_route
def _guarded_as(route: ResolvedRoute, rule: Rule) -> ResolvedRoute:
    """With no reference, which only that rule's own calls are known to have."""
    idempotency = replace(route.policy.idempotency, dedupe=rule.policy.idempotency.dedupe)
    policy = replace(route.policy, once=rule.policy.once, idempotency=idempotency, reference=(), lookup=None)
    return replace(route, policy=policy, derived={})


@cached_in_route
def _for_an_echo(route: ResolvedRoute) -> ResolvedRoute:
    """Without the file's credentials, which the client would read in the reply."""
    origin = route.origin
    if origin.tls is not None:
        origin = replace(origin, tls=origin.tls._replace(cert=None, key=None))
    if origin.via is not None and not origin.tunnelled:  # `Max-Forwards` can make that proxy the one that echoes
        origin = replace(origin, via=origin.via._replace(authorization=""))
    return replace(route, policy=without_credentials(route.policy), origin=origin, derived={})


@cached_in_route
def _own_login(route: ResolvedRoute) -> OwnLogin | None:
    assert route.policy.login is not None
    return OwnLogin.of(route.policy.login, route.destination.url)


@cached_in_route
def _without_login(route: ResolvedRoute) -> ResolvedRoute:
    return replace(route, policy=replace(route.policy, login=None), derived={})


@dataclass(slots=True)
class Destination:
    url: Url  # where the client asked to go
    base_url: str
    authority: str  # as the client wrote it
    remote: bool
    reverse: bool
    config: Config
    host: Host
    name: str  # the real one, with its port if the file names one
    denied: bool = False
    selects: bool = False  # its calls may differ in their rule
    reads_bodies: bool = False  # and that may depend on their bodies
    address: str = ""  # of a CONNECT whose TLS named this host
    was_warned: bool = False  # of a signature that its `upstream` breaks
    routes: dict[Rule | Selection, ResolvedRoute] = field(default_factory=dict)


def origin_of(
    url: Url, policy: Policy, proxy: Url | None, *, guarded: bool = False, raw: bool = False, rooted: bool = False
) -> Origin:
    """A `raw` one carries the client's own bytes. A `rooted` name had a final dot, which spares DNS its search."""
    tls = policy.tls
    trust = None
    via = None
    if url.scheme == "https" and not raw:
        trust = Trust(
            tls.ca, tls.cert, tls.key, tls.verify, tls.legacy, tuple(map(file_version, (tls.ca, tls.cert, tls.key)))
        )
    if proxy:
        login = f"\r\nProxy-Authorization: {basic_login(proxy.user, proxy.password)}" if proxy.user else ""
        via = Via(proxy.host, proxy.port, login)
    host = f"{url.host}." if rooted and "." in url.host and not url.host[-1].isdigit() else url.host
    return Origin(host, url.port, trust, via, tunnelled=bool(via and (raw or trust)), guarded=guarded)


def for_credentials(origin: Origin, policy: Policy) -> Origin:
    """The origin for calls that carry a secret from the file."""
    return replace(origin, private_only=origin.tls is None and policy.tls.required)


class Router:
    def __init__(self, config: Config, metrics: Metrics) -> None:
        self._metrics = metrics
        self.load(config)

    def load(self, config: Config) -> None:
        self.config = config
        self._latencies: EndpointSamples = Recent(_MOST_ENDPOINTS)
        self._destinations: dict[tuple[str, str, bool], Destination] = {}
        nowhere = Destination(Url("http", "", 0), "", "", False, False, config, config.unlisted, "")
        self.nowhere = self._resolve(nowhere, config.unlisted.rule, OTHER)  # for requests refused before routing

    def destination(self, scheme: str, authority: str, remote: bool) -> Destination:
        if (found := self._destinations.get((scheme, authority, remote))) is None:
            try:
                name, port = split_authority(authority.rpartition("@")[2])
                url = Url(scheme.lower(), name, DEFAULT_PORTS[scheme.lower()] if port is None else port)
            except (ValueError, KeyError):
                raise Failure("bad_request", "The request names no valid http or https host.") from None
            if len(self._destinations) >= _MOST_DESTINATIONS:
                self._destinations = {}
            found = self._destination(url, authority.rpartition("@")[2], remote, reverse=False)
            if len(authority) < 300:
                self._destinations[scheme, authority, remote] = found
        return found

    def at_address(self, named: Destination, address: str) -> Destination:
        """The host, as the client has resolved it. That address has to show a certificate for the name."""
        if (key := (address, named.authority, named.remote)) not in self._destinations:
            if len(self._destinations) >= _MOST_DESTINATIONS:
                self._destinations = {}
            self._destinations[key] = replace(named, address=address, routes={})
        return self._destinations[key]

    def behind_reverse(self, upstream: Url) -> Destination:
        if (key := ("reverse", str(upstream), False)) not in self._destinations:
            self._destinations[key] = self._destination(upstream, upstream.authority, False, reverse=True)
        return self._destinations[key]

    def again(self, old: Destination) -> Destination:
        """The same destination, by the file that is in force now."""
        if old.reverse:
            return self.behind_reverse(old.url)
        found = self.destination(old.url.scheme, old.authority, old.remote)
        return self.at_address(found, old.address) if old.address else found

    def route(
        self, destination: Destination, request: Request | None = None, path: str = "", content: Content | None = None
    ) -> ResolvedRoute:
        if destination.selects and request is not None:
            route = self._selected(destination, request, path, content)
        else:
            route = destination.routes.get(destination.host.rule) or self._route_of(destination, destination.host.rule)
        if request is None or request.method in METHODS:
            return route
        return _for_an_echo(route) if request.method.upper() in _ECHOED else route

    def _selected(
        self, destination: Destination, request: Request, path: str, content: Content | None
    ) -> ResolvedRoute:
        host = destination.host
        content = content or Content(request.target, request.headers, None if request.length else b"")
        route = self._route_of(destination, select(host, destination.url, request.method, path, content))
        is_decided = not content.is_undecided
        if route.policy.login and (login := _own_login(route)) and login.matches(request.method, path, content):
            return _without_login(route)
        if is_decided:
            return route
        # The body that could not be read might have led to a route on which this call is not repeatable, or is guarded.
        content.assumes = True
        if request.method in route.policy.retry.methods:
            other = self._route_of(destination, select(host, destination.url, request.method, path, content))
            route = route if request.method in other.policy.retry.methods else other
        if host.routes is None or route.rule.stops_duplicates():
            return route
        guarded = host.routes.find(request.method, destination.url.path + path, content, Rule.stops_duplicates)
        return route if guarded is None else _guarded_as(route, guarded)

    def _route_of(self, destination: Destination, found: Rule | Selection) -> ResolvedRoute:
        if (route := destination.routes.get(found)) is None:
            label = self._metrics.host_label(destination.host.key, destination.url.host)
            rule = found.merged() if isinstance(found, Selection) else found
            route = destination.routes[found] = self._resolve(destination, rule, label)
        return route

    def _destination(self, url: Url, authority: str, remote: bool, *, reverse: bool) -> Destination:
        host = self.config.host(url.host, url.port)
        denied = host.key is None and not reverse and self.config.server.unlisted == "deny"
        name = join_authority(url.host, host.port)
        has_own_routes = any(rule.policy.login or api_of(rule.policy, url)[0] for rule in host.rules)
        selects = has_own_routes or host.routes is not None
        reads = has_own_routes or host.reads_bodies
        return Destination(url, str(url), authority, remote, reverse, self.config, host, name, denied, selects, reads)

    def _resolve(self, destination: Destination, rule: Rule, label: str) -> ResolvedRoute:
        policy = rule.policy
        asked = destination.url
        upstream = asked if destination.reverse else None
        if policy.upstream:
            upstream = policy.upstream._replace(path=policy.upstream.path + asked.path)
        real = upstream or asked
        rooted = not upstream and destination.authority.partition(":")[0].endswith(".")
        config = destination.config
        address = "" if upstream or not policy.tls.verify else destination.address
        guarded = destination.remote and (config.host(address, real.port) if address else destination.host).key is None
        proxy = config.proxy_for(rule, real._replace(host=address or real.host))
        origin = replace(origin_of(real, policy, proxy, guarded=guarded, rooted=rooted), address=address)
        if any(setting[0] != "tls" for setting in added_credentials(policy)):
            origin = for_credentials(origin, policy)
        real_origin = f"{real.scheme}://{real.authority}"
        prefix = upstream.path if upstream else ""
        return ResolvedRoute(
            destination,
            rule,
            policy,
            self._metrics.series_of(label, rule.route),
            origin,
            upstream,
            real_origin,
            real_origin + prefix if origin.via and not origin.tunnelled else prefix,
            Latency(self._latencies),
            Latency(self._latencies),
            rule.reads_body,
        )
