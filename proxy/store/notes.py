"""The notes of writes that are under way, in a file of this process's own.

Most writes end within moments, and no other write has to find them. For those, one system call takes the place of a
turn on the journal's thread, a row and its removal, which together cost more than the rest of the write. Whoever finds
the file of a dead process takes its notes for `unknown` entries.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from proxy.store.database import Sql
from proxy.store.entries import UNKNOWN, Entry, in_chunks
from proxy.store.liveness import Alive

_FORMAT = ".v1"  # the ending of a file's name
_SLOT = 512  # a line of JSON, and then whatever was there before. It lies within a page, so a kill cannot tear it.
_MOST_SLOTS = 4096
_END = ord("\n")
_pwrite: Any = getattr(os, "pwrite", None)  # Windows has none


class Notes:
    def __init__(self, state: Path) -> None:
        self.folder = state / "notes"
        self.live: dict[str, tuple[int, Entry]] = {}  # by ID, with the slot's offset
        self._image = bytearray()  # of the file
        self._free: list[int] = []
        self._file: int | None = None
        self._path: Path | None = None

    def open(self, owner: str) -> None:
        """Once others can tell that this process is alive."""
        self.check()
        if self._file is not None or _pwrite is None:
            return
        with suppress(OSError):
            self.folder.mkdir(0o700, exist_ok=True)
            self._path = self.folder / f"{owner}{_FORMAT}"
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            _pwrite(self._file, self._image, 0)

    def check(self) -> None:
        """Its folder may have been deleted."""
        if self._file is not None and not os.fstat(self._file).st_nlink:
            self._close_file()

    def add(self, entry: Entry) -> bool:
        """Returns whether the note is in the file."""
        image, free = self._image, self._free
        if self._file is None or (not free and len(image) >= _MOST_SLOTS * _SLOT):
            return False
        if not free:
            free.append(len(image))
            image += b"\n" * _SLOT
        try:
            line, at = orjson.dumps(entry[:], None, orjson.OPT_APPEND_NEWLINE), free[-1]
            if (size := len(line)) > _SLOT or _pwrite(self._file, line, at) < size:
                return False
        except (OSError, TypeError):  # a full disk, or text that is not Unicode
            return False
        image[at : at + size] = line
        self.live[entry.id] = free.pop(), entry
        return True

    def erase(self, slots: list[int]) -> None:
        for at in slots:
            self._image[at] = _END
        if slots and self._file is not None:
            with suppress(OSError):
                _pwrite(self._file, self._image[min(slots) : max(slots) + 1], min(slots))
        self._free += slots

    def of_others(self, connection: Sql, liveness: Alive, *, tidy: bool = False) -> list[Entry]:
        """What dead processes left and the journal lacks. With `tidy`, a file goes once it holds no more than that."""
        left: list[Entry] = []
        for path in _files_of_the_dead(self.folder.parent, liveness):
            with suppress(OSError):  # another user's file, which `outrigger journal` names
                left += (unstored := _unstored(path, connection))
                if tidy and not unstored:
                    path.unlink()
        return left

    def close(self) -> None:
        """The file stays if it holds a note."""
        if self._path is not None and len(self._free) * _SLOT == len(self._image):
            with suppress(OSError):
                self._path.unlink()
        self._close_file()

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None


def left_by_the_dead(state: Path, connection: Sql, liveness: Alive) -> list[Entry]:
    """Those that the journal lacks. Raises OSError for a file that cannot be read."""
    return [entry for path in _files_of_the_dead(state, liveness) for entry in _unstored(path, connection)]


def _files_of_the_dead(state: Path, liveness: Alive) -> list[Path]:
    return [path for path in (state / "notes").glob(f"*{_FORMAT}") if not liveness.is_alive(path.stem)]


def _unstored(path: Path, connection: Sql) -> list[Entry]:
    notes = {}
    with suppress(FileNotFoundError):
        notes = {entry.id: entry for entry in _read(path.read_bytes())}
    for marks, ids in in_chunks(list(notes)):
        for (known,) in connection.execute(f"SELECT id FROM entries WHERE id IN ({marks})", ids).fetchall():
            del notes[known]
    return list(notes.values())


def _read(data: bytes) -> Iterator[Entry]:
    for at in range(0, len(data), _SLOT):
        with suppress(ValueError, TypeError):
            yield Entry(*orjson.loads(data[at : at + _SLOT].partition(b"\n")[0]))._replace(state=UNKNOWN)
