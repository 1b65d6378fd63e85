"""A request's body on its way: it flows upstream as it arrives, and is kept on the side for a resend."""

from collections.abc import Callable
from hashlib import sha256
from typing import Protocol

from proxy.failure import BodyCutShort, BrokenBody, Failure
from proxy.http1.bodies import chunk, last_chunk
from proxy.http1.spool import Spool, SpoolSpace
from proxy.message import CHUNKED, Request
from proxy.net.connection import Connection

Data = bytes | bytearray


class BodySource(Protocol):
    done: bool
    trailers: str

    def read(self) -> Data:
        """What has arrived, which may be nothing. Raises BrokenBody once the body can no longer end cleanly."""


class Upload:
    __slots__ = (
        "size",
        "sent",
        "resendable",
        "awaits_continue",
        "observers",
        "source",
        "_hash",
        "_chunked",
        "_spool",
        "_room",
        "_cursor",
        "_unkept",
    )

    def __init__(self, source: BodySource, request: Request, space: SpoolSpace, max_body: int) -> None:
        self.size = 0
        self.sent = False  # to its end, in this attempt
        self.resendable = True
        self.awaits_continue = request.http11 and request.headers.get("Expect", "").lower() == "100-continue"
        self.observers: list[Callable[[Data], None]] = []
        self.source = source
        self._hash = sha256()
        self._chunked = request.length == CHUNKED
        self._spool = Spool(space)
        self._room = max_body if request.length <= max_body else 0
        self._cursor = 0
        self._unkept: Data = b""  # read from the client, with no room to keep it

    @property
    def is_full(self) -> bool:
        """Nothing more is read until some of it is sent."""
        return self.source.done or bool(self._unkept)

    def sha256(self) -> str | None:
        return self._hash.hexdigest() if self.source.done else None

    def contents(self) -> bytes:
        """What has been read, before any of it is sent."""
        data = bytearray()
        while len(data) < self._spool.size:
            data += self._spool.read(len(data))
        return bytes(data + self._unkept)

    def keep_at_most(self, size: int) -> None:
        self._room = min(self._room, size)

    def absorb(self) -> bool:
        """Reads on while the call waits, since only a connection that is read shows its client leaving."""
        size = self.size
        while not self._unkept and (data := self._read()):
            if self.size > self._room or not self._spool.append(data):
                self._unkept = data
        return self.size > size

    def rewind(self) -> None:
        self._cursor, self.sent = 0, False

    def next(self) -> Data:
        """The next bytes for the upstream, framed. Nothing, if the client has yet to send them."""
        if self._cursor == self._spool.size:
            self.absorb()
        if self._cursor < self._spool.size:
            data = self._spool.read(self._cursor)
            self._cursor += len(data)
        elif data := self._unkept:
            self._unkept, self._room, self._cursor, self.resendable = b"", 0, 0, False
            self._spool.close()
        self.sent = self.source.done and self._cursor == self._spool.size and not self._unkept
        return chunk(data) + (last_chunk(self.source.trailers) if self.sent else b"") if self._chunked else data

    def pump(self, upstream: Connection) -> bool:
        """Sends what the upstream has room for, and returns whether there was any."""
        moved = False
        try:
            while not (self.sent or upstream.congested or upstream.transport.is_closing()) and (data := self.next()):
                upstream.write(data)
                moved = True
        except Failure as failure:
            failure.sent = True
            raise
        return moved

    def close(self) -> None:
        self._spool.close()
        self.observers.clear()

    def _read(self) -> Data:
        if self.source.done:
            return b""
        try:
            data = self.source.read()
        except BodyCutShort as error:
            raise Failure("cancelled", detail=str(error), unfinished=True) from None
        except BrokenBody as error:
            raise Failure("bad_request", f"The request is refused: {error}.", unfinished=True) from None
        self.size += len(data)
        self.awaits_continue &= not data
        self._hash.update(data)
        for observe in self.observers:
            observe(data)
        return data


class _Ended:
    done, trailers = True, ""

    def read(self) -> Data:
        return b""


_ENDED = _Ended()


class ShortUpload(Upload):
    """A short body that came with its head, as most do. It skips the CPU cost of a reader and a spool."""

    __slots__ = ("_body",)

    def __init__(self, body: Data) -> None:
        self._body, self.size = body, len(body)
        self.source, self.observers = _ENDED, []
        self.resendable, self.sent, self.awaits_continue = True, False, False

    def sha256(self) -> str:
        return sha256(self._body).hexdigest()

    def contents(self) -> bytes:
        return bytes(self._body)

    def keep_at_most(self, size: int) -> None:
        pass

    def absorb(self) -> bool:
        return False

    def rewind(self) -> None:
        self.sent = False

    def next(self) -> Data:
        data, self.sent = b"" if self.sent else self._body, True
        return data

    def close(self) -> None:
        pass
