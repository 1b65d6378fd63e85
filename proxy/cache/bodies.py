"""A reply's body, which any number of clients read at their own pace, even while it still arrives.

Its full blocks are in a file, each sealed by itself. The rest, which is all of a short body, is its tail.
"""

import asyncio
import os
import secrets
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from proxy.failure import Failure
from proxy.message import Data, Reply
from proxy.store.sealing import SEAL_SIZE, Keys, Unreadable

BLOCK = 64 << 10
_SEALED_BLOCK = BLOCK + SEAL_SIZE
_LONGEST_TAIL = 4 * BLOCK
_STALLED_AFTER = 2.0


class Body:
    def __init__(self, folder: Path, keys: Keys, name: str | None = None) -> None:
        self.name = name or secrets.token_hex(16)
        self.size = 0
        self.tail = bytearray()
        self.is_whole = False
        self.grew_at = 0.0
        self.was_read = False
        self.trailers = ""
        self.failure: Failure | None = None  # why the rest will not come
        self.overflows = False  # its file takes no more, so it only passes through to those who read it now
        self.readers: set[Reader] = set()
        self.on_read: Callable[[], None] | None = None
        self._folder = folder
        self._keys = keys
        self._file: BinaryIO | None = None
        self._blocks = 0

    @property
    def path(self) -> Path:
        return self._folder / self.name

    @property
    def file_size(self) -> int:
        return self._blocks * _SEALED_BLOCK

    @property
    def is_readable(self) -> bool:
        """Whether a new reader could still get all of it."""
        return self.failure is None and self._blocks * BLOCK + len(self.tail) == self.size

    def is_flowing(self, now: float) -> bool:
        """A new read does not join a body that has stalled, since its own attempt may fare better."""
        return self.is_whole or now < self.grew_at + _STALLED_AFTER

    def add(self, data: Data, most: int) -> None:
        """Raises OSError once if its file fails, and goes on without."""
        self.tail += data
        self.size += len(data)
        self.overflows |= self.size > most
        self._wake_readers()
        try:
            while len(self.tail) >= BLOCK and not self.overflows:
                self._store_block()
        except OSError:
            self.overflows = True
            raise

    def has_room(self) -> bool:
        """Whether to take more from the API. A body that overflows goes at the pace of its slowest reader."""
        if self.overflows and self.readers:
            passed = min(reader.offset for reader in self.readers) - (self.size - len(self.tail))
            del self.tail[: max(passed, 0)]
        return len(self.tail) < _LONGEST_TAIL

    def drop_slowest_reader(self) -> None:
        """Only if another has read all there is, and so is held up by it."""
        if any(one.offset == self.size for one in self.readers):
            slowest = min(self.readers, key=_offset_of)
            self.readers.remove(slowest)
            slowest.wake()

    def end(self, failure: Failure | None = None, trailers: str = "") -> None:
        self.is_whole = failure is None
        self.failure = failure
        self.trailers = trailers
        self.on_read = None
        self._wake_readers()

    def restore(self, tail: bytes, file_size: int) -> None:
        """Its file is opened now, since another process may delete it before it is read. Raises OSError."""
        self.tail = bytearray(tail)
        self._blocks = file_size // _SEALED_BLOCK
        self.size = self._blocks * BLOCK + len(tail)
        self.is_whole = True
        if file_size:
            self._open("rb")

    def version_of_file(self) -> tuple[str, int, int] | None:
        if self._file is None:
            return None
        found = os.fstat(self._file.fileno())
        return self.name, found.st_size, found.st_ctime_ns

    async def verify(self) -> None:
        """Raises Unreadable or OSError now, while a miss is still possible."""
        for _ in self.pieces():
            await asyncio.sleep(0)

    def pieces(self) -> Iterator[Data]:
        yield from (self.piece_at(number * BLOCK) for number in range(self._blocks))
        yield self.tail

    def piece_at(self, offset: int) -> Data:
        """What has arrived from there on, or some of it."""
        number, within = divmod(offset, BLOCK)
        if number >= self._blocks:
            return self.tail[offset - (self.size - len(self.tail)) :]
        assert self._file is not None
        self._file.seek(number * _SEALED_BLOCK)
        return self._keys.open(self._file.read(_SEALED_BLOCK), f"{self.name} {number}")[within:]

    def delete_file(self) -> None:
        """Its readers go on. Windows deletes no open file, so there a later sweep does."""
        if self._file is not None:
            with suppress(OSError):
                self.path.unlink()

    def _store_block(self) -> None:
        file = self._file or self._open("x+b")
        file.seek(self.file_size)
        if file.write(self._keys.seal(bytes(self.tail[:BLOCK]), f"{self.name} {self._blocks}")) != _SEALED_BLOCK:
            raise OSError("the disk is full")
        del self.tail[:BLOCK]
        self._blocks += 1

    def _open(self, mode: str) -> BinaryIO:
        file: BinaryIO = open(self.path, mode, buffering=0, opener=_private)  # type: ignore[assignment]  # noqa: SIM115
        weakref.finalize(self, file.close)  # once neither a reader nor the cache holds this body
        self._file = file
        return file

    def _wake_readers(self) -> None:
        for reader in self.readers:
            reader.wake()


class Reader:
    """Feeds one client."""

    def __init__(self, body: Body, reply: Reply, wake: Callable[[], None], on_cut: Callable[[], None] | None) -> None:
        """`on_cut` is called if the client goes before the end."""
        self.reply = reply
        self.offset = 0
        self.wake = wake
        self._body = body
        self._on_cut = on_cut
        body.readers.add(self)

    def read(self) -> Data:
        body = self._body
        if self not in body.readers:
            raise Failure("client_timeout", detail="the client stopped reading a reply that it shared with others")
        try:
            data = body.piece_at(self.offset)
        except (OSError, Unreadable):
            raise Failure("internal_error", detail="a file of the cache was damaged while it was read") from None
        if not data and body.failure is not None:
            raise Failure(body.failure.code, detail=body.failure.detail, sent=True, timeout=body.failure.timeout)
        self.offset += len(data)
        body.was_read = True
        if body.is_whole and self.offset == body.size:
            self.reply.whole = True
            self.reply.trailers = body.trailers
        if data and body.on_read is not None:
            body.on_read()
        return data

    def pause(self) -> None:
        """The body goes on arriving for the others."""

    def close(self) -> None:
        self._body.readers.discard(self)
        if self._body.on_read is not None:
            self._body.on_read()
        if self._on_cut is not None and not self.reply.whole:
            self._on_cut()


def _offset_of(reader: Reader) -> int:
    return reader.offset


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
