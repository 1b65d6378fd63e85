"""Sees which hosts a program calls behind the proxy's back, by polling its sockets. A brief call can slip through."""

import asyncio
import socket
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import psutil

from proxy.addresses import Address, as_ip, join_authority
from proxy.config.rules import Config

_FIRST_POLL = 0.02
_SLOWEST_POLL = 0.5
_MOST_PEERS = 1000
_DNS_WITHIN = 2.0


class Bypass(NamedTuple):
    host: str  # its key in the file
    authority: str
    program: str


class Watcher:
    def __init__(self, own: Collection[Address]) -> None:
        self._own = {(as_ip(address.host), address.port) for address in own}
        self._ports = {address.port for address in own if (ip := as_ip(address.host)) is None or ip.is_unspecified}
        self._peers: dict[Address, str] = {}  # with the name of the process

    async def watch(self) -> None:
        """Watches the children of this process."""
        delay = _FIRST_POLL
        while len(self._peers) < _MOST_PEERS:
            await asyncio.sleep(delay := min(delay * 1.05, _SLOWEST_POLL))
            self._peers |= await asyncio.to_thread(self._look)

    async def bypasses(self, config: Config) -> list[Bypass]:
        """Names are resolved only if the program had any other connection."""
        if not self._peers:
            return []
        names = {name for name, _ in config.hosts if not name.startswith("*.")}
        addresses = await asyncio.to_thread(_resolved, names)
        return [
            Bypass(host.key or name, join_authority(name, peer.port), program)
            for (name, port), host in config.hosts.items()
            for peer, program in self._peers.items()
            if peer.host in addresses.get(name, ()) and port in (None, peer.port)
        ]

    def _look(self) -> dict[Address, str]:
        found = {}
        family = []
        with suppress(psutil.Error):
            family = psutil.Process().children(recursive=True)
        for process in family:
            with suppress(psutil.Error):
                connections = process.net_connections("tcp")
                served = {one.laddr.port for one in connections if one.laddr and not one.raddr}
                for one in connections:
                    if one.raddr and one.laddr and one.laddr.port not in served and not self._is_own(*one.raddr):
                        found[Address(str(as_ip(one.raddr.ip)), one.raddr.port)] = process.name()
        return found

    def _is_own(self, host: str, port: int) -> bool:
        return (as_ip(host), port) in self._own or port in self._ports


def _resolved(names: set[str]) -> dict[str, set[str]]:
    """In threads that nothing waits for at the exit, since DNS may hang."""
    found = {name: {name} for name in names if as_ip(name)}
    rest = list(names - found.keys())

    def resolve() -> None:
        with suppress(IndexError):
            while name := rest.pop():
                with suppress(OSError):
                    found[name] = {str(as_ip(str(info[4][0]))) for info in socket.getaddrinfo(name, None)}

    threads = [threading.Thread(target=resolve, daemon=True) for _ in rest[:8]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(_DNS_WITHIN / len(threads))
    return dict(found)
