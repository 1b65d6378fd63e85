"""Tells a write under way from one left by a dead process: a living process holds a lock on its own file.

The lock is SQLite's, which works on every platform and between containers that share the folder.
"""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

LEASE = 6.0  # in a database, an instance counts as alive for this long after its last `claim`


class Alive(Protocol):
    def claim(self, owner: str) -> None: ...

    def release(self, owner: str) -> None: ...

    def is_alive(self, owner: str) -> bool: ...


class Liveness:
    def __init__(self, state: Path, name: str = "running") -> None:
        self.folder = state / name
        self._lock: sqlite3.Connection | None = None

    def claim(self, owner: str) -> None:
        if self._lock is not None and (self.folder / owner).exists():
            return
        if self._lock is not None:
            self._lock.close()
        self.folder.mkdir(exist_ok=True)
        for path in self.folder.iterdir():
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - 60 and not self.is_alive(path.name):
                    path.unlink()
        lock = sqlite3.connect(self.folder / owner, isolation_level=None, check_same_thread=False)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        self._lock = lock

    def release(self, owner: str) -> None:
        if self._lock is not None:
            self._lock.close()
            with suppress(OSError):
                (self.folder / owner).unlink()

    def has_others(self, owner: str, born_after: float) -> bool:
        """Any that is alive, or so young that it may not hold its lock yet."""
        for path in self.folder.iterdir():
            with suppress(OSError):
                if path.name != owner and (path.stat().st_mtime > born_after or self.is_alive(path.name)):
                    return True
        return False

    def is_alive(self, owner: str) -> bool:
        try:
            with closing(
                sqlite3.connect(f"{(self.folder / owner).absolute().as_uri()}?mode=ro", timeout=0, uri=True)
            ) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False
