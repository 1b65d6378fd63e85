"""Messages and descriptors between two processes of one user, over a Unix socket. A message is a line of JSON."""

import asyncio
import json
import os
import socket
import struct
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

assert sys.platform != "win32"

Message = dict[str, Any]

_MOST_DESCRIPTORS = 253  # in one message, as Linux allows
_MOST_UNSENT = 200_000  # messages, for a peer that is frozen
_READ_AT_ONCE = 1 << 16


def listen_at(path: Path) -> socket.socket:
    with _new_socket() as listening, _address_of(path) as address:
        listening.bind(address)
        path.chmod(0o600)
        listening.listen()
    return listening


def connect_to(path: Path) -> socket.socket:
    """Raises PermissionError unless the other end is this user's."""
    with _new_socket() as connection, _address_of(path) as address:
        connection.connect(address)
        if not is_own_users(connection):
            raise PermissionError
    return connection


def is_own_users(connection: socket.socket) -> bool:
    if sys.platform == "linux":  # struct ucred: the process, the user and the group
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    else:  # struct xucred, at the level SOL_LOCAL: a version, the user and the groups
        credentials = connection.getsockopt(0, socket.LOCAL_PEERCRED, 256)
    return bool(struct.unpack_from("4xI", credentials)[0] == os.geteuid())


class Channel:
    def __init__(
        self,
        connection: socket.socket,
        on_message: Callable[[Message, list[int]], None],
        on_close: Callable[[], None],
    ) -> None:
        """`on_message` owns the descriptors that it is given."""
        self._socket = connection
        self._on_message = on_message
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[tuple[bytes, Sequence[int]]] = deque()
        self._unread = b""
        self._descriptors: list[int] = []  # each comes with the first byte of its message
        connection.setblocking(False)
        self._loop.add_reader(connection.fileno(), self._read)

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        """The peer gets copies of the descriptors. They stay the caller's."""
        if not self.is_open:
            return
        line = json.dumps(message | {"descriptors": len(descriptors)}).encode() + b"\n"
        self._unsent.append((line, list(map(os.dup, descriptors))))
        if len(self._unsent) == 1:
            self._write()
        elif len(self._unsent) > _MOST_UNSENT:
            self._loop.call_soon(self.close)

    def close(self) -> None:
        if self.is_open:
            self._drop_unsent()
            _close_all(self._descriptors)
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._on_close()

    def _write(self) -> None:
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                sent = socket.send_fds(self._socket, [data], descriptors) if descriptors else self._socket.send(data)
            except BlockingIOError:
                self._loop.add_writer(self._socket.fileno(), self._write)
                return
            except OSError:  # the peer has gone, and what it sent before is still to be read
                break
            _close_all(descriptors)
            self._unsent.popleft()
            if sent < len(data):
                self._unsent.appendleft((data[sent:], ()))
        self._drop_unsent()

    def _drop_unsent(self) -> None:
        self._loop.remove_writer(self._socket.fileno())
        while self._unsent:
            _close_all(self._unsent.popleft()[1])

    def _read(self) -> None:
        try:
            data, descriptors, flags, _ = socket.recv_fds(self._socket, _READ_AT_ONCE, _MOST_DESCRIPTORS)
        except BlockingIOError:
            return
        except OSError:
            data = b""
            descriptors = []
            flags = 0
        self._descriptors += descriptors
        if not data or flags & socket.MSG_CTRUNC:  # after a lost descriptor, the rest would go to the wrong messages
            self.close()
            return
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            try:
                message = json.loads(line)
                own = self._descriptors[: message["descriptors"]]
            except (ValueError, TypeError, KeyError):
                self.close()
            if not self.is_open:
                return
            del self._descriptors[: len(own)]
            self._on_message(message, own)


@contextmanager
def _new_socket() -> Iterator[socket.socket]:
    """It is closed only after an error."""
    new = socket.socket(socket.AF_UNIX)
    new.setblocking(False)
    try:
        yield new
    except BaseException:
        new.close()
        raise


@contextmanager
def _address_of(path: Path) -> Iterator[str]:
    """An address has some 100 bytes at most. On Linux, an open folder has a short name however deep it lies."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


def _close_all(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
