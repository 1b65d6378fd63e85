"""A socket as a buffer and a few flags, with or without TLS. Whoever owns it is told when any of them changes."""

import asyncio
import os
import socket
import ssl
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from proxy.clock import SYSTEM_CLOCK, Clock
from proxy.net.descriptors import DESCRIPTORS
from proxy.net.read_budget import LARGE_READ, READ_BUDGET, SMALL_READ

_READ_AHEAD = LARGE_READ  # the largest head has to fit
_SALVAGED = 256 << 10
_SMALL = _TLS_RECORD = 16 << 10
_TLS_SLICE = 8 << 10  # a memory BIO stays as large as its largest write
_RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
_SILENT_FOR = 60  # before a keepalive probe, and between two; NATs forget a connection within minutes
_PROBES = 5
if sys.platform == "darwin":
    _TCP_KEEPIDLE = socket.TCP_KEEPALIVE
else:
    _TCP_KEEPIDLE = socket.TCP_KEEPIDLE
_TCPI_UNACKED = struct.Struct("24xI")  # in Linux's struct tcp_info


_unflushed: list["Connection"] = []


def _flush_all() -> None:
    connections = _unflushed.copy()
    _unflushed.clear()
    for connection in connections:
        connection.flush()


def unobserved() -> None:
    """The `on_event` of a connection that nobody waits for."""


class _Tls:
    """TLS over memory. The loop's own cannot start from a ClientHello that was already read."""

    __slots__ = ("incoming", "outgoing", "session", "established")

    def __init__(self, context: ssl.SSLContext, server_name: str | None, resumed: ssl.SSLSession | None) -> None:
        self.incoming = ssl.MemoryBIO()
        self.outgoing = ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_name is None, server_name, resumed)
        self.established = False

    def feed(self, data: bytes | bytearray | memoryview, buffer: bytearray) -> None:
        self.incoming.write(data)
        try:
            if not self.established:
                self.session.do_handshake()
                self.established = True
            while self.incoming.pending:
                if not (plain := self.session.read(_TLS_RECORD)):
                    raise ssl.SSLZeroReturnError
                buffer += plain
        except ssl.SSLWantReadError:
            pass

    def seal(self, data: bytes | bytearray) -> bytes:
        if len(data) <= _TLS_SLICE:
            self.session.write(data)
            return self.outgoing.read()
        return b"".join([self.seal(data[start : start + _TLS_SLICE]) for start in range(0, len(data), _TLS_SLICE)])


