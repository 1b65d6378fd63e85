"""The programs that may use the proxy, each by its name."""

import re
from dataclasses import dataclass

from proxy.addresses import host_key, wider_names
from proxy.config.document import Table
from proxy.config.models import Client
from proxy.config.validation import Validator

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")  # it stands in a URL, a label and a log


@dataclass(frozen=True, slots=True)
class NamedClient:
    name: str
    settings: Client
    hosts: frozenset[tuple[str, int | None]] | None = None

    def may_call(self, host: str, port: int) -> bool:
        hosts = self.hosts
        return hosts is None or any((name, port) in hosts or (name, None) in hosts for name in wider_names(host))


def clients_of(written: Table, check: Validator) -> dict[str, NamedClient]:
    clients, owners = {}, dict[object, str]()
    for name, value in written.items():
        place = written.places[name]
        if not _NAME.fullmatch(name):
            check.fault(place, "write a name of letters, digits, dots and hyphens, such as nightly-export")
        if value is not None and not isinstance(value, Table):
            check.fault(place, 'needs a block of settings, such as {password: "${SHOP_PASSWORD}"}')
        elif (settings := check.build(Client, table := value or Table(place))) is not None:
            if not (settings.password or settings.addresses):
                check.fault(place, "needs a `password` or `addresses`, by which it is known")
            for network in settings.addresses:
                if owners.setdefault(network, name) != name:
                    check.fault(table.places["addresses"], f"{network} is {owners[network]}'s too, so it names nobody")
            try:
                hosts = frozenset(map(host_key, settings.hosts)) if "hosts" in table else None
                clients[name] = NamedClient(name, settings, hosts)
            except ValueError as error:
                check.fault(table.places["hosts"], str(error))
    return clients
