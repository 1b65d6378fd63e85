"""HTTP/1 heads.

Text that goes back on the wire (`block`, `target`, `reason`) holds one character a byte, as Latin-1 does, so
that every byte passes unchanged. Values in `headers` are for reading: UTF-8, with other bytes as surrogates.
"""

import base64
import re
from functools import lru_cache
from http import HTTPStatus
from typing import Self

from multidict import CIMultiDict, CIMultiDictProxy

CHUNKED = -1
UNTIL_CLOSE = -2

TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"  # RFC 9110, section 5.6.2
HOP_BY_HOP = (  # RFC 9110, section 7.6.1
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
)
CREDENTIAL_NAME = re.compile(
    r"authoriz|authentic|(?:^|[-_])auth(?:$|[-_])|key$|token|secret|cookie|passw|signature|session|credential|jwt", re.I
)

_REASONS = {status.value: status.phrase for status in HTTPStatus} | {499: "Client Closed Request"}

Headers = CIMultiDict[str] | CIMultiDictProxy[str]
Data = bytes | bytearray


def to_wire(value: str) -> str:
    return value if value.isascii() else value.encode("utf-8", "surrogateescape").decode("latin-1")


def from_wire(text: str) -> str:
    return text.encode("latin-1").decode("utf-8", "surrogateescape")


def printable(value: str) -> str:
    """A header's value as valid Unicode, which JSON and SQLite insist on."""
    return value if value.isascii() else value.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


@lru_cache(maxsize=256)
def _field(name: str) -> re.Pattern[str]:
    return re.compile(rf"\r\n({re.escape(name)}):[^\r]*", re.I | re.A)


class Head:
    """The fields of a message, and how its body is framed."""

    __slots__ = ("block", "headers", "length", "codings", "keep_alive", "upgrade")

    block: str  # the end-to-end fields as they are sent on, each with a CRLF before it
    headers: Headers
    length: int  # in bytes, CHUNKED or UNTIL_CLOSE
    codings: str  # transfer codings other than chunking, such as "gzip, "
    keep_alive: bool
    upgrade: str | None

    def copy(self) -> Self:
        """Field by field, since `copy.copy` takes a twentieth of a call's time."""
        other = type(self)()
        other.block = self.block
        other.headers = self.headers
        other.length = self.length
        other.codings = self.codings
        other.keep_alive = self.keep_alive
        other.upgrade = self.upgrade
        return other

    def fields(self) -> list[tuple[str, str]]:
        lines = (line.partition(":") for line in self.block.split("\r\n")[1:])
        return [(name, from_wire(value.strip(" \t"))) for name, _, value in lines]

    def remove(self, name: str) -> None:
        if name in self.headers:
            self.block = _field(name).sub("", self.block)
            self.headers = headers = self.headers.copy()
            del headers[name]

    def add(self, name: str, value: str) -> None:
        self.block += f"\r\n{name}: {to_wire(value)}"
        self.headers = headers = self.headers.copy()
        headers.add(name, value)

    def set(self, name: str, value: str) -> None:
        """Replaces the field where it stands, or adds it at the end."""
        first = _field(name).search(self.block)
        before, after = (self.block[: first.start()], self.block[first.end() :]) if first else (self.block, "")
        self.block = f"{before}\r\n{first[1] if first else name}: {to_wire(value)}{_field(name).sub('', after)}"
        self.headers = headers = self.headers.copy()
        headers[name] = value


class Request(Head):
    __slots__ = ("method", "scheme", "authority", "target", "http11")

    method: str
    scheme: str | None  # only where the target came in absolute form
    authority: str | None  # of that form, or of a CONNECT that is not ASCII; for reading, as `headers` are
    target: str  # path and query
    http11: bool

    def copy(self) -> Self:
        other = Head.copy(self)
        other.method = self.method
        other.scheme = self.scheme
        other.authority = self.authority
        other.target = self.target
        other.http11 = self.http11
        return other

    @classmethod
    def made(cls, method: str, target: str) -> "Request":
        """A request of the proxy's own, with no field or body so far."""
        request = cls()
        request.method = method
        request.scheme = request.authority = request.upgrade = None
        request.target = target
        request.block = request.codings = ""
        request.headers = CIMultiDict()
        request.length = 0
        request.http11 = request.keep_alive = True
        return request


class Reply(Head):
    __slots__ = ("status", "reason", "body", "whole", "trailers")

    status: int
    reason: str
    body: bytes | bytearray  # what has been read so far
    whole: bool  # `body` is all of it
    trailers: str  # of a reply that was read whole, in the form of `block`

    def copy(self) -> Self:
        other = Head.copy(self)
        other.status = self.status
        other.reason = self.reason
        other.body = self.body
        other.whole = self.whole
        other.trailers = self.trailers
        return other

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("Content-Type", "").startswith("text/event-stream")

    @classmethod
    def made(cls, status: int, content_type: str, body: bytes) -> "Reply":
        """A reply of the proxy's own."""
        reason = _REASONS.get(status, "Error" if status >= 400 else "OK")
        reply = cls()
        reply.status = status
        reply.reason = reason
        reply.body = body
        reply.whole = True
        reply.block = ""
        reply.headers = CIMultiDict()
        reply.length = len(body)
        reply.codings = ""
        reply.keep_alive = True
        reply.upgrade = None
        reply.trailers = ""
        reply.add("Content-Type", content_type)
        if status != 204:  # RFC 9110, section 8.6
            reply.add("Content-Length", str(len(body)))
        return reply


def basic_login(user: str, password: str) -> str:
    """The value of an `Authorization` or `Proxy-Authorization` header, by RFC 7617."""
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