class Connection(asyncio.BufferedProtocol):
    __slots__ = (
        "transport",
        "clock",
        "buffer",
        "on_event",
        "ended",
        "ended_at",
        "lost",
        "error",
        "congested",
        "tls",
        "idle_since",
        "_paused",
        "_unwritten",
    )

    transport: asyncio.Transport

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self.clock = clock
        self.buffer = bytearray()
        self.on_event: Callable[[], None] = unobserved
        self.ended = False  # nothing more will arrive
        self.ended_at = 0.0
        self.lost = False  # nothing more can be written either
        self.error: Exception | None = None
        self.congested = False  # the peer has yet to take what was written
        self.tls: _Tls | None = None
        self.idle_since = 0.0
        self._paused = False
        self._unwritten: bytes | bytearray | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(0)  # the kernel's buffer keeps the line busy
        DESCRIPTORS.used += 1

    def get_buffer(self, sizehint: int) -> memoryview:
        return (
            READ_BUDGET.window[: max(_READ_AHEAD - len(self.buffer), SMALL_READ)] if self.buffer else READ_BUDGET.window
        )

    def buffer_updated(self, nbytes: int) -> None:
        if self.tls is None and nbytes < SMALL_READ and not self.buffer:  # as most calls and replies are
            self.buffer += READ_BUDGET.window[:nbytes]
            self.on_event()
            return
        self.data_received(READ_BUDGET.window[:nbytes])
        if nbytes >= SMALL_READ and not READ_BUDGET.has_room_after(nbytes) and not self.lost:
            self.transport.pause_reading()
            READ_BUDGET.enqueue(self._read_on)

    def data_received(self, data: bytes | bytearray | memoryview) -> None:
        if self.tls is None:
            self.buffer += data
        elif not self._decrypt(self.tls, data):
            return
        self.on_event()
        if len(self.buffer) >= _READ_AHEAD:
            self.pause()

    def eof_received(self) -> bool:
        self._end()
        self.on_event()
        return True  # the peer may only have half-closed

    def connection_lost(self, error: Exception | None) -> None:
        DESCRIPTORS.used -= 1
        if error is not None and not self.ended and sys.platform != "win32":
            self._salvage()
        self.error = self.error or error
        self.lost = True
        self.congested = False
        self._end()
        on_event = self.on_event
        self.on_event = unobserved
        on_event()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        self.on_event()

    def take(self, size: int = sys.maxsize) -> bytearray:
        data = self.buffer
        if len(data) <= size:
            self.buffer = bytearray()
        else:
            data = data[:size]
            del self.buffer[:size]
        if self._paused and len(self.buffer) < _READ_AHEAD:
            self._paused = False
            self._read_on()
        return data

    def pause(self) -> None:
        """Reads nothing until the next `take`. For a connection whose bytes have nowhere to go."""
        if not self._paused and not self.lost:
            self._paused = True
            self.transport.pause_reading()

    def write(self, data: bytes | bytearray, is_sealed: bool = False) -> None:
        """Small writes wait for the end of the loop's turn, and leave together.

        A system call between each two calls' work empties the processor's caches and wakes the peer anew. With
        32 clients, batching them saves a fifth of the CPU.
        """
        if self.tls is not None and not is_sealed and not (data := self._sealed(self.tls, data)):
            return
        if self._unwritten is not None:
            self._unwritten = b"".join((self._unwritten, data))
            self.flush()
            return
        self._unwritten = data
        if len(data) > _SMALL:
            self.flush()
            return
        if not _unflushed:
            asyncio.get_running_loop().call_soon(_flush_all)
        _unflushed.append(self)

    def flush(self) -> None:
        if (data := self._unwritten) is not None:
            self._unwritten = None
            if not self.transport.is_closing():
                try:
                    self.transport.write(data)
                except RuntimeError:  # our side has already sent its end
                    pass

    def unsent(self) -> int:
        self.flush()
        return 0 if self.lost else self.transport.get_write_buffer_size()

    def start_tls(
        self, context: ssl.SSLContext, server_name: str | None = None, resumed: ssl.SSLSession | None = None
    ) -> None:
        """As a client if `server_name` is given. What is in the buffer is the start of the handshake."""
        self.tls = _Tls(context, server_name, resumed)
        self.data_received(self.take())

    def write_eof(self) -> None:
        self._say_goodbye()
        if not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()

    def close(self) -> None:
        """Closes once what was written has left."""
        self._say_goodbye()
        self._end()
        self.lost = True
        self.transport.close()

    def abort(self) -> None:
        """Closes with a reset, which no peer takes for the clean end of a body."""
        self.flush()
        self.set_option(socket.SO_LINGER, _RESET_ON_CLOSE)
        self._end()
        self.lost = True
        self.transport.abort()

    def enable_keepalive(self) -> None:
        self.set_option(socket.SO_KEEPALIVE, 1)
        self.set_option(_TCP_KEEPIDLE, _SILENT_FOR, socket.IPPROTO_TCP)
        self.set_option(socket.TCP_KEEPINTVL, _SILENT_FOR, socket.IPPROTO_TCP)
        self.set_option(socket.TCP_KEEPCNT, _PROBES, socket.IPPROTO_TCP)

    def set_option(self, option: int, value: int | bytes, level: int = socket.SOL_SOCKET) -> None:
        if not self.transport.is_closing():
            with suppress(OSError):
                self.transport.get_extra_info("socket").setsockopt(level, option, value)

    def was_reset(self) -> bool:
        """After its end of input the loop no longer watches a socket, so only the kernel knows."""
        if self.transport.is_closing():
            return True
        sock = self.transport.get_extra_info("socket")
        if sys.platform == "win32":  # where SO_ERROR may not tell
            try:
                with sock.dup() as copy:
                    copy.recv(1, socket.MSG_PEEK)
            except OSError as error:
                return isinstance(error, ConnectionError)
        return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def unacknowledged(self) -> bool:
        """Whether TCP has sent bytes that the peer has yet to acknowledge. Only Linux tells.

        That is briefly so after every write. Bytes that wait unsent, for a peer that does not read, do not count.
        """
        if sys.platform == "linux" and not self.transport.is_closing():
            with suppress(OSError, struct.error):
                sock = self.transport.get_extra_info("socket")
                info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCPI_UNACKED.size)
                return any(_TCPI_UNACKED.unpack(info))
        return False

    def _read_on(self) -> None:
        if not self._paused and not self.transport.is_closing():
            self.transport.resume_reading()

    def _salvage(self) -> None:
        """A peer that answers early and closes fails our next write, with its answer still unread."""
        self.lost = True
        with suppress(OSError, AttributeError):
            self.data_received(os.read(self.transport.get_extra_info("socket").fileno(), _SALVAGED))

    def _end(self) -> None:
        if not self.ended:
            self.ended = True
            self.ended_at = self.clock.now()

    def _decrypt(self, tls: _Tls, data: bytes | bytearray | memoryview) -> bool:
        """Returns whether there is news. A session ticket is none."""
        size = len(self.buffer)
        established = tls.established
        try:
            if len(data) <= _TLS_SLICE:
                tls.feed(data, self.buffer)
            else:
                for start in range(0, len(data), _TLS_SLICE):
                    tls.feed(data[start : start + _TLS_SLICE], self.buffer)
        except ssl.SSLZeroReturnError:
            self._end()
        except ssl.SSLError as error:
            self.error = error
            self._pass_on(tls)
            self.close()
        self._pass_on(tls)
        return len(self.buffer) > size or self.ended or tls.established != established

    def _sealed(self, tls: _Tls, data: bytes | bytearray) -> bytes:
        try:
            return tls.seal(data) if data else b""
        except ssl.SSLError as error:
            self.error = error
            self.abort()
            return b""

    def _pass_on(self, tls: _Tls) -> None:
        if tls.outgoing.pending:
            self.write(tls.outgoing.read(), is_sealed=True)

    def _say_goodbye(self) -> None:
        if (tls := self.tls) is not None and tls.established and self.error is None:
            with suppress(ssl.SSLError):  # it asks for the peer's goodbye, which nobody waits for
                tls.session.unwrap()
            self._pass_on(tls)
        self.flush()
