"""The cache as a SQLite file. It holds only keyed hashes, sealed bytes, and what it takes to make room."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from proxy.store.database import Format, Sql

_ABANDONED_AFTER = 3600.0  # a file that no row names may still be being written
_MOST_PAGES_IN_THE_LOG = 1000  # SQLite's default
_SHARE_OF_THE_LOG = 1 / 16


class Row(NamedTuple):
    key: str
    varies_by: str
    variant: str
    asked_at: float
    head: bytes  # sealed, as is the tail
    body: str  # its name
    tail: bytes
    file_size: int


def _to_format_1(connection: Sql) -> None:
    for statement in (
        """CREATE TABLE replies (
            id INTEGER PRIMARY KEY, key TEXT NOT NULL, varies_by TEXT NOT NULL, variant TEXT NOT NULL,
            asked_at REAL NOT NULL, head BLOB NOT NULL, body TEXT NOT NULL, file_size INTEGER NOT NULL,
            UNIQUE (key, variant)
        )""",
        "CREATE INDEX replies_by_age ON replies (asked_at)",
        "CREATE INDEX replies_with_files ON replies (body) WHERE file_size > 0",
        # Apart, so that a 304 does not write the body again.
        "CREATE TABLE tails (id INTEGER PRIMARY KEY, tail BLOB NOT NULL)",
        "CREATE TABLE files (size INTEGER NOT NULL)",
        "INSERT INTO files VALUES (0)",
        """CREATE TRIGGER added AFTER INSERT ON replies WHEN NEW.file_size > 0
            BEGIN UPDATE files SET size = size + NEW.file_size; END""",
        """CREATE TRIGGER deleted AFTER DELETE ON replies BEGIN
            DELETE FROM tails WHERE id = OLD.id;
            UPDATE files SET size = size - OLD.file_size WHERE OLD.file_size > 0;
        END""",
    ):
        connection.execute(statement)


FORMAT = Format("cache", (_to_format_1,), on_failure="Calls go on without the cache.", is_disposable=True)


def find(connection: Sql, key: str, variant_for: Callable[[str], str]) -> Row | None:
    """The replies of one key all vary by the same headers."""
    if (first := connection.execute("SELECT varies_by FROM replies WHERE key = ?", (key,)).fetchone()) is None:
        return None
    query = f"SELECT {', '.join(Row._fields)} FROM replies JOIN tails USING (id) WHERE key = ? AND variant = ?"
    found = connection.execute(query, (key, variant_for(first[0]))).fetchone()
    return found and Row(*found)


def put(connection: Sql, row: Row, folder: Path, room: int, now: float) -> None:
    """Stores the reply, unless one that was asked for later is there already."""
    newer = "SELECT 1 FROM replies WHERE key = ? AND variant = ? AND asked_at > ? AND asked_at <= ?"
    if connection.execute(newer, (row.key, row.variant, row.asked_at, now)).fetchone():
        _delete_file(folder / row.body)
        return
    _delete(connection, folder, "key = ? AND (variant = ? OR varies_by <> ?)", row.key, row.variant, row.varies_by)
    values = (row.key, row.varies_by, row.variant, row.asked_at, row.head, row.body, row.file_size)
    added = connection.execute("INSERT INTO replies VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)
    connection.execute("INSERT INTO tails VALUES (?, ?)", (added.lastrowid, row.tail))
    _make_room(connection, folder, room)


def renew(connection: Sql, key: str, body: str, asked_at: float, head: bytes) -> None:
    connection.execute(
        "UPDATE replies SET asked_at = ?, head = ? WHERE key = ? AND body = ?", (asked_at, head, key, body)
    )


def forget(connection: Sql, folder: Path, key: str) -> None:
    _delete(connection, folder, "key = ?", key)


def latest_head(connection: Sql) -> bytes | None:
    found = connection.execute("SELECT head FROM replies ORDER BY asked_at DESC LIMIT 1").fetchone()
    return found[0] if found else None


def sweep(connection: Sql, folder: Path) -> None:
    """Deletes the files that killed processes left."""
    named = "SELECT 1 FROM replies WHERE body = ? AND file_size > 0"
    for path in folder.glob("*"):
        with suppress(OSError):
            is_old = path.stat().st_mtime < time.time() - _ABANDONED_AFTER
            if is_old and not connection.execute(named, (path.name,)).fetchone():
                path.unlink()


def clear(connection: Sql, folder: Path) -> int:
    """Returns how many replies there were."""
    (replies,) = connection.execute("SELECT count(*) FROM replies").fetchone()
    connection.execute("DELETE FROM replies")
    for path in folder.glob("*"):
        _delete_file(path)
    return int(replies)


def _make_room(connection: Sql, folder: Path, room: int) -> None:
    """The replies that the API was asked for longest ago go first."""
    page_size = connection.execute("PRAGMA page_size").fetchone()[0]
    log_pages = max(min(int(room * _SHARE_OF_THE_LOG) // page_size, _MOST_PAGES_IN_THE_LOG), 1)
    connection.execute(f"PRAGMA wal_autocheckpoint = {log_pages}")
    in_use = "SELECT (page_count - freelist_count) * ? + size FROM pragma_page_count, pragma_freelist_count, files"
    oldest = "id = (SELECT id FROM replies ORDER BY asked_at LIMIT 1)"
    while connection.execute(in_use, (page_size,)).fetchone()[0] > room - log_pages * page_size:
        if not _delete(connection, folder, oldest):
            return


def _delete(connection: Sql, folder: Path, condition: str, *values: object) -> bool:
    found = connection.execute(f"SELECT id, body, file_size FROM replies WHERE {condition}", values).fetchall()
    for number, body, file_size in found:
        connection.execute("DELETE FROM replies WHERE id = ?", (number,))
        if file_size:
            _delete_file(folder / body)
    return bool(found)


def _delete_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
