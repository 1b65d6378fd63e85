"""The proxy's listening sockets: bound anew, or taken over from the process that it replaces."""

import errno
import socket
from collections.abc import Collection, Sequence
from typing import Protocol

from proxy.addresses import Address
from proxy.failure import StartError
from proxy.net.listener import bind

Sockets = list[socket.socket]


class Predecessor(Protocol):
    @property
    def addresses(self) -> Collection[Address]: ...

    async def take(self, addresses: Sequence[Address]) -> dict[Address, Sockets]:
        """Its sockets for these addresses, on which it goes on listening too. Empty if it has ended meanwhile."""


class Ports:
    def __init__(self) -> None:
        self.predecessor: Predecessor | None = None
        self.by_address: dict[Address, Sockets] = {}  # by the file's addresses, except those with port 0

    async def open(self, wanted: Sequence[tuple[str, Address]]) -> list[Sockets]:
        """The sockets for each setting and its address. New ports are bound first, since only that can fail."""
        offered = set(self.predecessor.addresses if self.predecessor else ())
        to_take: dict[int, tuple[str, Address]] = {}
        opened: dict[int, Sockets] = {}
        try:
            for number, (setting, address) in enumerate(wanted):
                if address in offered:
                    offered.remove(address)
                    to_take[number] = setting, address
                else:
                    opened[number] = _bind(setting, address)
            taken = await self.predecessor.take([one for _, one in to_take.values()]) if self.predecessor else {}
            for number, (setting, address) in to_take.items():
                opened[number] = taken.get(address) or _bind(setting, address)
        except BaseException:
            for listening in (one for sockets in opened.values() for one in sockets):
                listening.close()
            raise
        self.by_address = {address: opened[number] for number, (_, address) in enumerate(wanted) if address.port}
        return [opened[number] for number in range(len(wanted))]


def _bind(setting: str, address: Address) -> Sockets:
    try:
        return bind(*address)
    except OSError as error:
        problem = {
            errno.EADDRINUSE: "the address is already in use; stop what uses it, or choose another port",
            errno.EACCES: "this user may not use that port; choose one above 1023",
        }.get(error.errno or 0, "this machine has no such address")
        raise StartError(f"cannot listen on {address} ({setting}): {problem}") from None
