"""Reads a body off a connection, and frames it afresh on the way out."""

from proxy.failure import BodyCutShort
from proxy.http1.chunks import Chunks
from proxy.http1.trailers import passing_trailers
from proxy.message import CHUNKED, UNTIL_CLOSE, Head, Reply, Request
from proxy.net.connection import Connection


def chunk(data: bytes | bytearray) -> bytes:
    return b"".join((b"%x\r\n" % len(data), data, b"\r\n")) if data else b""


def last_chunk(trailers: str) -> bytes:
    return f"0{trailers}\r\n\r\n".encode("latin-1")


def goes_in_chunks(reply: Reply, request: Request) -> bool:
    """Also a reply that ends at close, so that a break in it cannot pass for its end.

    Not one in a transfer coding: many clients see chunks only where `chunked` stands alone.
    """
    return request.http11 and (reply.length == CHUNKED or (reply.length == UNTIL_CLOSE and not reply.codings))


def framing_fields(head: Head, *, chunked: bool) -> str:
    fields = coding_field(head, chunked=True) if chunked else ""
    return f"{fields}\r\nConnection: Upgrade\r\nUpgrade: {head.upgrade}" if head.upgrade else fields


def coding_field(head: Head, *, chunked: bool) -> str:
    codings = f"{head.codings}chunked" if chunked else head.codings.removesuffix(", ")
    return f"\r\nTransfer-Encoding: {codings}" if codings else ""


class BodyReader:
    __slots__ = ("_source", "_head", "_left", "_chunks", "done", "trailers")

    def __init__(self, source: Connection, head: Head) -> None:
        self._source = source
        self._head = head
        self._left = head.length
        self._chunks = Chunks(of_request=isinstance(head, Request)) if head.length == CHUNKED else None
        self.done = head.length == 0
        self.trailers = ""  # once it is done, in the form of `Head.block`

    def read(self) -> bytes | bytearray:
        """What has arrived, which may be nothing. Raises BrokenBody once the body can no longer end cleanly."""
        source = self._source
        if self.done:
            return b""
        if not source.buffer:
            if source.ended:
                if self._left != UNTIL_CLOSE or source.error is not None:
                    raise BodyCutShort("the connection closed within the body")
                self.done = True
            return source.take()  # nothing, but it ends a pause
        if (chunks := self._chunks) is not None:
            decoded, source.buffer[:0] = chunks.decode(source.take())
            if chunks.done and chunks.trailers:
                self.trailers = passing_trailers(chunks.trailers, self._head)
            self.done = chunks.done
            return decoded or self.read()
        if self._left == UNTIL_CLOSE:
            return source.take()
        data = source.take(self._left)
        self._left -= len(data)
        self.done = not self._left
        return data
