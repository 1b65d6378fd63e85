"""Listens for clients."""

import asyncio
import errno
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from proxy.net.connection import Connection

_BACKLOG = 4096
_SPARE_PORTS = 10
_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


class Listener(Protocol):
    def close(self) -> None: ...


def bind(host: str, port: int) -> list[socket.socket]:
    """One socket for each address of the host. `::` stands for those of IPv4 too."""
    for _ in range(_SPARE_PORTS if port == 0 else 0):
        with suppress(OSError):  # the port that the kernel chose at the first address may be taken at another
            return _bind_each_address(host, port)
    return _bind_each_address(host, port)


def _bind_each_address(host: str, port: int) -> list[socket.socket]:
    names = (host, "0.0.0.0") if host == "::" else (host,)
    infos = [info for name in names for info in socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)]
    found = dict.fromkeys((info[0], info[4]) for info in infos)
    sockets: list[socket.socket] = []
    try:
        for family, address in found:
            try:
                port = sockets[0].getsockname()[1] if sockets else port  # all share one, also if the kernel chose it
                sockets.append(socket.create_server((address[0], port, *address[2:]), family=family, backlog=_BACKLOG))
            except OSError as error:  # `localhost` names ::1 even where IPv6 is off
                if family != socket.AF_INET6 or len(found) == 1 or error.errno not in _NO_IPV6:
                    raise
        if not sockets:
            raise OSError(errno.EADDRNOTAVAIL, "no such address")
    except OSError:
        for one in sockets:
            one.close()
        raise
    return sockets


async def serve(listening: socket.socket, new_connection: Callable[[], Connection]) -> Listener:
    loop = asyncio.get_running_loop()
    if sys.platform == "linux":
        from proxy.net.epoll import Acceptor

        return Acceptor(listening, new_connection, loop)
    return await loop.create_server(new_connection, sock=listening, backlog=_BACKLOG)
