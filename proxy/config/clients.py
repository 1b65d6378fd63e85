"""The programs that may use the proxy, each by its name."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.addresses import host_key, join_authority, wider_names
from proxy.config.document import Place, Table
from proxy.config.models import Client, RateLimit
from proxy.config.validation import Validator

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")  # it stands in a URL, a label and a log
CLIENT = "client="  # marks a client's limit in the key of a stored count, where a route's has the route
_LIMIT_KEYS = ("rate", "burst", "concurrency")

HostKey = tuple[str, int | None]


class ClientLimit(NamedTuple):
    """The limit of one client at one host."""

    client: str
    host: str  # with its port, if the limit names one
    settings: RateLimit
    source: Table

    @property
    def place(self) -> str:
        """The start of its counters' keys."""
        return f"{self.host} {CLIENT}{self.client}"


@dataclass(frozen=True, slots=True)
class NamedClient:
    name: str
    settings: Client
    hosts: frozenset[HostKey] | None = None
    limits: dict[HostKey, ClientLimit] = field(default_factory=dict)

    def may_call(self, host: str, port: int) -> bool:
        hosts = self.hosts
        return hosts is None or any((name, port) in hosts or (name, None) in hosts for name in wider_names(host))

    def limit_at(self, host: str, port: int) -> ClientLimit | None:
        """The most specific limit. As under `hosts`, a wildcard counts each real host apart."""
        for name in wider_names(host):
            for its_port in (port, None):
                if (limit := self.limits.get((name, its_port))) is not None:
                    return limit._replace(host=join_authority(host, its_port))
        return None


def clients_of(written: Table, check: Validator) -> dict[str, NamedClient]:
    clients = {}
    owners = dict[object, str]()
    for name, value in written.items():
        place = written.places[name]
        if not _NAME.fullmatch(name):
            check.fault(place, "write a name of letters, digits, dots and hyphens, such as nightly-export")
        if value is not None and not isinstance(value, Table):
            check.fault(place, 'needs a block of settings, such as {password: "${SHOP_PASSWORD}"}')
        elif not isinstance((table := value or Table(place)).get("rate_limit", table), Table):
            check.fault(table.places["rate_limit"], "write each host with its limit, as in {api.example.com: 1000/h}")
        elif (settings := check.build(Client, table)) is not None:
            if not (settings.password or settings.addresses):
                check.fault(place, "needs a `password` or `addresses`, by which it is known")
            for network in settings.addresses:
                if owners.setdefault(network, name) != name:
                    check.fault(table.places["addresses"], f"{network} is {owners[network]}'s too, so it names nobody")
            try:
                hosts = frozenset(map(host_key, settings.hosts)) if "hosts" in table else None
                clients[name] = NamedClient(name, settings, hosts, _limits_of(name, table.get("rate_limit"), check))
            except ValueError as error:
                check.fault(table.places["hosts"], str(error))
    return clients


def _limits_of(client: str, written: Table | None, check: Validator) -> dict[HostKey, ClientLimit]:
    limits: dict[HostKey, ClientLimit] = {}
    for text, place in written.places.items() if written else ():
        assert written is not None
        try:
            key = host_key(text)
        except ValueError as error:
            check.fault(place, str(error))
            continue
        if key in limits or text in _LIMIT_KEYS:
            check.fault(place, "write each host once, with its limit, as in {api.example.com: 1000/h}")
        source = _as_block(written[text], place)
        if (settings := _limit_of(source, place, check)) is not None:
            limits[key] = ClientLimit(client, join_authority(*key), settings, source)
    return limits


def _as_block(value: object, place: Place) -> Table:
    if isinstance(value, Table):
        return value
    block = Table(place)
    block.put("rate", value, place)
    return block


def _limit_of(source: Table, place: Place, check: Validator) -> RateLimit | None:
    for key in source.without(*_LIMIT_KEYS):
        check.fault(source.places[key], f"unknown key; the keys here are: {', '.join(_LIMIT_KEYS)}")
    limit = check.build(RateLimit, source.only(*_LIMIT_KEYS))
    if limit is None:
        return None
    if not limit.rate and (limit.burst or not limit.concurrency):
        check.fault(place, "needs a `rate`, such as 1000/h")
    elif limit.repeats_a_period:
        check.fault(place, "has two rates for one period")
    return limit
