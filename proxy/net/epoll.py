"""Accepts clients' connections and serves them on bare descriptors.

The loop's own server accepts one connection in each turn, so that no two calls share a turn's work, and it asks the
kernel four more things about each. Old clients connect for every call, and this saves a sixth of their cost.
"""

import asyncio
import os
import select
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from proxy.net.connection import Connection
from proxy.net.read_budget import READ_BUDGET

assert sys.platform == "linux"

_ACCEPTS_IN_A_TURN = 64
_WITHOUT_DESCRIPTORS = 0.1
_IN = 1  # EPOLLIN
_OUT = 4  # EPOLLOUT
_GONE = -8  # as what is watched: it has neither bit


class Acceptor:
    def __init__(
        self, listening: socket.socket, new_connection: Callable[[], Connection], loop: asyncio.AbstractEventLoop
    ) -> None:
        listening.setblocking(False)
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which each connection inherits
        self.loop = loop
        self.poll = select.epoll()
        self._listening = listening
        self._new_connection = new_connection
        self.address = listening.getsockname()
        self.transports: dict[int, _Transport] = {}
        self.closing: list[_Transport] = []
        self._listen()
        loop.add_reader(self.poll.fileno(), self._turn)

    def close(self) -> None:
        """Connections that are open go on."""
        if self._listening.fileno() >= 0:
            self.loop.remove_reader(self._listening.fileno())
            self._listening.close()
        if not (self.transports or self.poll.closed):
            self.loop.remove_reader(self.poll.fileno())
            self.poll.close()

    def finish_closing(self) -> None:
        closing = self.closing
        self.closing = []
        for transport in closing:
            try:
                transport.connection.connection_lost(transport.error)
            except Exception as error:  # the others must still be closed
                self.loop.call_exception_handler({"message": "connection_lost failed", "exception": error})
            del self.transports[transport.fd], transport.connection
            os.close(transport.fd)
            transport.fd = -1
        if self._listening.fileno() < 0:
            self.close()

    def _listen(self) -> None:
        if self._listening.fileno() >= 0:
            self.loop.add_reader(self._listening.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_IN_A_TURN):
            try:
                accepted, peer = self._listening.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError:
                self.loop.remove_reader(self._listening.fileno())
                self.loop.call_later(_WITHOUT_DESCRIPTORS, self._listen)
                return
            fd = accepted.detach()
            os.set_blocking(fd, False)
            self.transports[fd] = transport = _Transport(self, fd, peer, self._new_connection())
            try:
                transport.connection.connection_made(transport)
                self.poll.register(fd, _IN)
            except Exception:
                transport.abort()
                raise
            if not transport.closed:
                transport.read()  # its request has mostly come with it

    def _turn(self) -> None:
        transports = self.transports
        for fd, events in self.poll.poll(0):
            if (transport := transports.get(fd)) is not None:
                if transport.unsent and events != _IN:
                    transport.send_rest()
                if transport.watched & _IN and events != _OUT:
                    transport.read()


class _Transport(asyncio.Transport):
    """As much of asyncio's transport as a Connection uses. Its write buffer's limit is 0."""

    __slots__ = (
        "fd",
        "connection",
        "watched",
        "unsent",
        "closed",
        "error",
        "_acceptor",
        "_peer",
        "_reads",
        "_ended",
        "_ending",
    )

    def __init__(self, acceptor: Acceptor, fd: int, peer: tuple[Any, ...], connection: Connection) -> None:
        self._acceptor = acceptor
        self.fd = fd
        self._peer = peer
        self.connection = connection
        self.watched = _IN
        self._reads = True
        self.unsent: memoryview | None = None
        self.closed = False
        self._ended = False  # the peer has closed its side
        self._ending = False  # we close ours once all is sent
        self.error: OSError | None = None

    def read(self) -> None:
        connection = self.connection
        window = connection.get_buffer(-1) if connection.buffer else READ_BUDGET.window
        try:
            size = os.readv(self.fd, (window,))
        except BlockingIOError:
            return
        except OSError as error:
            self._lose(error)
            return
        if size:
            connection.buffer_updated(size)
        else:
            self._ended = True
            self._watch()
            connection.eof_received()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._ending:
            raise RuntimeError("it has sent its end")
        if self.unsent is not None:
            self.unsent = memoryview(b"".join((self.unsent, data)))
        elif not self.closed and (sent := self._send(data)) < len(data) and not self.closed:
            self.unsent = memoryview(data if isinstance(data, bytes) else bytes(data))[sent:]
            self._watch()
            self.connection.pause_writing()

    def send_rest(self) -> None:
        assert self.unsent is not None
        sent = self._send(self.unsent)
        if self.unsent is None:  # it failed
            return
        self.unsent = self.unsent[sent:] or None
        if self.unsent is None and self.closed:
            self._lose(None)
        elif self.unsent is None:
            self._watch()
            if self._ending:
                self._shut_down()
            self.connection.resume_writing()

    def write_eof(self) -> None:
        if not (self._ending or self.closed or self.unsent):
            self._shut_down()
        self._ending = True

    def close(self) -> None:
        if self.unsent is None:
            self._lose(None)
        else:
            self.closed = True
            self._watch()

    def abort(self) -> None:
        self._lose(None)

    def is_closing(self) -> bool:
        return self.closed

    def pause_reading(self) -> None:
        self._reads = False
        self._watch()

    def resume_reading(self) -> None:
        self._reads = True
        self._watch()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        pass

    def get_write_buffer_size(self) -> int:
        return len(self.unsent) if self.unsent else 0

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "peername":
            return self._peer
        if name == "sockname":
            return _Borrowed(self.fd).getsockname() if self.fd >= 0 else self._acceptor.address
        return _Borrowed(self.fd) if name == "socket" and self.fd >= 0 else default

    def _send(self, data: bytes | bytearray | memoryview) -> int:
        try:
            return os.write(self.fd, data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self._lose(error)
            return 0

    def _shut_down(self) -> None:
        with suppress(OSError):
            _Borrowed(self.fd).shutdown(socket.SHUT_WR)

    def _watch(self) -> None:
        """epoll reports a hang-up whatever is asked, so a socket that waits for nothing has to leave it."""
        wanted = (_IN if self._reads and not (self._ended or self.closed) else 0) | (_OUT if self.unsent else 0)
        if wanted != self.watched and self.watched >= 0:
            poll = self._acceptor.poll
            if wanted:
                (poll.modify if self.watched else poll.register)(self.fd, wanted)
            else:
                poll.unregister(self.fd)
            self.watched = wanted

    def _lose(self, error: OSError | None) -> None:
        """Its owner hears of it in the next turn, as from any transport. Closing the descriptor takes it off epoll."""
        if self.watched >= 0:
            self.closed = True
            self.error = error
            self.unsent = None
            self.watched = _GONE
            if not self._acceptor.closing:
                self._acceptor.loop.call_soon(self._acceptor.finish_closing)
            self._acceptor.closing.append(self)


class _Borrowed(socket.socket):
    """A socket's methods, for a descriptor that stays another's."""

    __slots__ = ()

    def __init__(self, fd: int) -> None:
        super().__init__(fileno=fd)

    def __del__(self) -> None:
        self.detach()
