"""The file, compiled: which rule a call gets."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from proxy.addresses import Url, wider_names
from proxy.config.clients import NamedClient
from proxy.config.document import Table
from proxy.config.models import Policy, RateLimit, Server
from proxy.config.proxy_variables import ProxyVariables
from proxy.config.routes import Routes
from proxy.config.secret_files import SecretFile
from proxy.config.selectors import Selector
from proxy.config.substitution import files_of
from proxy.message import printable

MOST_SEGMENTS = 24  # for telling which record a path lies below; the rest of a path counts as one


def scope_of(path: Path | None, server: Server) -> str:
    """The owner of the jobs that this file accepts: its path, or the database that several instances share."""
    return "the database" if server.database else path_of(path)


def path_of(path: Path | None) -> str:
    """Links are not followed, as a Kubernetes ConfigMap swaps them at each change."""
    return printable(os.path.normcase(os.path.abspath(path))) if path else ""  # noqa: PTH100


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """All that holds for the calls of one route, or for those of a host that match no route."""

    policy: Policy
    source: Table = field(repr=False)  # the settings as written and inherited, with their lines
    host_limit: RateLimit
    route: str = ""  # its label, which several routes may share
    route_key: str = ""  # what it matches, which names its limit, its pauses and its breaker
    route_method: str | None = None  # if its `match` names one
    route_conditions: str = ""  # its `when` and query, as text
    route_limit: RateLimit | None = None  # counts on top of the host's
    own_breaker: bool = False
    # The `upstream` that each of the two limits is counted for, so that a rehearsal spends nothing of the real API's.
    host_limit_at: str = ""
    route_limit_at: str = ""
    layers: tuple[Table, ...] = field(default=(), repr=False)  # `defaults`, the host and the route, each as written
    pauses_host: bool = False  # some rule of its host has `scope: host`
    api_limit: RateLimit | None = None  # what its profile knows of the API's limits
    page_size: int | None = None  # the items of a full page, if its profile knows the API's default
    api_source: Table | None = field(default=None, repr=False)

    def priority_for(self, client: NamedClient | None) -> str:
        """A host's or a route's own comes first, then the client's, then that of `defaults`."""
        if client is None or any("priority" in layer for layer in self.layers[1:]):
            return self.policy.priority
        return client.settings.priority or self.policy.priority

    def stops_duplicates(self) -> bool:
        return bool(self.policy.once or self.policy.idempotency.dedupe)

    @property
    def reads_body(self) -> bool:
        """Whether its limits or its cost depend on the request's body."""
        limits = filter(None, (self.host_limit, self.route_limit, self.api_limit))
        cost = self.policy.cost
        asked = [*(selector for limit in limits for selector in limit.per), cost and cost.estimate]
        return any(isinstance(one, Selector) and one.needs_body for one in asked)


@dataclass(frozen=True, slots=True, eq=False)
class Host:
    key: str | None  # None for the hosts that the file does not name
    port: int | None
    rule: Rule
    route_rules: tuple[Rule, ...] = ()
    routes: Routes[Rule] | None = None
    reads_bodies: bool = False  # some of its routes or limits may depend on one

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.rule, *self.route_rules

    @property
    def has_outbox(self) -> bool:
        return any(rule.policy.outbox for rule in self.rules)

    def policies_above(self, path: str, *, or_at_it: bool) -> Iterator[Policy]:
        """Those that a write may have whose record this path is, or lies below: `/orders` for `/orders/17/lines`."""
        segments = path.removesuffix("/").split("/", MOST_SEGMENTS)
        for depth in range(1, len(segments) + or_at_it):
            above = "/".join(segments[:depth])
            routes = (*self.routes.at(above), *self.routes.at(f"{above}/")) if self.routes else ()
            yield from (rule.policy for rule in (self.rule, *routes))

    @property
    def keeps_records(self) -> bool:
        """Whether the journal may have an entry for this host that a later write overtakes."""
        policies = (rule.policy for rule in self.rules)
        return any(one.reference or one.outbox or one.follow or one.idempotency.dedupe for one in policies)

    @property
    def intercepted(self) -> bool:
        https = self.rule.policy.https
        return https == "intercept" if https else self.key is not None


@dataclass(frozen=True, slots=True)
class Config:
    server: Server
    written_server: Server  # before the command line, or what is already running, overrode it
    unlisted: Host
    hosts: dict[tuple[str, int | None], Host]
    path: Path | None = None
    version: object = None  # of the file, from before it was read
    blank: bool = True  # the file holds no setting
    clients: dict[str, NamedClient] = field(default_factory=dict)
    secret_files: dict[Path, SecretFile] = field(default_factory=dict)
    proxy_variables: ProxyVariables = ProxyVariables()  # noqa: RUF009 (a tuple)

    def proxy_for(self, rule: Rule, url: Url) -> Url | None:
        """The proxy on the way to where a call really goes. What the file says comes first, `false` included."""
        return rule.policy.upstream_proxy if "upstream_proxy" in rule.source else self.proxy_variables.for_url(url)

    def host(self, name: str, port: int) -> Host:
        """The most specific host: the longer name first, and then the one with a port."""
        for key in wider_names(name):
            if found := self.hosts.get((key, port)) or self.hosts.get((key, None)):
                return found
        return self.unlisted

    def rules(self) -> Iterator[Rule]:
        for host in (self.unlisted, *self.hosts.values()):
            yield from host.rules

    @property
    def intercepts(self) -> bool:
        return self.unlisted.intercepted or any(host.intercepted for host in self.hosts.values())

    @property
    def has_outbox(self) -> bool:
        return any(rule.policy.outbox for rule in self.rules())

    def limits(self) -> Iterator[RateLimit]:
        """Those of the hosts, the routes and the clients."""
        yield from (limit for rule in self.rules() for limit in (rule.host_limit, rule.route_limit) if limit)
        yield from (limit.settings for client in self.clients.values() for limit in client.limits.values())

    @property
    def has_rates(self) -> bool:
        return any(limit.rate for limit in self.limits())

    @property
    def scope(self) -> str:
        return scope_of(self.path, self.server)

    def files(self) -> list[Path]:
        """The file itself and the certificates and secrets that it names: a change in any is a reload."""
        named = {file for rule in self.rules() for tls in [rule.policy.tls] for file in (tls.ca, tls.cert, tls.key)}
        keys = (rule.policy.login.jwt.key for rule in self.rules() if rule.policy.login and rule.policy.login.jwt)
        named |= {file for key in keys for file in files_of(key)}
        return sorted(file for file in {self.path, *named, *self.secret_files} if file)
