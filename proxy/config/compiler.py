"""Builds the hosts, routes and rules of a Config from the tables of the file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from proxy.addresses import host_key, join_authority
from proxy.config.clients import clients_of
from proxy.config.conditions import key_of
from proxy.config.document import Items, Table
from proxy.config.inherit import inherit
from proxy.config.models import Policy, RateLimit, RouteMatch, Server
from proxy.config.routes import Pattern, Routes
from proxy.config.rules import Config, Host, Rule
from proxy.config.validation import Validator, key_names, unknown_key

_SECTIONS = ["server", "defaults", "hosts", "clients"]
_ROUTE_KEYS = tuple(key_names(RouteMatch))
_POLICY_KEYS = tuple(key_names(Policy))
# Under `hosts`, a setting's name is taken for a slip of indentation, except these: a compose service may have them.
_ALSO_HOST_NAMES = ("upstream", "api", "cost", "replies", "reference", "once", "lookup", "outbox")


class Compiler:
    """Goes on past a fault, with defaults in its place, so that one run reports them all."""

    def __init__(self, validator: Validator) -> None:
        self._check = validator
        self.patterns: dict[Rule, Pattern] = {}

    def config(self, document: Table, path: Path | None, server_overrides: dict[str, Any]) -> Config:
        for key in document:
            if key not in _SECTIONS and not key.startswith("x-"):  # x-… holds anchors, as in a compose file
                problem = "unknown key; a host belongs under `hosts`" if "." in key else unknown_key(key, _SECTIONS)
                self._check.fault(document.places[key], problem)
        server, defaults, hosts, clients = (
            self._check.table(document.get(key), document.places.get(key, document.place)) for key in _SECTIONS
        )
        if server.get("log", True) is None:
            server = server.without("log")
        written = self._check.build(Server, server) or Server()
        if written.database and not written.outbox_key:
            self._check.fault(server.places["database"], "needs `outbox_key` beside it, the same for all instances")
        if "clients" in document and not clients:  # as when its last entry is commented out, which would let anyone in
            self._check.fault(document.places["clients"], "names no client; add one, or remove the line to let all in")
        source = inherit(Table(defaults.place), defaults)
        unlisted = Host(None, None, self._rule(source, (source,)))
        named = self._hosts(hosts, source)
        return Config(
            server=replace(written, **server_overrides),
            written_server=written,
            unlisted=unlisted,
            hosts=named,
            path=path,
            blank=not document,
            clients=clients_of(clients, self._check),
        )

    def _rule(self, source: Table, layers: tuple[Table, ...], siblings: tuple[str, ...] = ()) -> Rule:
        policy = self._check.build(Policy, source, siblings) or Policy()
        return Rule(policy, source, policy.rate_limit, layers=layers)

    def _hosts(self, written: Table, defaults: Table) -> dict[tuple[str, int | None], Host]:
        hosts: dict[tuple[str, int | None], Host] = {}
        lines: dict[tuple[str, int | None], int] = {}
        for text, value in written.items():
            place = written.places[text]
            try:
                if text in (*_POLICY_KEYS, "routes") and text not in _ALSO_HOST_NAMES:
                    raise ValueError("this is a setting, not a host; indent it under its host")
                key = host_key(text)
            except ValueError as error:
                self._check.fault(place, str(error))
                continue
            if key in lines:
                self._check.fault(place, f"duplicate key; the same host is on line {lines[key]}")
            table = self._check.table(value, place)
            own = table.without("routes")
            rule = self._rule(inherit(defaults, own), (defaults, own), ("routes",))
            hosts[key] = Host(join_authority(*key), key[1], rule, self._routes(table, rule))
            lines[key] = place.line
        return hosts

    def _routes(self, host: Table, outer: Rule) -> tuple[Rule, ...]:
        routes = host.get("routes")
        if routes is None:
            return ()
        if not isinstance(routes, Items):
            return (self._route(self._check.table(routes, host.places["routes"]), outer),)
        return tuple(self._route(self._check.table(route, routes.places[n]), outer) for n, route in enumerate(routes))

    def _route(self, table: Table, outer: Rule) -> Rule:
        head = self._check.build(RouteMatch, table.only(*_ROUTE_KEYS))
        written = table.without(*_ROUTE_KEYS)
        own = self._rule(inherit(outer.source.without("rate_limit"), written), (*outer.layers, written), _ROUTE_KEYS)
        limit = own.source.get("rate_limit")
        rule = replace(
            own,
            host_limit=outer.host_limit,
            route=(head.name or head.match) if head else "",
            route_key=f"{head.match}{key_of(head.when)}" if head else "",
            route_limit=own.policy.rate_limit if isinstance(limit, Table) and not limit.turned_off else None,
            own_breaker="breaker" in table,
        )
        if "https" in table:
            self._check.fault(table.places["https"], "belongs under the host: a tunnel has no routes")
        try:
            if head:
                pattern = Pattern(head.match, head.when)
                rule = replace(rule, route_method=pattern.method, route_conditions=key_of(pattern.when))
                self.patterns[rule] = pattern
        except ValueError as error:
            self._check.fault(table.places["match"], str(error))
        return rule


def linked(config: Config, patterns: dict[Rule, Pattern], limits: dict[str, RateLimit]) -> Config:
    """Gives each named limit its numbers, and each host its tree of routes."""

    def limit(written: RateLimit) -> RateLimit:
        shared = limits.get(written.name or "")
        return replace(shared, adaptive=written.adaptive) if shared else written

    upstreams_by_name: dict[str | None, set[str]] = {}
    for one in config.rules():
        upstreams_by_name.setdefault(one.policy.rate_limit.name, set()).add(str(one.policy.upstream or ""))

    def counted_at(owner: Rule) -> str:
        """The `upstream` that its limit is counted for, or "" for the real API, which wins among a name's hosts."""
        name = owner.policy.rate_limit.name
        return min(upstreams_by_name[name]) if name else str(owner.policy.upstream or "")

    def rule(old: Rule, outer: Rule, pauses_host: bool) -> Rule:
        return replace(
            old,
            host_limit=limit(old.host_limit),
            route_limit=old.route_limit and limit(old.route_limit),
            host_limit_at=counted_at(outer),
            route_limit_at=counted_at(old),
            pauses_host=pauses_host,
        )

    def host(old: Host) -> Host:
        pauses = any(reply.scope == "host" for one in old.rules for reply in one.policy.replies)
        routes = [(patterns[route], rule(route, old.rule, pauses)) for route in old.route_rules]
        own = rule(old.rule, old.rule, pauses)
        found = tuple(route for _, route in routes)
        reads = any(one.reads_body for one in (own, *found))
        reads |= any(condition.selector.needs_body for pattern, _ in routes for condition in pattern.when)
        tree = Routes(routes) if routes else None
        return Host(old.key, old.port, rule=own, route_rules=found, routes=tree, reads_bodies=reads)

    return replace(config, unlisted=host(config.unlisted), hosts={key: host(old) for key, old in config.hosts.items()})
