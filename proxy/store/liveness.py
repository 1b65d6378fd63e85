"""Tells a write under way from one left by a dead process: a living process holds a lock on its own file.

The lock is SQLite's, which works on every platform and between containers that share the folder.
"""

import sqlite3
import time
from contextlib import closing, suppress
from math import inf
from pathlib import Path
from typing import Protocol

LEASE = 6.0  # in a database, an instance counts as alive for this long after its last `claim`
MISSED_A_CLAIM = 1.5  # an instance claims every second, so one that is silent this long has missed its turn


class Alive(Protocol):
    silence_shows_in: float  # seconds from a process's death until `is_silent` says so

    def claim(self, owner: str) -> None:
        """Says that this process is alive. Call it again and again."""

    def release(self, owner: str) -> None: ...

    def is_alive(self, owner: str) -> bool: ...

    def has_peers(self, owner: str) -> bool:
        """Whether other processes may be using the store."""

    def is_silent(self, owner: str) -> bool:
        """It may be dead, though it still counts as alive."""

    def is_gone(self, owner: str) -> bool:
        """For one that is not alive: whether it is known to have ended. It might only be frozen."""


class Liveness:
    silence_shows_in = 0.0

    def __init__(self, state: Path, name: str = "running") -> None:
        self.folder = state / name
        self._lock: sqlite3.Connection | None = None

    def claim(self, owner: str) -> None:
        if self._lock is not None and (self.folder / owner).exists():
            return
        if self._lock is not None:
            self._lock.close()
        self.folder.mkdir(parents=True, exist_ok=True)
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
        """Whether another process is alive, or so young that it may not hold its lock yet."""
        for path in self.folder.iterdir():
            with suppress(OSError):
                if path.name != owner and (path.stat().st_mtime > born_after or self.is_alive(path.name)):
                    return True
        return False

    def has_peers(self, owner: str) -> bool:
        return self.has_others(owner, born_after=inf)

    def is_silent(self, owner: str) -> bool:
        return not self.is_alive(owner)

    def is_gone(self, owner: str) -> bool:
        return True

    def dead(self) -> list[str]:
        """Those that have left their file behind. One that is just starting may not hold its lock yet."""
        names = []
        for path in self.folder.glob("*"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - 1 and not self.is_alive(path.name):
                    names.append(path.name)
        return names

    def is_alive(self, owner: str) -> bool:
        try:
            with closing(
                sqlite3.connect(f"{(self.folder / owner).absolute().as_uri()}?mode=ro", timeout=0, uri=True)
            ) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False
