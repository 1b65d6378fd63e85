"""Peeks at a TLS ClientHello (RFC 8446, section 4.1.2) for the name and the protocols that it asks for."""

import struct
from typing import NamedTuple

HANDSHAKE = 0x16
_MOST = 64 << 10
_SERVER_NAME = 0
_ALPN = 16
_KIND_AND_SIZE = struct.Struct("!HH")  # of an extension


class Hello(NamedTuple):
    server_name: str | None
    protocols: list[bytes]

    @property
    def speaks_http1(self) -> bool:
        return not self.protocols or any(name.startswith(b"http/1.") for name in self.protocols)


class NotHello(Exception):
    pass


def peek_hello(data: bytes | bytearray) -> Hello | None:
    """None while more bytes are needed. A hello may span several records."""
    message = bytearray()
    at = 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        if at > _MOST or not b"\x16\x03".startswith(data[at : at + 2]):
            raise NotHello
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if len(data) < end:
            return None
        message += data[at + 5 : end]
        at = end
    if message[0] != 1:
        raise NotHello
    return _read(_vector(bytes(message), 1, 3))


def _read(body: bytes) -> Hello:
    at = 2 + 32  # the version, and the random
    for length_size in (1, 2, 1):  # the session, the cipher suites, and the compression
        at += length_size + len(_vector(body, at, length_size))
    extensions = _extensions(_vector(body, at, 2) if at < len(body) else b"")
    names = extensions.get(_SERVER_NAME)
    name = _vector(names, 3, 2).decode("latin-1") if names else None  # after the list's length, and its one name's type
    offers = _vector(extensions[_ALPN], 0, 2) if _ALPN in extensions else b""
    protocols = []
    at = 0
    while at < len(offers):
        protocols.append(_vector(offers, at, 1))
        at += 1 + len(protocols[-1])
    return Hello(name, protocols)


def _extensions(data: bytes) -> dict[int, bytes]:
    found = {}
    at = 0
    while at + 4 <= len(data):
        kind, size = _KIND_AND_SIZE.unpack_from(data, at)
        at += 4 + size
        found[kind] = data[at - size : at]
    if at != len(data):
        raise NotHello
    return found


def _vector(data: bytes, at: int, length_size: int) -> bytes:
    """A length, and that many bytes (section 3.4)."""
    start = at + length_size
    end = start + int.from_bytes(data[at:start])
    if end > len(data):
        raise NotHello
    return data[start:end]
