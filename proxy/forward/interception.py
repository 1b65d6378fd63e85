"""The CA, loaded on first need and off the event loop: its library is large, and making keys is slow."""

import asyncio
import ssl
from typing import TYPE_CHECKING

from proxy.config.models import Server

if TYPE_CHECKING:
    from proxy.wire.authority import Authority


def open_authority(server: Server) -> "Authority":
    from proxy.wire.authority import Authority

    own = (server.ca.cert, server.ca.key) if server.ca else None
    return Authority(server.state_folder, own, legacy_tls=server.legacy_tls)


class Certificates:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._authority: Authority | None = None
        self._lock = asyncio.Lock()

    async def authority(self) -> "Authority":
        async with self._lock:
            if self._authority is None:
                self._authority = await asyncio.to_thread(open_authority, self._server)
        return self._authority

    async def context_for(self, host: str) -> ssl.SSLContext:
        if self._authority is not None and (context := self._authority.cached(host)) is not None:
            return context
        authority = await self.authority()
        async with self._lock:
            return authority.cached(host) or authority.remember(host, await asyncio.to_thread(authority.issue, host))
