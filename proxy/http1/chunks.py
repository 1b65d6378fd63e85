"""Decodes a chunked body (RFC 9112, section 7.1). aiohttp's decoder hides the trailers and where the body ends.

A request's lines must end in CRLF, since a proxy before this one may read a bare LF otherwise. A reply's need not.
"""

import re

from proxy.failure import BrokenBody
from proxy.http1.fields import MAX_FIELDS, MAX_HEAD
from proxy.message import TOKEN

_SIZE = r"0*([0-9A-Fa-f]{1,15})"
_QUOTED = r'"(?:[^\x00-\x08\x0a-\x1f\x7f"\\]|\\[^\x00-\x08\x0a-\x1f\x7f])*+"'
_EXTENSION = rf"[ \t]*;[ \t]*{TOKEN}(?:[ \t]*=[ \t]*(?:{TOKEN}|{_QUOTED}))?"
_STRICT_SIZE_LINE = re.compile(rf"{_SIZE}(?:{_EXTENSION})*+\r\n".encode())
_LAX_SIZE_LINE = re.compile(rf"{_SIZE}[ \t]*+(?:;[^\r\n]*+)?\r?\n".encode())
_SIZE_SO_FAR = re.compile(rb"[0-9A-Fa-f]++(?:[ \t;\r]|\Z)")
_NEXT_CHUNK = re.compile(rb"\r\n([1-9A-Fa-f][0-9A-Fa-f]{0,14})\r\n")  # as nearly all senders write it
_MALFORMED = "a chunk is malformed"


class Chunks:
    __slots__ = ("_size_line", "_line_ends", "_left", "_after_data", "_partial", "_room", "_last", "trailers", "done")

    def __init__(self, *, of_request: bool) -> None:
        self._size_line = _STRICT_SIZE_LINE if of_request else _LAX_SIZE_LINE
        self._line_ends = (b"\r\n",) if of_request else (b"\r\n", b"\n")
        self._left = 0  # of this chunk's data
        self._after_data = False
        self._partial = bytearray()  # a line that has yet to end
        self._room = MAX_HEAD  # for a size line, and for all trailers together
        self._last = False  # the chunk of size 0 has come
        self.trailers: list[str] = []  # their lines, unchecked
        self.done = False

    def decode(self, data: bytes | bytearray) -> tuple[bytes, bytes | bytearray]:
        """The content within `data`, and what follows the body's end."""
        view = memoryview(data)
        parts = []
        at = 0
        size = len(data)
        while at < size and not self.done:
            if self._left:
                parts.append(part := view[at : at + self._left])
                if found := _NEXT_CHUNK.match(data, at + len(part)):
                    at = found.end()
                    self._left = int(found[1], 16)
                else:
                    at += len(part)
                    self._left -= len(part)
            elif end := data.find(b"\n", at) + 1:
                self._read_line(data[at:end])
                at = end
            else:
                self._hold(data[at:])
                at = size
        return b"".join(parts), data[at:]

    def _read_line(self, line: bytes | bytearray) -> None:
        if self._partial:
            line = self._partial + line
            self._partial = bytearray()
        if self._after_data:
            if line not in self._line_ends:
                raise BrokenBody(_MALFORMED)
            self._after_data = False
        elif self._last:
            self._read_trailer(line)
        elif len(line) <= self._room and (found := self._size_line.fullmatch(line)):
            self._left = int(found[1], 16)
            self._after_data = self._left > 0
            self._last = self._left == 0
        else:
            raise BrokenBody(_MALFORMED)

    def _read_trailer(self, line: bytes | bytearray) -> None:
        self._room -= len(line)
        self.done = line in self._line_ends
        if self._room < 0 or (len(self.trailers) == MAX_FIELDS and not self.done):
            raise BrokenBody("its trailers are too large")
        if not line.endswith(self._line_ends):
            raise BrokenBody("a trailer is malformed")
        if not self.done:
            self.trailers.append(line[:-1].decode("latin-1").removesuffix("\r"))

    def _hold(self, start: bytes | bytearray) -> None:
        """What can no longer become a good line is refused now, since its end may never come."""
        self._partial += start
        if len(self._partial) > self._room:
            raise BrokenBody("its trailers are too large" if self._last else _MALFORMED)
        if not self._last and not (
            self._partial == b"\r" if self._after_data else _SIZE_SO_FAR.match(self._partial, 0, 32)
        ):
            raise BrokenBody(_MALFORMED)
