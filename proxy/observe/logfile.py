"""A log file that rotates by its size, for a service that has no standard output."""

import glob
from contextlib import suppress
from pathlib import Path


class LogFile:
    """A full `name.log` becomes `name.000001.log`, and so on. No older file is renamed, since a reader may hold it."""

    def __init__(self, path: Path, size: int = 10 << 20, keep: int = 9) -> None:
        self._path = path
        self._size = size
        self._keep = keep
        self._file = path.open("ab", buffering=0)

    def write(self, lines: bytes | memoryview) -> int:
        if not self._file.closed and self._file.tell() >= self._size:
            self._file.close()  # Windows renames no file that is open
            with suppress(OSError):  # nor one that a viewer holds, which then grows until the viewer lets go
                self._rotate()
        if self._file.closed:
            self._file = self._path.open("ab", buffering=0)
        return self._file.write(lines)

    def close(self) -> None:
        self._file.close()

    def _rotate(self) -> None:
        path = self._path
        older = sorted(path.parent.glob(f"{glob.escape(path.stem)}.{'[0-9]' * 6}{path.suffix}"))
        number = int(older[-1].stem[-6:]) + 1 if older else 1
        older.append(path.rename(path.with_stem(f"{path.stem}.{number:06}")))
        for one in older[: -self._keep]:
            with suppress(OSError):
                one.unlink()
