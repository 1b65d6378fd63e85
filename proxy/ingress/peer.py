"""Who a client is, and whether it may use the proxy."""

from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

from proxy.addresses import LOCAL_NETWORKS, split_authority
from proxy.config.rules import Config
from proxy.message import Request
from proxy.net.guard import plain_address

Networks = tuple[IPv4Network | IPv6Network, ...]


class Peer(NamedTuple):
    address: str
    allowed: bool
    remote: bool
    trusted: Networks | None  # set if this peer is itself a trusted proxy

    def behind(self, request: Request) -> str:
        """The last address in X-Forwarded-For that is not a trusted proxy's."""
        client = self.address
        with suppress(ValueError):
            for hop in ",".join(request.headers.getall("X-Forwarded-For", [])).split(",")[:-33:-1]:
                address = plain_address(split_authority(hop.strip())[0])
                client = str(address)
                if not any(address in network for network in self.trusted or ()):
                    break
        return client


class Peers:
    def __init__(self, config: Config) -> None:
        server, named = config.server, [net for one in config.clients.values() for net in one.settings.addresses]
        self._allowed = (*LOCAL_NETWORKS, *named) if server.allow_clients is None else server.allow_clients
        self._trusted = server.trusted_proxies
        self.of = lru_cache(maxsize=4096)(self._of)

    def _of(self, text: str) -> Peer:
        address = plain_address(text)
        allowed, trusted = (any(address in network for network in group) for group in (self._allowed, self._trusted))
        return Peer(str(address), allowed, not address.is_loopback, self._trusted if trusted else None)
