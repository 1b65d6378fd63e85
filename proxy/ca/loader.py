"""The CA, loaded on first need and off the event loop: its library is large, and making keys is slow."""

import asyncio
import os
import ssl
import subprocess
import sys
from typing import TYPE_CHECKING

from proxy.addresses import Address
from proxy.config.models import Server

if TYPE_CHECKING:
    from proxy.ca.authority import Authority


def open_authority(server: Server) -> "Authority":
    from proxy.ca.authority import Authority

    own = (server.ca.cert, server.ca.key) if server.ca else None
    return Authority(server.state_folder, own, legacy_tls=server.legacy_tls)


def crl_address(listen: Address, admin: Address, platform: str = sys.platform) -> Address | None:
    """Where certificates say that their revocation list is, which only Windows' own TLS asks for.

    More clients refuse a list that they cannot reach than a certificate that names none. So it is named only where
    every client is on this machine.
    """
    if platform != "win32" or not listen.is_loopback:
        return None
    return admin.from_this_machine


class Certificates:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.admin = server.admin  # port 0 is replaced once it is bound
        self._authority: Authority | None = None
        self._ensured = False
        self._lock = asyncio.Lock()

    async def ensure_ca(self) -> None:
        """Makes the CA and its public files, or raises why it cannot be kept.

        Every named host counts as intercepted, even if it only ever gets plain HTTP. A short-lived process does
        this, so that the library's 12 MB stay out of a proxy that never needs a certificate.
        """
        if self._authority is None and not self._ensured:
            server = self._server
            paths = [server.state_folder, *((server.ca.cert, server.ca.key) if server.ca else ())]
            command = [sys.executable, "-P", "-m", "proxy.ca.authority", *map(str, paths)]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True, env=environment)
            if done.returncode:
                await self.authority()  # which fails in the same way, and raises the reason
            self._ensured = True

    async def authority(self) -> "Authority":
        async with self._lock:
            if self._authority is None:
                self._authority = await asyncio.to_thread(open_authority, self._server)
        return self._authority

    async def context_for(self, host: str) -> ssl.SSLContext:
        if self._authority is not None and (context := self._authority.cached(host)) is not None:
            return context
        authority = await self.authority()
        crl_at = crl_address(self._server.listen, self.admin)
        async with self._lock:
            if (context := authority.cached(host)) is None:
                context = authority.remember(host, await asyncio.to_thread(authority.issue, host, crl_at))
            return context
