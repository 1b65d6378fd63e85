"""The notes of writes that are under way, in a file of this process's own.

Most writes end within moments, and no other write has to find them. For those, one system call takes the place of a
turn on the journal's thread, a row and its removal, which together cost more than the rest of the write. The file's
room is taken in advance, so a note also stands for an entry that a full disk keeps from being stored. Whoever finds
the file of a dead process takes its notes for `unknown` entries.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from proxy.store.database import Sql
from proxy.store.liveness import Alive
from proxy.writes.entry import Entry
from proxy.writes.identity import Identity
from proxy.writes.journal import migration
from proxy.writes.states import Event, State

# An entry's first six fields; its idempotency key, body's hash and size, and reference; the start of its identity.
Note = tuple[str, float, str, str, str, str, str | None, str | None, int, str | None, tuple[Any, ...]]

_FORMAT = ".v2"  # the ending of a file's name
_SLOT = 1024  # a line of JSON, and then whatever was there before. It lies within a page, so a kill cannot tear it.
_SLOT_OF_FORMAT_1 = 512
_MOST_SLOTS = 4096
_ERASED_WITHIN = 0.02
_END = ord("\n")
_pwrite: Any = getattr(os, "pwrite", None)  # Windows has none


class Notes:
    def __init__(self, state: Path) -> None:
        self.folder = state / "notes"
        self._loop = asyncio.get_running_loop()
        self._image = bytearray()  # of the file, as far as it has been used
        self._free: list[int] = []
        self._done: list[int] = []  # the slots that are yet to be erased
        self._timer: asyncio.TimerHandle | None = None
        self._file: int | None = None
        self._path: Path | None = None

    def open(self, owner: str) -> None:
        """Once others can tell that this process is alive."""
        self._check()
        if self._file is not None or _pwrite is None:
            return
        with suppress(OSError):
            self.folder.mkdir(0o700, exist_ok=True)
            self._path = self.folder / f"{owner}{_FORMAT}"
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            _pwrite(self._file, self._image, 0)
            _take_room(self._file, len(self._image), _MOST_SLOTS * _SLOT)

    def add(self, note: Note) -> int | None:
        """Returns its slot, or None if it is not in the file."""
        image = self._image
        free = self._free
        if self._timer is None:  # after a quiet time
            self._check()
            self._timer = self._loop.call_later(_ERASED_WITHIN, self._erase_in_next_turn)
        if self._file is None or (not free and len(image) >= _MOST_SLOTS * _SLOT):
            return None
        if not free:
            free.append(len(image))
            image += b"\n" * _SLOT
        try:
            line = orjson.dumps(note, None, orjson.OPT_APPEND_NEWLINE)
            if (size := len(line)) > _SLOT or _pwrite(self._file, line, at := free[-1]) < size:
                return None
        except (OSError, TypeError):  # a full disk, or text that is not Unicode
            return None
        image[at : at + size] = line
        return free.pop()

    def erase(self, slot: int) -> None:
        """A little later, and together with others. By then its answer has left, so that a kill cannot lose both."""
        self._done.append(slot)
        if self._timer is None:
            self._timer = self._loop.call_later(_ERASED_WITHIN, self._erase_in_next_turn)

    def close(self) -> None:
        """The file stays if it holds a note."""
        self._erase(self._take_done())
        if self._path is not None and len(self._free) * _SLOT == len(self._image):
            with suppress(OSError):
                self._path.unlink()
        self._close_file()

    def _erase_in_next_turn(self) -> None:
        """Only those that are done by now: an answer leaves in the turn after the one in which it is given."""
        self._loop.call_soon(self._erase, self._take_done())

    def _take_done(self) -> list[int]:
        slots = self._done
        self._done = []
        self._timer = None
        return slots

    def _erase(self, slots: list[int]) -> None:
        for at in slots:
            self._image[at] = _END
        if slots and self._file is not None:
            with suppress(OSError):
                _pwrite(self._file, self._image[min(slots) : max(slots) + 1], min(slots))
        self._free += slots

    def _check(self) -> None:
        """Its folder may have been deleted."""
        if self._file is not None and not os.fstat(self._file).st_nlink:
            self._close_file()

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None


def entry_of_note(note: Note, owner: str | None) -> Entry:
    key, body_sha256, body_bytes, reference, identity = note[6:]
    noted = Entry(
        *note[:6],
        idempotency_key=key,
        key_since=note[1] if key else None,
        body_sha256=body_sha256,
        body_bytes=body_bytes,
        reference=reference,
        identity=Identity(*identity),
    )
    return noted.after(Event.SEND, note[1], owner=owner) or noted


def files_of_the_dead(state: Path, liveness: Alive) -> list[Path]:
    return [path for path in (state / "notes").glob("*.v[12]") if not liveness.is_alive(path.stem)]


def left_by_the_dead(state: Path, connection: Sql, liveness: Alive, now: float) -> list[Entry]:
    """Those that the journal lacks. Raises OSError for a file that cannot be read."""
    return [entry for path in files_of_the_dead(state, liveness) for entry in unstored(path, connection, now)]


def unstored(path: Path, connection: Sql, now: float) -> list[Entry]:
    entries = []
    with suppress(FileNotFoundError):
        entries = list(_read(path))
    query = "SELECT 1 FROM writes WHERE id = ?"
    entries = [entry for entry in entries if connection.execute(query, (entry.id,)).fetchone() is None]
    return [
        entry.after(Event.OWNER_LOST, now, owner=None) or entry for entry in entries if entry.state is State.UNDER_WAY
    ]


def _read(path: Path) -> Iterator[Entry]:
    data = path.read_bytes()
    is_current = path.suffix == _FORMAT
    size = _SLOT if is_current else _SLOT_OF_FORMAT_1
    for at in range(0, len(data), size):
        if data[at] == ord("["):
            with suppress(ValueError, TypeError, IndexError):
                fields = orjson.loads(data[at : at + size].partition(b"\n")[0])
                yield entry_of_note(tuple(fields), None) if is_current else migration.entry_of(fields)


def _take_room(file: int, start: int, end: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file, 0, end)
    else:
        _pwrite(file, bytes(end - start), start)
