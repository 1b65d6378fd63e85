"""A request's body on its way: it flows upstream as it arrives, and is kept on the side for a resend."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Protocol

from multidict import istr

from proxy.failure import BodyCutShort, BrokenBody, Failure
from proxy.message import Data, Request
from proxy.pipeline.spool import Spool, SpoolSpace
from proxy.upstream.stream import Stream

EMPTY_SHA256 = sha256().hexdigest()
_ALWAYS_KEPT = 8 << 10  # it weighs no more than its call, so it needs no room in the spool
_EXPECT = istr("Expect")


class BodySource(Protocol):
    done: bool
    trailers: str

    def read(self) -> Data:
        """What has arrived, which may be nothing. Raises BrokenBody once the body can no longer end cleanly."""


class OwnBody:
    """The source of a body that the proxy itself provides, piece by piece."""

    def __init__(self, trailers: str = "") -> None:
        self.done = False
        self.trailers = trailers
        self._data = b""
        self._has_all = False

    def add(self, data: bytes, *, is_last: bool) -> None:
        self._data += data
        self._has_all = is_last

    def read(self) -> bytes:
        data = self._data
        self._data = b""
        self.done = self._has_all
        return data


class Upload:
    __slots__ = (
        "size",
        "sent",
        "resendable",
        "awaits_continue",
        "observers",
        "source",
        "_hash",
        "_space",
        "_start",
        "_spool",
        "_kept",
        "_room",
        "_cursor",
        "_unkept",
    )

    def __init__(self, source: BodySource, request: Request, space: SpoolSpace, max_body: int) -> None:
        self.size = 0
        self.sent = False  # to its end, in this attempt
        self.resendable = True
        self.awaits_continue = request.http11 and request.headers.get(_EXPECT, "").lower() == "100-continue"
        self.observers: list[Callable[[Data], None]] = []
        self.source = source
        self._hash = sha256()
        self._space = space
        self._start: Data = b""
        self._spool: Spool | None = None  # for what follows that
        self._kept = 0  # the size of both
        self._room = max_body if request.length <= max_body else 0
        self._cursor = 0
        self._unkept: Data = b""  # read from the client, with no room to keep it

    @property
    def is_full(self) -> bool:
        """Nothing more is read until some of it is sent."""
        return self.source.done or bool(self._unkept)

    @property
    def is_whole(self) -> bool:
        """All of it has arrived, and all of it is still at hand."""
        return self.source.done and self.resendable

    @property
    def trailers(self) -> str | None:
        """None until `next` has given the last piece."""
        return self.source.trailers if self.sent else None

    def sha256(self) -> str | None:
        return self._hash.hexdigest() if self.source.done else None

    def pieces(self) -> Iterator[Data]:
        """What is at hand."""
        offset = 0
        while offset < self._kept:
            yield (piece := self._piece_at(offset))
            offset += len(piece)
        yield self._unkept

    def contents(self) -> bytes:
        return b"".join(self.pieces())

    def keep_at_most(self, size: int) -> None:
        self._room = min(self._room, size)

    def absorb(self) -> bool:
        """Reads on while the call waits, since only a connection that is read shows its client leaving."""
        before = self.size
        source = self.source
        while not (source.done or self._unkept):
            try:
                data = source.read()
            except BrokenBody as error:
                raise _refusal_of(error) from None
            if data:
                self.size += len(data)
                self.awaits_continue = False
                self._hash.update(data)
            for observe in self.observers:
                observe(data)
            if not data:
                break
            if self.size <= _ALWAYS_KEPT and self.size <= self._room:
                self._start = b"".join((self._start, data))
                self._kept = self.size
            else:
                self._spool_or_hold(data)
        return self.size > before

    def begin(self) -> tuple[Data, str | None]:
        """An attempt's first bytes, and its `trailers`."""
        self._cursor = 0
        return self.next(), self.source.trailers if self.sent else None

    def next(self) -> Data:
        """The next bytes for the upstream. Nothing, if the client has yet to send them."""
        if self._cursor == self._kept and not self.source.done:
            self.absorb()
        if self._cursor < self._kept:
            data = self._piece_at(self._cursor)
            self._cursor += len(data)
        elif data := self._unkept:
            self._give_up_keeping()
        self.sent = self.source.done and self._cursor == self._kept and not self._unkept
        return data

    def pump(self, stream: Stream) -> bool:
        """Sends what the upstream has room for, and returns whether there was any."""
        moved = False
        try:
            while not self.sent and stream.can_send and ((data := self.next()) or self.sent):
                stream.send_body(data, self.trailers)
                moved = True
        except Failure as failure:
            failure.sent = True
            raise
        return moved

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()
        self._kept = 0
        self.resendable = False
        self.observers.clear()

    def _spool_or_hold(self, data: Data) -> None:
        self._spool = self._spool or Spool(self._space)
        if self.size <= self._room and self._spool.append(data):
            self._kept = self.size
        else:
            self._unkept = data

    def _piece_at(self, offset: int) -> Data:
        if offset < len(self._start) or self._spool is None:
            return self._start[offset:]
        return self._spool.read(offset - len(self._start))

    def _give_up_keeping(self) -> None:
        self._unkept = b""
        self._room = self._cursor = self._kept = 0
        self.resendable = False
        if self._spool is not None:
            self._spool.close()


def _refusal_of(error: BrokenBody) -> Failure:
    if isinstance(error, BodyCutShort):
        return Failure("cancelled", detail=str(error), unfinished=True)
    return Failure("bad_request", f"The request is refused: {error}.", unfinished=True)
