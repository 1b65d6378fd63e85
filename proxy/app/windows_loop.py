"""asyncio's loop for Windows, mended where one peer's reset would do harm. Its other loop takes only 512 sockets."""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import Any

assert sys.platform == "win32"

# ERROR_UNEXP_NET_ERR, ERROR_NETNAME_DELETED, ERROR_CONNECTION_ABORTED, WSAECONNABORTED, WSAECONNRESET, WSAENOTCONN
_CLIENT_LEFT = (59, 64, 1236, 10053, 10054, 10057)
_ACCEPT_AGAIN_AFTER = 1.0


def _client_left(error: object) -> bool:
    return getattr(error, "winerror", None) in _CLIENT_LEFT


class _Proactor(asyncio.IocpProactor):
    def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
        """asyncio closes the listener if a client resets before it is accepted (python/cpython#93821)."""
        return asyncio.ensure_future(self._accept(listener))

    async def _accept(self, listener: socket.socket) -> Any:
        while True:
            try:
                return await super().accept(listener)
            except OSError as error:
                if listener.fileno() == -1:
                    raise
                await asyncio.sleep(0 if _client_left(error) else _ACCEPT_AGAIN_AFTER)


class _Socket(socket.socket):
    __slots__ = ()

    def shutdown(self, how: int) -> None:
        """asyncio shuts down before every close. That fails after the peer's reset, and makes ours a clean end."""
        if how != socket.SHUT_RDWR:
            super().shutdown(how)
            return
        with suppress(OSError):
            if not any(self.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, 4)):
                super().shutdown(how)


class WindowsLoop(asyncio.ProactorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Proactor())

    def _make_socket_transport(self, sock: socket.socket, *rest: Any, **options: Any) -> Any:
        sock.__class__ = _Socket  # the proactor knows a socket by its object, so it cannot be wrapped
        return super()._make_socket_transport(sock, *rest, **options)  # type: ignore[misc]

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """Each failed accept also fails a task of asyncio's own, which nobody awaits."""
        if not (_client_left(context.get("exception")) and "accept_coro" in repr(context.get("future"))):
            super().default_exception_handler(context)
